//! Cutting a round into the parts that a backend takes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::profile::{Labels, Profile, Sample};

/// Pyroscope's default limit for a profile, over either protocol.
const MAX_SAMPLES: usize = 16_000;

/// Before compression. Pyroscope takes profiles of 4 MiB, but its default rate limit never lets a request of over
/// 2 MiB pass.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The labels that tell the processes and threads of one workload apart.
pub const PROCESS_LABELS: [&str; 5] = ["pid", "comm", "thread", "exe", "state"];

/// What stands for the service of a sample that has none.
pub const UNKNOWN_SERVICE: &str = "unknown_service";

pub struct Part {
    pub bytes: Vec<u8>,
    pub samples: i64,
}

/// Encodes `profile`, in as many parts as the limits call for. A single stack goes whatever its size. Each part
/// repeats the names that it uses, so their sum is taken from `left_bytes`.
pub fn split(profile: &Profile, encode: &impl Fn(&Profile) -> Vec<u8>, left_bytes: &mut usize) -> Result<Vec<Part>> {
    let length = profile.samples.len();
    if length == 0 {
        return Ok(Vec::new());
    }
    if length <= MAX_SAMPLES {
        let bytes = encode(profile);
        if bytes.len() <= MAX_REQUEST_BYTES || length == 1 {
            *left_bytes = left_bytes.checked_sub(bytes.len()).context("it does not fit memory_budget")?;
            return Ok(vec![Part { bytes, samples: profile.total(0) }]);
        }
    }
    let mut parts = Vec::new();
    for half in profile.samples.chunks(length.div_ceil(2)) {
        parts.extend(split(&profile.with_samples(half), encode, left_bytes)?);
    }
    Ok(parts)
}

/// The samples of `profile` by a key that follows from their labels.
pub fn group<'a, K: Ord>(profile: &'a Profile, key: impl Fn(&'a Labels) -> K) -> BTreeMap<K, Vec<&'a Sample>> {
    let mut groups = BTreeMap::<K, Vec<&Sample>>::new();
    for sample in &profile.samples {
        groups.entry(key(profile.labels_of(sample))).or_default().push(sample);
    }
    groups
}

/// `profile` without some labels and the empty ones. Samples that differed only in those become one.
pub fn without_labels(mut profile: Profile, unwanted: impl Fn(&str) -> bool) -> Profile {
    for labels in &mut profile.label_sets {
        labels.retain(|(name, value)| !value.is_empty() && !unwanted(name));
    }
    profile.with_samples(&profile.samples)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
