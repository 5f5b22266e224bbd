//! What the programs that inspect the kernel tell the daemon.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Findings {
    /// The `task_struct` of the thread that last asked for memory.
    pub task: u64,
    /// Where that thread's user registers are saved.
    pub registers: u64,
    /// Of its cgroup in the unified hierarchy.
    pub cgroup_id: u64,
    /// 0 if the memory that it asked for could be read.
    pub error: i64,
    pub bytes: [u8; 4096],
}

/// What the kernel prints for an address: a name of up to 512 bytes, its offset, its size and its module.
pub type SymbolText = [u8; 640];
