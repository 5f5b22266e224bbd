//! Each walker is a program of its own, which the daemon loads when it is needed, and tail calls lead between them.
//!
//! The native walker is the hub: every other walker returns to it, and it sends the sample. A walker that the daemon
//! has not loaded leaves an empty slot, so the tail call falls through, and the daemon finishes the walk from a copy.

use core::ffi::c_void;

use profiler_common::{
    unwind::End,
    walker::{MAX_WALKERS, Walker},
};

use super::{MAX_STEERING_HANDOVERS, ProgramType, choose_chain_walkers, go_to_native_walker};
use crate::{
    maps::reload,
    output,
    scratch::{Scratch, scratch},
    walk::{self, Runnable},
    walkers::{self, for_each_walker},
};

/// The kernel allows 33 tail calls: one into the native walker, and two for each handover.
const MAX_HANDOVERS: u16 = 16;

macro_rules! define_own_programs {
    ($module:ident, $steps:ident) => {
        super::define_programs!($module, run::<walkers::$module::$steps>);
    };
}
for_each_walker!(define_own_programs);

/// The whole of a walker's program.
#[inline(always)]
fn run<W: Runnable>(context: *mut c_void, program_type: ProgramType) {
    let slot = program_type.slot();
    let Some(scratch) = scratch(slot) else { return };
    walk::run::<W>(scratch, slot);
    if W::WALKER.id != Walker::NATIVE.id {
        return go_to_native_walker(context, program_type, scratch);
    }
    steer(context, program_type, scratch);
    follow_chains(context, program_type, scratch);
    output::send(scratch, slot);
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
