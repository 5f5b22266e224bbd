//! The daemon's half of unwinding: which rules the kernel holds, and finishing the walks that it could not.

mod copied;
pub mod publish;
mod registers;

use std::rc::Rc;

use foldhash::{HashSet, fast::RandomState};
use lru::LruCache;
use profiler_common::unwind::{PAGE_BYTES, page_key};

pub use self::copied::{Rules, finish};
use crate::{binary::cfi::Page, sampler::Shelf};

/// Rules are compiled for this many pages at once. Hot code is near hot code, and asking costs more than compiling.
pub const PIECE_PAGES: u64 = 4;

/// The rules that have been compiled, by code address, so that all files with the same code share them.
pub struct RuleCache {
    /// With the key of their binary; `None` where they could not be had.
    pages: LruCache<u64, (u64, Option<Rc<Page>>), RandomState>,
    bytes: usize,
    pub limit_bytes: usize,
}

/// The first address of the piece that holds `address`.
pub fn piece_of(address: u64) -> u64 {
    address & !(PIECE_PAGES * PAGE_BYTES - 1)
}

impl RuleCache {
    pub fn new(limit_bytes: usize) -> Self {
        Self { pages: LruCache::unbounded_with_hasher(RandomState::default()), bytes: 0, limit_bytes }
    }

    /// The rules at an ELF address of the binary `key`, unless they have to be compiled first. The kernel gets them
    /// too, if it has lost them.
    pub fn get(&mut self, key: u64, address: u64, kernel: &mut Shelf) -> Option<Rules> {
        let key = page_key(key.wrapping_add(address));
        let (_, Some(page)) = self.pages.get(&key)? else { return Some(Rules::Unavailable) };
        if !kernel.has(key) {
            kernel.put(key, &page.rows);
        }
        Some(Rules::Page(page.clone(), address))
    }

    /// Takes the pages of the piece at `first`; none if they could not be had.
    pub fn insert(&mut self, binary: u64, first: u64, pages: Vec<Page>, kernel: &mut Shelf) {
        while self.bytes > self.limit_bytes
            && let Some((_, (_, page))) = self.pages.pop_lru()
        {
            self.bytes -= weigh(&page);
        }
        let mut pages = pages.into_iter();
        for index in 0..PIECE_PAGES {
            let key = page_key(binary.wrapping_add(first).wrapping_add(index * PAGE_BYTES));
            let page = pages.next().filter(|page| !page.rows.is_empty()).map(Rc::new);
            if let Some(page) = page.as_ref().filter(|_| !kernel.has(key)) {
                kernel.put(key, &page.rows);
            }
            self.bytes += weigh(&page);
            self.bytes -= self.pages.put(key, (binary, page)).map_or(0, |(_, old)| weigh(&old));
        }
    }

    /// Drops the rules of binaries that are not `in_use`, and lets those that could not be had be asked for again.
    pub fn sweep(&mut self, in_use: &HashSet<u64>, kernel: &mut Shelf) {
        let useless = self.pages.iter().filter(|(_, (binary, page))| page.is_none() || !in_use.contains(binary));
        for key in useless.map(|(key, _)| *key).collect::<Vec<_>>() {
            kernel.withdraw(key);
            self.bytes -= self.pages.pop(&key).map_or(0, |(_, page)| weigh(&page));
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

fn weigh(page: &Option<Rc<Page>>) -> usize {
    const ENTRY_BYTES: usize = 96;
    ENTRY_BYTES + page.as_ref().map_or(0, |page| page.heap_bytes())
}
