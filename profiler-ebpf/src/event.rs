//! The program that a perf event runs: on each clock tick, or on each page fault and the like.

use core::ffi::c_void;

use aya_ebpf::{EbpfContext, helpers::bpf_get_current_pid_tgid, macros::perf_event, programs::PerfEventContext};
use profiler_common::{
    config::{Counter, Lane, SCOPE_ALL, THINNER_BUDGET},
    record::KIND_EVENT,
    shelf::Words,
};

use crate::{
    kernel::{self, ARCH, Task, context_word},
    maps::{CONTROL, Shared, THINNERS, config, count, local},
    sample::{self, Trigger},
    scope,
};

#[perf_event]
pub fn on_event(context: PerfEventContext) -> u32 {
    count(Lane::Event, take(context.as_ptr()));
    0
}

#[inline(always)]
fn take(context: *mut c_void) -> Counter {
    let mut pid = 0;
    if bpf_get_current_pid_tgid() == 0 {
        if !is_serving_interrupt(context) {
            return Counter::Idle;
        }
        if config!(scope) != SCOPE_ALL || config!(pid_namespace) != 0 {
            return Counter::OutOfScope;
        }
    } else {
        pid = scope::pid_in_scope();
        if pid == 0 {
            return Counter::OutOfScope;
        }
    }
    let time = kernel::now();
    // The sample's period follows the registers.
    let mut weight = context_word(context, ARCH.register_words);
    if config!(thin_event) != 0 {
        let budget = Shared(&CONTROL).word(THINNER_BUDGET);
        let thinner = local(&THINNERS, Lane::Event as u32);
        weight = thinner.map_or(0, |thinner| thinner.weigh(1, time, 1, budget, kernel::random));
        if weight == 0 {
            return Counter::Thinned;
        }
    }
    let in_kernel = (context_word(context, ARCH.pt_regs.pc) as i64) < 0;
    sample::send(context, Lane::Event, Trigger { time, pid, kind: KIND_EVENT, weight, queued_weight: 0, in_kernel })
}

/// Interrupts run on a stack of their own, so an idle task that is off its stack is doing work.
#[inline(always)]
fn is_serving_interrupt(context: *mut c_void) -> bool {
    // Every kernel stack is larger, and the idle loop needs less, so most ticks are spared a read of cold memory.
    const SURELY_OWN_BYTES: u64 = 8 << 10;
    let (sp, top) = (context_word(context, ARCH.pt_regs.sp), kernel::user_registers_address());
    // To the verifier `top` is a pointer, which may be compared but not subtracted from.
    sp > top || sp.wrapping_add(SURELY_OWN_BYTES) < top && sp < Task::current().field(config!(offsets.task_stack))
}
