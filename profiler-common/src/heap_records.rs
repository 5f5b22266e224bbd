//! The list from which Go's runtime makes its heap profile. The reader follows it in a live process, and the kernel
//! copies it out of a dying one.
//!
//! Each copied record is the items of a sample of [`KIND_HEAP_RECORD`](crate::record::KIND_HEAP_RECORD). One without
//! items follows the last, unless the copy has failed.

use bytemuck::{Pod, Zeroable};

/// The runtime's `bucket`. Its stack follows, and then [`COUNTER_WORDS`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RecordHeader {
    pub next_with_same_hash: u64,
    pub next: u64,
    pub kind: u64,
    pub hash: u64,
    pub object_bytes: u64,
    pub frames: u64,
}

pub const HEADER_WORDS: usize = size_of::<RecordHeader>() / 8;
pub const COUNTER_WORDS: usize = 16;

impl RecordHeader {
    /// Of the whole record.
    #[inline(always)]
    pub fn words(&self) -> usize {
        (self.frames as u32 as usize) + HEADER_WORDS + COUNTER_WORDS
    }
}

/// A process whose list is known, under its image key.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Watch {
    /// Of the pointer to the first record.
    pub list_address: u64,
    /// Whether to copy the list when the process dies. A kill for memory sets it.
    pub is_wanted: u64,
}
