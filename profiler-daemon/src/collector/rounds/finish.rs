//! Turns what was counted into a profile, with the names that are known by now.

use super::{
    accumulator::{Accumulator, FrameKey, LabelKey, UsedFile},
    sample_kinds::sample_kind,
};
use crate::{
    binary::{Segment, hex},
    profile::{self, Builder, Frame, FrameId, FrameKind, Labels, Line, Mapping, MappingId, Profile, TRUNCATED},
    runtimes::Name,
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
                let used = &counted.files[file as usize];
                let mapping = mappings.entry((file, segment_at(used, address).map(|segment| segment.address)));
                native_frame(used, address, *mapping.or_insert_with(|| builder.mapping(mapping_of(used, address))))
            }
            FrameKey::Kernel { address, version } => match kernel_name {
                Some(name) => kernel_frame(&mut builder, name),
                None => kernel_frame(&mut builder, &kernel.name(address, version)),
            },
            FrameKey::Named(index) => runtime_frame(&counted.names[index as usize]),
            FrameKey::Late(index) => {
                counted.late_names[index as usize].borrow().as_ref().map(runtime_frame).unwrap_or_default()
            }
            FrameKey::Unknown => Frame::default(),
            FrameKey::Truncated => Frame::marker(TRUNCATED),
        };
        let is_scheduler =
            frame.kind == FrameKind::Kernel && frame.lines.iter().any(|line| &*line.function == "__schedule");
        Finished { counts: FrameCounts::of(&frame), is_scheduler, id: builder.frame(frame) }
    };
    let frames: Vec<Finished> = counted.frames.iter().map(&mut finish_frame).collect();
    let labels: Vec<_> = counted.labels.iter().map(|key| builder.labels(labels_of(counted, key))).collect();

    let (mut counts, mut ids) = (FrameCounts::default(), Vec::new());
    for ((stack, label_key), [samples, weight]) in &counted.samples {
        let mut stack = counted.stacks[*stack as usize].iter().map(|frame| frames[*frame as usize]);
        ids.clear();
        if let Some(state) = wait_state(counted.labels[*label_key as usize].kind) {
            ids.push(builder.frame(Frame::marker(&format!("[{state}]"))));
            // The frames that the scheduler called are our own probe's.
            let probe_frames = stack.clone().take(8).position(|frame| frame.is_scheduler).unwrap_or(0);
            stack.by_ref().take(probe_frames).for_each(drop);
        }
        for frame in stack {
            counts.add(frame.counts, *samples);
            ids.push(frame.id);
        }
        let stack = builder.stack(&ids);
        builder.add(stack, labels[*label_key as usize], &[*samples as i64, *weight as i64]);
    }
    (builder.finish(header), counts)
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
        self.named += other.named * times;
        self.unknown_symbol += other.unknown_symbol * times;
        self.unknown_module += other.unknown_module * times;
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
    labels.extend(wait_state(key.kind).map(|state| ("state".into(), state.into())));
    labels
}

/// The code of the executable with the most samples.
fn main_binary(counted: &Accumulator) -> Option<Mapping> {
    let mut samples = foldhash::HashMap::<&str, u64>::default();
    for ((_, key), [count, _]) in &counted.samples {
        let labels = &counted.process_labels[counted.labels[*key as usize].process as usize];
        profile::label(labels, "exe").into_iter().for_each(|exe| *samples.entry(exe).or_default() += count);
    }
    let exes = counted.files.values().filter_map(|used| Some((samples.get(&*used.file.path)?, used)));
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
