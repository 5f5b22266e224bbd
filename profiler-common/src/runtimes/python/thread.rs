//! Finds the sampled thread's innermost frame in each interpreter.
//!
//! The thread may have released the GIL, so the interpreter's "current" thread will not do. But each interpreter lists
//! its threads under their `pthread_self()`. The newest interpreter is first, so a subinterpreter precedes its caller.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, Target};
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// How many thread states a search looks at.
const MAX_THREADS: u64 = 2048;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Search {
    /// The innermost `_PyCFrame`, in versions that have them.
    pub cframe: u64,
    count: u64,
    next_interpreter: u64,
    next_thread: u64,
    /// Under it, where the thread's state was last found, so that a long list is not walked for each sample.
    hint: u64,
}

impl Search {
    /// Looks at one more thread state. Gives its frame, 0 to go on, or `None` after the last.
    #[inline(always)]
    pub fn advance(&mut self, target: &Target, chain: &mut Chain<impl Sampled>) -> Option<u64> {
        let layout = &target.layout;
        if self.count == 0 {
            self.next_interpreter = chain.variable(target.runtime.wrapping_add(layout.runtime_interpreters.into()));
        }
        self.count += 1;
        let thread = if self.count > MAX_THREADS {
            return None;
        } else if self.next_thread != 0 {
            let thread = self.next_thread;
            self.next_thread = chain.word(thread, layout.thread_next);
            thread
        } else if self.next_interpreter != 0 {
            let interpreter = self.next_interpreter;
            self.next_interpreter = chain.word(interpreter, layout.interpreter_next);
            self.next_thread = chain.word(interpreter, layout.interpreter_threads);
            self.hint = chain.work.thread_salt ^ interpreter;
            chain.recall(self.hint)
        } else {
            return None;
        };
        if thread == 0 || !chain.is_own_thread(chain.word(thread, layout.thread_id)) {
            return Some(0);
        }
        chain.remember(self.hint, thread);
        // A thread also has the states that it is setting up for new threads. Only the one in use has a frame.
        let frame = self.frame_of(layout, chain, thread);
        if frame != 0 {
            self.next_thread = 0;
        }
        Some(frame)
    }

    #[inline(always)]
    fn frame_of(&mut self, layout: &Layout, process: &impl Process, thread: u64) -> u64 {
        let frame = process.word(thread, layout.thread_frame);
        if layout.has_cframe != 0 {
            self.cframe = frame;
            return process.word(frame, layout.cframe_frame);
        }
        // From 3.15 on an idle state has a placeholder. A frame that runs code has at least that below it.
        if layout.entry_is_empty != 0 && process.word(frame, layout.frame_previous) == 0 { 0 } else { frame }
    }
}
