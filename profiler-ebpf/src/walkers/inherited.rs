//! Lets an interpreter's walker use the settings of a related process, since a process's own first samples come before
//! the daemon knows it.
//!
//! A wrong guess does no harm: the daemon drops what a walker sends for a process in which it finds no such runtime.

use aya_ebpf::{macros::map, maps::Array};
use profiler_common::{runtimes::jit, scramble, walker::WalkerId};

use crate::{
    config::config,
    kernel::{Task, read},
    maps::{global, reload},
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
    /// Of the key and the settings, so that an entry that another CPU is writing matches nothing.
    digest: u64,
    settings: [u64; SETTINGS_WORDS],
}

/// Passes the first `words` of `settings` on if they are the process's own, and else looks for some. Returns whether
/// there are any.
#[inline(always)]
pub fn exchange(settings: &mut Settings, walker: WalkerId, words: usize, are_own: bool) -> bool {
    settings[words..SETTINGS_WORDS].iter_mut().for_each(|word| *core::hint::black_box(word) = 0);
    let memory = Task::current().field(config!(offsets.task_mm));
    let end_code: u64 = read(memory, config!(offsets.mm_end_code));
    // Forks share all addresses. Runs of one program share the distances within its file.
    let fork_key =
        scramble(scramble(end_code) ^ read::<u64>(memory, config!(offsets.mm_start_stack)) ^ u64::from(walker));
    let data_bytes = read::<u64>(memory, config!(offsets.mm_end_data)).wrapping_sub(end_code);
    let program_key = scramble(data_bytes << 16 | (end_code & 0xfff) << 4 | u64::from(walker));
    if !are_own {
        return recall(fork_key, 0, settings) || recall(program_key, end_code, settings);
    }
    remember(fork_key, 0, settings);
    if settings[BIAS].wrapping_add(settings[CODE_END]).wrapping_sub(end_code) < MAX_PAGE_BYTES {
        remember(program_key, end_code, settings);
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
    if let Some(known) = global(&INHERITED_SETTINGS, key as u32 % SLOTS).filter(|known| known.digest != digest) {
        known.digest = digest;
        known.settings.iter_mut().zip(&*settings).for_each(|(known, word)| *known = reload(word));
    }
    settings[BIAS] = settings[BIAS].wrapping_add(base);
}

#[inline(never)]
fn recall(key: u64, base: u64, settings: &mut Settings) -> bool {
    let Some(known) = INHERITED_SETTINGS.get(key as u32 % SLOTS) else { return false };
    settings.iter_mut().zip(&known.settings).for_each(|(word, known)| *word = reload(known));
    let is_intact = digest(key, settings) == known.digest;
    settings[BIAS] = settings[BIAS].wrapping_add(base);
    is_intact
}
