//! Adds the current thread's Python frames to a sample.

use aya_ebpf::{helpers::bpf_get_current_pid_tgid, macros::map, maps::PerCpuArray};
use profiler_common::{
    config::{LANES, Lane},
    process_table::RUNTIME,
    python::{MAX_FRAMES, MAX_THREADS, Process, Search, Target, Walk},
    scramble,
    shelf::Words,
};

use crate::{
    kernel::{self, Task},
    maps::{PROCESSES, Scratch, Shared, config, local},
};

/// Code is described again after about a second, so the daemon may forget whatever it has not seen for a while.
const EPOCH_SHIFT: u32 = 30;

#[map]
static PYTHON: PerCpuArray<State> = PerCpuArray::with_max_entries(LANES, 0);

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
    let (processes, table) = (Shared(&PROCESSES), scratch.walk.table);
    if table.words == 0 || processes.word(table.start + RUNTIME) != Target::PYTHON {
        return;
    }
    let Some(state) = local(&PYTHON, lane as u32) else { return };
    for (index, word) in state.walk.target.words_mut().iter_mut().enumerate() {
        *word = processes.word(table.start + RUNTIME + index as u32);
    }
    let image_key = scratch.header.image_key;
    if !table.is_intact(&processes, image_key) {
        return;
    }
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
