//! Lets an interpreter's walker use the settings of a related process, since a process's own first samples come before
//! the daemon knows it.
//!
//! A wrong guess does no harm: the daemon drops what a walker sends for a process in which it finds no such runtime.

use aya_ebpf::{macros::map, maps::Array};
use profiler_common::{runtimes::jit, scramble, walker::WalkerId};

use crate::{
    config::config,
    kernel::{Task, read},
    maps::{global, reload, zero},
};

pub const SETTINGS_WORDS: usize = 23;
const SLOTS: u32 = 512;
/// The words of a `Placement`.
const BIAS: usize = 0;
const CODE_END: usize = 2;
/// The kernel's end of a program's code is not rounded up to a page, as that of a mapping is.
const MAX_PAGE_BYTES: u64 = 64 << 10;

type Settings = [u64; jit::SETTINGS_WORDS];

/// Those of processes that were sampled lately, direct-mapped.
#[map]
static INHERITED_SETTINGS: Array<Inherited> = Array::with_max_entries(SLOTS, 0);

#[repr(C)]
struct Inherited {
    key: u64,
    /// Of the key and the settings, so that an entry that another CPU is writing matches nothing.
    digest: u64,
    settings: [u64; SETTINGS_WORDS],
}

/// What the current process has in common with its relatives. The low bits of a key are left for a walker's ID.
struct Keys {
    /// Forks share all addresses.
    fork: u64,
    /// Runs of one program share the distances within its file.
    program: u64,
    end_code: u64,
}

impl Keys {
    #[inline(always)]
    fn of_current_process() -> Self {
        let memory = Task::current().field(config!(offsets.task_mm));
        let end_code: u64 = read(memory, config!(offsets.mm_end_code));
        let fork = scramble(scramble(end_code) ^ read::<u64>(memory, config!(offsets.mm_start_stack)));
        let data_bytes = read::<u64>(memory, config!(offsets.mm_end_data)).wrapping_sub(end_code);
        Self { fork: fork << 4, program: scramble(data_bytes << 12 | end_code & 0xfff) << 4, end_code }
    }
}

/// The ID is no part of it, so a process with several interpreters passes on the settings of one.
#[inline(always)]
fn slot_of(key: u64) -> u32 {
    (key >> 4) as u32 % SLOTS
}

/// The walker that has settings for the current process, if any.
#[cfg(feature = "legacy")]
#[inline(always)]
pub fn walkers_of_relatives() -> profiler_common::walker::WalkerSet {
    let walker = |key: u64| match INHERITED_SETTINGS.get(slot_of(key)).map(|known| reload(&known.key) ^ key) {
        Some(walker @ 1..16) => 1 << walker,
        _ => 0,
    };
    let keys = Keys::of_current_process();
    profiler_common::walker::WalkerSet(walker(keys.fork) | walker(keys.program))
}

/// Passes the first `words` of `settings` on if they are the process's own, and else looks for some. Returns whether
/// there are any.
#[inline(always)]
pub fn exchange(settings: &mut Settings, walker: WalkerId, words: usize, are_own: bool) -> bool {
    settings[words..SETTINGS_WORDS].iter_mut().for_each(|word| *word = zero());
    let Keys { fork, program, end_code } = Keys::of_current_process();
    let (fork, program) = (fork | u64::from(walker), program | u64::from(walker));
    if !are_own {
        return recall(fork, 0, settings) || recall(program, end_code, settings);
    }
    remember(fork, 0, settings);
    if settings[BIAS].wrapping_add(settings[CODE_END]).wrapping_sub(end_code) < MAX_PAGE_BYTES {
        remember(program, end_code, settings);
    }
    true
}

#[inline(always)]
fn digest(key: u64, settings: &Settings) -> u64 {
    settings[..SETTINGS_WORDS].iter().fold(key, |digest, word| digest.rotate_left(7) ^ word)
}

#[inline(never)]
fn remember(key: u64, base: u64, settings: &mut Settings) {
    settings[BIAS] = settings[BIAS].wrapping_sub(base);
    let digest = digest(key, settings);
    if let Some(known) = global(&INHERITED_SETTINGS, slot_of(key)).filter(|known| known.digest != digest) {
        (known.key, known.digest) = (key, digest);
        known.settings.iter_mut().zip(&*settings).for_each(|(known, word)| *known = reload(word));
    }
    settings[BIAS] = settings[BIAS].wrapping_add(base);
}

#[inline(never)]
fn recall(key: u64, base: u64, settings: &mut Settings) -> bool {
    let Some(known) = INHERITED_SETTINGS.get(slot_of(key)).filter(|known| known.key == key) else { return false };
    settings.iter_mut().zip(&known.settings).for_each(|(word, known)| *word = reload(known));
    let is_intact = digest(key, settings) == known.digest;
    settings[BIAS] = settings[BIAS].wrapping_add(base);
    is_intact
}
