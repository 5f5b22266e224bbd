//! Time off the CPU, sampled when a wait ends.
//!
//! Only then is its length known, and the thread's stack is still the one that blocked. But at the switch the old
//! thread's memory is still mapped. So the switch only decides whether to sample, and a second program, run by the new
//! thread, takes the stack.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::bpf_get_current_pid_tgid,
    macros::{kprobe, map, raw_tracepoint},
    maps::{HashMap, PerCpuArray},
    programs::{ProbeContext, RawTracePointContext},
};
use profiler_common::{
    config::{Counter, ProgramSlot},
    rate_limiter::WAIT_UNIT_NANOS,
    record::{KIND_RUNNABLE, KIND_SLEEPING, KIND_UNINTERRUPTIBLE},
};

use crate::{
    config::config,
    counters::count,
    dispatch::ProgramType,
    kernel::{self, Task, context_word},
    maps::{local, of_thread, zero},
    rate_limit,
    sample::{self, Trigger},
    scope,
};

const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_DEAD: u32 = 0x80;
/// With `TASK_UNINTERRUPTIBLE`, a kernel thread that merely has nothing to do.
const TASK_NOLOAD: u32 = 0x400;
/// How long to rely on a thread's scope, which is too costly to work out at every switch.
const SCOPE_NANOS: u64 = 100_000_000;
/// How long a thread runs between two checks of whether the daemon has published all of its code.
const PREFETCH_NANOS: u64 = 2_000_000;

#[map]
static WAITS: HashMap<u32, Wait> = HashMap::with_max_entries(1, kernel::HASH_FLAGS);
#[map]
static ENDED_WAIT: PerCpuArray<EndedWait> = PerCpuArray::with_max_entries(1, 0);

/// A thread's latest wait.
#[repr(C)]
#[derive(Clone, Copy)]
struct Wait {
    /// 0 while it runs or is out of scope.
    since: u64,
    run_delay: u64,
    scope_checked: u64,
    /// When it last came onto a CPU, and how long it has run since the last prefetch.
    resumed: u64,
    ran: u64,
    /// 0 when out of scope.
    pid: u32,
    kind: u32,
}

impl Wait {
    #[inline(always)]
    fn new() -> Self {
        Self { since: zero(), run_delay: zero(), scope_checked: zero(), resumed: zero(), ran: zero(), pid: 0, kind: 0 }
    }
}

/// The wait of the thread that this CPU is switching to, if it is to be sampled.
#[repr(C)]
struct EndedWait {
    weight: u64,
    nanos: u64,
    run_delay: u64,
    tid: u32,
    kind: u32,
}

#[raw_tracepoint]
pub fn on_switch(context: RawTracePointContext) -> u32 {
    let argument = |index| context_word(context.as_ptr(), index);
    let now = kernel::now();
    let state = match config!(offsets.task_state) {
        _ if argument(0) as u8 != 0 => 0,
        0 => argument(3) as u32,
        offset => Task(argument(1)).field(offset),
    };
    end_wait(Task(argument(2)), now);
    begin_wait(context.as_ptr(), Task(argument(1)), state, now);
    0
}

/// For `sched_exit_tp`, where the kernel has it.
#[raw_tracepoint]
pub fn on_resume(context: RawTracePointContext) -> u32 {
    sample_ended_wait(context.as_ptr(), ProgramType::RawTracepoint);
    0
}

/// For `finish_task_switch`, elsewhere.
#[kprobe]
pub fn on_resume_probe(context: ProbeContext) -> u32 {
    sample_ended_wait(context.as_ptr(), ProgramType::Kprobe);
    0
}

/// May end in a tail call.
#[inline(always)]
fn begin_wait(context: *mut c_void, task: Task, state: u32, now: u64) {
    let tid = bpf_get_current_pid_tgid() as u32;
    if tid == 0 {
        return;
    }
    if state & TASK_DEAD != 0 {
        let _ = WAITS.remove(tid);
        return;
    }
    let Some(wait) =
        of_thread(&WAITS, tid).or_else(|| WAITS.insert(tid, Wait::new(), 0).ok().and_then(|()| of_thread(&WAITS, tid)))
    else {
        return count(ProgramSlot::OffCpu, Counter::WaitTableFull);
    };
    if now.wrapping_sub(wait.scope_checked) > SCOPE_NANOS {
        wait.scope_checked = now;
        wait.pid = scope::pid_in_scope();
    }
    if wait.pid == 0 {
        return;
    }
    wait.since = now;
    wait.kind = u32::from(match state {
        0 => KIND_RUNNABLE,
        _ if state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE => KIND_UNINTERRUPTIBLE,
        _ => KIND_SLEEPING,
    });
    wait.run_delay = run_delay(task);
    wait.ran += now.wrapping_sub(wait.resumed);
    if wait.ran > PREFETCH_NANOS {
        wait.ran = 0;
        sample::prefetch_tables(context, now, wait.pid);
    }
}

#[inline(always)]
fn end_wait(task: Task, now: u64) {
    let tid: u32 = task.field(config!(offsets.task_pid));
    if tid == 0 {
        return;
    }
    let Some(wait) = of_thread(&WAITS, tid).filter(|wait| wait.since != 0) else { return };
    let nanos = now.saturating_sub(wait.since);
    (wait.since, wait.resumed) = (0, now);
    let Some(ended) = local(&ENDED_WAIT, 0) else { return };
    match rate_limit::admit(ProgramSlot::OffCpu, nanos, now, WAIT_UNIT_NANOS) {
        0 => count(ProgramSlot::OffCpu, Counter::RateLimited),
        weight => *ended = EndedWait { weight, nanos, run_delay: wait.run_delay, tid, kind: wait.kind },
    }
}

#[inline(always)]
fn sample_ended_wait(context: *mut c_void, program_type: ProgramType) {
    let Some(ended) = local(&ENDED_WAIT, 0).filter(|ended| ended.tid != 0) else { return };
    if core::mem::take(&mut ended.tid) != bpf_get_current_pid_tgid() as u32 {
        return;
    }
    let pid = scope::pid_in_scope();
    if pid == 0 {
        return count(ProgramSlot::OffCpu, Counter::OutOfScope);
    }
    let queued = run_delay(Task::current()).wrapping_sub(ended.run_delay).min(ended.nanos);
    // Only waits of about a second or less are reweighted, so the product fits.
    let queued_weight = if ended.weight == ended.nanos { queued } else { queued * ended.weight / ended.nanos.max(1) };
    let (time, kind, weight) = (kernel::now(), ended.kind as u8, ended.weight);
    let trigger = Trigger { time, pid, kind, weight, queued_weight, in_kernel: true };
    sample::take(context, program_type, trigger);
}

/// How long in all the thread has waited for a CPU.
#[inline(always)]
fn run_delay(task: Task) -> u64 {
    match config!(offsets.task_run_delay) {
        0 => 0,
        offset => task.field(offset),
    }
}
