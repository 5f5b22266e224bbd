//! Decodes machine code one instruction after another, for uses that must know where each begins.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use object::elf;

use super::{Image, u32_at};

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next one. A call comes back there.
    Next,
    Jump(u64),
    /// To the next one, or there.
    Branch(u64),
    Return,
    /// Nowhere, or to an address that is computed.
    Unknown,
}

pub struct Instruction {
    pub flow: Flow,
    pub next: u64,
}

/// `None` outside the file's code, and on other architectures than x86-64 and arm64.
pub fn decode(image: &Image, address: u64) -> Option<Instruction> {
    let code = image.loaded_at(address).filter(|_| image.has_code_at(address))?;
    if image.machine() == elf::EM_AARCH64 {
        return Some(Instruction { flow: arm64_flow(u32_at(&code, 0)?, address), next: address.checked_add(4)? });
    }
    let instruction = x86_instructions(image, &code, address).next()?;
    let flow = match instruction.flow_control() {
        FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => Flow::Next,
        FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(instruction.near_branch_target()),
        FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => Flow::Return,
        _ => Flow::Unknown,
    };
    Some(Instruction { flow, next: instruction.next_ip() })
}

/// The first instruction of the function at `start` that the kernel emulates for a probe, if the arguments and the
/// stack pointer are still intact there. It single-steps any other, which takes a second trap.
pub fn cheapest_entry(image: &Image, start: u64) -> u64 {
    const MAX_SKIPPED: usize = 6;
    const NEEDED: [Register; 4] = [Register::RDI, Register::RSI, Register::RDX, Register::RSP];
    let (code, mut factory) = (image.loaded_at(start).unwrap_or_default(), InstructionInfoFactory::new());
    for instruction in x86_instructions(image, &code, start).take(MAX_SKIPPED) {
        let is_push = instruction.mnemonic() == Mnemonic::Push && instruction.op0_register() != Register::None;
        if is_push || instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() {
            return instruction.ip();
        }
        let mut written = factory.info(&instruction).used_registers().iter().filter(|it| it.access() != OpAccess::Read);
        if instruction.flow_control() != FlowControl::Next
            || written.any(|used| NEEDED.contains(&used.register().full_register()))
        {
            break;
        }
    }
    start
}

/// The addresses that the code in `function` computes from its own position, as it does for a global variable.
pub fn referenced_addresses(image: &Image, function: &Range<u64>) -> Vec<u64> {
    let code = image.loaded_at(function.start).unwrap_or_default();
    let code = code.get(..function.end.saturating_sub(function.start) as usize).unwrap_or_default();
    if image.machine() == elf::EM_AARCH64 {
        return arm64_references(code, function.start);
    }
    let relative = x86_instructions(image, code, function.start).filter(|it| it.is_ip_rel_memory_operand());
    relative.map(|instruction| instruction.ip_rel_memory_address()).collect()
}

pub(super) fn x86_instructions<'a>(
    image: &Image,
    code: &'a [u8],
    start: u64,
) -> impl Iterator<Item = iced_x86::Instruction> + 'a {
    let code = if image.machine() == elf::EM_X86_64 && image.is_64_bit() { code } else { &[] };
    let decoder = Decoder::try_with_ip(64, code, start, DecoderOptions::NONE);
    decoder.into_iter().flatten().take_while(|instruction| !instruction.is_invalid())
}

/// The signed number in `bits` bits of `instruction`, from `lowest` up.
fn signed_field(instruction: u32, lowest: u32, bits: u32) -> i64 {
    i64::from((instruction << (32 - lowest - bits)) as i32 >> (32 - bits))
}

fn arm64_flow(instruction: u32, address: u64) -> Flow {
    let target = |lowest, bits| address.wrapping_add_signed(4 * signed_field(instruction, lowest, bits));
    match instruction {
        // RET, RETAA and RETAB.
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => Flow::Return,
        // B.
        _ if instruction >> 26 == 0b101 => Flow::Jump(target(0, 26)),
        // B.cond, then CBZ and CBNZ.
        _ if instruction >> 24 == 0x54 || instruction >> 25 & 0x3f == 0x1a => Flow::Branch(target(5, 19)),
        // TBZ and TBNZ.
        _ if instruction >> 25 & 0x3f == 0x1b => Flow::Branch(target(5, 14)),
        // BR, RET to another register, BRK and UDF.
        _ if [0xd61f, 0xd65f, 0].contains(&(instruction >> 16)) || instruction >> 21 == 0x6a1 => Flow::Unknown,
        _ => Flow::Next,
    }
}

/// An ADRP gives a register a page, and an ADD, a load or a store then adds the offset in it.
fn arm64_references(code: &[u8], start: u64) -> Vec<u64> {
    let (mut pages, mut references) = ([None; 32], Vec::new());
    for (bytes, address) in code.as_chunks::<4>().0.iter().zip((start..u64::MAX).step_by(4)) {
        let instruction = u32::from_le_bytes(*bytes);
        let (base, offset) = (pages[(instruction >> 5 & 31) as usize], u64::from(instruction >> 10 & 0xfff));
        if instruction & 0x9f00_0000 == 0x9000_0000 {
            let distance = signed_field(instruction, 5, 19) << 2 | i64::from(instruction >> 29 & 3);
            pages[(instruction & 31) as usize] = Some((address & !0xfff).wrapping_add_signed(distance << 12));
        } else if instruction >> 22 == 0x244 {
            references.extend(base.map(|page: u64| page.wrapping_add(offset)));
        } else if instruction >> 23 == 0x1f2 {
            references.extend(base.map(|page: u64| page.wrapping_add(8 * offset)));
        }
    }
    references
}
