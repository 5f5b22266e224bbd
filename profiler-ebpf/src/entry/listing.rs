//! Lists the processes and threads in scope, with what the daemon needs to read the stack of one that is on no CPU.

use core::ffi::c_void;

use aya_ebpf::{macros::map, maps::Array};
use profiler_common::{
    config::{Counter, ProgramSlot, control},
    listing::{self, ListedThread},
    record::{KIND_EVENT, KIND_PROCESS, MAX_KERNEL_FRAMES},
};

use crate::{
    config::config,
    counters::count,
    kernel::{self, Task, TaskIterator, TypedTask, context_word, read},
    maps::{global, zero},
    sample::{self, Trigger},
    scope,
    tables::control_word,
    waits::{self, TASK_DEAD},
};

/// `__TASK_STOPPED` and `__TASK_TRACED`.
const TASK_STOPPED: u32 = 0x4 | 0x8;

/// The daemon makes one listing at a time.
#[map]
static LISTED: Array<Entry> = Array::with_max_entries(1, 0);

#[repr(C)]
struct Entry {
    thread: ListedThread,
    kernel_frames: [u64; MAX_KERNEL_FRAMES],
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn list_tasks(context: *mut c_void) -> u32 {
    let iterator = TaskIterator(context);
    let (Some(typed), Some(entry)) = (iterator.task(), global(&LISTED, 0)) else { return 0 };
    let (task, wanted) = (typed.untyped(), control_word(control::LISTING));
    let is_process = wanted & listing::PROCESSES != 0 && stands_for_process(task);
    if !is_process && wanted & (listing::WAITS | listing::THREADS) == 0 {
        return 0;
    }
    let pid = scope::pid_of(task);
    if pid == 0 {
        return 0;
    }
    describe(&mut entry.thread, task, pid);
    if is_process {
        iterator.write(entry, size_of::<ListedThread>());
    }
    if add_state(entry, typed, task, wanted) {
        iterator.write(entry, size_of::<ListedThread>() + 8 * usize::from(entry.thread.header.kernel_frames));
    }
    0
}

/// The daemon runs it by itself, with a listed thread's task, ID and switches, once it has read the stack. Returns
/// whether the thread has not run since the listing. If so, the end of its wait will come without a user stack.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn keep_wait(context: *mut c_void) -> u32 {
    let argument = |index| context_word(context, index);
    let (task, tid) = (Task(argument(0)), argument(1) as u32);
    if task.kernel_tid() != tid || is_on_cpu(task) || switches(task) != argument(2) {
        return 0;
    }
    let Some(wait) = waits::find(tid) else { return 1 };
    wait.is_kept = 1;
    u32::from(wait.since != 0)
}

/// If the main thread has exited, all the others do.
#[inline(always)]
fn stands_for_process(task: Task) -> bool {
    let leader = task.leader();
    (leader.0 == task.0 || leader.field::<u64>(config!(offsets.task_mm)) == 0) && sample::has_user_stack(task)
}

#[inline(always)]
fn describe(thread: &mut ListedThread, task: Task, pid: u32) {
    let trigger = Trigger { time: kernel::now(), pid, kind: KIND_PROCESS, weight: zero(), detail: 0, in_kernel: false };
    sample::describe(&mut thread.header, task, task.cgroup_id(), &trigger);
    let memory = task.field(config!(offsets.task_mm));
    (thread.task, thread.kernel_tid, thread.switches) = (task.0, task.kernel_tid(), switches(task));
    thread.thread_pointer = task.field(config!(offsets.task_thread_pointer));
    thread.main_stack_top = read(memory, config!(offsets.mm_start_stack));
    thread.code_end = if sample::has_user_stack(task) { read(memory, config!(offsets.mm_end_code)) } else { 0 };
    (thread.since, thread.is_kept) = (zero(), 0);
}

/// Returns whether the thread is to be listed.
#[inline(always)]
fn add_state(entry: &mut Entry, typed: TypedTask, task: Task, wanted: u64) -> bool {
    let thread = &mut entry.thread;
    let (state, is_running) = (task.field::<u32>(config!(offsets.task_state)), is_on_cpu(task));
    thread.header.kind = if is_running { KIND_EVENT } else { waits::kind_of(state) };
    thread.is_stopped = state & TASK_STOPPED;
    let is_listed = wanted & listing::THREADS != 0
        || wanted & listing::WAITS != 0 && !is_running && add_wait(thread, task, state, wanted);
    if !is_listed || state & TASK_DEAD != 0 {
        return false;
    }
    thread.tid = scope::visible_pid(task);
    if !is_running && thread.is_kept == 0 {
        kernel::read_registers(&mut thread.registers, kernel::user_registers_address_of(typed));
        thread.header.kernel_frames = typed.kernel_stack(&mut entry.kernel_frames);
    }
    true
}

/// Returns whether the thread's wait is old enough. One that began unseen is followed from now on.
#[inline(always)]
fn add_wait(thread: &mut ListedThread, task: Task, state: u32, wanted: u64) -> bool {
    if state & TASK_DEAD != 0 {
        return false;
    }
    let Some(wait) = waits::find_or_add(thread.kernel_tid) else {
        count(ProgramSlot::OFF_CPU, Counter::WaitTableFull);
        return false;
    };
    if wait.since == 0 || wanted & listing::RESTART_WAITS != 0 {
        (wait.since, wait.pid, wait.run_delay) = (thread.header.time, thread.header.pid, waits::run_delay(task));
        (wait.kind, wait.is_kept) = (thread.header.kind.into(), 0);
    }
    // A thread that has been woken is already runnable, but most of its wait was not.
    (thread.header.kind, thread.since, thread.is_kept) = (wait.kind as u8, wait.since, wait.is_kept.into());
    wait.is_kept != 0 || wait.since < control_word(control::WAITS_BEFORE)
}

#[inline(always)]
fn is_on_cpu(task: Task) -> bool {
    match config!(offsets.task_on_cpu) {
        0 => task.0 == Task::current().0,
        offset => task.field::<u8>(offset) != 0,
    }
}

#[inline(always)]
fn switches(task: Task) -> u64 {
    let voluntary: u64 = task.field(config!(offsets.task_voluntary_switches));
    voluntary.wrapping_add(task.field(config!(offsets.task_involuntary_switches)))
}
