//! The program that a perf event runs: on each clock tick, or on each page fault and the like.

use core::ffi::c_void;

use aya_ebpf::{EbpfContext, helpers::bpf_get_current_pid_tgid, macros::perf_event, programs::PerfEventContext};
use profiler_common::{
    config::{Counter, ProgramSlot, SCOPE_ALL},
    record::{KIND_EVENT, KIND_OWN_WORK},
};

use crate::{
    config::config,
    counters::count,
    dispatch::ProgramType,
    kernel::{self, ARCH, Task, context_word},
    rate_limit,
    sample::{self, Trigger},
    scope,
    scratch::is_in_use,
};

#[perf_event]
pub fn on_event(context: PerfEventContext) -> u32 {
    match trigger(context.as_ptr()) {
        Ok(trigger) => sample::take(context.as_ptr(), ProgramType::PerfEvent, ProgramSlot::EVENT, trigger),
        Err(outcome) => count(ProgramSlot::EVENT, outcome),
    }
    0
}

/// What to sample, or why the event is skipped.
#[inline(always)]
fn trigger(context: *mut c_void) -> Result<Trigger, Counter> {
    let mut pid = 0;
    if bpf_get_current_pid_tgid() == 0 {
        if !is_serving_interrupt(context) {
            return Err(Counter::Idle);
        }
        if config!(scope) != SCOPE_ALL || config!(pid_namespace) != 0 {
            return Err(Counter::OutOfScope);
        }
    } else {
        pid = scope::pid_in_scope();
        if pid == 0 {
            return Err(Counter::OutOfScope);
        }
    }
    let time = kernel::now();
    // The sample's period follows the registers.
    let mut weight = context_word(context, ARCH.register_words);
    if config!(limits_event_rate) != 0 {
        weight = rate_limit::admit(ProgramSlot::EVENT, 1, time, 1);
        if weight == 0 {
            return Err(Counter::RateLimited);
        }
    }
    let in_kernel = (context_word(context, ARCH.pt_regs.pc) as i64) < 0;
    let is_own_work = in_kernel && (is_in_use(ProgramSlot::OFF_CPU) || is_in_use(ProgramSlot::MEMORY));
    let kind = if is_own_work { KIND_OWN_WORK } else { KIND_EVENT };
    let detail = if config!(numbers_threads) != 0 { scope::visible_pid(Task::current()).into() } else { 0 };
    Ok(Trigger { time, pid, kind, weight, detail, in_kernel })
}

/// Interrupts run on a stack of their own, so an idle task that is off its stack is doing work.
#[inline(always)]
fn is_serving_interrupt(context: *mut c_void) -> bool {
    // Every kernel stack is larger, and the idle loop needs less, so most ticks need no read of cold memory.
    const SURELY_OWN_BYTES: u64 = 8 << 10;
    // Before Linux 5.14 an idle task on arm64 also uses the space of the user registers.
    const REGISTERS_BYTES: u64 = 512;
    let (sp, top) = (context_word(context, ARCH.pt_regs.sp), kernel::user_registers_address());
    // To the verifier `top` is a pointer, which may be compared but not subtracted from.
    sp.wrapping_sub(REGISTERS_BYTES) > top
        || sp.wrapping_add(SURELY_OWN_BYTES) < top && sp < Task::current().field(config!(offsets.task_stack))
}
