//! Reads the names of a thread context's attributes from OpenTelemetry's process context (OTEP 4719).

use bytemuck::{Pod, Zeroable};
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value::Value},
    resource::v1::Resource,
};
use prost::Message;

use crate::runtimes::jit::Reader;

const KEY_MAP: &str = "threadlocal.attribute_key_map";
const MAX_PAYLOAD_BYTES: u32 = 64 << 10;
/// An index is one byte.
const MAX_KEYS: usize = 256;
const MAX_KEY_CHARS: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
struct Header {
    signature: [u8; 8],
    version: u32,
    payload_bytes: u32,
    /// 0 during an update, and different after it.
    published_at: u64,
    payload: u64,
}

#[derive(Message)]
struct ProcessContext {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<KeyValue>,
}

/// In the reader. `None` if there is no valid context at `address`, or it is being updated.
pub fn attribute_keys(address: u64, memory: &Reader) -> Option<Vec<String>> {
    let header: Header = memory.at(address, 0u64)?;
    let is_valid = header.signature == *b"OTEL_CTX" && header.version == 2 && header.published_at != 0;
    let payload_bytes = Some(header.payload_bytes).filter(|bytes| is_valid && *bytes <= MAX_PAYLOAD_BYTES)?;
    let payload = memory.bytes(header.payload, payload_bytes as usize)?;
    memory.at(address, 0u64).filter(|again: &Header| *again == header)?;

    let ProcessContext { resource, attributes } = ProcessContext::decode(payload.as_slice()).ok()?;
    let mut all = attributes.into_iter().chain(resource.unwrap_or_default().attributes);
    let Value::ArrayValue(keys) = all.find(|it| it.key == KEY_MAP)?.value?.value? else { return None };
    let text = |key: AnyValue| match key.value {
        Some(Value::StringValue(text)) => text.chars().take(MAX_KEY_CHARS).collect(),
        _ => String::new(),
    };
    Some(keys.values.into_iter().take(MAX_KEYS).map(text).collect())
}

/// In the daemon, which does not trust the reader.
pub fn is_within_limits(keys: &[String]) -> bool {
    keys.len() <= MAX_KEYS && keys.iter().all(|key| key.chars().count() <= MAX_KEY_CHARS)
}
