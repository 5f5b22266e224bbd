//! The tables that the profiles of a request share. An `i32` is an index into one of them.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opentelemetry_proto::tonic::profiles::v1development as wire;

use super::attributes;
use crate::{
    export::parts,
    profile::{Frame, FrameKind, Labels, Mapping, Profile, ValueType},
};

/// A table without duplicates, whose first entry is the zero value.
struct Table<T>(IndexSet<T, RandomState>);

impl<T: Default + Hash + Eq> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::from_iter([T::default()]))
    }
}

impl<T: Hash + Eq> Table<T> {
    fn index(&mut self, entry: T) -> i32 {
        self.0.insert_full(entry).0 as i32
    }

    fn into_vec<U>(self, convert: impl FnMut(T) -> U) -> Vec<U> {
        self.0.into_iter().map(convert).collect()
    }
}

/// The generated message cannot be hashed.
#[derive(Default, PartialEq, Eq, Hash)]
struct Location {
    mapping_index: i32,
    address: u64,
    lines: Vec<wire::Line>,
    frame_type: Option<i32>,
}

#[derive(Default)]
pub struct Dictionary<'a> {
    strings: Table<&'a str>,
    /// The key, with its index, and the value.
    attributes: Table<(&'a str, i32, &'a str)>,
    mappings: Table<wire::Mapping>,
    functions: Table<wire::Function>,
    locations: Table<Location>,
    stacks: Table<wire::Stack>,
    /// A trace and a span.
    links: Table<(u128, u64)>,
}

impl<'a> Dictionary<'a> {
    pub fn value_type(&mut self, kind: &'a ValueType) -> wire::ValueType {
        wire::ValueType { type_strindex: self.strings.index(&kind.name), unit_strindex: self.strings.index(&kind.unit) }
    }

    /// A sample that has only the attributes and the link of `labels`.
    pub fn sample(&mut self, profile: &Profile, labels: &'a Labels) -> wire::Sample {
        let attributes = attributes::of_sample(profile, labels).map(|(key, value)| self.attribute(key, value));
        wire::Sample {
            attribute_indices: attributes.collect(),
            link_index: self.links.index(parts::link(labels).unwrap_or_default()),
            ..Default::default()
        }
    }

    pub fn mapping(&mut self, mapping: &'a Mapping) -> i32 {
        let Mapping { path, build_id, start, limit, file_offset } = mapping;
        let build_id = (!build_id.is_empty()).then(|| self.attribute("process.executable.build_id.gnu", build_id));
        self.mappings.index(wire::Mapping {
            memory_start: *start,
            memory_limit: *limit,
            file_offset: *file_offset,
            filename_strindex: self.strings.index(path),
            attribute_indices: build_id.into_iter().collect(),
        })
    }

    pub fn location(&mut self, frame: &'a Frame, mappings: &[i32]) -> i32 {
        let frame_type = match frame.kind {
            FrameKind::Native => Some("native"),
            FrameKind::Kernel => Some("kernel"),
            FrameKind::Interpreted | FrameKind::Jit => frame.runtime.0,
            FrameKind::Marker => None,
        };
        let frame_type = frame_type.map(|name| self.attribute("profile.frame.type", name));
        let lines = frame.lines.iter().map(|line| {
            let [name_strindex, system_name_strindex, filename_strindex] =
                [&line.function, &line.system_name, &line.file].map(|text| self.strings.index(text));
            let start_line = line.start_line.into();
            let function = wire::Function { name_strindex, system_name_strindex, filename_strindex, start_line };
            wire::Line { function_index: self.functions.index(function), line: line.line.into(), column: 0 }
        });
        let mapping_index = frame.mapping.and_then(|id| mappings.get(id as usize)).copied().unwrap_or(0);
        self.locations.index(Location { mapping_index, address: frame.address, lines: lines.collect(), frame_type })
    }

    /// Leaf first.
    pub fn stack(&mut self, location_indices: Vec<i32>) -> i32 {
        self.stacks.index(wire::Stack { location_indices })
    }

    pub fn finish(self) -> wire::ProfilesDictionary {
        wire::ProfilesDictionary {
            mapping_table: Vec::from_iter(self.mappings.0),
            location_table: self.locations.into_vec(|Location { mapping_index, address, lines, frame_type }| {
                wire::Location { mapping_index, address, lines, attribute_indices: Vec::from_iter(frame_type) }
            }),
            function_table: Vec::from_iter(self.functions.0),
            link_table: self.links.into_vec(|(trace, span)| wire::Link {
                trace_id: trace.to_be_bytes().into(),
                span_id: span.to_be_bytes().into(),
            }),
            string_table: self.strings.into_vec(String::from),
            attribute_table: self.attributes.into_vec(|(key, key_strindex, text)| {
                let value = (!key.is_empty()).then(|| attributes::value(key, text));
                wire::KeyValueAndUnit { key_strindex, value, unit_strindex: 0 }
            }),
            stack_table: Vec::from_iter(self.stacks.0),
        }
    }

    fn attribute(&mut self, key: &'a str, value: &'a str) -> i32 {
        self.attributes.index((key, self.strings.index(key), value))
    }
}
