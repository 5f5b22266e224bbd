//! Samples allocations in proportion to their bytes, and follows the sampled ones until they are freed.

use core::ffi::c_void;

use aya_ebpf::{helpers::bpf_get_current_pid_tgid, macros::map, maps::HashMap};
use profiler_common::{
    allocation::{Allocation, UNCHECKED},
    config::{Counter, ProgramSlot},
    notice::Notice,
};

use crate::{
    config::config,
    counters::count,
    dispatch::ProgramType,
    kernel::{self, Task},
    maps::entry,
    output, rate_limit,
    sample::{self, Trigger},
    scope,
};

const SLOT: ProgramSlot = ProgramSlot::MEMORY;

#[map]
static ALLOCATIONS: HashMap<u64, Allocation> = HashMap::with_max_entries(1, kernel::HASH_FLAGS);

/// Memory that the current thread has just been given.
pub struct Allocated {
    /// What its release will be recognised by.
    pub key: u64,
    pub bytes: u64,
    /// See [`Allocation::first_page`].
    pub first_page: u64,
    /// These two go into the sample's header.
    pub kind: u8,
    pub detail: u64,
}

/// It must be the last thing that a program does, since it may end in a tail call.
#[inline(always)]
pub fn offer(context: *mut c_void, program_type: ProgramType, allocated: Allocated) {
    let Allocated { key, bytes, first_page, kind, detail } = allocated;
    let time = kernel::now();
    // The scope costs more to check, so it comes second. The weights stay unbiased.
    let weight = rate_limit::admit(SLOT, bytes, time, config!(memory_unit_bytes));
    if weight == 0 {
        return count(SLOT, Counter::RateLimited);
    }
    let pid = scope::pid_in_scope();
    if pid == 0 || !sample::has_user_stack(Task::current()) {
        return count(SLOT, Counter::OutOfScope);
    }
    let allocation = Allocation { time, first_page, page_index: UNCHECKED, pid, kernel_pid: kernel_pid() };
    if ALLOCATIONS.insert(key, allocation, 0).is_err() {
        return count(SLOT, Counter::AllocationTableFull);
    }
    sample::take(context, program_type, SLOT, Trigger { time, pid, kind, weight, detail, in_kernel: false });
}

#[inline(always)]
pub fn find(key: u64) -> Option<&'static mut Allocation> {
    entry(&ALLOCATIONS, key)
}

#[inline(always)]
pub fn forget(key: u64) {
    let _ = ALLOCATIONS.remove(key);
}

/// Tells the daemon that a sampled allocation has been freed. `kind` is that of the notice.
#[inline(always)]
pub fn release(key: u64, allocation: &Allocation, kind: u32) {
    let Allocation { time: subject, pid, .. } = *allocation;
    forget(key);
    output::send_record(&Notice { time: kernel::now(), subject, pid, kind }, SLOT);
}

/// Of the current process.
#[inline(always)]
pub fn kernel_pid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}
