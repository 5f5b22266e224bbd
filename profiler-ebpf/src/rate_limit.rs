//! Limits how many waits, allocations and events such as page faults become samples.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use profiler_common::{
    config::{PROGRAM_SLOTS, ProgramSlot, control},
    rate_limiter::RateLimiter,
};

use crate::{kernel, maps::local, tables::control_word};

#[map]
static RATE_LIMITERS: PerCpuArray<RateLimiter> = PerCpuArray::with_max_entries(PROGRAM_SLOTS, 0);

/// The weight with which to sample an event, or 0. See [`RateLimiter::admit`].
#[inline(always)]
pub fn admit(slot: ProgramSlot, weight: u64, now: u64, unit: u64) -> u64 {
    let Some(limiter) = local(&RATE_LIMITERS, slot.0) else { return 0 };
    let budget = if slot == ProgramSlot::MEMORY { control::MEMORY_RATE_LIMIT } else { control::RATE_LIMIT };
    limiter.admit(weight, now, unit, control_word(budget), kernel::random)
}
