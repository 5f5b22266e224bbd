//! One program does all that is left for a sample, with its walkers as functions. Before Linux 6.0 a program for arm64
//! can have either functions or tail calls, and the loops need functions. So the entry programs have no functions, and
//! make the only tail call.
//!
//! There is such a program for each runtime, which the daemon loads when it is needed, and one that holds them all.

use core::ffi::c_void;

use profiler_common::{
    config::ProgramSlot,
    process_table::WALKERS,
    unwind::End,
    walker::{MAX_WALKERS, Walker, WalkerId, WalkerSet},
};

use super::{MAX_STEERING_HANDOVERS, ProgramType, choose_chain_walkers, go_to_native_walker, table_word};
use crate::{
    kernel::call_global,
    maps::reload,
    output,
    scratch::{Scratch, scratch},
    walk::{self, WalkerSteps},
    walkers::{self, for_each_walker, inherited},
};

/// Has the walkers add to the sample, and sends it. Does not return, unless the daemon is shutting down.
#[inline(always)]
pub fn finish(context: *mut c_void, program_type: ProgramType, scratch: &mut Scratch) {
    let mut walkers = table_word(scratch, WALKERS) as u16 & !walkers::GENERAL_JIT;
    if walkers == 0 && !reload(&scratch.progress.chain_walkers).is_empty() {
        walkers = inherited::walkers_of_relatives().0;
    }
    if walkers & walkers.wrapping_sub(1) != 0 {
        program_type.tail_call(context, Walker::ALL.id);
    }
    if walkers != 0 {
        program_type.tail_call(context, walkers.trailing_zeros() as WalkerId);
    }
    go_to_native_walker(context, program_type, scratch);
}

/// The whole of the program for the walker `OWN`.
#[inline(always)]
fn run<const OWN: WalkerId>(_context: *mut c_void, program_type: ProgramType) {
    let slot = program_type.slot();
    let Some(sample) = scratch(slot) else { return };
    for _ in 0..=MAX_STEERING_HANDOVERS {
        if !reload(&sample.progress.is_walking) {
            break;
        }
        // While a runtime's program is loading, its walker may be the one to start.
        if !holds(OWN).contains(reload(&sample.progress.next_walker)) && sample.record.header.user_frames == 0 {
            sample.progress.next_walker = Walker::NATIVE.id;
        }
        run_walker::<OWN>(reload(&sample.progress.next_walker), sample, slot);
    }
    if reload(&sample.progress.is_walking) {
        walk::stop_in_frame(sample, End::RulesUnavailable);
    }
    if choose_chain_walkers(sample) {
        for walker in (1..MAX_WALKERS).filter(|walker| holds(OWN).contains(*walker)) {
            if reload(&sample.progress.chain_walkers).contains(walker) {
                run_walker::<OWN>(walker, sample, slot);
            }
        }
    }
    send(sample, slot);
}

/// The walkers in the program of `own`.
#[inline(always)]
const fn holds(own: WalkerId) -> WalkerSet {
    if own == Walker::ALL.id { WalkerSet(u16::MAX) } else { WalkerSet(walkers::GENERAL | 1 << own) }
}

#[inline(always)]
fn run_walker<const OWN: WalkerId>(walker: WalkerId, sample: &mut Scratch, slot: ProgramSlot) {
    macro_rules! run_if_it_is {
        ($module:ident, $steps:ident) => {
            let id = walkers::$module::$steps::WALKER.id;
            if holds(OWN).contains(id) && walker == id {
                call_global!(concat!(stringify!($module), "_walker"), slot, &mut *sample, |slot| {
                    scratch(slot).map(|sample| walk::run::<walkers::$module::$steps>(sample, slot)).is_some()
                });
            }
        };
    }
    for_each_walker!(run_if_it_is);
}

#[inline(always)]
fn send(sample: &mut Scratch, slot: ProgramSlot) {
    call_global!("send_sample", slot, sample, |slot| scratch(slot).map(|sample| output::send(sample, slot)).is_some());
}

macro_rules! define_own_programs {
    ($module:ident, $steps:ident) => {
        super::define_programs!($module, run::<{ walkers::$module::$steps::WALKER.id }>);
    };
}
for_each_walker!(define_own_programs);
super::define_programs!(all, run::<{ Walker::ALL.id }>);
