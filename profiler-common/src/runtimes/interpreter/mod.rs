//! What the walkers of interpreters share. Each follows the interpreter's own chain of frames after the stack walk.
//!
//! A walker copies the text of a function's name out of the process, so the name arrives even if the function or its
//! process is gone a moment later.

mod chain;
mod placement;
mod thread_local;

use bytemuck::Pod;

pub use self::{
    chain::{Chain, MAX_TEXT_BYTES, Sampled, Workspace},
    placement::Placement,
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
