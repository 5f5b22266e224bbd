//! Finds a binary's thread-local variables in the sampled thread.
//!
//! The dynamic linker decides where a library's are, and notes that in the library's global offset table (GOT).

use bytemuck::{Pod, Zeroable};

use super::{Chain, Sampled};
use crate::runtimes::memory::Process;

/// A run of thread-local words: one variable, or all of a binary's if its symbol has been stripped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ThreadLocal {
    /// The ELF address of the GOT entry.
    pub slot: u64,
    /// From the address that `model` leads to.
    pub offset: i32,
    /// 0 if the binary has none.
    pub words: u16,
    pub model: u8,
    pub is_musl: u8,
}

impl ThreadLocal {
    /// At a distance from the thread pointer that the static linker fixed.
    pub const LOCAL_EXEC: u8 = 0;
    /// The GOT entry has the distance from the thread pointer.
    pub const INITIAL_EXEC: u8 = 1;
    /// The GOT entry has the library's index in the thread's dynamic thread vector (DTV).
    pub const DYNAMIC: u8 = 2;
    /// The GOT entry has a distance, or else points to an index and an offset.
    pub const DESCRIPTOR: u8 = 3;

    /// The address of the first word. In a thread that has not used a library that was opened late, it is any number.
    #[inline(always)]
    pub fn address<P: Sampled>(&self, chain: &Chain<P>) -> u64 {
        let thread_pointer = chain.work.thread_pointer;
        let entry = if self.model == Self::LOCAL_EXEC { 0 } else { chain.variable(self.slot) };
        let is_distance = entry.wrapping_add(1 << 20) < 1 << 21;
        let base = if self.model != Self::DYNAMIC && is_distance {
            thread_pointer.wrapping_add(entry)
        } else {
            let (module, offset) = if is_distance { (entry, 0) } else { (chain.word(entry, 0), chain.word(entry, 8)) };
            let (vector_at, entry_bytes) = match (P::ARCH.is_arm(), self.is_musl != 0) {
                (false, false) => (8, 16),
                (false, true) => (8, 8),
                (true, false) => (0, 16),
                (true, true) => (-8, 8),
            };
            let vector = chain.word(thread_pointer.wrapping_add_signed(vector_at), 0);
            chain.word(vector.wrapping_add(module.wrapping_mul(entry_bytes)), 0).wrapping_add(offset)
        };
        base.wrapping_add_signed(self.offset.into())
    }
}

/// Goes through the words of a [`ThreadLocal`], for a walker that can tell the one that it wants by its value.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scan {
    next: u64,
    end: u64,
}

impl Scan {
    #[inline(always)]
    pub fn has_started(&self) -> bool {
        self.end != 0
    }

    #[inline(always)]
    pub fn start(&mut self, address: u64, words: u16) {
        (self.next, self.end) = (address, address.wrapping_add(u64::from(words) * 8) | 1);
    }

    /// The address of the word that [`Self::next`] returned last.
    #[inline(always)]
    pub fn last_address(&self) -> u64 {
        self.next.wrapping_sub(8)
    }

    #[inline(always)]
    pub fn next(&mut self, process: &impl Process) -> Option<u64> {
        self.next = self.next.wrapping_add(8);
        (self.next <= self.end).then(|| process.word(self.last_address(), 0))
    }
}
