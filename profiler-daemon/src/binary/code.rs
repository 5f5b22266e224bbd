//! Finds functions that have lost their symbols: by what jumps to them, and by the tables that point into them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use object::elf;
use profiler_common::unwind::Rule;

use super::{Image, cfi::Cfi, last_unwind_entry, relocations::relocated_words, u32_at};

/// An interpreter's loop, which is the largest, has under 500 KiB.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// A loop enters its cold part at hundreds of places, and bytes that only look like a jump hit any function rarely.
const MIN_COLD_ENTRIES: usize = 16;
const MAX_FUNCTIONS: usize = 256;

/// The function around `address`, if it has unwind data.
pub fn function_at(image: &Image, address: u64) -> Option<Range<u64>> {
    last_unwind_entry(image, address).filter(|function| function.contains(&address))
}

/// The unwind rule at `address`.
pub fn rule_at(image: &Image, address: u64) -> Option<Rule> {
    Some(Cfi::of(image.clone()).pages(address, 1, &mut || None).first()?.at(address).0)
}

/// The targets of the long jumps out of `function`. On x86-64 some come from bytes that only look like a jump.
pub fn jump_targets(image: &Image, function: &Range<u64>) -> BTreeSet<u64> {
    targets(image, function, false)
}

/// The same, with the targets of its calls.
pub fn call_targets(image: &Image, function: &Range<u64>) -> BTreeSet<u64> {
    targets(image, function, true)
}

/// The functions that `function` calls or jumps to directly.
pub fn callees(image: &Image, function: &Range<u64>) -> Vec<Range<u64>> {
    let starting_at = |address| function_at(image, address).filter(|callee| callee.start == address);
    call_targets(image, function).into_iter().filter_map(starting_at).take(MAX_FUNCTIONS).collect()
}

/// `function`, and its parts that have lost their symbols: code with unwind data of its own, into whose middle it
/// jumps. They are in order of address.
pub fn with_cold_parts(image: &Image, function: &Range<u64>) -> Vec<Range<u64>> {
    let parts = functions_by_count(image, jump_targets(image, function), MIN_COLD_ENTRIES);
    let mut parts: Vec<_> = parts.into_iter().chain([function.clone()]).collect();
    parts.sort_by_key(|part| part.start);
    parts
}

/// The functions of which at least `min_labels` places have their addresses in the file's data, as the opcodes of an
/// interpreter with computed `goto` do. The one with the most is first.
pub fn dispatch_loops(image: &Image, min_labels: usize) -> Vec<Range<u64>> {
    let sections = [".data.rel.ro", ".rodata", ".data"].into_iter().filter_map(|name| relocated_words(image, name));
    let labels = sections.flatten().filter(|word| image.has_code_at(*word));
    functions_by_count(image, labels.collect(), min_labels)
}

/// The functions that hold at least `min_count` of `addresses`. The one with the most is first.
fn functions_by_count(image: &Image, addresses: BTreeSet<u64>, min_count: usize) -> Vec<Range<u64>> {
    let mut counts: BTreeMap<(u64, u64), usize> = BTreeMap::new();
    for function in addresses.into_iter().filter_map(|address| function_at(image, address)) {
        *counts.entry((function.start, function.end)).or_default() += 1;
    }
    let mut functions: Vec<_> = counts.into_iter().filter(|(_, count)| *count >= min_count).collect();
    functions.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    functions.into_iter().map(|((start, end), _)| start..end).take(MAX_FUNCTIONS).collect()
}

fn targets(image: &Image, function: &Range<u64>, with_calls: bool) -> BTreeSet<u64> {
    let code = image.loaded_at(function.start).unwrap_or_default();
    let length = function.end.saturating_sub(function.start).min(MAX_FUNCTION_BYTES);
    let code = code.get(..length as usize).unwrap_or_default();
    let branch = if image.machine() == elf::EM_AARCH64 { arm64_branch } else { x86_branch };
    let target = |offset: usize| {
        Some(function.start.wrapping_add(offset as u64).wrapping_add_signed(branch(code, offset, with_calls)?))
    };
    (0..code.len()).filter_map(target).filter(|target| !function.contains(target)).collect()
}

/// How far a long branch at `offset` would go, if an instruction started there.
fn x86_branch(code: &[u8], offset: usize, with_calls: bool) -> Option<i64> {
    let opcode_bytes = match code.get(offset..)? {
        [0xe9, ..] => 1,
        [0xe8, ..] if with_calls => 1,
        [0x0f, 0x80..=0x8f, ..] => 2,
        _ => return None,
    };
    Some(i64::from(u32_at(code, offset + opcode_bytes)? as i32) + opcode_bytes as i64 + 4)
}

fn arm64_branch(code: &[u8], offset: usize, with_calls: bool) -> Option<i64> {
    let instruction = u32_at(code, offset).filter(|_| offset.is_multiple_of(4))?;
    let is_branch = instruction >> 26 == 0b101 || with_calls && instruction >> 26 == 0b10_0101;
    is_branch.then_some(i64::from((instruction << 6) as i32 >> 4))
}
