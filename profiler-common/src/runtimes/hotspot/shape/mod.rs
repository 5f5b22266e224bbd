//! How much of its frame an interrupted method has, judged by the instructions around the program counter.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::memory::Process;

/// The longest distance from the instruction that makes the frame to the end of the prologue. An entry barrier lies
/// between them.
const BEFORE: usize = 64;
const AFTER: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// From the stack pointer to the caller's.
    pub bytes: u64,
    /// Whether each is saved at the top of the frame, rather than in its register.
    pub has_return_address: bool,
    pub has_fp: bool,
}

impl Shape {
    const RECORD_ONLY: Self = Self::whole(16);

    #[inline(always)]
    pub const fn whole(bytes: u64) -> Self {
        Self { bytes, has_return_address: true, has_fp: true }
    }

    /// As at a function's first instruction.
    #[inline(always)]
    pub const fn none(is_arm: bool) -> Self {
        Self { bytes: if is_arm { 0 } else { 8 }, has_return_address: !is_arm, has_fp: false }
    }
}

/// The instructions around a program counter.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Code([u8; BEFORE + AFTER]);

impl Code {
    #[inline(always)]
    pub fn load(&mut self, process: &impl Process, pc: u64) -> bool {
        process.read(&mut self.0, pc.wrapping_sub(BEFORE as u64))
    }

    /// The four bytes at `offset` from the program counter.
    #[inline(always)]
    fn at(&self, offset: isize) -> u32 {
        let bytes = self.0.get(BEFORE.wrapping_add_signed(offset)..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }

    #[inline(always)]
    pub fn shape_in_prologue(&self, is_arm: bool, frame_bytes: u64) -> Shape {
        if is_arm { self.arm_prologue(frame_bytes) } else { self.x86_prologue(frame_bytes) }
    }

    /// `None` unless the frame is being removed.
    #[inline(always)]
    pub fn shape_in_epilogue(&self, is_arm: bool) -> Option<Shape> {
        if is_arm { self.arm_epilogue() } else { self.x86_epilogue() }
    }

    /// `None` unless a stub is making or removing a frame record.
    #[inline(always)]
    pub fn shape_of_stub(&self, is_arm: bool) -> Option<Shape> {
        let (is_first, is_second) = if is_arm {
            (self.at(0) == arm::PUSH_RECORD, self.at(-4) == arm::PUSH_RECORD)
        } else {
            (self.at(0) as u8 == x86::PUSH_RBP, x86::is_push_and_move_rbp(self.at(-1)))
        };
        match (is_first, is_second) {
            (true, _) => Some(Shape::none(is_arm)),
            (_, true) => Some(Shape::RECORD_ONLY),
            _ => self.shape_in_epilogue(is_arm),
        }
    }

    /// Either `push rbp; sub rsp` or `sub rsp; mov [rsp + n], rbp`, after a probe of the stack.
    #[inline(always)]
    fn x86_prologue(&self, frame_bytes: u64) -> Shape {
        if (4..=48).any(|back| x86::is_sub_rsp(self.at(-back))) {
            return Shape { has_fp: !x86::is_store_of_rbp(self.at(0)), ..Shape::whole(frame_bytes) };
        }
        let is_before_sub = x86::is_sub_rsp(self.at(0)) && self.at(3) as u8 == frame_bytes.wrapping_sub(16) as u8;
        if is_before_sub || self.at(-1) as u8 == x86::PUSH_RBP { Shape::RECORD_ONLY } else { Shape::none(false) }
    }

    #[inline(always)]
    fn x86_epilogue(&self) -> Option<Shape> {
        let next = self.at(0);
        if next as u8 == x86::POP_RBP {
            return Some(Shape::RECORD_ONLY);
        }
        let returns =
            |(start, mask, distance): (u32, u32, isize)| next & mask == start && self.at(distance) as u8 == x86::RET;
        let rethrows = self.at(-5) & 0xff_ffff == x86::ADD_RSP && self.at(-1) as u8 == x86::POP_RBP;
        (x86::BEFORE_RET.into_iter().any(returns) || rethrows).then_some(Shape::none(false))
    }

    /// Either `sub sp; stp fp, lr, [sp, n]` or, for a large frame, `stp fp, lr, [sp, -16]!; sub sp`.
    #[inline(always)]
    fn arm_prologue(&self, frame_bytes: u64) -> Shape {
        if arm::is_store_of_record(self.at(0)) {
            return Shape { bytes: frame_bytes, ..Shape::none(true) };
        }
        let latest = |latest, it| if arm::is_sub_sp(it) || it == arm::PUSH_RECORD { it } else { latest };
        match self.0[..BEFORE].as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).fold(0, latest) {
            0 => Shape::none(true),
            arm::PUSH_RECORD => Shape::RECORD_ONLY,
            _ => Shape::whole(frame_bytes),
        }
    }

    /// Either `ldp fp, lr, [sp, n]; add sp` or `add sp; ldp fp, lr, [sp], 16`. A safepoint poll and `ret` follow.
    #[inline(always)]
    fn arm_epilogue(&self) -> Option<Shape> {
        if self.at(0) == arm::POP_RECORD {
            return Some(Shape::RECORD_ONLY);
        }
        // The latest instruction that removes the frame or jumps decides. Each test is opaque, or the compiler makes all
        // of them at once, and the verifier follows every combination of their results.
        let decides = |at| {
            let code = core::hint::black_box(self);
            if code.at(at) == arm::POP_RECORD || arm::is_add_sp(code.at(at)) && arm::is_load_of_record(code.at(at - 4))
            {
                return Some(true);
            }
            arm::is_jump(core::hint::black_box(code.at(at))).then_some(false)
        };
        // Not a loop, since the compiler gives this one a form that Linux 6.1 refuses.
        let near = decides(-4).or_else(|| decides(-8)).or_else(|| decides(-12));
        let is_removed = near.or_else(|| decides(-16)).or_else(|| decides(-20)) == Some(true);
        (is_removed || self.at(0) == arm::RET).then_some(Shape::none(true))
    }
}

mod x86 {
    pub const PUSH_RBP: u8 = 0x55;
    pub const POP_RBP: u8 = 0x5d;
    pub const RET: u8 = 0xc3;
    pub const ADD_RSP: u32 = 0xc4_8348;

    /// What may stand between `pop rbp` and `ret`: its first bytes, their mask, and the distance to `ret`.
    pub const BEFORE_RET: [(u32, u32, isize); 9] = [
        (0, 0, 0),
        // Since JDK 16: `cmp rsp, [r15 + n]` in two lengths, and a conditional jump.
        (0xa7_3b49, 0xff_ffff, 13),
        (0x67_3b49, 0xff_ffff, 10),
        (0x800f, 0xf0ff, 6),
        // Before that: `test [rip + n], eax`, or `test [r10], eax` after a load of r10.
        (0x0585, 0xffff, 6),
        (0x02_8541, 0xff_ffff, 3),
        (0x97_8b4d, 0xff_ffff, 10),
        (0xba49, 0xffff, 13),
        // A native method's check for an exception.
        (0x7f_8149, 0xff_ffff, 14),
    ];

    #[inline(always)]
    pub fn is_sub_rsp(bytes: u32) -> bool {
        bytes & 0xff_fdff == 0xec_8148
    }

    #[inline(always)]
    pub fn is_store_of_rbp(bytes: u32) -> bool {
        bytes & 0xff3f_ffff == 0x242c_8948
    }

    #[inline(always)]
    pub fn is_push_and_move_rbp(bytes: u32) -> bool {
        bytes == 0xec8b_4855 || bytes == 0xe589_4855
    }
}

mod arm {
    pub const PUSH_RECORD: u32 = 0xa9bf_7bfd;
    pub const POP_RECORD: u32 = 0xa8c1_7bfd;
    pub const RET: u32 = 0xd65f_03c0;

    /// By a constant or a register.
    #[inline(always)]
    pub fn is_sub_sp(instruction: u32) -> bool {
        instruction & 0xff80_03ff == 0xd100_03ff || instruction & 0xffe0_ffff == 0xcb20_63ff
    }

    #[inline(always)]
    pub fn is_add_sp(instruction: u32) -> bool {
        instruction & 0xff80_03ff == 0x9100_03ff
    }

    #[inline(always)]
    pub fn is_store_of_record(instruction: u32) -> bool {
        instruction & 0xffc0_7fff == 0xa900_7bfd
    }

    #[inline(always)]
    pub fn is_load_of_record(instruction: u32) -> bool {
        instruction & 0xffc0_7fff == 0xa940_7bfd
    }

    /// `b`, `br` or `ret`.
    #[inline(always)]
    pub fn is_jump(instruction: u32) -> bool {
        instruction >> 26 == 0b101 || instruction & 0xffbf_fc1f == 0xd61f_0000
    }
}

#[cfg(test)]
mod tests;
