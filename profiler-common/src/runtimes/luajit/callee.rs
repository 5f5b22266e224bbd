//! What a caller's code calls a function, found in the same way as in Lua 5.4.
//!
//! The names of upvalues and of local variables are lists of C strings, which can only be read from their start.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// How many instructions the arguments may take.
const MAX_DISTANCE: u64 = 256;
/// In `(a or b)()`, the jump over `b` is among so many instructions before its last.
const JUMP_DISTANCE: u32 = 6;
const JUMP_BIAS: u32 = 0x8000;

const IN_CODE: u64 = 0;
const IN_UPVALUES: u64 = 1;
const IN_LOCALS: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Search {
    phase: u64,
    code: u64,
    /// The index of the instruction that was looked at last, and of the first that may be.
    index: u64,
    first: u64,
    /// The function's register, and then how many names are still to be passed.
    register: u64,
    name: u64,
    /// The instruction at which the previous local variable starts.
    local_start: u64,
}

impl Search {
    /// For a call that returns to `pc` in `code`. Returns false unless it was by a call instruction.
    #[inline(always)]
    pub fn start(&mut self, layout: &Layout, code: u64, pc: u64, instruction: u32) -> bool {
        self.index = (pc.wrapping_sub(code) / 4).wrapping_sub(1);
        (self.phase, self.code, self.register) = (IN_CODE, code, a(instruction));
        self.first = self.index.saturating_sub(MAX_DISTANCE).max(1);
        self.index < 1 << 26
            && (opcode(instruction) == layout.op_call || opcode(instruction) == layout.op_call_multiple)
    }

    /// Gives the address of the name as a C string, which is 0 if there is none, or `None` to go on.
    #[inline(always)]
    pub fn advance(&mut self, layout: &Layout, chain: &mut Chain<impl Sampled>) -> Option<u64> {
        if self.phase == IN_CODE {
            return self.next_instruction(layout, chain);
        }
        let (name, bytes) = (self.name, chain.c_string_bytes(self.name));
        if bytes <= 1 {
            return Some(0);
        }
        self.name = name.wrapping_add(bytes);
        let is_hidden = u16::from(chain.field(0) as u8) < layout.hidden_locals;
        if self.phase == IN_LOCALS {
            let range = if is_hidden { name.wrapping_add(1) } else { self.name };
            let mut numbers = chain.word(range, 0);
            let ((distance, first_bytes), (length, second_bytes)) = (uleb128(&mut numbers), uleb128(&mut numbers));
            self.name = range.wrapping_add(first_bytes + second_bytes);
            self.local_start = self.local_start.wrapping_add(distance);
            if self.local_start > self.index {
                return Some(0);
            }
            if self.index - self.local_start >= length {
                return None;
            }
        }
        self.register = self.register.wrapping_sub(1);
        (self.register == u64::MAX).then_some(if is_hidden { 0 } else { name })
    }

    #[inline(always)]
    fn next_instruction(&mut self, layout: &Layout, chain: &Chain<impl Sampled>) -> Option<u64> {
        if self.index <= self.first {
            return Some(0);
        }
        self.index -= 1;
        let address = self.code.wrapping_add(self.index.wrapping_mul(4));
        let instruction = chain.half_word(address, 0);
        let op = opcode(instruction);
        if a(instruction) != self.register || op == layout.op_jump {
            return None;
        }
        if is_conditional(layout, chain, address) {
            return Some(0);
        }
        let prototype = self.code.wrapping_sub(layout.prototype_bytes.into());
        let operand = u64::from(instruction >> 16);
        if op == layout.op_get_global || op == layout.op_get_field {
            // Objects lie below the pointer to the constants.
            let index = if op == layout.op_get_field { operand & 0xff } else { operand };
            let string = chain.word(chain.word(prototype, layout.prototype_constants).wrapping_sub(index * 8 + 8), 0);
            return Some(string.wrapping_add(layout.string_data.into()));
        }
        if op != layout.op_move && op != layout.op_get_upvalue {
            return Some(0);
        }
        let (phase, names) = if op == layout.op_move {
            (IN_LOCALS, layout.prototype_locals)
        } else {
            (IN_UPVALUES, layout.prototype_upvalues)
        };
        (self.phase, self.name, self.register, self.local_start) = (phase, chain.word(prototype, names), operand, 0);
        None
    }
}

/// Whether a jump lands just after the instruction at `address`.
#[inline(always)]
fn is_conditional(layout: &Layout, process: &impl Process, address: u64) -> bool {
    let mut before = [0u32; JUMP_DISTANCE as usize];
    process.read(bytemuck::cast_slice_mut(&mut before), address.wrapping_sub(u64::from(JUMP_DISTANCE) * 4));
    let jump_over = |count: u32| (JUMP_BIAS + count) << 16 | u32::from(layout.op_jump);
    (0..JUMP_DISTANCE).any(|index| before[index as usize] & !0xff00 == jump_over(JUMP_DISTANCE - index))
}

/// Takes a number of up to three bytes from the low end of `bytes`, and returns it with its size.
#[inline(always)]
fn uleb128(bytes: &mut u64) -> (u64, u64) {
    let second = *bytes >> 7 & 1;
    let size = 1 + second + (*bytes >> 15 & second);
    let own = *bytes & ((1 << (size * 8)) - 1);
    *bytes >>= size * 8;
    (own & 0x7f | own >> 1 & 0x3f80 | own >> 2 & 0x1f_c000, size)
}

#[inline(always)]
fn opcode(instruction: u32) -> u16 {
    (instruction as u8).into()
}

#[inline(always)]
pub fn a(instruction: u32) -> u64 {
    (instruction >> 8 & 0xff).into()
}
