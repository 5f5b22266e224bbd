//! Reference-counted slices of a mapped file or of a heap buffer.

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;

use memmap2::{Mmap, UncheckedAdvice};

use super::Error;

enum Storage {
    Mapped(Mmap),
    Heap(Vec<u8>),
}

/// A cheaply cloned slice that keeps its file mapped, or its buffer allocated.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    #[allow(unsafe_code)]
    pub(super) fn map(file: &File) -> Result<Self, Error> {
        // SAFETY: this is sound only while nobody writes to the file, and its owner still can. Reads are checked
        // against the mapping's fixed length, so a write gives wrong bytes and truncation raises SIGBUS. That is why
        // the daemon maps files only in a child process without privileges.
        let map = unsafe { Mmap::map(file) }.map_err(|_| Error::Unreadable)?;
        Ok(Self { range: 0..map.len(), storage: Arc::new(Storage::Mapped(map)) })
    }

    /// The `size` bytes at `offset`, if all of them are there.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(usize::try_from(offset).ok()?)?;
        let end = start.checked_add(usize::try_from(size).ok()?)?;
        (end <= self.range.end).then(|| Self { storage: self.storage.clone(), range: start..end })
    }

    /// Everything from `offset` on.
    pub(super) fn skip(&self, offset: u64) -> Option<Self> {
        self.slice(offset, (self.len() as u64).checked_sub(offset)?)
    }

    /// How many of the bytes are on the heap.
    pub(super) fn heap_bytes(&self) -> usize {
        self.len() - self.mapped_bytes()
    }

    /// How many of the bytes are in a mapped file.
    pub(super) fn mapped_bytes(&self) -> usize {
        match *self.storage {
            Storage::Mapped(_) => self.len(),
            Storage::Heap(_) => 0,
        }
    }

    /// Copies the content to the heap, so that it no longer keeps the file mapped.
    pub(super) fn detach(&mut self) {
        if let Storage::Mapped(_) = *self.storage {
            *self = self.to_vec().into();
        }
    }

    /// Takes the pages of the whole file out of the resident set. They come back from the page cache when read.
    #[allow(unsafe_code)]
    pub(super) fn release_pages(&self) {
        if let Storage::Mapped(map) = &*self.storage {
            // SAFETY: the mapping is shared and never written, so its content is the same afterwards.
            // A failure only leaves the pages where they are.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Heap(bytes)) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let all: &[u8] = match &*self.storage {
            Storage::Mapped(map) => map,
            Storage::Heap(bytes) => bytes,
        };
        all.get(self.range.clone()).unwrap_or_default()
    }
}

/// The longest name or path that is read from a file. Real C++ names reach a few tens of kilobytes.
pub(super) const MAX_NAME_BYTES: usize = 64 << 10;

/// The NUL-terminated string at `offset`.
pub fn string_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = bytes.get(offset..)?;
    let bounded = rest.get(..MAX_NAME_BYTES).unwrap_or(rest);
    Some(std::ffi::CStr::from_bytes_until_nul(bounded).ok()?.to_bytes())
}

/// The little-endian number at `offset`.
pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The little-endian number of `word_bytes` (4 or 8) at `offset`.
pub fn word_at(bytes: &[u8], offset: usize, word_bytes: usize) -> Option<u64> {
    match word_bytes {
        4 => u32_at(bytes, offset).map(u64::from),
        _ => Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?)),
    }
}
