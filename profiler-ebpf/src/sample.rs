//! Starts a sample of the current thread: its header, its kernel stack and its user registers.

use core::ffi::c_void;

use bytemuck::Zeroable;
use profiler_common::{
    arch::Registers,
    config::{Counter, ProgramSlot},
    process_table::{self, image_key},
    record::{Header, KIND_HEAP_BLOCK, KIND_KEPT_WAIT, KIND_OWN_WORK, KIND_PREFETCH, MAX_KERNEL_FRAMES},
    shared_table::{self, Entry, Words},
    unwind::{Cursor, End},
    walker::WalkerSet,
};

use crate::{
    config::config,
    counters::count,
    dispatch::{self, ProgramType},
    kernel::{self, ARCH, Labelled, Task, read},
    maps::{Shared, zero},
    scratch::{Progress, Scratch, scratch},
    tables::PROCESSES,
    walk,
};

/// `PF_IO_WORKER` and `PF_KTHREAD`: threads that may borrow a process's memory but never run its code.
const NEVER_IN_USER_MODE: u32 = 0x10 | 0x20_0000;

/// What the program that takes a sample knows of it.
pub struct Trigger {
    pub time: u64,
    pub pid: u32,
    pub kind: u8,
    pub weight: u64,
    pub detail: u64,
    pub in_kernel: bool,
}

/// Takes a sample and counts its outcome. It must be the last thing that a program does, since it may end in a tail
/// call.
#[inline(always)]
pub fn take(context: *mut c_void, program_type: ProgramType, slot: ProgramSlot, trigger: Trigger) {
    let Some(scratch) = scratch(slot) else { return count(slot, Counter::RingFull) };
    if slot != ProgramSlot::EVENT && !scratch.claim() {
        return count(slot, Counter::Interrupted);
    }
    if !begin(scratch, &trigger) {
        scratch.release();
        return count(slot, Counter::OutOfScope);
    }
    if trigger.in_kernel {
        let frames = kernel::kernel_stack(context, &mut scratch.record.words[..MAX_KERNEL_FRAMES]);
        (scratch.record.header.kernel_frames, scratch.record.length) = (frames, frames.into());
    }
    if trigger.kind != KIND_OWN_WORK
        && trigger.kind != KIND_KEPT_WAIT
        && (!trigger.in_kernel || has_user_stack(Task::current()))
        && begin_walk(scratch, trigger.kind)
    {
        dispatch::include_runtimes(scratch);
    }
    dispatch::finish(context, program_type, scratch);
}

/// Walks the current thread's stack, and sends it only if it leads through code that the daemon has not published. It
/// may end in a tail call too.
///
/// An interpreter's frames are read only once the daemon knows the process. Without this, a script whose first sample
/// is the end of one long wait would have none.
#[inline(always)]
pub fn prefetch_tables(context: *mut c_void, time: u64, pid: u32) {
    let (Some(scratch), task) = (scratch(ProgramSlot::OFF_CPU), Task::current()) else { return };
    let trigger = Trigger { time, pid, kind: KIND_PREFETCH, weight: zero(), detail: 0, in_kernel: true };
    if has_user_stack(task) && begin(scratch, &trigger) && begin_walk(scratch, trigger.kind) && scratch.claim() {
        dispatch::finish(context, ProgramType::RawTracepoint, scratch);
    }
}

/// Starts the record and finds the process's table. Returns false for a process that is excluded.
#[inline(always)]
fn begin(scratch: &mut Scratch, trigger: &Trigger) -> bool {
    describe(&mut scratch.record.header, kernel::current_labelled(), kernel::cgroup_id(), trigger);
    scratch.record.length = 0;
    scratch.progress = Progress::zeroed();
    let processes = Shared(&PROCESSES);
    let table = shared_table::find(&processes, scratch.record.header.image_key);
    scratch.table = table.unwrap_or(Entry { start: 0, words: 0 });
    table.is_none_or(|table| {
        scratch.record.header.table_time = processes.word(table.start + process_table::TIME);
        processes.word(table.start + process_table::EXCLUDED) == 0
    })
}

/// Fills in the header of a record that has no frames yet.
#[inline(always)]
pub fn describe(header: &mut Header, task: impl Labelled, cgroup_id: u64, trigger: &Trigger) {
    let main_thread = task.main_thread();
    let start_time = main_thread.unwrap_or(task).word(config!(offsets.task_start_time));
    header.time = trigger.time;
    header.weight = trigger.weight;
    header.detail = trigger.detail;
    header.pid = trigger.pid;
    header.kind = trigger.kind;
    header.image_key = image_key(trigger.pid, start_time, task.word(config!(offsets.task_exec_count)));
    header.cgroup_id = cgroup_id;
    header.thread = task.comm();
    header.comm = main_thread.map_or(header.thread, Labelled::comm);
    header.end = End::Complete as u8 | zero() as u8;
    (header.table_time, header.copy_pages) = (0, 0);
    (header.kernel_frames, header.user_frames, header.item_words, header.walkers) = (0, 0, zero() as u16, WalkerSet(0));
}

/// An exiting thread has given up its memory. One in the middle of exec has new memory and old registers until the
/// loader sets `end_code`, which is nearly the last thing that it does.
#[inline(always)]
pub fn has_user_stack(task: Task) -> bool {
    task.field::<u32>(config!(offsets.task_flags)) & NEVER_IN_USER_MODE == 0
        && read::<u64>(task.field(config!(offsets.task_mm)), config!(offsets.mm_end_code)) != 0
}

/// Points the cursor at the leaf frame. Returns whether there is a stack to walk.
#[inline(always)]
fn begin_walk(scratch: &mut Scratch, kind: u8) -> bool {
    kernel::read_registers(&mut scratch.copy.registers, kernel::user_registers_address());
    if kind == KIND_HEAP_BLOCK {
        return_to_caller(&mut scratch.copy.registers);
    }
    scratch.copy.cursor = Cursor::new(&ARCH, &scratch.copy.registers);
    // The kernel clears the registers of the workers that it runs on behalf of a process.
    if scratch.copy.cursor.address == 0 {
        return false;
    }
    if cfg!(bpf_target_arch = "aarch64") && scratch.copy.cursor.is_32_bit() {
        walk::stop_in_frame(scratch, End::Is32Bit);
        return false;
    }
    scratch.stack.clear();
    scratch.progress.is_walking = true;
    true
}

/// For a thread at a function's last instruction. The stack then starts in the call, and needs no unwind rules for the
/// function itself, which musl's lack.
#[inline(always)]
fn return_to_caller(registers: &mut Registers) {
    let (slots, mut return_address) = (ARCH.pt_regs, [0u64]);
    match slots.lr {
        Some(lr) => registers[slots.pc] = (registers[lr] & config!(address_mask)).wrapping_sub(4),
        None if kernel::read_user(&mut return_address, registers[slots.sp]) => {
            registers[slots.pc] = return_address[0].wrapping_sub(1);
            registers[slots.sp] = registers[slots.sp].wrapping_add(8);
        }
        None => {}
    }
}
