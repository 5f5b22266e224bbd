//! Pyroscope's `push.v1.PusherService/Push`, as a Connect call with a protocol buffer for its body.

use std::collections::BTreeMap;

use anyhow::Result;
use prost::Message;

use super::{
    destination::{Destination, Failure, Payload, type_of},
    endpoint::{Endpoint, Protocol},
    labels::{ID_LABELS, LabelFilter},
    options::BackendOptions,
    parts::{self, MAX_REQUEST_BYTES, PROCESS_LABELS},
    stacks,
};
use crate::profile::{FrameKind, Profile, pprof, text};

const PROTOCOL: Protocol = Protocol {
    path: "/push.v1.PusherService/Push",
    headers: [("content-type", "application/proto"), ("connect-protocol-version", "1")],
    // Pyroscope and its proxies answer 500 while they restart.
    is_retryable: |status| matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 506..),
    error_text: |_| None,
};

pub struct Pyroscope {
    endpoint: Endpoint,
    labels: LabelFilter,
    host_name: String,
}

impl Pyroscope {
    pub fn new(options: &BackendOptions) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(options, PROTOCOL)?,
            labels: LabelFilter::new(options.drop_labels.clone().unwrap_or_else(|| ID_LABELS.map(String::from).into())),
            host_name: parts::host_name(),
        })
    }

    /// Pyroscope's own labels, and those that all of a service's samples share.
    fn series_labels(&self, service: &str, profile: &Profile) -> BTreeMap<String, String> {
        let mut labels = BTreeMap::from([("service_name".into(), service.into())]);
        if !self.labels.drops("hostname") && !self.host_name.is_empty() {
            labels.insert("hostname".into(), self.host_name.clone());
        }
        let candidates = profile.label_sets.first().into_iter().flatten();
        let shared = candidates.filter(|pair| profile.label_sets.iter().all(|labels| labels.contains(pair)));
        let shared = shared.filter(|(name, _)| &**name != "service" && !PROCESS_LABELS.contains(&&**name));
        labels.extend(shared.map(|(name, value)| (name.to_string(), value.to_string())));
        let name = type_of(profile).map_or_else(|event| event, |it| it.pyroscope_name);
        labels.insert("__name__".into(), name.into());
        labels
    }
}

impl Destination for Pyroscope {
    fn pack(&self, profile: &Profile, mut max_bytes: usize) -> Result<Vec<Payload>> {
        let mut profile = profile.clone();
        adapt(&mut profile);
        let profile = self.labels.apply(profile);
        let mut batches = Vec::<Batch>::new();
        for (service, samples) in parts::group(&profile, parts::service) {
            let profile = profile.with_samples(samples);
            let labels = self.series_labels(service, &profile);
            let profile = parts::without_labels(profile, |name| name == "service" || labels.contains_key(name));
            for part in parts::split(&profile, &pprof::encode, &mut max_bytes)? {
                let mut batch = batches.pop_if(|last| last.raw_bytes + part.bytes.len() <= MAX_REQUEST_BYTES);
                batch.get_or_insert_default().add(&labels, &part)?;
                batches.extend(batch);
            }
        }
        Ok(batches.into_iter().map(Batch::into_payload).collect())
    }

    fn deliver(&self, payload: &Payload) -> Result<(), Failure> {
        self.endpoint.post(&payload.body).map(drop)
    }
}

/// Adapts a profile so that Pyroscope shows it as profilerd does.
pub fn adapt(profile: &mut Profile) {
    stacks::cut_roots(profile);
    // It would make a series for each of their values.
    let of_requests = std::mem::take(&mut profile.request_labels);
    parts::remove_labels(profile, |name| of_requests.contains(name));
    // Pyroscope draws function names alone.
    stacks::name_as_shown(profile, |frame| frame.lines.is_empty() || frame.kind == FrameKind::Interpreted);
    // The period's type is a part of the name under which Pyroscope files a profile.
    profile.period = profile.period.take().or_else(|| Some((profile.value_types.last()?.clone(), 1)));
}

/// A request that is being filled.
#[derive(Default)]
struct Batch {
    request: PushRequest,
    raw_bytes: usize,
    samples: i64,
}

impl Batch {
    fn add(&mut self, labels: &BTreeMap<String, String>, part: &parts::Part) -> Result<()> {
        let labels = labels.clone().into_iter().map(|(name, value)| LabelPair { name, value }).collect();
        let sample = RawSample { raw_profile: text::gzip(&part.bytes)?, id: random_uuid() };
        self.request.series.push(RawProfileSeries { labels, samples: vec![sample] });
        self.raw_bytes += part.bytes.len();
        self.samples += part.samples;
        Ok(())
    }

    fn into_payload(self) -> Payload {
        Payload { body: self.request.encode_to_vec().into(), samples: self.samples, ..Payload::default() }
    }
}

fn random_uuid() -> String {
    let digits = |count: usize| (0..count).map(|_| fastrand::digit(16)).collect::<String>();
    format!("{}-{}-4{}-a{}-{}", digits(8), digits(4), digits(3), digits(3), digits(12))
}

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    /// pprof, gzipped.
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}
