//! The latest wait of each thread.

use aya_ebpf::{macros::map, maps::HashMap};
use profiler_common::record::{KIND_RUNNABLE, KIND_SLEEPING, KIND_UNINTERRUPTIBLE};

use crate::{
    config::config,
    kernel::{self, Task},
    maps::{entry, zero},
};

const TASK_UNINTERRUPTIBLE: u32 = 0x2;
pub const TASK_DEAD: u32 = 0x80;
/// With `TASK_UNINTERRUPTIBLE`, a kernel thread that merely has nothing to do.
const TASK_NOLOAD: u32 = 0x400;

#[map]
static WAITS: HashMap<u32, Wait> = HashMap::with_max_entries(1, kernel::HASH_FLAGS);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Wait {
    /// 0 while it runs or is out of scope.
    pub since: u64,
    pub run_delay: u64,
    pub scope_checked: u64,
    /// When it last came onto a CPU, and how long it has run since the last prefetch.
    pub resumed: u64,
    pub ran: u64,
    /// 0 when out of scope.
    pub pid: u32,
    pub kind: u16,
    /// Whether the daemon has read the stack, and counts the wait while it lasts.
    pub is_kept: u16,
}

#[inline(always)]
pub fn find(tid: u32) -> Option<&'static mut Wait> {
    entry(&WAITS, tid)
}

/// `None` if the table is full.
#[inline(always)]
pub fn find_or_add(tid: u32) -> Option<&'static mut Wait> {
    if let Some(wait) = find(tid) {
        return Some(wait);
    }
    let (since, run_delay, scope_checked, resumed, ran) = (zero(), zero(), zero(), zero(), zero());
    let new = Wait { since, run_delay, scope_checked, resumed, ran, pid: 0, kind: 0, is_kept: 0 };
    WAITS.insert(tid, new, 0).ok().and_then(|()| find(tid))
}

#[inline(always)]
pub fn remove(tid: u32) {
    let _ = WAITS.remove(tid);
}

/// The kind of sample for a wait in a task's `state`.
#[inline(always)]
pub fn kind_of(state: u32) -> u8 {
    match state {
        0 => KIND_RUNNABLE,
        _ if state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE => KIND_UNINTERRUPTIBLE,
        _ => KIND_SLEEPING,
    }
}

/// How long in all the thread has waited for a CPU.
#[inline(always)]
pub fn run_delay(task: Task) -> u64 {
    match config!(offsets.task_run_delay) {
        0 => 0,
        offset => task.field(offset),
    }
}
