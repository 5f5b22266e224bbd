//! The kinds of value that settings have. A flag and its key go through the same function, so they accept the same.

use std::{
    fmt,
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use serde::{Deserialize, Deserializer, de};

use crate::profile::Text;

type Parsed<T> = Result<T, String>;

pub fn frequency(text: &str) -> Parsed<u32> {
    let hertz = text.trim().parse().ok().filter(|hertz| (1..=100_000).contains(hertz));
    hertz.ok_or_else(|| "give a whole number of samples a second, from 1 to 100000".into())
}

pub fn pid(text: &str) -> Parsed<u32> {
    let pid = text.trim().parse::<i32>().ok().filter(|pid| *pid > 0);
    pid.map(i32::unsigned_abs).ok_or_else(|| "give a process ID, a whole number above 0".into())
}

/// `15s`, `1h 30m`, or a bare number of seconds.
pub fn duration(text: &str) -> Parsed<Duration> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.filter(|length| !length.is_zero()).ok_or_else(|| "give a length of time, such as 15s, 5m or 7d".into())
}

pub fn interval(text: &str) -> Parsed<Duration> {
    let length = duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    allowed.contains(&length).then_some(length).ok_or_else(|| "give a round from 100ms to 1h".into())
}

/// `256MiB`, `1.5 GB`, `64M` (binary, as in systemd), or a bare number of bytes.
pub fn bytes(text: &str) -> Parsed<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let scale: Option<u64> = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "ki" | "kib" => Some(1 << 10),
        "m" | "mi" | "mib" => Some(1 << 20),
        "g" | "gi" | "gib" => Some(1 << 30),
        "t" | "ti" | "tib" => Some(1 << 40),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "tb" => Some(1_000_000_000_000),
        _ => None,
    };
    let size = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale as f64);
    let size = size.filter(|size| (0.0..i64::MAX as f64).contains(size));
    size.map(|size| size as u64).ok_or_else(|| "give a size, such as 256MiB or 1GiB".into())
}

fn mebibytes_or_more(text: &str, least: u64) -> Parsed<u64> {
    let size = bytes(text)?;
    (size >= least << 20).then_some(size).ok_or_else(|| format!("give at least {least}MiB, with its unit"))
}

fn ring_size(text: &str) -> Parsed<Option<u32>> {
    let size = u32::try_from(bytes(text)?).ok().filter(|size| size.is_power_of_two() && *size >= 4096);
    size.map(Some).ok_or_else(|| "give a power of two from 4KiB to 2GiB, such as 8MiB".into())
}

fn percent(text: &str) -> Parsed<f64> {
    let share = text.trim().trim_end_matches('%').parse().ok().filter(|share| (0.0..=100.0).contains(share));
    share.ok_or_else(|| "give a percentage from 0 to 100".into())
}

/// `HOST:PORT`. Go's `:PORT` means every interface.
pub fn address(text: &str) -> Parsed<SocketAddr> {
    let text = text.trim();
    let whole = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let resolved = whole.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or_else(|| "give an address and a port, such as 127.0.0.1:7411 or [::1]:7411".into())
}

/// The name of a static label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct LabelName(String);

impl LabelName {
    const BUILT_IN: [&str; 11] = [
        "pid",
        "comm",
        "thread",
        "exe",
        "service",
        "systemd_unit",
        "container_id",
        "pod",
        "namespace",
        "container",
        "state",
    ];

    pub fn text(&self) -> Text {
        self.0.as_str().into()
    }
}

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Parsed<Self> {
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !name.starts_with("__");
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err("a label's name takes letters, digits and _, and starts with neither a digit nor __".into());
        }
        if Self::BUILT_IN.contains(&name.as_str()) {
            return Err("profilerd sets this label itself; choose another name".into());
        }
        Ok(Self(name))
    }
}

/// Hands a TOML string or number to a parser. Failing inside the visitor is what gives the error its line.
struct Scalar<T>(fn(&str) -> Parsed<T>);

impl<T> de::Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a number or a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.0)(text).map_err(|mend| E::custom(format!("invalid value `{text}`; {mend}")))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// The parsers above in the shape that `#[serde(deserialize_with)]` wants.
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
        address -> SocketAddr = super::address;
        frequency -> u32 = super::frequency;
        interval -> Duration = super::interval;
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
