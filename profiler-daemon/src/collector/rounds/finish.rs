//! Turns what was counted into a profile, with the names that are known by now.

use profiler_common::record::KIND_HEAP_RECORD;

use super::{
    accumulator::{Accumulator, LabelKey},
    sample_kinds::sample_kind,
};
use crate::{
    binary::{Segment, hex},
    collector::stacks::{FrameKey, StackId, StackTable, UsedFile},
    profile::{self, Builder, Frame, FrameId, FrameKind, Labels, Line, Mapping, MappingId, Profile},
    runtimes::{Name, go},
    sampler::comm_bytes,
    symbols::{KERNEL_TEXT_BYTES, KernelName, KernelNames},
};

/// How many frames of all samples were named, lacked a symbol, and lacked even a file.
#[derive(Clone, Copy, Default)]
pub struct FrameCounts {
    pub named: u64,
    pub unknown_symbol: u64,
    pub unknown_module: u64,
}

/// A frame of the profile, with what is needed of it for each stack that it is in.
#[derive(Clone, Copy)]
struct Finished {
    id: FrameId,
    counts: FrameCounts,
    is_scheduler: bool,
    is_in_go_runtime: bool,
    function_start: Option<u64>,
    /// How many functions it stands for.
    inline_depth: usize,
}

/// `header` has the profile's value types and time.
pub fn finish(counted: &Accumulator, kernel: &mut KernelNames, header: Profile) -> (Profile, FrameCounts) {
    let mut builder = Builder::default();
    if let Some(main) = main_binary(counted) {
        builder.mapping(main);
    }
    let mut mappings = foldhash::HashMap::default();
    let mut finish_frame = |(key, kernel_name): (&FrameKey, &Option<Box<KernelName>>)| {
        let frame = match *key {
            FrameKey::Native { file, address } => {
                let used = &counted.table.files[file as usize];
                let mapping = mappings.entry((file, segment_at(used, address).map(|segment| segment.address)));
                native_frame(used, address, *mapping.or_insert_with(|| builder.mapping(mapping_of(used, address))))
            }
            FrameKey::Kernel { address, version } => match kernel_name {
                Some(name) => kernel_frame(&mut builder, name),
                None => kernel_frame(&mut builder, &kernel.name(address, version)),
            },
            FrameKey::Named(index) => runtime_frame(&counted.table.names[index as usize]),
            FrameKey::Late(index) => {
                counted.table.late_names[index as usize].borrow().as_ref().map(runtime_frame).unwrap_or_default()
            }
            FrameKey::Unknown => Frame::default(),
            FrameKey::Marker(marker) => Frame::marker(marker.text()),
        };
        let is_scheduler =
            frame.kind == FrameKind::Kernel && frame.lines.iter().any(|line| &*line.function == "__schedule");
        let is_in_go_runtime = frame.lines.last().is_some_and(|line| go::is_runtime_function(&line.function));
        let (counts, function_start, inline_depth) = (FrameCounts::of(&frame), frame.function_start, frame.lines.len());
        Finished { counts, is_scheduler, is_in_go_runtime, function_start, inline_depth, id: builder.frame(frame) }
    };
    let frames: Vec<Finished> = counted.table.frames.iter().map(&mut finish_frame).collect();
    let labels: Vec<_> = counted.labels.iter().map(|key| builder.labels(labels_of(counted, key))).collect();

    let (mut counts, mut stacks) = (FrameCounts::default(), FinishedStacks::new(&counted.table, frames));
    for ((stack_id, label_key), values) in &counted.samples {
        let (stack, stack_counts) = stacks.get(&mut builder, *stack_id, counted.labels[*label_key as usize].kind);
        counts.add(stack_counts, values[0]);
        let values = values.map(|value| i64::try_from(value).unwrap_or(i64::MAX));
        builder.add(stack, labels[*label_key as usize], values.get(..header.value_types.len()).unwrap_or(&values));
    }
    let requests = counted.labels.iter().filter_map(|key| key.request.as_deref());
    let request_labels = requests.flatten().map(|(name, _)| name.clone()).collect();
    (builder.finish(Profile { request_labels, ..header }), counts)
}

/// Adds a stack to the profile once, however many processes have it.
struct FinishedStacks<'a> {
    table: &'a StackTable,
    frames: Vec<Finished>,
    /// For each stack of the table, the result for the last kind of sample that had it.
    results: Vec<Option<(u8, profile::StackId, FrameCounts)>>,
    stack: Vec<Finished>,
    ids: Vec<FrameId>,
}

impl<'a> FinishedStacks<'a> {
    fn new(table: &'a StackTable, frames: Vec<Finished>) -> Self {
        Self { table, frames, results: vec![None; table.stacks.len()], stack: Vec::new(), ids: Vec::new() }
    }

    fn get(&mut self, builder: &mut Builder, stack_id: StackId, kind: u8) -> (profile::StackId, FrameCounts) {
        let Self { table, frames, results, stack, ids } = self;
        if let Some((_, id, counts)) = results[stack_id as usize].filter(|(known_kind, ..)| *known_kind == kind) {
            return (id, counts);
        }
        stack.clear();
        stack.extend(table.stacks[stack_id as usize].iter().map(|frame| frames[*frame as usize]));
        ids.clear();
        if let Some(state) = wait_state(kind) {
            ids.push(builder.frame(Frame::marker(&format!("[{state}]"))));
            // The frames that the scheduler called are our own probe's.
            stack.drain(..stack.iter().take(8).position(|frame| frame.is_scheduler).unwrap_or(0));
        } else if kind == KIND_HEAP_RECORD {
            trim_heap_record(stack);
        }
        let mut counts = FrameCounts::default();
        for frame in stack {
            counts.add(frame.counts, 1);
            ids.push(frame.id);
        }
        let id = builder.stack(ids);
        results[stack_id as usize] = Some((kind, id, counts));
        (id, counts)
    }
}

/// A heap record of Go's has an address for each function of an inlined call, and the first already names them all.
/// It also starts in the allocator, which Go's own profiles leave out.
fn trim_heap_record(stack: &mut Vec<Finished>) {
    stack.drain(..stack.iter().position(|frame| !frame.is_in_go_runtime).unwrap_or(0));
    let mut callee: Option<Finished> = None;
    stack.retain(|frame| {
        let is_inlined =
            |it: Finished| it.function_start == frame.function_start && it.inline_depth > frame.inline_depth;
        !callee.replace(*frame).is_some_and(is_inlined)
    });
}

impl FrameCounts {
    fn of(frame: &Frame) -> Self {
        let (is_code, is_named) = (frame.kind != FrameKind::Marker, !frame.lines.is_empty());
        let has_module = frame.mapping.is_some() || frame.kind == FrameKind::Kernel;
        Self {
            named: u64::from(is_code && is_named),
            unknown_symbol: u64::from(!is_named && has_module),
            unknown_module: u64::from(!is_named && !has_module),
        }
    }

    pub fn add(&mut self, other: Self, times: u64) {
        self.named = self.named.saturating_add(other.named.saturating_mul(times));
        self.unknown_symbol = self.unknown_symbol.saturating_add(other.unknown_symbol.saturating_mul(times));
        self.unknown_module = self.unknown_module.saturating_add(other.unknown_module.saturating_mul(times));
    }
}

fn runtime_frame(name: &Name) -> Frame {
    Frame { kind: name.kind, runtime: name.runtime, lines: vec![name.line.clone()], ..Frame::default() }
}

fn wait_state(kind: u8) -> Option<&'static str> {
    sample_kind(kind)?.wait_state
}

fn labels_of(counted: &Accumulator, key: &LabelKey) -> Labels {
    let text = |comm| profile::Text::from(String::from_utf8_lossy(comm_bytes(comm)));
    let thread = key.thread_name.clone().unwrap_or_else(|| text(&key.thread));
    let mut labels = Labels::clone(&counted.process_labels[key.process as usize]);
    labels.retain(|(name, _)| !["comm", "thread", "state"].contains(&&**name));
    labels.extend([("comm".into(), text(&key.comm)), ("thread".into(), thread)]);
    labels.retain(|(name, value)| !(&**name == "thread" && value.is_empty()));
    labels.extend(wait_state(key.kind).map(|state| ("state".into(), state.into())));
    labels.extend(key.request.as_deref().into_iter().flatten().cloned());
    labels
}

/// The code of the executable with the most samples.
fn main_binary(counted: &Accumulator) -> Option<Mapping> {
    let mut by_process = vec![0_u128; counted.process_labels.len()];
    for ((_, key), [count, ..]) in &counted.samples {
        by_process[counted.labels[*key as usize].process as usize] += u128::from(*count);
    }
    let mut samples = foldhash::HashMap::<&str, u128>::default();
    for (labels, count) in counted.process_labels.values().zip(by_process) {
        profile::label(labels, "exe").into_iter().for_each(|exe| *samples.entry(exe).or_default() += count);
    }
    let exes = counted.table.files.values().filter_map(|used| Some((samples.get(&*used.file.path)?, used)));
    let (_, main) = exes.max_by_key(|(count, _)| **count)?;
    Some(mapping_of(main, main.file.elf.as_ref()?.identity.segments.first()?.address))
}

fn segment_at(used: &UsedFile, address: u64) -> Option<&Segment> {
    let segments = &used.file.elf.as_ref()?.identity.segments;
    segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.file_size)
}

fn mapping_of(used: &UsedFile, address: u64) -> Mapping {
    let path = used.file.path.clone();
    let identity = used.file.elf.as_ref().map(|elf| &elf.identity);
    let build_id = identity.and_then(|identity| identity.build_id.as_deref()).map(hex).unwrap_or_default().into();
    match segment_at(used, address) {
        Some(segment) => {
            let (start, limit) = (segment.address, segment.address.saturating_add(segment.file_size));
            Mapping { path, build_id, start, limit, file_offset: segment.file_offset }
        }
        // An unreadable file's addresses are its offsets.
        None => Mapping { path, build_id, start: 0, limit: 1 << 40, file_offset: 0 },
    }
}

fn native_frame(used: &UsedFile, address: u64, mapping: MappingId) -> Frame {
    let binary = used.binary.as_ref().map(|binary| binary.borrow());
    let name = binary.as_ref().and_then(|binary| binary.name(address));
    Frame {
        kind: FrameKind::Native,
        mapping: Some(mapping),
        address,
        function_start: name.and_then(|name| name.function_start),
        lines: name.map(|name| name.lines.to_vec()).unwrap_or_default(),
        ..Frame::default()
    }
}

fn kernel_frame(builder: &mut Builder, name: &KernelName) -> Frame {
    let text = || Mapping { path: profile::KERNEL.into(), limit: KERNEL_TEXT_BYTES, ..Mapping::default() };
    Frame {
        kind: FrameKind::Kernel,
        mapping: name.text_offset.map(|_| builder.mapping(text())),
        address: name.text_offset.unwrap_or(0),
        lines: name.name.iter().map(|name| Line::named(name)).collect(),
        ..Frame::default()
    }
}
