//! Time off the CPU, sampled when a wait ends.
//!
//! Only then is its length known, and the thread's stack is still the one that blocked. But at the switch the old
//! thread's memory is still mapped. So the switch only decides whether to sample, and a second program, run by the new
//! thread, takes the stack. For a long wait the daemon may have read the stack already, and then gets only the
//! kernel's frames.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::bpf_get_current_pid_tgid,
    macros::{kprobe, map, raw_tracepoint},
    maps::PerCpuArray,
    programs::{ProbeContext, RawTracePointContext},
};
use profiler_common::{
    config::{Counter, ProgramSlot},
    rate_limiter::WAIT_UNIT_NANOS,
    record::KIND_KEPT_WAIT,
};

use crate::{
    config::config,
    counters::count,
    dispatch::ProgramType,
    kernel::{self, Task, context_word},
    maps::local,
    rate_limit,
    sample::{self, Trigger},
    scope,
    waits::{self, TASK_DEAD, run_delay},
};

/// How long to rely on a thread's scope, which is too costly to work out at every switch.
const SCOPE_NANOS: u64 = 100_000_000;
/// How long a thread runs between two checks of whether the daemon has published all of its code.
const PREFETCH_NANOS: u64 = 2_000_000;

#[map]
static ENDED_WAIT: PerCpuArray<EndedWait> = PerCpuArray::with_max_entries(1, 0);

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
    let state = match config!(offsets.switched_task_state) {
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
        return waits::remove(tid);
    }
    let Some(wait) = waits::find_or_add(tid) else {
        return count(ProgramSlot::OFF_CPU, Counter::WaitTableFull);
    };
    if now.wrapping_sub(wait.scope_checked) > SCOPE_NANOS {
        wait.scope_checked = now;
        wait.pid = scope::pid_in_scope();
    }
    if wait.pid == 0 {
        return;
    }
    wait.since = now;
    (wait.kind, wait.is_kept) = (waits::kind_of(state).into(), 0);
    wait.run_delay = run_delay(task);
    wait.ran += now.wrapping_sub(wait.resumed);
    if wait.ran > PREFETCH_NANOS {
        wait.ran = 0;
        sample::prefetch_tables(context, now, wait.pid);
    }
}

#[inline(always)]
fn end_wait(task: Task, now: u64) {
    let tid = task.kernel_tid();
    if tid == 0 {
        return;
    }
    let Some(wait) = waits::find(tid).filter(|wait| wait.since != 0) else { return };
    let nanos = now.saturating_sub(wait.since);
    (wait.since, wait.resumed) = (0, now);
    let Some(ended) = local(&ENDED_WAIT, 0) else { return };
    let (mut weight, mut kind) = (nanos, KIND_KEPT_WAIT.into());
    if wait.is_kept == 0 {
        (weight, kind) = (rate_limit::admit(ProgramSlot::OFF_CPU, nanos, now, WAIT_UNIT_NANOS), wait.kind.into());
        if weight == 0 {
            return count(ProgramSlot::OFF_CPU, Counter::RateLimited);
        }
    }
    *ended = EndedWait { weight, nanos, run_delay: wait.run_delay, tid, kind };
}

#[inline(always)]
fn sample_ended_wait(context: *mut c_void, program_type: ProgramType) {
    let Some(ended) = local(&ENDED_WAIT, 0).filter(|ended| ended.tid != 0) else { return };
    let tid = core::mem::take(&mut ended.tid);
    if tid != bpf_get_current_pid_tgid() as u32 {
        return;
    }
    let pid = scope::pid_in_scope();
    if pid == 0 {
        return count(ProgramSlot::OFF_CPU, Counter::OutOfScope);
    }
    let queued = run_delay(Task::current()).wrapping_sub(ended.run_delay).min(ended.nanos);
    // Only waits of about a second or less are reweighted, so the product fits.
    let detail = if ended.weight == ended.nanos { queued } else { queued * ended.weight / ended.nanos.max(1) };
    let (time, kind) = (kernel::now(), ended.kind as u8);
    let weight = if kind == KIND_KEPT_WAIT { tid.into() } else { ended.weight };
    let trigger = Trigger { time, pid, kind, weight, detail, in_kernel: true };
    sample::take(context, program_type, ProgramSlot::OFF_CPU, trigger);
}
