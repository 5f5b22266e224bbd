//! A record in the ring buffer that ends something which the daemon already has a stack for. It is shorter than any
//! sample, which tells the two apart.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Notice {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The time of an allocation's sample, or the kernel's own ID of a thread.
    pub subject: u64,
    /// How much of a wait was spent waiting for a CPU.
    pub queued_nanos: u64,
    /// In the daemon's PID namespace.
    pub pid: u32,
    /// One of the constants below.
    pub kind: u32,
}

/// A sampled allocation was freed.
pub const RELEASED: u32 = 0;
/// The same, because its process is exiting.
pub const RELEASED_AT_EXIT: u32 = 1;
/// A wait has ended whose stack the daemon keeps.
pub const WAIT_ENDED: u32 = 2;
/// Sampled pages have turned out not to be the process's own. The daemon makes this one itself.
pub const NOT_ANONYMOUS: u32 = 3;
