//! What the daemon tells the eBPF programs before it loads them, and what they count for it.

use bytemuck::{Pod, Zeroable};

/// Read-only once loaded, so the verifier removes the branches that it disables.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Config {
    pub offsets: Offsets,
    /// One of the `SCOPE_` values.
    pub scope: u32,
    /// The inode of the daemon's PID namespace, or 0 in the initial one.
    pub pid_namespace: u32,
    /// Where a `css_set` points to the cgroup (v2) or controller state (v1) of the scope's hierarchy.
    pub cgroup_slot: u32,
    pub cgroup_is_v1: u32,
    pub cgroup_id: u64,
    /// The bits of a return address that are not a pointer authentication code.
    pub address_mask: u64,
    pub ring_bytes: u64,
    /// Set for an event that fires on every occurrence, so that the program has to limit its rate.
    pub limits_event_rate: u32,
    /// How many [`ProgramSlot`]s have scratch space on each CPU.
    pub scratch_slots: u32,
    /// The least that a sample of memory stands for. It is a power of two.
    pub memory_unit_bytes: u64,
    pub page_shift: u32,
    /// Set to have each event's sample say which thread it is of.
    pub numbers_threads: u32,
}

pub const SCOPE_ALL: u32 = 0;
pub const SCOPE_PROCESSES: u32 = 1;
pub const SCOPE_CGROUP: u32 = 2;

/// The kernel's `PID_MAX_LIMIT`; the scope's bitmap has a bit for each PID.
pub const PID_LIMIT: u32 = 4 << 20;

/// Byte offsets in the running kernel's structures. Rust emits no CO-RE relocations, so they are read from BTF.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_stack: u32,
    pub task_mm: u32,
    pub task_pid: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_start_time: u32,
    pub task_exec_count: u32,
    pub task_comm: u32,
    pub task_cgroups: u32,
    pub task_thread_pointer: u32,
    pub task_signal_stack: u32,
    pub task_signal_stack_bytes: u32,
    /// 0 in a kernel that does not keep it.
    pub task_run_delay: u32,
    pub task_state: u32,
    /// The same, or 0 to take the state from the arguments of `sched_switch`.
    pub switched_task_state: u32,
    /// 0 in a kernel for one CPU.
    pub task_on_cpu: u32,
    pub task_voluntary_switches: u32,
    pub task_involuntary_switches: u32,
    /// Of the user registers in a task's kernel stack. It is measured, and only for the legacy programs.
    pub stack_registers: u32,
    pub mm_end_code: u32,
    pub mm_end_data: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_bytes: u32,
    pub upid_nr: u32,
    pub upid_namespace: u32,
    pub namespace_inode: u32,
    /// A cgroup begins with its own `cgroup_subsys_state`, so these two apply to either.
    pub css_cgroup: u32,
    pub css_parent: u32,
    pub cgroup_node: u32,
    pub node_id: u32,
    /// Where a `css_set` points to the cgroup in the unified hierarchy.
    pub unified_cgroup: u32,
    /// A page's index in its mapping follows this.
    pub page_mapping: u32,
    pub page_struct_bytes: u32,
}

/// The words that the daemon changes while the programs run.
pub mod control {
    /// How many samples a rate limiter admits in a window.
    pub const RATE_LIMIT: u32 = 0;
    /// The [`WalkerSet`](crate::walker::WalkerSet) of the loaded walkers that follow a chain.
    pub const CHAIN_WALKERS: u32 = 1;
    /// As [`RATE_LIMIT`], for samples of memory.
    pub const MEMORY_RATE_LIMIT: u32 = 2;
    /// The flags of the next [listing](crate::listing).
    pub const LISTING: u32 = 3;
    pub const WAITS_BEFORE: u32 = 4;
    pub const WORDS: u32 = 5;
}

/// What the programs count on each CPU. Each tick, event, wait or allocation is counted in exactly one of [`Counter::OUTCOMES`].
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Sent,
    Idle,
    OutOfScope,
    /// Its weight went to another sample.
    RateLimited,
    RingFull,
    /// A thread could not be added to the table of waits.
    WaitTableFull,
    /// The kernel refused the tail call to the program that sends the sample.
    TailCallFailed,
    /// The time spent on making samples.
    Nanos,
    /// A sample of memory could not be added to the table of allocations.
    AllocationTableFull,
    /// An allocator's return was not seen, or a preempted thread was using the scratch space.
    Interrupted,
    /// The ring had no space for a [`Notice`](crate::notice::Notice).
    NoticeLost,
    /// Calls of allocators, whether they allocate or free.
    AllocatorCalls,
}

impl Counter {
    pub const OUTCOMES: [Self; 10] = [
        Self::Sent,
        Self::Idle,
        Self::OutOfScope,
        Self::RateLimited,
        Self::RingFull,
        Self::WaitTableFull,
        Self::TailCallFailed,
        Self::AllocationTableFull,
        Self::Interrupted,
        Self::NoticeLost,
    ];
}

/// The counters of one program slot on one CPU. They fill two cache lines.
pub type Counters = [u64; 16];

/// Programs that may interrupt each other on one CPU have their own counters and scratch space. A perf event interrupts
/// any, and the scheduler's programs interrupt those for memory.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramSlot(pub u32);

impl ProgramSlot {
    pub const EVENT: Self = Self(0);
    pub const OFF_CPU: Self = Self(1);
    pub const MEMORY: Self = Self(2);
}

pub const PROGRAM_SLOTS: u32 = 3;
