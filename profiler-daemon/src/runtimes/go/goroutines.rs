//! Reads the stacks of the goroutines that are on no thread.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use profiler_common::record::MAX_USER_FRAMES;
use serde::{Deserialize, Serialize};

use super::{Program, Stack, types::GoroutineLayout};
use crate::runtimes::jit::Reader;

/// About as many as one request may read.
const MAX_GOROUTINES: u64 = 60_000;
const MAX_STRUCT_BYTES: u64 = 1024;
const MAX_GROUPS: usize = 2000;
const MAX_IDS: usize = 8;
const ATTEMPTS: usize = 4;
/// Added to a status while the collector scans the stack.
const BEING_SCANNED: u32 = 0x1000;

/// Goroutines with the same state and stack.
#[derive(Serialize, Deserialize)]
pub struct Goroutines {
    /// As Go's own dumps spell it.
    pub state: String,
    pub stack: Stack,
    pub count: u64,
    pub first_ids: Vec<u64>,
}

#[derive(PartialEq)]
struct Goroutine {
    id: u64,
    status: u32,
    wait_reason: u8,
    stack: [u64; 2],
    pc: u64,
    fp: u64,
}

pub fn read(program: &Program, memory: &Reader) -> Option<Vec<Goroutines>> {
    let layout = GoroutineLayout::find(program, memory)?;
    let list = |candidate: &u64| {
        let [start, length, capacity]: [u64; 3] = memory.at(program.address(*candidate), 0u64)?;
        let is_slice = (1..=capacity).contains(&length) && capacity < 1 << 32;
        let first = Goroutine::read(memory.pointer(start, 0u64).filter(|_| is_slice)?, &layout, memory)?;
        (first.id == 1).then_some((start, length))
    };
    let (start, length) = program.variables.goroutines.iter().find_map(list)?;
    let reasons = program.variables.wait_reasons.iter().map(|table| program.address(*table));
    let reasons = reasons.into_iter().find(|table| text_at(*table, 1, memory).as_deref() == Some("GC assist marking"));

    let mut groups = IndexMap::<_, (u64, Vec<u64>), RandomState>::default();
    let mut unread = length.saturating_sub(MAX_GOROUTINES);
    for address in memory.words(start..start.saturating_add(8 * length.min(MAX_GOROUTINES))) {
        let Some((goroutine, stack)) = read_steadily(address, program, &layout, memory) else {
            unread += 1;
            continue;
        };
        let Some(state) = state_of(goroutine.status) else { continue };
        let key = (state, if state == "waiting" { goroutine.wait_reason } else { 0 }, stack);
        if groups.len() == MAX_GROUPS && !groups.contains_key(&key) {
            unread += 1;
            continue;
        }
        let (count, ids) = groups.entry(key).or_default();
        *count += 1;
        ids.extend((ids.len() < MAX_IDS).then_some(goroutine.id));
    }
    groups.extend((unread > 0).then(|| (("not read", 0, Stack::default()), (unread, Vec::new()))));
    let group = |((state, reason, stack), (count, first_ids)): ((&str, u8, Stack), _)| {
        let reason = reasons.and_then(|table| text_at(table, reason, memory)).filter(|text| !text.is_empty());
        Goroutines { state: reason.unwrap_or(state.into()), stack, count, first_ids }
    };
    Some(groups.into_iter().map(group).collect())
}

/// `None` for a goroutine that has ended or not begun.
fn state_of(status: u32) -> Option<&'static str> {
    match status {
        1 => Some("runnable"),
        2 => Some("running"),
        3 => Some("syscall"),
        4 | 10 => Some("waiting"),
        9 => Some("preempted"),
        _ => None,
    }
}

/// A stack counts only if the goroutine is the same after it was read.
fn read_steadily(
    address: u64,
    program: &Program,
    layout: &GoroutineLayout,
    memory: &Reader,
) -> Option<(Goroutine, Stack)> {
    (0..ATTEMPTS).find_map(|_| {
        let goroutine = Goroutine::read(address, layout, memory)?;
        if matches!(state_of(goroutine.status), None | Some("running" | "syscall")) {
            return Some((goroutine, Stack::default()));
        }
        let stack = goroutine.walk(program, memory);
        (Goroutine::read(address, layout, memory)? == goroutine).then_some((goroutine, stack))
    })
}

impl Goroutine {
    fn read(address: u64, layout: &GoroutineLayout, memory: &Reader) -> Option<Self> {
        let GoroutineLayout { id, status, wait_reason, stack, saved_pc, saved_fp } = *layout;
        let last = [id, status, wait_reason, stack, saved_pc, saved_fp].into_iter().max()?;
        let bytes = memory.bytes(address, last.min(MAX_STRUCT_BYTES) as usize + 16)?;
        let word = |offset: u64| crate::binary::word_at(&bytes, offset as usize, 8);
        Some(Self {
            id: word(id)?,
            status: word(status)? as u32 & !BEING_SCANNED,
            wait_reason: word(wait_reason)? as u8,
            stack: [word(stack)?, word(stack.checked_add(8)?)?],
            pc: word(saved_pc)?,
            fp: word(saved_fp)?,
        })
    }

    /// Go always keeps frame pointers.
    fn walk(&self, program: &Program, memory: &Reader) -> Stack {
        let [low, high] = self.stack;
        // One that has not started is at its function's first instruction, and has no frame.
        if self.fp == 0 {
            return Stack { addresses: vec![program.call_before(self.pc.wrapping_add(1))], is_truncated: false };
        }
        let (mut addresses, mut fp) = (vec![program.call_before(self.pc)], self.fp);
        let words = if (low..high).contains(&fp) { memory.words(fp..high) } else { Vec::new() };
        let frame_at = |fp: u64| words.get((fp.checked_sub(self.fp)? / 8) as usize..)?.first_chunk().copied();
        while let Some([caller_fp, return_address]) = frame_at(fp).filter(|_| addresses.len() < MAX_USER_FRAMES) {
            addresses.push(program.call_before(return_address));
            fp = if caller_fp > fp { caller_fp } else { 0 };
        }
        Stack { is_truncated: !addresses.last().is_some_and(|last| program.is_root(last)), addresses }
    }
}

/// An element of an array of strings.
fn text_at(array: u64, index: u8, memory: &Reader) -> Option<String> {
    let [text, length]: [u64; 2] = memory.at(array, 16 * u64::from(index))?;
    String::from_utf8(memory.bytes(text, (length <= 64).then_some(length as usize)?)?).ok()
}
