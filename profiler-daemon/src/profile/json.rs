//! The JSON profile, for programs and for the web page. `docs/web-page.md` describes its fields.
//!
//! Stacks are a tree of shared prefixes, which is several times smaller than a list of frames for each.

use std::io::{self, Write};

use anyhow::Result;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde::{Serialize, Serializer};

use super::{Detail, Frame, FrameKind, Labels, Profile, ProfileType, Role, Style, frame_names};

/// Rises only with a change that breaks a reader; new fields leave it alone.
const VERSION: u32 = 1;

/// Writes `new`, and `base` beside it for a comparison. Both refer to the same tables.
pub fn write(new: &Profile, base: Option<&Profile>, style: &Style, out: &mut dyn Write) -> Result<()> {
    let mut tables = Tables::default();
    let new = tables.add(new, style.detail);
    let base = base.map(|base| tables.add(base, style.detail));
    let types = ProfileType::all().collect();
    let document = Document { version: VERSION, title: &style.title, types, new, base, tables };
    // serde_json's own error hides that a pipe was closed.
    serde_json::to_writer(&mut *out, &document).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    title: &'a str,
    types: Vec<ProfileType>,
    #[serde(flatten)]
    new: Side<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Side<'a>>,
    #[serde(flatten)]
    tables: Tables<'a>,
}

#[derive(Serialize)]
struct Side<'a> {
    from: Option<f64>,
    to: Option<f64>,
    duration_seconds: f64,
    recorded_seconds: f64,
    comments: &'a [String],
    value_types: Vec<Quantity<'a>>,
    default_value: usize,
    /// The stack, the label set and the values.
    samples: Vec<(Option<usize>, usize, Vec<i64>)>,
}

#[derive(Serialize)]
struct Quantity<'a> {
    name: &'a str,
    unit: &'a str,
}

#[derive(Default, Serialize)]
struct Tables<'a> {
    #[serde(serialize_with = "list")]
    binaries: IndexSet<Binary<'a>, RandomState>,
    #[serde(serialize_with = "list_with_roles")]
    frames: IndexMap<Entry<'a>, Role, RandomState>,
    /// The caller's stack, and the frame on top of it.
    #[serde(serialize_with = "list")]
    stacks: IndexSet<(Option<usize>, usize), RandomState>,
    #[serde(serialize_with = "list")]
    label_sets: IndexSet<LabelSet<'a>, RandomState>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Binary<'a> {
    path: &'a str,
    build_id: &'a str,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Entry<'a> {
    name: String,
    kind: &'static str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unnamed: bool,
    #[serde(skip_serializing_if = "str::is_empty")]
    file: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary: Option<usize>,
}

#[derive(PartialEq, Eq, Hash)]
struct LabelSet<'a>(&'a Labels);

impl Serialize for LabelSet<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

fn list<T: Serialize, S: Serializer>(set: &IndexSet<T, RandomState>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(set)
}

fn list_with_roles<S: Serializer>(
    frames: &IndexMap<Entry, Role, RandomState>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        entry: &'a Entry<'a>,
        #[serde(flatten)]
        role: &'a Role,
    }
    serializer.collect_seq(frames.iter().map(|(entry, role)| Row { entry, role }))
}

impl<'a> Tables<'a> {
    fn add(&mut self, profile: &'a Profile, detail: Detail) -> Side<'a> {
        let entries: Vec<_> = profile.frames.iter().map(|frame| self.entries(profile, frame, detail)).collect();
        // Samples that differ only in addresses within the same functions become one.
        let mut sums = IndexMap::<_, Vec<i64>, RandomState>::default();
        for sample in &profile.samples {
            let frames = profile.along_stack(sample, &entries).rev().flatten();
            let stack = frames.fold(None, |caller, &frame| Some(self.stacks.insert_full((caller, frame)).0));
            let labels = self.label_sets.insert_full(LabelSet(profile.labels_of(sample))).0;
            let values = sums.entry((stack, labels)).or_insert_with(|| vec![0; profile.value_types.len()]);
            for (column, sum) in values.iter_mut().enumerate() {
                *sum = sum.saturating_add(sample.value(column));
            }
        }
        let seconds = |nanos: i64| (nanos / 1_000_000) as f64 / 1e3;
        let start_nanos = (profile.start_nanos != 0).then_some(profile.start_nanos);
        Side {
            from: start_nanos.map(seconds),
            to: start_nanos.map(|start| seconds(start.saturating_add(profile.duration_nanos))),
            duration_seconds: seconds(profile.duration_nanos),
            recorded_seconds: seconds(profile.recorded_nanos()),
            comments: &profile.comments,
            value_types: profile.value_types.iter().map(|it| Quantity { name: &it.name, unit: &it.unit }).collect(),
            default_value: profile.default_value,
            samples: sums.into_iter().map(|((stack, labels), values)| (stack, labels, values)).collect(),
        }
    }

    /// Outermost first.
    fn entries(&mut self, profile: &'a Profile, frame: &'a Frame, detail: Detail) -> Vec<usize> {
        let mapping = profile.mapping_of(frame);
        let binary = mapping.map(|it| self.binaries.insert_full(Binary { path: &it.path, build_id: &it.build_id }).0);
        let lines = frame.lines.iter().rev().map(Some).chain([None]);
        let entries = frame_names(profile, frame, detail).into_iter().zip(lines).map(|(name, line)| {
            let (kind, file) = (kind_name(name.kind), line.map_or("", |line| &line.file));
            let entry = Entry { name: name.text, kind, inlined: name.inlined, unnamed: line.is_none(), file, binary };
            let slot = self.frames.entry(entry);
            let index = slot.index();
            slot.or_insert_with_key(|entry| {
                let function = line.map_or(&*entry.name, |line| &line.function);
                Role::of(frame.kind, function, file, mapping.map_or("", |mapping| &mapping.path))
            });
            index
        });
        entries.collect()
    }
}

fn kind_name(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::Native => "native",
        FrameKind::Kernel => "kernel",
        FrameKind::Jit => "jit",
        FrameKind::Interpreted => "interpreted",
        FrameKind::Marker => "marker",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::profile::{Builder, Line, Mapping, ValueType};

    /// `main`, with `step` inlined and sampled at two addresses, calls an unnamed function.
    fn example(start_nanos: i64) -> Profile {
        let mut builder = Builder::default();
        let mapping =
            Some(builder.mapping(Mapping { path: "/bin/app".into(), build_id: "ab".into(), ..Mapping::default() }));
        let lines = vec![Line { file: "step.h".into(), ..Line::named("step") }, Line::named("main")];
        let leaf = builder.frame(Frame { mapping, address: 0x44, function_start: Some(0x40), ..Frame::default() });
        let labels = builder.labels(vec![("comm".into(), "app".into())]);
        for address in [1, 2] {
            let main = builder.frame(Frame { mapping, address, lines: lines.clone(), ..Frame::default() });
            let stack = builder.stack(&[leaf, main]);
            builder.add(stack, labels, &[3]);
        }
        let empty = builder.stack(&[]);
        builder.add(empty, labels, &[1]);
        let value_types = vec![ValueType::new("samples", "count")];
        builder.finish(Profile { value_types, start_nanos, duration_nanos: 1_500_000_000, ..Profile::default() })
    }

    fn written(new: &Profile, base: Option<&Profile>) -> Value {
        let mut bytes = Vec::new();
        write(new, base, &Style::default(), &mut bytes).unwrap();
        serde_json::from_slice(&bytes).unwrap()
    }

    #[test]
    fn the_format_stays_as_documented() {
        let expected = json!({
            "version": 1, "title": "", "from": 100.0, "to": 101.5, "duration_seconds": 1.5, "recorded_seconds": 1.5,
            "comments": [],
            "value_types": [{"name": "samples", "unit": "count"}], "default_value": 0,
            "samples": [[2, 0, [6]], [null, 0, [1]]],
            "binaries": [{"path": "/bin/app", "build_id": "ab"}],
            "frames": [
                {"name": "app+0x40", "kind": "native", "unnamed": true, "binary": 0},
                {"name": "main", "kind": "native", "binary": 0, "origin": "library"},
                {"name": "step", "kind": "native", "inlined": true, "file": "step.h", "binary": 0},
            ],
            "stacks": [[null, 1], [0, 2], [1, 0]],
            "label_sets": [{"comm": "app"}],
            "types": Vec::from_iter(ProfileType::all()),
        });
        assert_eq!(written(&example(100_000_000_000), None), expected);
    }

    #[test]
    fn a_base_shares_the_tables() {
        let (alone, compared) = (written(&example(1), None), written(&example(1), Some(&example(0))));
        assert_eq!(compared["stacks"], alone["stacks"]);
        assert_eq!(compared["base"]["samples"], alone["samples"]);
        assert_eq!(compared["base"]["from"], Value::Null);
    }
}
