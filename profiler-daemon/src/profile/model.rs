//! The profile: what was sampled, in no particular file format.
//!
//! Frames are a binary and an ELF address. Their names are a separate field that a later step may fill or replace,
//! because debug files and perf maps arrive late. Nothing here holds a run-time address.

use std::{collections::BTreeSet, sync::Arc};

use smallvec::SmallVec;

/// Shared, valid UTF-8 text. Empty means unknown.
pub type Text = Arc<str>;

/// An index into [`Profile::mappings`].
pub type MappingId = u32;
/// An index into [`Profile::frames`].
pub type FrameId = u32;
/// An index into [`Profile::stacks`].
pub type StackId = u32;
/// An index into [`Profile::label_sets`].
pub type LabelSetId = u32;

/// Label names and values, sorted by name, each name once.
pub type Labels = Vec<(Text, Text)>;

/// One value for each of [`Profile::value_types`].
pub type Values = SmallVec<[i64; 2]>;

/// The frame that stands for the missing root of a stack that was cut.
pub const TRUNCATED: &str = "[truncated]";
/// The leaf that stands for the frames which a rare stack lost.
pub const SHORTENED: &str = "[shortened]";

/// The leaves of waits: the states in which a thread waits.
pub const WAIT_STATES: [&str; 3] = ["[sleeping]", "[uninterruptible]", "[runnable]"];

/// The label by which pprof knows the samples of the base in a difference.
pub const BASE_LABEL: &str = "pprof::base";

/// On the last memory profile of a process that was killed for lack of memory. Its value is the time, in RFC 3339.
pub const OOM_KILL_LABEL: &str = "oom_kill";

/// The request labels that name a trace and a span of it, in hexadecimal.
pub const TRACE_LABELS: [&str; 2] = ["trace_id", "span_id"];

/// The labels that profilerd gives every sample that they apply to.
pub const BUILT_IN_LABELS: [&str; 11] = [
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

/// Weighted, labelled stacks over a span of time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// What each of a sample's values measures. [`super::ProfileType`] lists these for each type. A profile of another
    /// event has `samples/count` and the event, such as `page_faults/count`.
    pub value_types: Vec<ValueType>,
    /// The column that a reader wants unless it asks for another.
    pub default_value: usize,
    /// The sampling period: the quantity, and how much of it passes between two samples.
    pub period: Option<(ValueType, i64)>,
    /// Since the Unix epoch; 0 when unknown.
    pub start_nanos: i64,
    pub duration_nanos: i64,
    /// The part of the duration in which nothing was sampled, because the daemon was stopped or paused.
    pub unrecorded_nanos: i64,
    /// The main binary comes first when the profile is of one program.
    pub mappings: Vec<Mapping>,
    pub frames: Vec<Frame>,
    /// Leaf first. A stack that was cut ends in a [`FrameKind::Marker`] named [`TRUNCATED`].
    pub stacks: Vec<Box<[FrameId]>>,
    pub label_sets: Vec<Labels>,
    pub samples: Vec<Sample>,
    /// The names of the labels that programs have set for a request. They have any number of values, so they are the
    /// first to be dropped, and no backend gets a series for them.
    pub request_labels: BTreeSet<Text>,
    /// Remarks for the reader, such as "rare stacks were shortened".
    pub comments: Vec<String>,
}

/// A quantity and its unit, named as in pprof.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ValueType {
    pub name: Text,
    pub unit: Text,
}

impl ValueType {
    pub fn new(name: &str, unit: &str) -> Self {
        Self { name: name.into(), unit: unit.into() }
    }
}

/// A binary's code, in the file's own ELF addresses. The kernel's are offsets from its text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    /// As the process saw it, or `[vdso]`, `[kernel]`.
    pub path: Text,
    /// Lower-case hexadecimal.
    pub build_id: Text,
    pub start: u64,
    /// Exclusive.
    pub limit: u64,
    /// Where `start` lies in the file.
    pub file_offset: u64,
}

/// One physical frame of a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    pub mapping: Option<MappingId>,
    /// In the addresses of `mapping`, and 0 without one. A return address is stored minus one.
    pub address: u64,
    /// Where unwind data says that the enclosing function starts, so that the samples of an unnamed function merge.
    pub function_start: Option<u64>,
    /// Innermost first: all but the last were inlined. Empty when the frame has no name.
    pub lines: Vec<Line>,
    pub runtime: RuntimeName,
}

/// The runtime of a frame's code, as OpenTelemetry's `profile.frame.type` spells it.
///
/// No file format stores it, so comparisons ignore it: a frame of the current round equals the same frame from a file.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct RuntimeName(pub Option<&'static str>);

impl PartialEq for RuntimeName {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::hash::Hash for RuntimeName {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl Frame {
    /// A remark in brackets, such as [`TRUNCATED`].
    pub fn marker(text: &str) -> Self {
        Self { kind: FrameKind::Marker, lines: vec![Line::named(text)], ..Self::default() }
    }
}

/// What sort of code a frame is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FrameKind {
    #[default]
    Native,
    Kernel,
    Jit,
    /// A function of an interpreter, written `name (file)` in text formats.
    Interpreted,
    /// Not code but a remark in brackets, such as [`TRUNCATED`].
    Marker,
}

/// A function and a place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    /// Demangled.
    pub function: Text,
    /// As the linker knows it.
    pub system_name: Text,
    pub file: Text,
    /// 0 when unknown.
    pub line: u32,
    /// The line on which the function starts; 0 when unknown. Compilers that read profiles count lines from there.
    pub start_line: u32,
    /// DWARF's number for one of several blocks of code on a line.
    pub discriminator: u32,
}

impl Line {
    /// A function of which only the name is known.
    pub fn named(name: &str) -> Self {
        let function = Text::from(name);
        Self { system_name: function.clone(), function, ..Self::default() }
    }
}

/// Everything that was seen with one stack and one set of labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: StackId,
    pub labels: LabelSetId,
    pub values: Values,
}

/// The value of the label `name`.
pub fn label<'a>(labels: &'a Labels, name: &str) -> Option<&'a Text> {
    labels.iter().find(|(key, _)| &**key == name).map(|(_, value)| value)
}
