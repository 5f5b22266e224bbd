//! Finds the Lua threads that are running: a coroutine, and those that resumed it.
//!
//! No variable holds them. But each runs under a protected call, whose machine frame has both a jump buffer and the
//! thread's address, and the thread points to that buffer.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::runtimes::{
    interpreter::{Chain, Sampled, Scan},
    memory::Process,
};

/// A jump buffer takes 200 bytes on x86-64 and 312 on arm64.
const MIN_FRAME_BYTES: u64 = 200;
const MAX_FRAME_BYTES: u64 = 512;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Search {
    position: u64,
    /// The machine frame that is being scanned, and its caller.
    address: u64,
    sp: u64,
    caller_address: u64,
    caller_sp: u64,
    words: Scan,
    /// The one that was found last.
    thread: u64,
}

impl Search {
    /// Looks at one word or one machine frame. Gives the next thread, 0 to go on, or `None` after the last frame.
    #[inline(always)]
    pub fn advance(&mut self, layout: &Layout, chain: &mut Chain<impl Sampled>) -> Option<u64> {
        let Some(thread) = self.words.next(chain) else { return self.next_frame(chain).then_some(0) };
        let frame_bytes = self.caller_sp.wrapping_sub(self.sp);
        let is_elsewhere = thread != 0 && thread.is_multiple_of(8) && !chain.is_above_leaf(thread);
        if !is_elsewhere || chain.word(thread, layout.state_jump_buffer).wrapping_sub(self.sp) >= frame_bytes {
            return Some(0);
        }
        chain.remember(self.address, self.words.last_address().wrapping_sub(self.sp));
        self.words = Scan::zeroed();
        self.thread = thread;
        Some(thread)
    }

    #[inline(always)]
    fn next_frame(&mut self, chain: &Chain<impl Sampled>) -> bool {
        (self.address, self.sp) = (self.caller_address, self.caller_sp);
        (self.caller_address, self.caller_sp) = chain.next_machine_frame(&mut self.position);
        let frame_bytes = self.caller_sp.wrapping_sub(self.sp);
        if chain.binary.has_code_at(self.address) && (MIN_FRAME_BYTES..=MAX_FRAME_BYTES).contains(&frame_bytes) {
            // The frames of a thread's outer protected calls are many, and lead to nothing new.
            let thread = chain.word(self.sp.wrapping_add(chain.recall(self.address)), 0);
            if thread == 0 || thread != self.thread {
                self.words.start(self.sp, (frame_bytes / 8) as u16);
            }
        }
        self.caller_sp != 0
    }
}
