//! Adds the current thread's Python frames to a sample.

use aya_ebpf::{
    helpers::bpf_get_current_pid_tgid,
    macros::map,
    maps::{Array, PerCpuArray},
};
use profiler_common::{
    config::{LANES, Lane},
    process_table::RUNTIME,
    python::{MAX_FRAMES, MAX_THREADS, Process, Search, Target, Walk},
    scramble,
    shelf::Words,
};

use crate::{
    kernel::{self, Task, read},
    maps::{PROCESSES, Scratch, Shared, config, local, racy},
    walk::daemon_may_do_better,
};

/// Code is described again after about a second, so the daemon may forget whatever it has not seen for a while.
const EPOCH_SHIFT: u32 = 30;
const RELATIVE_SLOTS: u32 = 1024;
/// This close behind a program's code lies its own data, and no library's.
const PROGRAM_DATA_BYTES: u64 = 64 << 20;

#[map]
static PYTHON: PerCpuArray<State> = PerCpuArray::with_max_entries(LANES, 0);

/// The targets of processes that were sampled lately, direct-mapped. The daemon has the last word: it drops what the
/// walker sends for a process in which it finds no interpreter.
#[map]
static RELATIVES: Array<Relative> = Array::with_max_entries(RELATIVE_SLOTS, 0);

#[repr(C)]
struct Relative {
    /// Of the key and the target, so that an entry that another CPU is writing matches nothing.
    digest: u64,
    target: Target,
}

#[repr(C)]
struct State {
    lost_samples: u64,
    thread_salt: u64,
    search: Search,
    walk: Walk,
}

struct Current;

impl Process for Current {
    #[inline(always)]
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        kernel::read_user(into, address)
    }
}

struct Turn<'a> {
    scratch: &'a mut Scratch,
    state: &'a mut State,
}

#[inline(never)]
pub fn add_frames(scratch: &mut Scratch, lane: Lane) {
    let Some(state) = local(&PYTHON, lane as u32) else { return };
    if !find_target(scratch, &mut state.walk.target) {
        return;
    }
    let image_key = scratch.header.image_key;
    let epoch = scramble(scratch.header.time >> EPOCH_SHIFT ^ state.lost_samples << 40);
    state.thread_salt = scramble(image_key ^ epoch ^ bpf_get_current_pid_tgid());
    state.search.start(&Current, &state.walk.target, Task::current().field(config!(offsets.task_thread_pointer)));

    let mut turn = Turn { scratch, state };
    kernel::repeat(MAX_THREADS, &mut turn, search);
    if turn.state.search.frame == 0 {
        return;
    }
    let start = usize::from(turn.scratch.header.kernel_frames) + usize::from(turn.scratch.header.user_frames);
    turn.state.walk.start(turn.state.search.frame, start, image_key, epoch);
    kernel::repeat(MAX_FRAMES, &mut turn, walk);
    turn.scratch.header.runtime_words = turn.state.walk.end.wrapping_sub(start) as u16;
}

/// From the process's table, or else from a relative: its own first samples come before the daemon has heard of it.
#[inline(never)]
fn find_target(scratch: &Scratch, target: &mut Target) -> bool {
    let (processes, table) = (Shared(&PROCESSES), scratch.walk.table);
    let is_published = table.words != 0 && processes.word(table.start + RUNTIME) == Target::PYTHON;
    if !is_published && !daemon_may_do_better(scratch.header.end) {
        return false;
    }
    let memory = Task::current().field(config!(offsets.task_mm));
    let end_code: u64 = read(memory, config!(offsets.mm_end_code));
    // Forks share all addresses. Runs of one program share the distances within its file.
    let fork_key = scramble(scramble(end_code) ^ read::<u64>(memory, config!(offsets.mm_start_stack)));
    let program_key =
        scramble(read::<u64>(memory, config!(offsets.mm_end_data)).wrapping_sub(end_code) << 12 | end_code & 0xfff);
    if !is_published {
        return recall(fork_key, 0, target) || recall(program_key, end_code, target);
    }
    for (index, word) in target.words_mut().iter_mut().enumerate() {
        *word = processes.word(table.start + RUNTIME + index as u32);
    }
    if !table.is_intact(&processes, scratch.header.image_key) {
        return false;
    }
    remember(fork_key, 0, target);
    if target.runtime.wrapping_sub(end_code) < PROGRAM_DATA_BYTES {
        remember(program_key, end_code, target);
    }
    true
}

#[inline(never)]
fn remember(key: u64, base: u64, target: &mut Target) {
    target.runtime = target.runtime.wrapping_sub(base);
    let digest = target.digest(key);
    if let Some(known) = racy(&RELATIVES, key as u32 % RELATIVE_SLOTS).filter(|known| known.digest != digest) {
        (known.digest, known.target) = (digest, *target);
    }
    target.runtime = target.runtime.wrapping_add(base);
}

#[inline(never)]
fn recall(key: u64, base: u64, target: &mut Target) -> bool {
    let Some(known) = RELATIVES.get(key as u32 % RELATIVE_SLOTS) else { return false };
    *target = known.target;
    let is_intact = target.digest(key) == known.digest && target.walker == Target::PYTHON;
    target.runtime = target.runtime.wrapping_add(base);
    is_intact
}

/// The sample may have been the one that described some code.
#[inline(always)]
pub fn sample_was_lost(lane: Lane) {
    if let Some(state) = local(&PYTHON, lane as u32) {
        state.lost_samples += 1;
    }
}

extern "C" fn search(_index: u64, turn: &mut Turn) -> u64 {
    let State { search, walk, thread_salt, .. } = turn.state;
    u64::from(!search.advance(&Current, &walk.target.layout, *thread_salt))
}

extern "C" fn walk(_index: u64, turn: &mut Turn) -> u64 {
    u64::from(!turn.state.walk.advance(&Current, &mut turn.scratch.words))
}
