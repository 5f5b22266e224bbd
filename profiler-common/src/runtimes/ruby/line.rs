//! The line of an instruction. An instruction sequence has a list of lines, and a succinct bit vector that says at which
//! instructions a new one starts.

use super::layout::Layout;
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// The ranks of the first positions are stored as they are, nine in a word.
const DIRECT_POSITIONS: u64 = 54;
const DIRECT_BYTES: u64 = DIRECT_POSITIONS / 9 * 8;
/// A block has its rank, the ranks of its words of bits, and eight such words.
const BLOCK_POSITIONS: u64 = 512;
const BLOCK_BYTES: u64 = 80;

/// The line at `pc` in the body that `chain` has loaded, or 0. A JIT compiler sets `pc` only before a call.
#[inline(never)]
pub fn at(chain: &Chain<impl Sampled>, layout: &Layout, pc: u64) -> u32 {
    let next = pc.wrapping_sub(chain.field(layout.body_instructions)) / 8;
    if next > u64::from(chain.field(layout.body_instruction_count) as u32) {
        return 0;
    }
    let count = u64::from(chain.field(layout.body_line_count) as u32);
    let rank = if count == 1 { 1 } else { rank(chain, chain.field(layout.body_line_index), next.saturating_sub(1)) };
    let index = rank.wrapping_sub(1);
    if index >= count {
        return 0;
    }
    let line = chain.half_word(chain.field(layout.body_lines).wrapping_add(index * u64::from(layout.line_bytes)), 0);
    (line as i32).max(0) as u32
}

/// How many bits are set up to and including `position`.
#[inline(always)]
fn rank(process: &impl Process, vector: u64, position: u64) -> u64 {
    if position < DIRECT_POSITIONS {
        return process.word(vector.wrapping_add(position / 9 * 8), 0) >> (position % 9 * 7) & 0x7f;
    }
    let position = position - DIRECT_POSITIONS;
    let block = vector.wrapping_add(DIRECT_BYTES + position / BLOCK_POSITIONS * BLOCK_BYTES);
    let word = position % BLOCK_POSITIONS / 64;
    let before_word = if word == 0 { 0 } else { process.word(block, 8) >> ((word - 1) * 9) & 0x1ff };
    let bits = process.word(block.wrapping_add(word * 8), 16) << (63 - position % 64);
    u64::from(process.half_word(block, 0)) + before_word + u64::from(bits.count_ones())
}
