//! Each walker is a program of its own, which the daemon loads when it is needed, and tail calls lead between them.
//!
//! The native walker is the hub: every other walker returns to it, and it sends the sample. A walker that the daemon
//! has not loaded leaves an empty slot, so the tail call falls through, and the daemon finishes the walk from a copy.
//!
//! A tail call must stay within one program type, so each walker is compiled for each [`ProgramType`].

use core::ffi::c_void;

use aya_ebpf::{helpers::generated::bpf_tail_call, macros::map, maps::ProgramArray};
use profiler_common::{
    config::Counter,
    record::KIND_PREFETCH,
    unwind::End,
    walker::{MAX_WALKERS, Walker, WalkerId},
};

use super::{MAX_STEERING_HANDOVERS, ProgramType, choose_chain_walkers};
use crate::{
    counters::count,
    maps::reload,
    output,
    scratch::{Scratch, scratch},
    walk::{self, Runnable},
    walkers::{self, for_each_walker},
};

/// The kernel allows 33 tail calls: one into the native walker, and two for each handover.
const MAX_HANDOVERS: u16 = 16;

#[map]
static EVENT_WALKERS: ProgramArray = ProgramArray::with_max_entries(MAX_WALKERS as u32, 0);
#[map]
static TRACEPOINT_WALKERS: ProgramArray = ProgramArray::with_max_entries(MAX_WALKERS as u32, 0);
#[map]
static KPROBE_WALKERS: ProgramArray = ProgramArray::with_max_entries(MAX_WALKERS as u32, 0);

impl ProgramType {
    /// Returns only if the walker is not loaded.
    #[inline(always)]
    fn tail_call(self, context: *mut c_void, walker: WalkerId) {
        let walkers = match self {
            Self::PerfEvent => &EVENT_WALKERS,
            Self::RawTracepoint => &TRACEPOINT_WALKERS,
            Self::Kprobe => &KPROBE_WALKERS,
        };
        // SAFETY: the helper checks the index, and no caller has anything to drop.
        unsafe { bpf_tail_call(context, core::ptr::from_ref(walkers).cast_mut().cast(), walker.into()) };
    }
}

/// Defines a walker's program for each program type.
macro_rules! define_programs {
    ($module:ident, $steps:ident) => {
        const _: () = {
            define_programs!($module, $steps, event, "perf_event", PerfEvent);
            define_programs!($module, $steps, tracepoint, "raw_tp", RawTracepoint);
            define_programs!($module, $steps, kprobe, "kprobe", Kprobe);
        };
    };
    ($module:ident, $steps:ident, $suffix:ident, $section:literal, $program_type:ident) => {
        #[unsafe(export_name = concat!(stringify!($module), "_", stringify!($suffix)))]
        #[unsafe(link_section = $section)]
        extern "C" fn $suffix(context: *mut c_void) -> u32 {
            run::<walkers::$module::$steps>(context, ProgramType::$program_type);
            0
        }
    };
}
for_each_walker!(define_programs);

/// The whole of a walker's program.
#[inline(always)]
fn run<W: Runnable>(context: *mut c_void, program_type: ProgramType) {
    let Some(scratch) = scratch(program_type.slot()) else { return };
    walk::run::<W>(scratch, program_type.slot());
    if W::WALKER.id != Walker::NATIVE.id {
        return go_to_native_walker(context, program_type, scratch);
    }
    steer(context, program_type, scratch);
    follow_chains(context, program_type, scratch);
    output::send(scratch, program_type.slot());
}

/// Has the walkers add to the sample, and sends it. Does not return, unless the daemon is shutting down.
#[inline(always)]
pub fn finish(context: *mut c_void, program_type: ProgramType, scratch: &mut Scratch) {
    if scratch.progress.next_walker != Walker::NATIVE.id {
        scratch.progress.handovers += 1;
        program_type.tail_call(context, scratch.progress.next_walker);
    }
    go_to_native_walker(context, program_type, scratch);
}

#[inline(always)]
fn go_to_native_walker(context: *mut c_void, program_type: ProgramType, scratch: &Scratch) {
    program_type.tail_call(context, Walker::NATIVE.id);
    if scratch.record.header.kind != KIND_PREFETCH {
        count(program_type.slot(), Counter::TailCallFailed);
    }
}

/// Hands an unfinished walk to the walker that its next frame needs. If this returns, the walk has ended.
#[inline(always)]
fn steer(context: *mut c_void, program_type: ProgramType, scratch: &mut Scratch) {
    if !reload(&scratch.progress.is_walking) {
        return;
    }
    if scratch.progress.handovers < MAX_STEERING_HANDOVERS {
        scratch.progress.handovers += 1;
        program_type.tail_call(context, scratch.progress.next_walker);
    }
    walk::stop_in_frame(scratch, End::RulesUnavailable);
}

/// Runs the next walker that has a chain to follow. If this returns, none is left.
#[inline(always)]
fn follow_chains(context: *mut c_void, program_type: ProgramType, scratch: &mut Scratch) {
    if !choose_chain_walkers(scratch) {
        return;
    }
    for walker in 1..MAX_WALKERS {
        let progress = &mut scratch.progress;
        if reload(&progress.chain_walkers).contains(walker) && reload(&progress.handovers) < MAX_HANDOVERS {
            progress.chain_walkers.remove(walker);
            progress.handovers += 1;
            program_type.tail_call(context, walker);
        }
    }
}
