//! What the instructions around an interrupted one say on arm64.

use crate::runtimes::memory::Process;

/// `str x30, [x20, #-8]!` and `ldr x30, [x20], #8`
const PUSH: u32 = 0xf81f_8e9e;
const POP: u32 = 0xf840_869e;
const JUMP_TO_X14: u32 = 0xd61f_01c0;
/// An address takes up to so many instructions to load.
const ADDRESS_INSTRUCTIONS: u16 = 4;

/// A jump, a call or a return that has no condition.
#[inline(always)]
pub fn is_branch(instruction: u32) -> bool {
    instruction >> 26 & 0b1_1111 == 0b101 || instruction >> 25 == 0b110_1011
}

/// Whether the function at `pc` is about to push its return address, or has popped it to return or to jump.
#[inline(never)]
pub fn is_between_frames(process: &impl Process, pc: u64) -> bool {
    let before = |count: u64| process.half_word(pc.wrapping_sub(count * 4), 0);
    before(0) == PUSH
        || before(1) == POP
        || !is_branch(before(1)) && (before(2) == POP || !is_branch(before(2)) && before(3) == POP)
}

/// Whether `pc` is in a jump from a module to shared code. A module's last function seems to hold those.
#[inline(never)]
pub fn is_in_veneer(process: &impl Process, pc: u64) -> bool {
    let mut instructions = (0..=ADDRESS_INSTRUCTIONS).map(|index| process.half_word(pc, index * 4));
    instructions.find(|instruction| instruction & 0x1f != 14) == Some(JUMP_TO_X14)
}
