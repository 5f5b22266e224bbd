//! A profile as an OTLP request, in the words of OpenTelemetry's semantic conventions.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::wire;
use crate::{
    export::{
        destination::measure,
        parts::{self, PROCESS_LABELS, UNKNOWN_SERVICE},
    },
    profile::{Frame, FrameKind, Labels, Mapping, Profile, Sample, Text, ValueType},
};

/// Our labels and the conventions' names for them. Any other keeps its name.
const CONVENTIONS: [(&str, &str); 10] = [
    ("service", "service.name"),
    ("hostname", "host.name"),
    ("container_id", "container.id"),
    ("container", "k8s.container.name"),
    ("pod", "k8s.pod.name"),
    ("namespace", "k8s.namespace.name"),
    ("pid", "process.pid"),
    ("comm", "process.executable.name"),
    ("exe", "process.executable.path"),
    ("thread", "thread.name"),
];

/// One resource for each workload: a service in one unit or container.
pub fn request(profile: &Profile, host_name: Option<&str>) -> wire::ExportRequest {
    let mut tables = Tables::default();
    let mappings: Vec<_> = profile.mappings.iter().map(|mapping| tables.mapping(mapping)).collect();
    let locations: Vec<_> = profile.frames.iter().map(|frame| tables.location(frame, &mappings)).collect();
    let attributes: Vec<_> = profile.label_sets.iter().map(|labels| tables.sample_attributes(labels)).collect();

    let (column, period) = column_and_period(profile);
    let workloads = parts::group(profile, |labels| labels.iter().filter(|pair| !of_process(pair)).collect::<Vec<_>>());
    let resource_profiles = workloads.into_iter().map(|(labels, samples)| {
        let sample = |sample: &Sample| wire::Sample {
            stack: tables
                .stacks
                .index(wire::Stack { locations: profile.along_stack(sample, &locations).copied().collect() }),
            attributes: attributes.get(sample.labels as usize).cloned().unwrap_or_default(),
            values: vec![sample.value(column)],
        };
        let message = wire::Profile {
            samples: samples.into_iter().map(sample).collect(),
            sample_type: profile.value_types.get(column).map(|kind| tables.value_type(kind)),
            time_unix_nano: profile.start_nanos.unsigned_abs(),
            duration_nano: profile.duration_nanos.unsigned_abs(),
            period_type: period.map(|(kind, _)| tables.value_type(kind)),
            period: period.map_or(0, |(_, period)| period),
            profile_id: fastrand::u128(1..).to_be_bytes().into(),
        };
        let scope = wire::Scope { name: "profilerd".into(), version: env!("CARGO_PKG_VERSION").into() };
        wire::ResourceProfiles {
            resource: Some(resource(&labels, host_name)),
            scope_profiles: vec![wire::ScopeProfiles { scope: Some(scope), profiles: vec![message] }],
        }
    });
    wire::ExportRequest { resource_profiles: resource_profiles.collect(), dictionary: Some(tables.finish()) }
}

/// An OTLP profile has one column. Backends know CPU and off-CPU profiles by the shapes that OpenTelemetry's own
/// profiler gives them: samples with a period, and nanoseconds without one.
fn column_and_period(profile: &Profile) -> (usize, Option<(&ValueType, i64)>) {
    let last = profile.value_types.len().saturating_sub(1);
    match measure(profile) {
        // The mean, because the rate may have changed within the round.
        "cpu" => (0, profile.value_types.last().zip(profile.total(last).checked_div(profile.total(0)))),
        "off_cpu" => (last, None),
        _ => (last, profile.period.as_ref().map(|(kind, period)| (kind, *period))),
    }
}

fn of_process((name, _): &(Text, Text)) -> bool {
    PROCESS_LABELS.contains(&&**name)
}

fn resource(labels: &[&(Text, Text)], host_name: Option<&str>) -> wire::Resource {
    let defaults = [("service", Some(UNKNOWN_SERVICE)), ("hostname", host_name)];
    let missing = defaults.into_iter().filter(|(default, _)| labels.iter().all(|(name, _)| &**name != *default));
    let pairs = labels.iter().map(|(name, value)| (&**name, &**value));
    let pairs = pairs.chain(missing.filter_map(|(name, value)| Some((name, value?))));
    let attribute = |(name, value)| wire::KeyValue { key: conventional(name).into(), value: Some(any(name, value)) };
    wire::Resource { attributes: pairs.map(attribute).collect() }
}

fn conventional(label: &str) -> &str {
    CONVENTIONS.iter().find(|(ours, _)| *ours == label).map_or(label, |(_, theirs)| theirs)
}

fn any(label: &str, value: &str) -> wire::AnyValue {
    let number = value.parse().ok().filter(|_| label == "pid");
    wire::AnyValue { text: number.is_none().then(|| value.into()), number }
}

/// A table of the dictionary, in which each entry stands once and the first is the zero value.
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

    fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
struct Tables<'a> {
    strings: Table<&'a str>,
    attributes: Table<wire::Attribute>,
    mappings: Table<wire::Mapping>,
    functions: Table<wire::Function>,
    locations: Table<wire::Location>,
    stacks: Table<wire::Stack>,
}

impl<'a> Tables<'a> {
    fn value_type(&mut self, kind: &'a ValueType) -> wire::ValueType {
        wire::ValueType { name: self.strings.index(&kind.name), unit: self.strings.index(&kind.unit) }
    }

    fn attribute(&mut self, name: &'a str, value: &str) -> i32 {
        let key = self.strings.index(conventional(name));
        self.attributes.index(wire::Attribute { key, value: Some(any(name, value)) })
    }

    fn sample_attributes(&mut self, labels: &'a Labels) -> Vec<i32> {
        labels.iter().filter(|pair| of_process(pair)).map(|(name, value)| self.attribute(name, value)).collect()
    }

    fn mapping(&mut self, mapping: &'a Mapping) -> i32 {
        let Mapping { path, build_id, start, limit, file_offset } = mapping;
        let build_id = (!build_id.is_empty()).then(|| self.attribute("process.executable.build_id.gnu", build_id));
        let (path, attributes) = (self.strings.index(path), build_id.into_iter().collect());
        self.mappings.index(wire::Mapping { start: *start, limit: *limit, file_offset: *file_offset, path, attributes })
    }

    fn location(&mut self, frame: &'a Frame, mappings: &[i32]) -> i32 {
        // The conventions name a JIT frame by its runtime, which a perf map does not tell.
        let frame_type = match frame.kind {
            FrameKind::Native => Some("native"),
            FrameKind::Kernel => Some("kernel"),
            FrameKind::Interpreted => Some("cpython"),
            FrameKind::Jit | FrameKind::Marker => None,
        };
        let attributes = frame_type.map(|name| self.attribute("profile.frame.type", name)).into_iter().collect();
        let lines = frame.lines.iter().map(|line| {
            let [name, system_name, file] =
                [&line.function, &line.system_name, &line.file].map(|s| self.strings.index(s));
            wire::Line {
                function: self.functions.index(wire::Function { name, system_name, file }),
                line: line.line.into(),
            }
        });
        let mapping = frame.mapping.and_then(|id| mappings.get(id as usize)).copied().unwrap_or(0);
        self.locations.index(wire::Location { mapping, address: frame.address, lines: lines.collect(), attributes })
    }

    fn finish(self) -> wire::Dictionary {
        wire::Dictionary {
            mappings: self.mappings.into_vec(),
            locations: self.locations.into_vec(),
            functions: self.functions.into_vec(),
            links: vec![wire::Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            strings: self.strings.0.into_iter().map(String::from).collect(),
            attributes: self.attributes.into_vec(),
            stacks: self.stacks.into_vec(),
        }
    }
}
