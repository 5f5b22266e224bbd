//! Passes a sample from walker to walker, and then sends it: by tail calls in `modern`, and by function calls in
//! `legacy`.
//!
//! A tail call must stay within one program type, so each program is compiled for each [`ProgramType`].

#[cfg(feature = "legacy")]
mod legacy;
#[cfg(not(feature = "legacy"))]
mod modern;

use core::ffi::c_void;

use aya_ebpf::{helpers::generated::bpf_tail_call, macros::map, maps::ProgramArray};
use profiler_common::{
    config::{Counter, ProgramSlot, control},
    process_table::{CHAIN_WALKERS, FIRST_WALKER},
    record::KIND_PREFETCH,
    shared_table::Words,
    walker::{MAX_WALKERS, Walker, WalkerId, WalkerSet},
};

#[cfg(feature = "legacy")]
pub use self::legacy::finish;
#[cfg(not(feature = "legacy"))]
pub use self::modern::finish;
use crate::{
    counters::count,
    kernel::repeatable,
    maps::{Shared, reload},
    output,
    scratch::{Scratch, slot_of_probe},
    tables::{PROCESSES, control_word},
    walkers::{self, for_each_walker},
};

/// How often a stack walk may change walkers.
const MAX_STEERING_HANDOVERS: u16 = 10;

macro_rules! make_repeatable {
    ($module:ident, $steps:ident) => {
        repeatable!(concat!(stringify!($module), "_steps"), walkers::$module::$steps);
    };
}
for_each_walker!(make_repeatable);

#[derive(Clone, Copy)]
pub enum ProgramType {
    PerfEvent,
    RawTracepoint,
    Kprobe,
}

impl ProgramType {
    #[inline(always)]
    pub fn slot(self) -> ProgramSlot {
        if matches!(self, Self::PerfEvent) { ProgramSlot::EVENT } else { slot_of_probe() }
    }
}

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

#[inline(always)]
fn go_to_native_walker(context: *mut c_void, program_type: ProgramType, scratch: &mut Scratch) {
    program_type.tail_call(context, Walker::NATIVE.id);
    if scratch.record.header.kind != KIND_PREFETCH {
        count(program_type.slot(), Counter::TailCallFailed);
    }
    scratch.release();
}

/// Defines the program `$name` for each program type.
macro_rules! define_programs {
    ($name:ident, $run:expr) => {
        const _: () = {
            super::define_programs!($name, $run, event, "perf_event", PerfEvent);
            super::define_programs!($name, $run, tracepoint, "raw_tp", RawTracepoint);
            super::define_programs!($name, $run, kprobe, "kprobe", Kprobe);
        };
    };
    ($name:ident, $run:expr, $suffix:ident, $section:literal, $program_type:ident) => {
        #[unsafe(export_name = concat!(stringify!($name), "_", stringify!($suffix)))]
        #[unsafe(link_section = $section)]
        extern "C" fn $suffix(context: *mut c_void) -> u32 {
            $run(context, ProgramType::$program_type);
            0
        }
    };
}
use define_programs;

/// Lets the runtimes' walkers add to a sample, which otherwise only the native walker does unless it meets their code.
#[inline(always)]
pub fn include_runtimes(scratch: &mut Scratch) {
    scratch.progress.chain_walkers = WalkerSet(control_word(control::CHAIN_WALKERS) as u16);
    scratch.progress.next_walker = table_word(scratch, FIRST_WALKER) as WalkerId;
}

/// After the stack walk, drops the walkers that have no chain to follow in this process. Returns whether any is left.
#[inline(always)]
fn choose_chain_walkers(scratch: &mut Scratch) -> bool {
    if reload(&scratch.progress.chain_walkers).is_empty() {
        return false;
    }
    // A walk that the daemon has to finish may be one of a process's first. Its runtimes are not known yet, so each
    // loaded walker may try settings that it has from a related process.
    if !output::needs_copy(scratch.record.header.end) {
        scratch.progress.chain_walkers.0 &= table_word(scratch, CHAIN_WALKERS) as u16;
    }
    !reload(&scratch.progress.chain_walkers).is_empty()
}

/// A fixed word of the process's table, or 0 if the process has not been published.
#[inline(always)]
fn table_word(scratch: &Scratch, index: u32) -> u64 {
    if scratch.table.words == 0 { 0 } else { Shared(&PROCESSES).word(scratch.table.start + index) }
}
