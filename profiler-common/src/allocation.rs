//! What the kernel remembers of a sampled allocation until it is freed.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Allocation {
    /// Of its sample. With `pid`, it names the allocation to the daemon.
    pub time: u64,
    /// The first `struct page` of a block of pages. 0 for a block of an allocator's.
    pub first_page: u64,
    /// Where the page is mapped, once it has been found to be anonymous. Until then it is [`UNCHECKED`].
    pub page_index: u64,
    /// In the daemon's PID namespace.
    pub pid: u32,
    /// The same process, as the kernel numbers it.
    pub kernel_pid: u32,
}

pub const UNCHECKED: u64 = u64::MAX;

/// What has become of sampled pages. At their allocation, nothing tells a process's memory from the page cache.
pub mod page_use {
    /// They are a process's, or a notice of their release has been sent.
    pub const FOLLOWED: u32 = 0;
    /// They are not, or no longer, the process's, and the kernel has forgotten them without a notice.
    pub const DROPPED: u32 = 1;
    /// They have not been put to any use yet.
    pub const UNDECIDED: u32 = 2;
}
