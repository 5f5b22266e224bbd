//! What a caller's code calls a function. Lua's functions have no names of their own.
//!
//! The function is in a register that nothing else uses between the instruction that loads it and the call. That
//! instruction takes it from a field, an upvalue or a local variable, which has a name.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// How many instructions the arguments may take.
const MAX_DISTANCE: u64 = 256;
/// In `(a or b)()`, the jump over `b` is among so many instructions before its last.
const JUMP_DISTANCE: u64 = 6;
const JUMP_BIAS: u64 = (1 << 24) - 1;
const IS_CONSTANT: u32 = 1 << 15;
/// A local variable has its name, and the instructions at which it starts and ends.
const LOCAL_BYTES: u16 = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Search {
    prototype: u64,
    code: u64,
    /// The index of the instruction that was looked at last, and of the first that may be.
    index: u64,
    first: u64,
    register: u64,
    /// Once the function is known to come from the local variable `register`: those that are left.
    local: u64,
    locals_end: u64,
}

impl Search {
    /// For the function in `slot` that `caller` called. Returns false if it was not by a call instruction.
    #[inline(always)]
    pub fn start(&mut self, layout: &Layout, chain: &mut Chain<impl Sampled>, caller: u64, slot: Option<u64>) -> bool {
        if !chain.load(caller, layout.call_bytes) || chain.field(layout.call_flags) as u16 & layout.c_flag != 0 {
            return false;
        }
        let (own_slot, call) = (chain.field(layout.call_function), chain.field(layout.call_pc).wrapping_sub(4));
        let instruction = chain.half_word(call, 0);
        self.prototype = chain.word(chain.word(own_slot, 0), layout.closure_prototype);
        self.code = chain.word(self.prototype, layout.prototype_code);
        self.index = call.wrapping_sub(self.code) / 4;
        (self.first, self.register, self.local) = (self.index.saturating_sub(MAX_DISTANCE), a(instruction), 0);
        let called_slot = own_slot.wrapping_add((self.register + 1) * u64::from(layout.value_bytes));
        (opcode(instruction) == layout.op_call || opcode(instruction) == layout.op_tail_call)
            && slot.is_none_or(|slot| slot == called_slot)
    }

    /// Gives the address of the name's string, which is 0 if there is none, or `None` to go on.
    #[inline(always)]
    pub fn advance(&mut self, layout: &Layout, chain: &mut Chain<impl Sampled>) -> Option<u64> {
        if self.local != 0 {
            return self.next_local(chain);
        }
        if self.index <= self.first {
            return Some(0);
        }
        self.index -= 1;
        let instruction = self.instruction(chain, self.index);
        let op = opcode(instruction);
        if a(instruction) != self.register || op == layout.op_jump || op == layout.op_extra_argument {
            return None;
        }
        if self.is_conditional(layout, chain) || !chain.load(self.prototype, layout.prototype_bytes) {
            return Some(0);
        }
        let (b, c) = (u64::from(instruction >> 16 & 0xff), u64::from(instruction >> 24));
        let element = |list: u16, index: u64, bytes: u16| chain.field(list).wrapping_add(index * u64::from(bytes));
        let has_constant_key = op == layout.op_get_method && instruction & IS_CONSTANT != 0;
        if op == layout.op_move {
            let count = u64::from(chain.field(layout.prototype_local_count) as u32);
            (self.local, self.register) = (chain.field(layout.prototype_locals), b);
            self.locals_end = element(layout.prototype_locals, count, LOCAL_BYTES);
            (self.local == 0).then_some(0)
        } else if op == layout.op_get_upvalue {
            Some(chain.word(element(layout.prototype_upvalues, b, layout.upvalue_bytes), 0))
        } else if op == layout.op_get_global || op == layout.op_get_field || has_constant_key {
            Some(chain.word(element(layout.prototype_constants, c, layout.value_bytes), 0))
        } else {
            Some(0)
        }
    }

    #[inline(always)]
    fn instruction(&self, process: &impl Process, index: u64) -> u32 {
        process.half_word(self.code.wrapping_add(index.wrapping_mul(4)), 0)
    }

    /// Whether a jump lands just after the current instruction.
    #[inline(always)]
    fn is_conditional(&self, layout: &Layout, process: &impl Process) -> bool {
        let mut before = [0u32; JUMP_DISTANCE as usize];
        let start = self.code.wrapping_add(self.index.wrapping_sub(JUMP_DISTANCE).wrapping_mul(4));
        process.read(bytemuck::cast_slice_mut(&mut before), start);
        let jump_over = |count: u64| (JUMP_BIAS + count) << 7 | u64::from(layout.op_jump);
        (0..JUMP_DISTANCE).any(|index| u64::from(before[index as usize]) == jump_over(JUMP_DISTANCE - index))
    }

    /// The variables that are live at an instruction have the registers from 0 on, in the order of the list.
    #[inline(always)]
    fn next_local(&mut self, chain: &mut Chain<impl Sampled>) -> Option<u64> {
        if self.local >= self.locals_end || !chain.load(self.local, LOCAL_BYTES) {
            return Some(0);
        }
        self.local = self.local.wrapping_add(LOCAL_BYTES.into());
        if u64::from(chain.field(8) as u32) > self.index {
            return Some(0);
        }
        if self.index >= chain.field(12) {
            return None;
        }
        self.register = self.register.wrapping_sub(1);
        (self.register == u64::MAX).then(|| chain.field(0))
    }
}

#[inline(always)]
fn opcode(instruction: u32) -> u16 {
    instruction as u16 & 0x7f
}

#[inline(always)]
fn a(instruction: u32) -> u64 {
    (instruction >> 7 & 0xff).into()
}
