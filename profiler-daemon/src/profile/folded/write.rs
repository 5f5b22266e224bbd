//! Writing folded stacks. Their text is many times the size of the profile, so it is put together a line at a time.

use std::{cmp::Ordering, io::Write};

use anyhow::Result;
use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;

use super::{COMMENT, INLINED_MARK, JIT_MARK, KERNEL_MARK};
use crate::profile::{
    Detail, Frame, FrameKind, FrameName, KERNEL, Profile, UNKNOWN, frame_names, label, printable, remarks,
};

pub fn write(profile: &Profile, detail: Detail, out: &mut dyn Write) -> Result<()> {
    write_comment([profile], out)?;
    Ok(Stacks::of([profile], detail).iter().try_for_each(|(stack, [count])| writeln!(out, "{stack} {count}"))?)
}

/// Writes `stack BASE NEW`, which FlameGraph and inferno draw as a differential graph.
pub fn write_diff(base: &Profile, new: &Profile, detail: Detail, out: &mut dyn Write) -> Result<()> {
    write_comment([base, new], out)?;
    let stacks = Stacks::of([base, new], detail);
    Ok(stacks.iter().try_for_each(|(stack, [base, new])| writeln!(out, "{stack} {base} {new}"))?)
}

/// It ends in counts of 0, so that a reader which knows no comments takes it for a stack that adds nothing.
fn write_comment<const N: usize>(profiles: [&Profile; N], out: &mut dyn Write) -> Result<()> {
    let Some(comment) = remarks::lowest_rate(profiles) else { return Ok(()) };
    Ok(writeln!(out, "{COMMENT}{comment}{}", " 0".repeat(N))?)
}

/// What follows `name`, one of the frame's, to tell its kind.
pub fn mark_of(frame: &Frame, name: &FrameName) -> &'static str {
    match name.kind {
        _ if frame.lines.is_empty() => "",
        _ if name.inlined => INLINED_MARK,
        FrameKind::Kernel if name.text != KERNEL => KERNEL_MARK,
        FrameKind::Jit => JIT_MARK,
        _ => "",
    }
}

/// The stacks of `N` profiles, each with its count in each of them.
pub struct Stacks<const N: usize> {
    entries: Entries,
    /// Indexes of entries, root first.
    rows: Vec<(Vec<u32>, [i64; N])>,
}

impl<const N: usize> Stacks<N> {
    pub fn of(profiles: [&Profile; N], detail: Detail) -> Self {
        let (mut entries, mut sums) = (Entries::default(), HashMap::<Vec<u32>, [i64; N]>::default());
        for (which, profile) in profiles.into_iter().enumerate() {
            let frames: Vec<_> = profile.frames.iter().map(|frame| entries.of_frame(profile, frame, detail)).collect();
            let comms = profile.label_sets.iter().map(|labels| label(labels, "comm").filter(|comm| !comm.is_empty()));
            let comms: Vec<_> = comms.map(|comm| comm.map(|comm| entries.intern(printable(comm)))).collect();
            let column = profile.count().column;
            for sample in &profile.samples {
                let mut stack = Vec::from_iter(comms.get(sample.labels as usize).copied().flatten());
                profile.along_stack(sample, &frames).rev().for_each(|frame| stack.extend(frame));
                entries.keep_visible(&mut stack);
                let sum = &mut sums.entry(stack).or_insert([0; N])[which];
                *sum = sum.saturating_add(sample.value(column));
            }
        }
        let counts = profiles.map(Profile::count);
        let rows = sums.into_iter().map(|(stack, sums)| (stack, std::array::from_fn(|at| counts[at].of(sums[at]))));
        let mut rows: Vec<_> = rows.filter(|(_, counts)| *counts != [0; N]).collect();
        rows.sort_unstable_by(|(one, _), (other, _)| entries.byte_order(one, other));
        Self { entries, rows }
    }

    /// The text of each stack, in byte order.
    pub fn iter(&self) -> impl Iterator<Item = (String, [i64; N])> {
        let text = |stack: &[u32]| stack.iter().map(|entry| self.entries.text(*entry)).collect::<Vec<_>>().join(";");
        self.rows.iter().map(move |(stack, counts)| (text(stack), *counts))
    }

    pub fn counts(&self, which: usize) -> impl Iterator<Item = i64> {
        self.rows.iter().map(move |(_, counts)| counts[which])
    }
}

/// The texts between the semicolons.
#[derive(Default)]
struct Entries(IndexSet<String, RandomState>);

impl Entries {
    fn intern(&mut self, text: String) -> u32 {
        self.0.insert_full(if text.contains(';') { text.replace(';', ":") } else { text }).0 as u32
    }

    fn text(&self, entry: u32) -> &str {
        &self.0[entry as usize]
    }

    fn of_frame(&mut self, profile: &Profile, frame: &Frame, detail: Detail) -> Vec<u32> {
        let marked = |name: FrameName| {
            let mark = mark_of(frame, &name);
            self.intern(name.text + mark)
        };
        frame_names(profile, frame, detail).into_iter().map(marked).collect()
    }

    /// A process may give itself a name that makes readers skip its line as blank or as a comment.
    fn keep_visible(&mut self, stack: &mut Vec<u32>) {
        let (first, is_alone) = (stack.first().map_or("", |first| self.text(*first)), stack.len() <= 1);
        let visible = match first.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}') {
            "" if is_alone => UNKNOWN.into(),
            start if start == "#" && is_alone || start.starts_with(COMMENT) => first.replacen('#', "#\u{a0}", 1),
            _ => return,
        };
        stack.splice(..stack.len().min(1), [self.intern(visible)]);
    }

    fn byte_order(&self, one: &[u32], other: &[u32]) -> Ordering {
        let Some(at) = one.iter().zip(other).position(|(one, other)| one != other) else {
            return one.len().cmp(&other.len());
        };
        let bytes = |stack: &[u32]| self.text(stack[at]).bytes().chain((at + 1 < stack.len()).then_some(b';'));
        bytes(one).cmp(bytes(other))
    }
}
