//! Typed reads of a process's memory, within a budget.

use std::cell::Cell;

use bytemuck::Pod;
use profiler_common::runtimes::memory::Process;

use crate::helper::ProcessMemory;

/// What one request may read, counting each read as at least a page. It takes the reader about half a second.
const BUDGET_BYTES: usize = 1 << 30;
const PAGE_BYTES: usize = 4096;
/// The reader has a small heap.
const MAX_BLOCK_BYTES: usize = 1 << 20;
const MAX_WORDS: u64 = 512 << 10;

pub struct Reader<'a> {
    memory: &'a dyn ProcessMemory,
    spent_bytes: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a dyn ProcessMemory) -> Self {
        Self { memory, spent_bytes: Cell::new(0) }
    }

    /// Whether to begin with another item of a request. The rest of the budget is for finishing the last one.
    pub(super) fn has_budget(&self) -> bool {
        self.spent_bytes.get() < BUDGET_BYTES / 8
    }

    /// Fills all of `into`, or fails.
    pub fn fill(&self, into: &mut [u8], address: u64) -> Option<()> {
        self.spent_bytes.update(|spent| spent.saturating_add(into.len().max(PAGE_BYTES)));
        (self.spent_bytes.get() <= BUDGET_BYTES && self.memory.read(into, address)).then_some(())
    }

    /// The value at `offset` from `base`.
    pub fn at<T: Pod>(&self, base: u64, offset: impl Into<u64>) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut value), base.checked_add(offset.into())?)?;
        Some(value)
    }

    /// The word at `offset` from `base`, unless it is null.
    pub fn pointer(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.at(base, offset).filter(|pointer| *pointer != 0)
    }

    /// Fails for more than [`MAX_BLOCK_BYTES`].
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = (length <= MAX_BLOCK_BYTES).then(|| vec![0; length])?;
        self.fill(&mut bytes, address)?;
        Some(bytes)
    }

    /// The words in `range`, as far as they can be read and fit [`MAX_WORDS`].
    pub fn words(&self, range: std::ops::Range<u64>) -> Vec<u64> {
        let mut words = vec![0; (range.end.saturating_sub(range.start) / 8).min(MAX_WORDS) as usize];
        let mut chunks = words.chunks_mut(PAGE_BYTES / 8).zip((range.start..range.end).step_by(PAGE_BYTES));
        chunks.try_for_each(|(chunk, address)| self.fill(bytemuck::cast_slice_mut(chunk), address));
        words
    }

    /// The text up to a zero byte, which must come within `max_bytes`.
    pub fn c_string(&self, address: u64, max_bytes: usize) -> Option<String> {
        const CHUNK_BYTES: u64 = 64;
        let mut text = Vec::new();
        while text.len() < max_bytes {
            // An aligned chunk never reaches into a page that the text does not.
            let start = address.checked_add(text.len() as u64)?;
            let chunk = self.bytes(start, (CHUNK_BYTES - start % CHUNK_BYTES) as usize)?;
            let end = memchr::memchr(0, &chunk);
            text.extend(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                return Some(String::from_utf8_lossy(&text).into_owned());
            }
        }
        None
    }
}

impl Process for Reader<'_> {
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        self.fill(into, address).is_some()
    }
}
