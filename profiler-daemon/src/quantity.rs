//! Parses durations, sizes and choices in flags and settings.

use std::{fmt, time::Duration};

use clap::ValueEnum;
use serde::{Deserializer, de};

/// The error says how to fix the value.
pub type Parsed<T> = Result<T, String>;

/// `15s`, `1h 30m`, or a bare number of seconds.
pub fn duration(text: &str) -> Parsed<Duration> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.filter(|length| !length.is_zero()).ok_or_else(|| "give a length of time, such as 15s, 5m or 7d".into())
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

/// A choice as its flag spells it, in any letter case.
pub fn choice<T: ValueEnum>(text: &str) -> Parsed<T> {
    let choices = || Vec::from_iter(T::value_variants().iter().map(choice_name)).join(", ");
    T::from_str(text.trim(), true).map_err(|_| format!("use one of {}", choices()))
}

pub fn choice_name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

/// For `#[serde(deserialize_with)]`.
pub fn deserialize_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    deserializer.deserialize_any(Scalar(duration))
}

/// For `#[serde(deserialize_with)]`.
pub fn deserialize_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    deserializer.deserialize_any(Scalar(bytes))
}

/// For `#[serde(deserialize_with)]`.
pub fn deserialize_choice<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_any(Scalar(choice))
}

/// Passes a TOML string or number to a parser. The parser runs inside the visitor, so that its error gets a line
/// number.
pub struct Scalar<T>(pub fn(&str) -> Parsed<T>);

impl<T> de::Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a number or a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.0)(text).map_err(|hint| E::custom(format!("invalid value `{text}`; {hint}")))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}
