//! Parsers for the values of settings. A flag and its config key share a parser, so they accept the same values.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

pub use crate::quantity::duration;
use crate::{
    profile::{BUILT_IN_LABELS, Text},
    quantity::{Parsed, Scalar, bytes},
};

pub fn frequency(text: &str) -> Parsed<u32> {
    let hertz = text.trim().parse().ok().filter(|hertz| (1..=100_000).contains(hertz));
    hertz.ok_or_else(|| "give a whole number of samples a second, from 1 to 100000".into())
}

pub fn pid(text: &str) -> Parsed<u32> {
    let pid = text.trim().parse::<i32>().ok().filter(|pid| *pid > 0);
    pid.map(i32::unsigned_abs).ok_or_else(|| "give a process ID, a whole number above 0".into())
}

pub fn interval(text: &str) -> Parsed<Duration> {
    let length = duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    allowed.contains(&length).then_some(length).ok_or_else(|| "give an interval from 100ms to 1h".into())
}

fn mebibytes_or_more(text: &str, least: u64) -> Parsed<u64> {
    let size = bytes(text)?;
    (size >= least << 20).then_some(size).ok_or_else(|| format!("give at least {least}MiB, with its unit"))
}

fn ring_size(text: &str) -> Parsed<Option<u32>> {
    let size =
        u32::try_from(bytes(text)?).ok().filter(|size| size.is_power_of_two() && (4096..=1 << 30).contains(size));
    size.map(Some).ok_or_else(|| "give a power of two from 4KiB to 1GiB, such as 8MiB".into())
}

fn percent(text: &str) -> Parsed<f64> {
    let share = text.trim().trim_end_matches('%').parse().ok().filter(|share| (0.0..=100.0).contains(share));
    share.ok_or_else(|| "give a percentage from 0 to 100".into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum MemoryType {
    /// Anonymous memory that is resident, by the stack that first touched it
    Resident,
    /// What Go or an allocator has handed out, by the stack that asked for it
    Heap,
}

/// A list, or one text as the flag takes it.
pub(super) fn memory_types<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<MemoryType>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = r#"give a list of memory profiles, such as ["resident", "heap"]"#)]
    enum Names {
        List(Vec<String>),
        Text(String),
    }
    let text = match Names::deserialize(deserializer)? {
        Names::List(names) => names.join(","),
        Names::Text(text) => text,
    };
    let unknown = |name| serde::de::Error::custom(format!("{name:?} is not a memory profile; use resident or heap"));
    let parse = |name| <MemoryType as clap::ValueEnum>::from_str(name, true).map_err(|_| unknown(name));
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(parse).collect()
}

/// The name of a static label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct LabelName(String);

impl LabelName {
    pub fn text(&self) -> Text {
        self.0.as_str().into()
    }
}

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Parsed<Self> {
        let has_valid_start =
            name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !name.starts_with("__");
        if !has_valid_start || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(
                "a label's name may contain only letters, digits and _, and must not start with a digit or __".into()
            );
        }
        if BUILT_IN_LABELS.contains(&name.as_str()) {
            return Err("profilerd sets this label itself; choose another name".into());
        }
        Ok(Self(name))
    }
}

/// Adapts the parsers above for `#[serde(deserialize_with)]`.
pub(super) mod checked {
    use super::*;

    macro_rules! adapt {
        ($($name:ident -> $kind:ty = $parser:expr;)*) => {$(
            pub fn $name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<$kind, D::Error> {
                deserializer.deserialize_any(Scalar($parser))
            }
        )*};
    }

    adapt! {
        frequency -> u32 = super::frequency;
        interval -> Duration = super::interval;
        history_size -> u64 = |text| mebibytes_or_more(text, 8);
        memory_budget -> u64 = |text| mebibytes_or_more(text, 32);
        percent -> f64 = super::percent;
        pid -> u32 = super::pid;
        ring_size -> Option<u32> = super::ring_size;
    }

    pub fn pids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u32>, D::Error> {
        #[derive(Deserialize)]
        struct Pid(#[serde(deserialize_with = "pid")] u32);

        Ok(Vec::<Pid>::deserialize(deserializer)?.into_iter().map(|pid| pid.0).collect())
    }
}
