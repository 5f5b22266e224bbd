//! Counts what becomes of each tick, event, wait and allocation.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use profiler_common::config::{Counter, Counters, PROGRAM_SLOTS, ProgramSlot};

use crate::maps::local;

#[map]
static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(PROGRAM_SLOTS, 0);

#[inline(always)]
pub fn count(slot: ProgramSlot, outcome: Counter) {
    add(slot, outcome, 1);
}

#[inline(always)]
pub fn add(slot: ProgramSlot, counter: Counter, amount: u64) {
    if let Some(counters) = local(&COUNTERS, slot.0) {
        counters[counter as usize % counters.len()] += amount;
    }
}
