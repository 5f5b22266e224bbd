//! The common DWARF expressions for a CFA, which become one-word rules so that the kernel can follow them.

use gimli::{DW_OP_breg0, DW_OP_deref, DW_OP_plus_uconst, EndianSlice, LittleEndian, Reader};
use profiler_common::unwind::{Kind, Rule};

use super::{
    machine::Machine,
    page::{Cfa, Program, Recovery},
};

/// GNU ld describes all PLT entries with one expression: `rsp + 8 + ((rip & 15) >= N) * 8`, or its like for 32 bits.
/// Returns N.
pub fn push_offset_in_stub(cfa: &Cfa) -> Option<u64> {
    let Cfa::Expression(bytes) = cfa else { return None };
    match bytes[..] {
        [0x77, 8, 0x80, 0, 0x3f, 0x1a, literal @ 0x30..=0x3f, 0x2a, 0x33, 0x24, 0x22]
        | [0x74, 4, 0x78, 0, 0x3f, 0x1a, literal @ 0x30..=0x3f, 0x2a, 0x32, 0x24, 0x22] => {
            Some(u64::from(literal - 0x30))
        }
        _ => None,
    }
}

/// For an x86 function that aligns its stack, and so has to save where the stack was.
pub fn rule_of_aligned_frame(program: &Program, machine: Machine) -> Option<Rule> {
    let (sp, fp, usual_return) = machine.sp_fp_and_return_registers();
    let recovery = |register| program.registers.iter().find(|(it, _)| *it == register).map(|(_, recovery)| recovery);
    let return_at = -machine.word_bytes();
    let has_usual_return =
        program.return_register == usual_return && recovery(usual_return) == Some(&Recovery::SavedAtOffset(return_at));
    if machine == Machine::Aarch64 || !has_usual_return || recovery(sp).is_some() {
        return None;
    }
    let (base, offset, rest) = loaded_word(&program.cfa)?;
    if base == fp && rest.is_empty() {
        // GCC's: the CFA is `*(fp - N)`, and the frame pointer points to its saved value.
        let record = Recovery::SavedAtExpression(vec![DW_OP_breg0.0 + fp as u8, 0]);
        machine.rule(Kind::Realigned, offset.checked_neg()?, None, None).filter(|_| recovery(fp) == Some(&record))
    } else if base == sp && rest == [DW_OP_plus_uconst.0, 8] && machine == Machine::X86_64 {
        // OpenSSL's: the CFA is `*(sp + N) + 8`.
        let fp_at = match recovery(fp) {
            None => None,
            Some(Recovery::SavedAtOffset(at)) => Some(*at),
            Some(_) => return None,
        };
        machine.rule(Kind::SavedSp, offset.checked_add(8)?, Some(return_at), fp_at)
    } else {
        None
    }
}

/// If the CFA starts as `*(register + offset)`, those two and the operations that follow.
fn loaded_word(cfa: &Cfa) -> Option<(u16, i64, &[u8])> {
    let Cfa::Expression(bytes) = cfa else { return None };
    let mut reader = EndianSlice::new(bytes, LittleEndian);
    let (register, offset) = (reader.read_u8().ok()?.checked_sub(DW_OP_breg0.0)?, reader.read_sleb128().ok()?);
    Some((register.into(), offset, reader.slice().strip_prefix(&[DW_OP_deref.0])?))
}
