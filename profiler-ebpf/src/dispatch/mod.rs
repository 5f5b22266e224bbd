//! Passes a sample from walker to walker, and then sends it: by tail calls in `modern`, and by function calls in
//! `legacy`.

#[cfg(feature = "legacy")]
mod legacy;
#[cfg(not(feature = "legacy"))]
mod modern;

use profiler_common::{
    config::{ProgramSlot, control},
    process_table::{CHAIN_WALKERS, FIRST_WALKER},
    shared_table::Words,
    walker::{WalkerId, WalkerSet},
};

#[cfg(feature = "legacy")]
pub use self::legacy::finish;
#[cfg(not(feature = "legacy"))]
pub use self::modern::finish;
use crate::{
    kernel::repeatable,
    maps::{Shared, reload},
    output,
    scratch::Scratch,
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
        if matches!(self, Self::PerfEvent) { ProgramSlot::Event } else { ProgramSlot::OffCpu }
    }
}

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
