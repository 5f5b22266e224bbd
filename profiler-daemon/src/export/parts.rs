//! Splits a round into parts that a backend accepts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::profile::{Labels, Profile, Sample, TRACE_LABELS, Text, label};

/// Pyroscope's default limit for a profile, over either protocol.
const MAX_SAMPLES: usize = 16_000;

/// The limit before compression. Pyroscope accepts profiles of 4 MiB, but its default rate limit rejects every request
/// of over 2 MiB.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// Pyroscope treats profiles of one series that start in the same millisecond as duplicates, and keeps only one.
const PART_SPACING_NANOS: i64 = 1_000_000;

/// The labels that tell the processes and threads of one workload apart.
pub const PROCESS_LABELS: [&str; 5] = ["pid", "comm", "thread", "exe", "state"];

/// The service name for a sample that has none.
pub const UNKNOWN_SERVICE: &str = "unknown_service";

pub struct Part {
    pub bytes: Vec<u8>,
    pub samples: i64,
}

/// Encodes `profile` in as many parts as the limits require. A single stack is sent whatever its size. Each part
/// repeats the names that it uses, so the size of each is subtracted from `left_bytes`.
pub fn split(profile: &Profile, encode: &impl Fn(&Profile) -> Vec<u8>, left_bytes: &mut usize) -> Result<Vec<Part>> {
    let length = profile.samples.len();
    if length == 0 {
        return Ok(Vec::new());
    }
    if let Some(bytes) = encode_within_limits(profile, encode) {
        *left_bytes = left_bytes.checked_sub(bytes.len()).context("it does not fit memory_budget")?;
        return Ok(vec![Part { bytes, samples: profile.total(0) }]);
    }
    let mut parts = Vec::new();
    for half in profile.samples.chunks(length.div_ceil(2)) {
        let start_nanos = profile.start_nanos + parts.len() as i64 * PART_SPACING_NANOS;
        parts.extend(split(&Profile { start_nanos, ..profile.with_samples(half) }, encode, left_bytes)?);
    }
    Ok(parts)
}

/// `None` if `profile` must be split.
pub fn encode_within_limits(profile: &Profile, encode: &impl Fn(&Profile) -> Vec<u8>) -> Option<Vec<u8>> {
    let length = profile.samples.len();
    (length <= MAX_SAMPLES).then(|| encode(profile)).filter(|bytes| bytes.len() <= MAX_REQUEST_BYTES || length == 1)
}

/// The samples of `profile` by a key that follows from their labels.
pub fn group<'a, K: Ord>(profile: &'a Profile, key: impl Fn(&'a Labels) -> K) -> BTreeMap<K, Vec<&'a Sample>> {
    let mut groups = BTreeMap::<K, Vec<&Sample>>::new();
    for sample in &profile.samples {
        groups.entry(key(profile.labels_of(sample))).or_default().push(sample);
    }
    groups
}

/// Also removes labels with an empty value.
pub fn remove_labels(profile: &mut Profile, unwanted: impl Fn(&str) -> bool) {
    for labels in &mut profile.label_sets {
        labels.retain(|(name, value)| !value.is_empty() && !unwanted(name));
    }
}

/// Like [`remove_labels`], and merges the samples that differed only in those labels.
pub fn without_labels(mut profile: Profile, unwanted: impl Fn(&str) -> bool) -> Profile {
    remove_labels(&mut profile, unwanted);
    profile.with_samples(&profile.samples)
}

/// The trace and the span that the labels name, if they name both as OpenTelemetry does.
pub fn link(labels: &Labels) -> Option<(u128, u64)> {
    let [trace, span] = TRACE_LABELS.map(|name| label(labels, name));
    let number =
        |digits: &Text, count| u128::from_str_radix(digits, 16).ok().filter(|it| *it != 0 && digits.len() == count);
    Some((number(trace?, 32)?, number(span?, 16)? as u64))
}

/// The service, under which a backend files the samples with these labels.
pub fn service(labels: &Labels) -> &str {
    label(labels, "service").map_or(UNKNOWN_SERVICE, |service| service)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
