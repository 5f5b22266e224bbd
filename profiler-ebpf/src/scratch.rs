//! The sample that is being put together, and the state of its walk.
//!
//! It is kept in a map and not on the stack, so that it survives tail calls, and so that the verifier sees each
//! iteration of a loop as the same.

use aya_ebpf::{helpers::bpf_get_current_pid_tgid, macros::map, maps::Array};
use profiler_common::{
    config::ProgramSlot,
    opaque,
    record::{COPY_PAGE_BYTES, Record, StackCopy},
    runtimes::{
        interpreter::Workspace,
        jit::{BUFFER_WORDS, SETTINGS_WORDS},
    },
    shared_table::Entry,
    unwind::{Cursor, Memory},
    walker::{WalkerId, WalkerSet},
};

use crate::{
    config::config,
    kernel,
    maps::{global, reload},
};

const WINDOW_WORDS: usize = 256;

/// Indexed by CPU and program slot. A per-CPU map would limit a value to 32 KiB.
#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[repr(C)]
pub struct Scratch {
    /// The process's entry in the table of processes. It has no words if the process has not been published.
    pub table: Entry,
    /// How many samples in this slot did not fit into the ring buffer. They may have held the only copy of a name.
    pub lost_samples: u64,
    /// The thread for which a sample is under way, with [`OWNED`], or 0. It is not kept in the slot for events.
    owner: u64,
    pub progress: Progress,
    pub stack: StackWindow,
    pub runtime: RuntimeState,
    pub copy: StackCopy,
    pub interpreter: Workspace,
    pub record: Record,
}

const OWNED: u64 = 1 << 32;

impl Scratch {
    /// Fails if a thread was preempted in the middle of its sample.
    #[inline(always)]
    pub fn claim(&mut self) -> bool {
        let is_free = reload(&self.owner) == 0;
        if is_free {
            self.owner = current_owner();
        }
        is_free
    }

    #[inline(always)]
    pub fn release(&mut self) {
        self.owner = 0;
    }
}

#[inline(always)]
fn current_owner() -> u64 {
    OWNED | u64::from(bpf_get_current_pid_tgid() as u32)
}

/// Whether the current thread is in the middle of a sample in `slot`.
#[inline(always)]
pub fn is_in_use(slot: ProgramSlot) -> bool {
    slot.0 < config!(scratch_slots) && scratch(slot).is_some_and(|scratch| scratch.owner == current_owner())
}

/// The slot of the sample that a tracepoint or a probe has started. Nothing preempts the scheduler's programs, so one
/// of theirs that is under way is the current one.
#[inline(always)]
pub fn slot_of_probe() -> ProgramSlot {
    if config!(scratch_slots) <= ProgramSlot::MEMORY.0 {
        return ProgramSlot::OFF_CPU;
    }
    // A branch would have the verifier check the rest of the program twice.
    let is_off_cpu = scratch(ProgramSlot::OFF_CPU).map_or(opaque(0) as u64, |scratch| scratch.owner) / OWNED;
    ProgramSlot(ProgramSlot::MEMORY.0.wrapping_sub(is_off_cpu as u32))
}

/// What is left to do for the sample. The native walker's ID is 0.
#[repr(C, align(8))]
#[derive(bytemuck::Zeroable)]
pub struct Progress {
    /// Whether the stack walk is still under way. Its position is `copy.cursor`.
    pub is_walking: bool,
    /// The walker that has to take the next step.
    pub next_walker: WalkerId,
    /// The walkers that have yet to follow their chains.
    pub chain_walkers: WalkerSet,
    /// How often the native walker has handed over to another.
    pub handovers: u16,
    /// The interpreter's walker that has stepped from its own code first, or else the native one.
    pub first_steerer: WalkerId,
}

/// For whichever runtime's walker has its turn.
#[repr(C)]
pub struct RuntimeState {
    pub has_settings: bool,
    /// The frame of `Progress::first_steerer`.
    pub first_steered: Cursor,
    /// What the latest step has found.
    pub caller: Cursor,
    pub settings: [u64; SETTINGS_WORDS],
    pub buffers: [u64; BUFFER_WORDS],
}

#[inline(always)]
pub fn scratch(slot: ProgramSlot) -> Option<&'static mut Scratch> {
    global(&SCRATCH, kernel::cpu().wrapping_mul(config!(scratch_slots)).wrapping_add(slot.0))
}

/// A piece of the user stack. One read of 2 KiB costs little more than one of a word.
#[repr(C)]
pub struct StackWindow {
    start: u64,
    bytes: u64,
    words: [u64; WINDOW_WORDS],
}

impl StackWindow {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.bytes = 0;
    }
}

impl Memory for StackWindow {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if address.wrapping_sub(self.start) >= self.bytes {
            // The next page may be absent, which would fail the whole read.
            let words = ((COPY_PAGE_BYTES - address % COPY_PAGE_BYTES) as usize / 8).min(WINDOW_WORDS);
            (self.start, self.bytes) = (address, words as u64 * 8);
            if !kernel::read_user(&mut self.words[..words], address) {
                self.bytes = 0;
                return None;
            }
        }
        Some(self.words[(address.wrapping_sub(self.start) / 8) as usize % WINDOW_WORDS])
    }
}
