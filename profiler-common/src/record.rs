//! A sample as it lies in the ring buffer: a [`Header`], the kernel frames and the [items](crate::item). An unfinished
//! walk adds a [`StackCopy`], the address of each copied page, and those pages. The pages end the record, and there
//! may be unused words before them.

use bytemuck::{Pod, Zeroable};

use crate::{arch::Registers, opaque, unwind::Cursor, walker::WalkerSet};

/// The default of `kernel.perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// Enough for 1,024 frames of a program's own and as many of its libraries.
pub const MAX_USER_FRAMES: usize = 2048;
/// Of the kernel frames and the items together. The deepest stack leaves about half to the runtimes.
pub const MAX_WORDS: usize = 8000;

/// Stacks are copied in pieces of this size, which never cross a page boundary, whatever the page size.
pub const COPY_PAGE_BYTES: u64 = 4096;
pub const MAX_COPY_PAGES: u64 = 512;
/// Stands for the address of a page whose copy failed.
pub const NO_PAGE: u64 = u64::MAX;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Header {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// How much of the event the sample stands for.
    pub weight: u64,
    /// Depends on `kind`: see there.
    pub detail: u64,
    /// A hash of the PID, start time and exec count. The process's table is published under it.
    pub image_key: u64,
    /// The time as of which the process table that the walk used was correct.
    pub table_time: u64,
    /// In the unified hierarchy.
    pub cgroup_id: u64,
    /// In the daemon's PID namespace.
    pub pid: u32,
    /// One of the `KIND_` values.
    pub kind: u8,
    /// An [`End`](crate::unwind::End).
    pub end: u8,
    pub copy_pages: u16,
    /// Leaf first, one word each.
    pub kernel_frames: u16,
    /// How many of the items are machine frames.
    pub user_frames: u16,
    pub item_words: u16,
    /// The runtimes' walkers that wrote items.
    pub walkers: WalkerSet,
    pub comm: [u8; 16],
    pub thread: [u8; 16],
}

/// `detail` is the thread's ID if the daemon has asked for that.
pub const KIND_EVENT: u8 = 0;
/// For the three kinds of wait, `detail` is the part of the weight that was spent waiting for a CPU.
pub const KIND_SLEEPING: u8 = 1;
pub const KIND_UNINTERRUPTIBLE: u8 = 2;
pub const KIND_RUNNABLE: u8 = 3;
/// Not counted as a sample. It makes the daemon publish the process's tables before a sample needs them.
pub const KIND_PREFETCH: u8 = 4;
/// An event that came while another of our programs was taking a sample. It has only kernel frames.
pub const KIND_OWN_WORK: u8 = 5;
/// Pages were allocated for the thread. `detail` is their key in the table of allocations.
pub const KIND_PAGES: u8 = 6;
/// An allocator returned a block of `detail` bytes.
pub const KIND_HEAP_BLOCK: u8 = 7;
/// The kernel is killing the process for lack of memory. It has no frames.
pub const KIND_OOM_KILL: u8 = 8;
/// A process in a [listing](crate::listing).
pub const KIND_PROCESS: u8 = 9;
/// One of a runtime's own [records of its heap](crate::heap_records).
pub const KIND_HEAP_RECORD: u8 = 10;
/// The end of a wait whose user stack the daemon keeps. It has only kernel frames. `weight` is the kernel's own ID of
/// the thread, and `detail` is as for a wait.
pub const KIND_KEPT_WAIT: u8 = 11;

/// A sample while it is being written. `header` and the used part of `words` are what is sent.
#[repr(C)]
#[derive(Zeroable)]
pub struct Record {
    /// How many of `words` are used.
    pub length: usize,
    pub header: Header,
    pub words: [u64; MAX_WORDS],
}

impl Record {
    /// Appends an item, unless there is no space for it.
    #[inline(always)]
    pub fn push<const WORDS: usize>(&mut self, item: [u64; WORDS]) -> bool {
        let Some(start) = self.start_of(WORDS) else { return false };
        self.words[start..start + WORDS].copy_from_slice(&item);
        self.length = start + WORDS;
        true
    }

    /// The index at which `words` more words would start, if they fit.
    #[inline(always)]
    pub fn start_of(&self, words: usize) -> Option<usize> {
        Some(opaque(self.length)).filter(|start| *start <= MAX_WORDS - words)
    }

    /// Whether at least `words` more fit.
    #[inline(always)]
    pub fn has_space_for(&self, words: usize) -> bool {
        self.length.wrapping_add(words) <= MAX_WORDS
    }
}

/// What the daemon needs to finish a walk.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackCopy {
    pub registers: Registers,
    /// Where the walk stopped, which is in its last machine frame.
    pub cursor: Cursor,
    /// Where the kernel looked for pages. A page in these ranges that the copy lacks could not be read.
    pub ranges: [PageRange; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PageRange {
    pub start: u64,
    pub pages: u64,
}

impl PageRange {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) / COPY_PAGE_BYTES < self.pages
    }
}

const _: () = assert!(size_of::<Header>() == 96 && size_of::<StackCopy>() == 344);
