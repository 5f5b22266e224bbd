//! What the walkers of interpreters share. Each follows the interpreter's own chain of frames after the stack walk.
//!
//! A walker copies the text of a function's name out of the process, so the name arrives even if the function or its
//! process is gone a moment later.

mod chain;
mod thread_local;

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

pub use self::{
    chain::{Chain, MAX_TEXT_BYTES, Sampled, Workspace},
    thread_local::{Scan, ThreadLocal},
};
use super::jit::Thread;
use crate::{
    unwind::{Cursor, End},
    walker::{RuntimeFrame, Step, Walker},
};

/// How often [`InterpreterSteps::advance`] may run for a sample. A record is full after a third as many frames.
pub const MAX_ADVANCES: u32 = 8192;

pub trait InterpreterSteps {
    const WALKER: Walker;

    /// The offsets and ELF addresses that follow the [`Placement`] in a process's settings.
    type Target: Pod;
    /// The position in the chain. It is all zeros at the start of a sample.
    type State: Pod;

    /// Does a bounded piece of work, such as adding one frame or looking at one thread.
    fn advance(target: &Self::Target, state: &mut Self::State, chain: &mut Chain<impl Sampled>) -> Next;

    /// For a walker that steers: the caller of a frame in the code that it generated. On a copy of the stack, no other
    /// memory can be read.
    #[inline(always)]
    fn step(_target: &Self::Target, _binary: &Placement, _thread: &mut impl Thread, cursor: &Cursor) -> Step {
        unnamed_step(cursor, Err(End::NoUnwindInfo))
    }
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Continue,
    /// The outermost frame has been added.
    Root,
    /// The thread runs none of the interpreter's code.
    Stop,
    /// A structure could not be read, or the record is full.
    Broken,
}

impl Next {
    #[inline(always)]
    pub fn continue_if(is_fine: bool) -> Self {
        if is_fine { Self::Continue } else { Self::Broken }
    }
}

/// Where the interpreter's binary is in a process. All else is the same for each process that runs it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Placement {
    /// What to add to an ELF address to get its run-time address.
    pub bias: u64,
    /// The ELF addresses of its code.
    pub code_start: u64,
    pub code_end: u64,
}

impl Placement {
    pub fn new(bias: u64, code: &Range<u64>) -> Self {
        Self { bias, code_start: code.start.wrapping_sub(bias), code_end: code.end.wrapping_sub(bias) }
    }

    #[inline(always)]
    pub fn address(&self, elf_address: u64) -> u64 {
        elf_address.wrapping_add(self.bias)
    }

    #[inline(always)]
    pub fn has_code_at(&self, address: u64) -> bool {
        address.wrapping_sub(self.address(self.code_start)) < self.code_end.wrapping_sub(self.code_start)
    }
}

/// A step from a frame that the interpreter's chain describes.
#[inline(always)]
pub fn unnamed_step(cursor: &Cursor, caller: Result<Cursor, End>) -> Step {
    Step { frame: RuntimeFrame::at(cursor.address), caller }
}

/// Runs `S::advance`, records the chain's end if it has come, and says whether to go on.
#[inline(always)]
pub fn advance<S: InterpreterSteps>(target: &S::Target, state: &mut S::State, chain: &mut Chain<impl Sampled>) -> bool {
    match S::advance(target, state, chain) {
        Next::Continue => return true,
        Next::Root => chain.end(End::Complete),
        Next::Broken => chain.end(End::UnreadableStack),
        Next::Stop => {}
    }
    false
}

#[cfg(test)]
mod tests;
