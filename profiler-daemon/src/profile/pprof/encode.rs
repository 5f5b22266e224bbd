//! Writing pprof.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;

use super::wire;
use crate::profile::{Frame, Labels, Line, Profile, ValueType};

/// The bytes of `profile`, not gzipped.
pub fn encode(profile: &Profile) -> Vec<u8> {
    let mut tables = Tables::default();
    tables.string("");
    let label_sets: Vec<_> = profile.label_sets.iter().map(|labels| tables.labels(labels)).collect();
    let samples = profile.samples.iter().map(|sample| {
        let stack = profile.stacks.get(sample.stack as usize).into_iter().flatten();
        wire::Sample {
            location_ids: stack.map(|id| u64::from(*id) + 1).collect(),
            values: sample.values.to_vec(),
            labels: label_sets.get(sample.labels as usize).cloned().unwrap_or_default(),
        }
    });
    let order = MappingOrder { main: profile.main_mapping() as u64 };
    let default_type = profile.value_types.get(profile.default_value);
    let mut message = wire::Profile {
        sample_types: profile.value_types.iter().map(|kind| tables.value_type(kind)).collect(),
        samples: samples.collect(),
        mappings: tables.mappings(profile, order),
        locations: (1..).zip(&profile.frames).map(|(id, frame)| tables.location(id, frame, order)).collect(),
        time_nanos: profile.start_nanos,
        duration_nanos: profile.duration_nanos,
        unrecorded_nanos: profile.unrecorded_nanos,
        period_type: profile.period.as_ref().map(|(kind, _)| tables.value_type(kind)),
        period: profile.period.as_ref().map_or(0, |(_, period)| *period),
        comments: profile.comments.iter().map(|comment| tables.string(comment)).collect(),
        default_sample_type: default_type.map_or(0, |kind| tables.string(&kind.name)),
        ..wire::Profile::default()
    };
    let functions = (1..).zip(tables.functions);
    message.functions = functions
        .map(|(id, ([name, system_name, file], start_line))| wire::Function { id, name, system_name, file, start_line })
        .collect();
    message.strings = tables.strings.into_iter().map(Vec::from).collect();
    message.encode_to_vec()
}

/// pprof takes the first mapping for the main binary, which after a selection may stand anywhere.
#[derive(Clone, Copy)]
struct MappingOrder {
    main: u64,
}

impl MappingOrder {
    fn id(self, index: u64) -> u64 {
        if index == self.main { 1 } else { index + 1 + u64::from(index < self.main) }
    }
}

#[derive(Default)]
struct Tables<'a> {
    strings: IndexSet<&'a str, RandomState>,
    functions: IndexSet<([u64; 3], i64), RandomState>,
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: &'a str) -> u64 {
        self.strings.insert_full(text).0 as u64
    }

    fn value_type(&mut self, kind: &'a ValueType) -> wire::ValueType {
        wire::ValueType { name: self.string(&kind.name), unit: self.string(&kind.unit) }
    }

    fn labels(&mut self, labels: &'a Labels) -> Vec<wire::Label> {
        let known = labels.iter().filter(|(_, value)| !value.is_empty());
        known.map(|(key, value)| wire::Label { key: self.string(key), text: self.string(value), number: 0 }).collect()
    }

    fn mappings(&mut self, profile: &'a Profile, order: MappingOrder) -> Vec<wire::Mapping> {
        let mut mappings: Vec<_> = (0..)
            .zip(&profile.mappings)
            .map(|(index, mapping)| wire::Mapping {
                id: order.id(index),
                start: mapping.start,
                limit: mapping.limit,
                file_offset: mapping.file_offset,
                path: self.string(&mapping.path),
                build_id: self.string(&mapping.build_id),
                ..wire::Mapping::default()
            })
            .collect();
        // pprof names all of a mapping anew unless it has one of these flags, and would overwrite what we found in
        // debug files with the guesses that a stripped binary allows. So one name is enough to set them.
        for frame in &profile.frames {
            if let Some(mapping) = frame.mapping.and_then(|id| mappings.get_mut(id as usize)) {
                mapping.has_functions |= !frame.lines.is_empty();
                mapping.has_filenames |= frame.lines.iter().any(|line| !line.file.is_empty());
                mapping.has_line_numbers |= frame.lines.iter().any(|line| line.line != 0);
                mapping.has_inline_frames |= frame.lines.len() > 1;
            }
        }
        mappings.sort_by_key(|mapping| mapping.id);
        mappings
    }

    fn location(&mut self, id: u64, frame: &'a Frame, order: MappingOrder) -> wire::Location {
        wire::Location {
            id,
            mapping_id: frame.mapping.map_or(0, |index| order.id(index.into())),
            address: frame.address,
            lines: frame.lines.iter().map(|line| self.line(line)).collect(),
            kind: wire::KINDS.iter().position(|kind| *kind == frame.kind).unwrap_or(0) as u32,
            function_start: frame.function_start,
        }
    }

    fn line(&mut self, line: &'a Line) -> wire::Line {
        // pprof takes a name that equals its system name for C++ that it has yet to simplify, and drops what stands
        // in <>: all of Python's `<module>`.
        let is_at_risk = line.function == line.system_name && line.function.contains('<');
        let system_name = if is_at_risk { "" } else { &line.system_name };
        let function = [&*line.function, system_name, &line.file].map(|text| self.string(text));
        let function_id = self.functions.insert_full((function, line.start_line.into())).0 as u64 + 1;
        wire::Line { function_id, line: line.line.into(), discriminator: line.discriminator }
    }
}
