//! A record in the ring buffer that says a sampled allocation is gone. It is shorter than any sample, which tells
//! the two apart.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Notice {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The time of the allocation's sample.
    pub subject: u64,
    /// In the daemon's PID namespace.
    pub pid: u32,
    /// One of the constants below.
    pub kind: u32,
}

/// A sampled allocation was freed.
pub const RELEASED: u32 = 0;
/// The same, because its process is exiting.
pub const RELEASED_AT_EXIT: u32 = 1;
/// Sampled pages have turned out not to be the process's own. The daemon makes this one itself.
pub const NOT_ANONYMOUS: u32 = 2;
