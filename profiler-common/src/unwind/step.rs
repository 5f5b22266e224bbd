//! From one frame to its caller.

use bytemuck::{Pod, Zeroable};

use super::rule::{Kind, Rule};
use crate::arch::{Arch, Registers};

/// The stack that is being walked.
pub trait Memory {
    /// The word at `address`, if it can be read.
    fn word(&mut self, address: u64) -> Option<u64>;
}

impl<M: Memory + ?Sized> Memory for &mut M {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        (**self).word(address)
    }
}

/// Why a walk ended.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// At the root, or the thread has no user stack.
    Complete,
    NoUnwindInfo,
    /// Code without rules that keeps no frame records either.
    NoFramePointer,
    /// The caller's frame would not lie above its callee's.
    BadFrame,
    UnreadableStack,
    TooDeep,
    /// In no mapping that the walker knows.
    UnknownCode,
    /// The kernel lacks the page's rules or the mapping's walker, or the daemon could not get the rules.
    RulesUnavailable,
    ComplexRule,
    /// There was no space to keep the copy of the stack that the walk needed.
    NoSpaceForCopy,
    /// The stack goes on beyond the copy.
    CopyTooShort,
    /// The kernel used the rules of code that had just been replaced.
    StaleRules,
    /// We have no rules for the code of 32-bit Arm processes.
    Is32Bit,
}

impl End {
    pub const ALL: [Self; 13] = [
        Self::Complete,
        Self::NoUnwindInfo,
        Self::NoFramePointer,
        Self::BadFrame,
        Self::UnreadableStack,
        Self::TooDeep,
        Self::UnknownCode,
        Self::RulesUnavailable,
        Self::ComplexRule,
        Self::NoSpaceForCopy,
        Self::CopyTooShort,
        Self::StaleRules,
        Self::Is32Bit,
    ];
}

/// The registers of the frame that a walk has reached.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Cursor {
    /// Inside the frame's current instruction: a return address minus one, or an interrupted address as it is.
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
    lr: u64,
    origin: u64,
}

/// How a frame was reached.
const INTERRUPTED: u64 = 0;
const RETURNED_TO: u64 = 1;
/// Through an arm64 frame record, which may lie anywhere in its frame: `sp` is only a lower bound.
const CHAINED_TO: u64 = 2;
/// Added to the others in a 32-bit process.
const IN_32_BIT_MODE: u64 = 4;

impl Cursor {
    #[inline(always)]
    pub fn new(arch: &Arch, registers: &Registers) -> Self {
        let slots = arch.pt_regs;
        let lr = slots.lr.map_or(0, |slot| registers[slot]);
        let origin = INTERRUPTED | (IN_32_BIT_MODE * u64::from(arch.is_32_bit(registers)));
        Self { origin, ..Self::interrupted(registers[slots.pc], registers[slots.sp], registers[slots.fp], lr) }
    }

    #[inline(always)]
    pub fn interrupted(pc: u64, sp: u64, fp: u64, lr: u64) -> Self {
        Self { address: pc, sp, fp, lr, origin: INTERRUPTED }
    }

    /// A call may be its function's last instruction, so that the return address lies in the next function.
    #[inline(always)]
    pub fn returned_to(return_address: u64, sp: u64, fp: u64) -> Self {
        Self { address: return_address.wrapping_sub(1), sp, fp, lr: 0, origin: RETURNED_TO }
    }

    /// As [`Self::returned_to`], on arm64, where `sp` is only a lower bound.
    #[inline(always)]
    pub fn chained_to(return_address: u64, sp: u64, fp: u64) -> Self {
        Self { origin: CHAINED_TO, ..Self::returned_to(return_address, sp, fp) }
    }

    #[inline(always)]
    pub fn was_interrupted(&self) -> bool {
        self.origin & !IN_32_BIT_MODE == INTERRUPTED
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        self.origin & IN_32_BIT_MODE != 0
    }

    /// The link register, which only an interrupted frame still has.
    #[inline(always)]
    pub fn lr(&self) -> Option<u64> {
        self.was_interrupted().then_some(self.lr)
    }

    /// The program counter itself.
    #[inline(always)]
    pub fn pc(&self) -> u64 {
        self.address.wrapping_add(u64::from(!self.was_interrupted()))
    }

    /// The address by which to name the frame. A trampoline is "returned to" at its first instruction.
    #[inline(always)]
    pub fn name_address(&self, rule: Rule) -> u64 {
        if matches!(rule.kind(), Kind::Signal | Kind::FiberRoot) { self.pc() } else { self.address }
    }
}

/// The caller of the frame at `cursor`, whose code has `rule`. `address_mask` strips pointer authentication codes.
#[inline(always)]
pub fn step(
    arch: &Arch,
    cursor: &Cursor,
    rule: Rule,
    address_mask: u64,
    stack: &mut impl Memory,
) -> Result<Cursor, End> {
    let has_link_register = arch.pt_regs.lr.is_some();
    if !has_link_register && cursor.is_32_bit() {
        return step_32_bit(cursor, rule, stack);
    }
    let kind = rule.kind();
    // Where the caller's registers are saved, 0 standing for "still in the register".
    let (cfa, return_at, fp_at) = match kind {
        Kind::FromSp | Kind::FromFp => locate_by_rule(cursor, rule, has_link_register)?,
        Kind::StackSwitch if cursor.fp == 0 => return Err(End::Complete),
        Kind::FramePointer if cursor.fp < cursor.sp => return Err(End::NoFramePointer),
        Kind::FramePointer | Kind::StackSwitch => (cursor.fp.wrapping_add(16), cursor.fp.wrapping_add(8), cursor.fp),
        Kind::Signal => return leave_signal_frame(arch, cursor, stack).ok_or(End::UnreadableStack),
        Kind::Root | Kind::FiberRoot => return Err(End::Complete),
        // If this fails the daemon tries, which can also follow a function that has moved to another stack.
        Kind::Realigned | Kind::SavedSp if !has_link_register => {
            locate_in_aligned_frame(cursor, rule, stack).ok_or(End::ComplexRule)?
        }
        Kind::Complex => return Err(End::ComplexRule),
        Kind::Unknown | Kind::Realigned | Kind::SavedSp => return Err(End::NoUnwindInfo),
    };
    let by_rule = matches!(kind, Kind::FromSp | Kind::FromFp);
    let unreadable = if kind == Kind::FramePointer { End::NoFramePointer } else { End::UnreadableStack };
    let fp = if fp_at == 0 { cursor.fp } else { stack.word(fp_at).ok_or(unreadable)? };
    let return_address =
        if return_at == 0 { cursor.lr } else { stack.word(return_at).ok_or(unreadable)? } & address_mask;
    if return_address == 0 {
        // Thread and coroutine libraries end a stack with a zero. But code without rules may use the frame pointer
        // for other data, so a zero that it leads to proves nothing.
        return Err(if kind == Kind::FramePointer { End::NoFramePointer } else { End::Complete });
    }
    let mut caller = Cursor::returned_to(return_address, cfa, fp);
    if has_link_register && !by_rule {
        caller.origin = CHAINED_TO;
    }
    Ok(caller)
}

/// A [`Cursor`] for the steps that nearly all are: in 64-bit code, by a rule whose return address is on the stack.
#[derive(Clone, Copy)]
pub struct UsualFrame {
    pub address: u64,
    pub sp: u64,
    fp: u64,
}

impl UsualFrame {
    #[inline(always)]
    pub fn of(cursor: &Cursor) -> Option<Self> {
        let Cursor { address, sp, fp, origin, .. } = *cursor;
        matches!(origin, INTERRUPTED | RETURNED_TO).then_some(Self { address, sp, fp })
    }

    /// For a frame that [`Self::caller`] has found.
    #[inline(always)]
    pub fn to_cursor(self) -> Cursor {
        Cursor { address: self.address, sp: self.sp, fp: self.fp, lr: 0, origin: RETURNED_TO }
    }

    /// What [`step`] finds, if it is a usual step and the walk goes on.
    #[inline(always)]
    pub fn caller(self, rule: Rule, address_mask: u64, stack: &mut impl Memory) -> Option<Self> {
        if !matches!(rule.kind(), Kind::FromSp | Kind::FromFp) || rule.return_below_cfa_bytes() == 0 {
            return None;
        }
        let (sp, return_at, fp_at) = locate_by_rule(&self.to_cursor(), rule, false).ok()?;
        let fp = if fp_at == 0 { self.fp } else { stack.word(fp_at)? };
        Some(Self { address: (stack.word(return_at)? & address_mask).checked_sub(1)?, sp, fp })
    }
}

/// As [`step`], for 32-bit x86. There the return address is always just below the CFA.
#[inline(always)]
fn step_32_bit(cursor: &Cursor, rule: Rule, stack: &mut impl Memory) -> Result<Cursor, End> {
    let kind = rule.kind();
    let failure = if kind == Kind::FramePointer { End::NoFramePointer } else { End::UnreadableStack };
    let mut read = |at: u64| {
        let pair = stack.word(at & !4).ok_or(failure)?;
        Ok(u64::from((pair >> ((at & 4) * 8)) as u32))
    };
    // A rule counts words, and gives them as bytes of 64-bit ones.
    let (offset, fp_below_return) = (rule.cfa_offset_bytes() / 2, (rule.fp_below_return_bytes() as i64 >> 1) as u64);
    let cfa = match kind {
        Kind::FromSp => cursor.sp.wrapping_add(offset),
        Kind::FromFp => cursor.fp.wrapping_add(offset),
        Kind::FramePointer if cursor.fp < cursor.sp => return Err(End::NoFramePointer),
        Kind::FramePointer => cursor.fp.wrapping_add(8),
        Kind::Realigned => read(cursor.fp.wrapping_sub(offset))?,
        Kind::Signal => {
            // The rule's distance is that of `struct sigcontext`, in which these are `ebp`, `esp` and `eip`.
            let context = cursor.sp.wrapping_add(offset);
            let (fp, sp) = (read(context.wrapping_add(24))?, read(context.wrapping_add(28))?);
            let interrupted = Cursor::interrupted(read(context.wrapping_add(56))?, sp, fp, 0);
            return Ok(Cursor { origin: INTERRUPTED | IN_32_BIT_MODE, ..interrupted });
        }
        Kind::Root | Kind::FiberRoot => return Err(End::Complete),
        _ => return Err(End::NoUnwindInfo),
    };
    if cfa <= cursor.sp {
        return Err(End::BadFrame);
    }
    let return_at = cfa.wrapping_sub(4);
    let by_rule = matches!(kind, Kind::FromSp | Kind::FromFp);
    let fp_at = if by_rule { return_at.wrapping_sub(fp_below_return) } else { cursor.fp };
    let fp = if fp_at == return_at { cursor.fp } else { read(fp_at)? };
    match read(return_at)? {
        0 => Err(if kind == Kind::FramePointer { End::NoFramePointer } else { End::Complete }),
        address => Ok(Cursor { origin: RETURNED_TO | IN_32_BIT_MODE, ..Cursor::returned_to(address, cfa, fp) }),
    }
}

#[inline(always)]
fn locate_by_rule(cursor: &Cursor, rule: Rule, has_link_register: bool) -> Result<(u64, u64, u64), End> {
    let (return_below, fp_below_return) = (rule.return_below_cfa_bytes(), rule.fp_below_return_bytes());
    let fp_below = return_below.wrapping_add(fp_below_return);
    let cfa = if rule.kind() == Kind::FromFp {
        cursor.fp.wrapping_add(rule.cfa_offset_bytes())
    } else if !has_link_register || cursor.origin != CHAINED_TO {
        cursor.sp.wrapping_add(rule.cfa_offset_bytes())
    } else if fp_below_return != 0 {
        // The frame pointer addresses this frame's record, and the rule says how far below the CFA that is.
        cursor.fp.wrapping_add(fp_below)
    } else {
        return Err(End::NoFramePointer);
    };
    let return_in_register = return_below == 0;
    let made_progress = if return_in_register {
        has_link_register && cursor.was_interrupted() && cfa >= cursor.sp
    } else {
        cfa > cursor.sp
    };
    if !made_progress || cfa <= return_below.max(fp_below) {
        return Err(End::BadFrame);
    }
    let return_at = if return_in_register { 0 } else { cfa - return_below };
    Ok((cfa, return_at, if fp_below_return == 0 { 0 } else { cfa - fp_below }))
}

/// As [`locate_by_rule`], where the CFA has to be read from the stack.
#[inline(always)]
fn locate_in_aligned_frame(cursor: &Cursor, rule: Rule, stack: &mut impl Memory) -> Option<(u64, u64, u64)> {
    let (has_record, distance) = (rule.kind() == Kind::Realigned, rule.cfa_offset_bytes());
    let saved_at =
        if has_record { cursor.fp.wrapping_sub(distance) } else { cursor.sp.wrapping_sub(8).wrapping_add(distance) };
    let cfa = stack.word(saved_at)?.wrapping_add(if has_record { 0 } else { 8 });
    let return_at = cfa.wrapping_sub(8);
    let fp_at = match rule.fp_below_return_bytes() {
        _ if has_record => cursor.fp,
        0 => 0,
        below => return_at.wrapping_sub(below),
    };
    (cfa > cursor.sp && cfa > 8).then_some((cfa, return_at, fp_at))
}

#[inline(always)]
fn leave_signal_frame(arch: &Arch, cursor: &Cursor, stack: &mut impl Memory) -> Option<Cursor> {
    let slots = arch.signal_frame;
    let at = |slot: usize| cursor.sp.wrapping_add(slot as u64 * 8);
    let fp = stack.word(at(slots.fp))?;
    let lr = match slots.lr {
        Some(slot) => stack.word(at(slot))?,
        None => 0,
    };
    let sp = stack.word(at(slots.sp))?;
    Some(Cursor::interrupted(stack.word(at(slots.pc))?, sp, fp, lr))
}
