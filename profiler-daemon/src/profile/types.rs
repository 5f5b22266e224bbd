//! The profile types. History, queries, exporters and the web page take all that they know of a type from [`TYPES`].

use std::{ops::Deref, str::FromStr};

use serde::{Serialize, Serializer};

use super::ValueType;

/// The name and unit of one value of a sample.
type Column = (&'static str, &'static str);

const SAMPLES: Column = ("samples", "count");

/// To add a type, add a row. The first row is the default type.
const TYPES: &[Definition] = &[
    Definition {
        name: "cpu",
        title: "CPU",
        caption: "of CPU",
        flag: "",
        columns: &[[SAMPLES, ("cpu", "nanoseconds")]],
        is_snapshot: false,
        timeline_unit: "cores",
        pyroscope_name: "process_cpu",
        otlp_sends_counts: true,
    },
    Definition {
        name: "off_cpu",
        title: "Off-CPU",
        caption: "off CPU",
        flag: "--off-cpu",
        columns: &[[SAMPLES, ("off_cpu", "nanoseconds")]],
        is_snapshot: false,
        timeline_unit: "threads",
        pyroscope_name: "off_cpu",
        otlp_sends_counts: false,
    },
    Definition {
        name: "resident",
        title: "Resident memory",
        caption: "resident",
        flag: "--memory resident",
        columns: &[[SAMPLES, ("resident_space", "bytes")]],
        is_snapshot: true,
        timeline_unit: "bytes",
        pyroscope_name: "resident",
        otlp_sends_counts: false,
    },
    Definition {
        name: "heap",
        title: "Heap",
        caption: "in use",
        flag: "--memory heap",
        columns: &[
            [("alloc_objects", "count"), ("alloc_space", "bytes")],
            [("inuse_objects", "count"), ("inuse_space", "bytes")],
        ],
        is_snapshot: true,
        timeline_unit: "bytes",
        pyroscope_name: "memory",
        otlp_sends_counts: false,
    },
];

pub struct Definition {
    /// The value of `type` in the API, and the start of an exported file's name.
    pub name: &'static str,
    /// The name in menus and messages.
    pub title: &'static str,
    /// The words after a total on the web page, as in "3 s of CPU".
    pub caption: &'static str,
    /// The flag that turns the type on. It is empty for a type that is always on.
    pub flag: &'static str,
    /// The values of a sample, in pairs of a count and a quantity. The last quantity is the default value. The history
    /// stores each pair under the name of its quantity, so no two types may use the same name for one.
    pub columns: &'static [[Column; 2]],
    /// Whether a profile describes one moment. A range then gives the average of its rounds, and not their sum.
    pub is_snapshot: bool,
    pub timeline_unit: &'static str,
    /// The `__name__` label in Pyroscope.
    pub pyroscope_name: &'static str,
    /// An OTLP profile has one value, and backends recognize a type by the form that OpenTelemetry's profiler gives
    /// it: either the count with a period, or the quantity without one.
    pub otlp_sends_counts: bool,
}

/// A row of [`TYPES`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProfileType(usize);

impl ProfileType {
    /// The profile of the sampling event. It measures CPU time unless `--event` names another event, in which case the
    /// profile's own value types differ from this row's.
    pub const CPU: Self = Self(0);
    pub const OFF_CPU: Self = Self(1);
    pub const RESIDENT: Self = Self(2);
    pub const HEAP: Self = Self(3);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..TYPES.len()).map(Self)
    }

    /// The type that has a quantity of this name. Events such as `page_faults` have none.
    pub fn with_quantity(name: &str) -> Option<Self> {
        Self::all().find(|it| it.columns.iter().any(|[_, quantity]| quantity.0 == name))
    }

    /// The type of the default value.
    pub fn value_type(self) -> ValueType {
        let (name, unit) = self.columns.last().map_or(SAMPLES, |[_, quantity]| *quantity);
        ValueType::new(name, unit)
    }

    /// What its period measures. pprof merges only profiles that agree in this, so memory has the name that Go uses.
    pub fn period_type(self) -> ValueType {
        if self.is_snapshot { ValueType::new("space", "bytes") } else { self.value_type() }
    }

    pub fn value_types(self) -> Vec<ValueType> {
        self.columns.as_flattened().iter().map(|(name, unit)| ValueType::new(name, unit)).collect()
    }
}

impl Deref for ProfileType {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &TYPES[self.0]
    }
}

impl FromStr for ProfileType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::all().find(|it| it.name == text.replace('-', "_").to_ascii_lowercase()).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(|it| it.name).collect();
            format!("{text:?} is not a profile type; use {}", names.join(" or "))
        })
    }
}

/// An entry of `types` in the API's answers and in JSON profiles.
impl Serialize for ProfileType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = self.value_type();
        let entry = serde_json::json!({
            "name": self.name, "title": self.title, "caption": self.caption, "value": value.name, "unit": value.unit,
            "timeline_unit": self.timeline_unit, "snapshot": self.is_snapshot,
        });
        entry.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_is_found_by_its_name_and_by_each_of_its_quantities() {
        for profile_type in ProfileType::all() {
            assert_eq!(profile_type.name.parse(), Ok(profile_type));
            for [_, (quantity, _)] in profile_type.columns {
                assert_eq!(ProfileType::with_quantity(quantity), Some(profile_type));
            }
        }
        assert_eq!(["cpu", "off-cpu"].map(str::parse), [Ok(ProfileType::CPU), Ok(ProfileType::OFF_CPU)]);
    }
}
