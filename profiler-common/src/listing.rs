//! A list of the threads in scope, which the kernel makes when the daemon asks. Each entry is a [`ListedThread`] and
//! its kernel frames.

use bytemuck::{Pod, Zeroable};

use crate::{arch::Registers, record::Header};

/// Each process, as an entry of [`KIND_PROCESS`](crate::record::KIND_PROCESS).
pub const PROCESSES: u64 = 1;
/// The threads whose waits began before [`WAITS_BEFORE`](crate::config::control::WAITS_BEFORE).
pub const WAITS: u64 = 2;
/// With `WAITS`: each wait counts as beginning now, since the scheduler was not followed until now.
pub const RESTART_WAITS: u64 = 4;
/// Every thread, whatever it does.
pub const THREADS: u64 = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ListedThread {
    /// Its `kind` is that of a wait, or `KIND_EVENT` for a thread that is on a CPU.
    pub header: Header,
    /// The address of its `task_struct`.
    pub task: u64,
    /// How often it has left a CPU. While this stays the same and the thread is on none, so does its stack.
    pub switches: u64,
    /// When its wait began.
    pub since: u64,
    pub thread_pointer: u64,
    pub main_stack_top: u64,
    /// The end of the program's own code. 0 for a thread that runs no user code.
    pub code_end: u64,
    /// In the daemon's PID namespace.
    pub tid: u32,
    /// As the kernel numbers it.
    pub kernel_tid: u32,
    /// Whether the daemon keeps the stack of this wait. Then there are no frames or registers.
    pub is_kept: u32,
    pub is_stopped: u32,
    pub registers: Registers,
}
