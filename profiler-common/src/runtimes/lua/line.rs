//! The line of an instruction. Each has a byte with its step from the one before, and some have their line in a list.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// At least one in so many instructions is in the list.
const MAX_UNLISTED: u64 = 128;
const SIGN_BITS: u64 = 0x8080_8080_8080_8080;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Search {
    /// Of the instruction before `next`.
    line: u64,
    next: u64,
    /// One more than the index of the instruction.
    end: u64,
    steps: u64,
    /// The entries of the list that are left. Each is an index and a line.
    listed: u64,
    listed_end: u64,
}

impl Search {
    /// For the instruction before `end` in the prototype that `chain` has loaded.
    #[inline(always)]
    pub fn start(&mut self, layout: &Layout, chain: &Chain<impl Sampled>, end: u64) {
        let (list, count) = (chain.field(layout.prototype_lines), chain.field(layout.prototype_line_count) as u32);
        self.steps = chain.field(layout.prototype_line_steps);
        (self.line, self.next, self.end) = (u64::from(chain.field(layout.prototype_first_line) as u32), 0, end);
        self.listed = list.wrapping_add((end.saturating_sub(1) / MAX_UNLISTED).saturating_sub(1) * 8);
        self.listed_end = list.wrapping_add(u64::from(count) * 8);
    }

    /// Gives the line, which is 0 for stripped code, or `None` to go on.
    #[inline(always)]
    pub fn advance(&mut self, process: &impl Process) -> Option<u32> {
        if self.steps == 0 || self.next >= self.end {
            return Some(if self.steps == 0 { 0 } else { self.line as u32 });
        }
        if self.listed < self.listed_end {
            let entry = process.word(self.listed, 0);
            self.listed = self.listed.wrapping_add(8);
            if u64::from(entry as u32) < self.end {
                (self.line, self.next) = (entry >> 32, u64::from(entry as u32) + 1);
            } else {
                self.listed_end = 0;
            }
            return None;
        }
        let count = (self.end - self.next).min(8);
        let steps = process.word(self.steps.wrapping_add(self.next), 0) & u64::MAX >> (64 - count * 8);
        (self.line, self.next) = (self.line.wrapping_add(sum_of_signed_bytes(steps)), self.next + count);
        None
    }
}

#[inline(always)]
fn sum_of_signed_bytes(bytes: u64) -> u64 {
    const LOW_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    let biased = bytes ^ SIGN_BITS;
    let pairs = (biased & LOW_BYTES) + (biased >> 8 & LOW_BYTES);
    (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48).wrapping_sub(8 * 0x80)
}
