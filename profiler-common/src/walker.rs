//! A walker is the eBPF program that finds one runtime's frames. It does so in either or both of two ways:
//!
//! - It *steers*: where the stack walk reaches code whose mapping names the walker, the walker takes each step.
//! - It follows a *chain*: after the stack walk, it reads the list of frames that an interpreter keeps for itself.

use crate::unwind::{Cursor, End};

/// A walker's index in the kernel's table of programs. It also marks the walker's items in a sample.
pub type WalkerId = u8;

/// One more than the highest ID.
pub const MAX_WALKERS: WalkerId = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walker {
    pub id: WalkerId,
    /// The prefix of its programs' names in the eBPF object.
    pub name: &'static str,
    pub steers: bool,
    pub has_chain: bool,
}

impl Walker {
    /// Steps by unwind rules. Every sample starts and ends in it.
    pub const NATIVE: Self = Self { id: 0, name: "native", steers: true, has_chain: false };
    /// For a process with several runtimes, on a kernel where a sample cannot go from program to program.
    pub const ALL: Self = Self { id: MAX_WALKERS - 1, name: "all", steers: false, has_chain: false };
}

/// A bit for each walker.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub struct WalkerSet(pub u16);

impl WalkerSet {
    #[inline(always)]
    pub fn contains(self, walker: WalkerId) -> bool {
        self.0 >> (walker % MAX_WALKERS) & 1 == 1
    }

    #[inline(always)]
    pub fn insert(&mut self, walker: WalkerId) {
        self.0 |= 1 << (walker % MAX_WALKERS);
    }

    #[inline(always)]
    pub fn remove(&mut self, walker: WalkerId) {
        self.0 &= !(1 << (walker % MAX_WALKERS));
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = WalkerId> {
        (0..MAX_WALKERS).filter(move |walker| self.contains(*walker))
    }
}

/// Identifies a piece of a runtime's code within one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodeKey {
    /// The address of the code, or of the object that describes it.
    pub address: u64,
    /// Tells the code apart from other code that had or will have the same address: a compilation's number, or a
    /// digest of its name. 0 if the walker has none.
    pub check: u32,
}

/// A frame that a runtime has to name. It may stand for several inlined functions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    pub key: CodeKey,
    /// Where the frame is within its code, in the runtime's own unit.
    pub position: u32,
}

impl RuntimeFrame {
    /// A frame of which only the instruction's address is known.
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self { key: CodeKey { address, check: 0 }, position: 0 }
    }
}

/// The result of a steering walker's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The frame that it stepped from. [`RuntimeFrame::at`] the cursor's address takes no space in a sample.
    pub frame: RuntimeFrame,
    pub caller: Result<Cursor, End>,
}
