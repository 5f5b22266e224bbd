//! OTLP profiles over HTTP. The protocol is not yet stable: this follows `opentelemetry-proto` from 1.10.

mod encode;
mod wire;

use anyhow::Result;
use prost::Message;

use super::{
    destination::{Destination, Failure, Parcel},
    endpoint::Endpoint,
    options::BackendOptions,
    parts,
};
use crate::profile::{Profile, printable, text};

const PATH: &str = "/v1development/profiles";
const HEADERS: [(&str, &str); 2] = [("content-type", "application/x-protobuf"), ("content-encoding", "gzip")];

pub struct Otlp {
    endpoint: Endpoint,
    drop_labels: Vec<String>,
    host_name: Option<String>,
}

impl Otlp {
    pub fn new(options: &BackendOptions) -> Result<Self> {
        let drop_labels = options.drop_labels.clone().unwrap_or_default();
        let host_name = (!drop_labels.iter().any(|name| name == "hostname")).then(parts::host_name);
        Ok(Self { endpoint: Endpoint::new(options, PATH, &HEADERS)?, drop_labels, host_name })
    }
}

impl Destination for Otlp {
    fn pack(&self, profile: &Profile, mut max_bytes: usize) -> Result<Vec<Parcel>> {
        let unwanted = |name: &str| name != "service" && self.drop_labels.iter().any(|dropped| dropped == name);
        let profile = parts::without_labels(profile.clone(), unwanted);
        let encode = |part: &Profile| encode::request(part, self.host_name.as_deref()).encode_to_vec();
        let parts = parts::split(&profile, &encode, &mut max_bytes)?;
        let parcel = |part: parts::Part| {
            Ok(Parcel { body: text::gzip(&part.bytes)?.into(), samples: part.samples, ..Parcel::default() })
        };
        parts.into_iter().map(parcel).collect()
    }

    fn deliver(&self, parcel: &Parcel) -> Result<(), Failure> {
        let answer = wire::ExportResponse::decode(self.endpoint.post(&parcel.body)?.as_slice()).unwrap_or_default();
        match answer.partial_success.filter(|partial| partial.rejected_profiles > 0) {
            // The answer does not say which, so the whole request counts as dropped.
            Some(wire::PartialSuccess { rejected_profiles, error_message }) => Err(Failure::Rejected(format!(
                "the receiver rejected {rejected_profiles} profiles of a request: {}",
                printable(&error_message)
            ))),
            None => Ok(()),
        }
    }
}
