//! `.eh_frame` and `.debug_frame`: finding the entries of a range, and turning their rows into rules.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};
use object::elf;
use profiler_common::unwind::{Kind, Rule};

use super::{
    expressions,
    machine::Machine,
    page::{Cfa, Frame, LOST, Program, Recovery, RuleMap, SAVED_REGISTERS, UNCHANGED},
};
use crate::binary::{Bytes, Image, Section};

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The largest programs have under a million functions.
const MAX_ENTRIES: usize = 4 << 20;
/// Real expressions have a few dozen bytes at most.
const MAX_EXPRESSION_BYTES: usize = 128;
/// Version 1 with 4-byte numbers relative to itself, which is what every linker writes.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

pub struct Table {
    section: Section,
    is_debug_frame: bool,
    machine: Machine,
    index: Index,
}

/// Where each entry's code starts, in order, and its offset in the section.
enum Index {
    /// The linker's table in `.eh_frame_hdr`, read in place.
    Header {
        address: u64,
        pairs: Bytes,
    },
    Built(Vec<(u64, u32)>),
}

/// Runs `$body` with `$section` as whichever of gimli's two section types the table is.
macro_rules! with_section {
    ($table:expr, |$section:ident| $body:expr) => {
        if $table.is_debug_frame {
            with_section!(DebugFrame, $table, $section, $body)
        } else {
            with_section!(EhFrame, $table, $section, $body)
        }
    };
    ($kind:ident, $table:expr, $section:ident, $body:expr) => {{
        let mut $section = $kind::new(&$table.section.bytes, LittleEndian);
        $section.set_address_size($table.machine.word_bytes() as u8);
        if $table.machine == Machine::Aarch64 {
            $section.set_vendor(gimli::Vendor::AArch64);
        }
        $body
    }};
}

impl Table {
    pub fn eh_frame(image: &Image, machine: Machine) -> Option<Self> {
        Self::through_header(image, machine).or_else(|| Some(Self::scan(image.section(".eh_frame")?, false, machine)))
    }

    pub fn debug_frame(image: &Image, machine: Machine) -> Option<Self> {
        Some(Self::scan(image.section(".debug_frame")?, true, machine))
    }

    /// Needs no section headers.
    fn through_header(image: &Image, machine: Machine) -> Option<Self> {
        let header = image.segment(elf::PT_GNU_EH_FRAME).filter(|header| header.bytes.starts_with(&USUAL_HEADER))?;
        let address = header.address.wrapping_add(4).wrapping_add_signed(i32_at(&header.bytes, 4)?.into());
        let pairs = header.bytes.slice(12, u64::try_from(i32_at(&header.bytes, 8)?).ok()? * 8)?;
        let (section, index) =
            (Section { address, bytes: image.loaded_at(address)? }, Index::Header { address: header.address, pairs });
        Some(Self { section, is_debug_frame: false, machine, index })
    }

    fn scan(section: Section, is_debug_frame: bool, machine: Machine) -> Self {
        let table = Self { section, is_debug_frame, machine, index: Index::Built(Vec::new()) };
        let mut starts = with_section!(table, |section| list_entries(&section, &table.bases()));
        starts.sort_unstable();
        Self { index: Index::Built(starts), ..table }
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.section.address)
    }

    fn entry(&self, index: usize) -> Option<(u64, usize)> {
        match &self.index {
            Index::Built(starts) => starts.get(index).map(|(start, offset)| (*start, *offset as usize)),
            Index::Header { address, pairs } => {
                let absolute = |at| i32_at(pairs, at).map(|relative| address.wrapping_add_signed(relative.into()));
                Some((absolute(index * 8)?, absolute(index * 8 + 4)?.wrapping_sub(self.section.address) as usize))
            }
        }
    }

    /// The entries from the last one that starts at or before `address`.
    fn entries_from(&self, address: u64) -> impl Iterator<Item = (u64, usize)> {
        let (mut low, mut high) = (0, MAX_ENTRIES);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if self.entry(middle).is_some_and(|(start, _)| start <= address) { &mut low } else { &mut high }) =
                middle;
        }
        (low..).map_while(|index| self.entry(index))
    }

    /// The code of the last entry that starts at or before `address`.
    pub fn function_before(&self, address: u64) -> Option<Range<u64>> {
        let (_, offset) = self.entries_from(address).next().filter(|(start, _)| *start <= address)?;
        let entry = with_section!(self, |section| parse_entry(&section, &self.bases(), offset))?;
        // A signal trampoline's entry starts a byte early, because unwinders subtract one from a return address.
        let early = u64::from(entry.is_signal_trampoline() && self.machine != Machine::Aarch64);
        Some(entry.initial_address().saturating_add(early)..entry.end_address())
    }

    pub fn add_rules(&self, rules: &mut RuleMap) {
        let (range, mut context) = (rules.range.clone(), UnwindContext::new());
        let entries = self.entries_from(range.start).take_while(|(start, _)| *start < range.end);
        for (_, offset) in entries.take((range.end - range.start) as usize) {
            // A damaged entry leaves a gap, and its neighbours stay usable.
            with_section!(self, |section| self.add_entry_rules(&section, offset, &mut context, rules));
        }
    }

    fn add_entry_rules<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        offset: usize,
        context: &mut UnwindContext<usize>,
        rules: &mut RuleMap,
    ) -> Option<()> {
        let bases = self.bases();
        let entry = parse_entry(section, &bases, offset).filter(|entry| entry.end_address() > rules.range.start)?;
        if entry.is_signal_trampoline() {
            // If this is the kernel's signal frame, `stubs` recognizes its code and overwrites this rule.
            rules.set(entry.initial_address()..entry.end_address(), Kind::Unknown);
            return Some(());
        }
        let mut rows = entry.rows(section, &bases, context).ok()?;
        while let Some(row) = rows.next_row().ok()?.filter(|row| row.start_address() < rules.range.end) {
            let range = row.start_address().max(rules.range.start)..row.end_address().min(rules.range.end);
            if range.is_empty() {
                continue;
            }
            let return_register = entry.cie().return_address_register().0;
            if let Some(frame) = compile(row, return_register, self.machine) {
                rules.set(range, frame);
                continue;
            }
            let program = program_of(row, return_register, |expression| {
                let bytes = expression.get(section).ok()?.0.slice();
                (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| bytes.to_vec())
            })?;
            if let Some(pushed_at) = expressions::push_offset_in_stub(&program.cfa) {
                super::stubs::add_lazy_plt_rules(rules, range, pushed_at, self.machine);
                continue;
            }
            let rule = expressions::rule_of_aligned_frame(&program, self.machine);
            // The daemon follows a program only with 64-bit registers. It prefers that to the rule, since it also
            // restores the other registers.
            if self.machine == Machine::X86 {
                rules.set(range, rule.unwrap_or(Rule::of_kind(Kind::Unknown)));
            } else {
                let rule = rule.unwrap_or(Rule::of_kind(Kind::Complex));
                rules.set(range, Frame { program: Some(program.into()), ..rule.into() });
            }
        }
        Some(())
    }
}

fn i32_at(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn parse_entry<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
) -> Option<FrameDescriptionEntry<Reader<'a>>> {
    section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()
}

fn list_entries<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, u32)> {
    let mut entries = section.entries(bases);
    std::iter::from_fn(|| entries.next().ok()?)
        .filter_map(|entry| match entry {
            CieOrFde::Fde(partial) => partial.parse(S::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        })
        // The linker leaves the entries of discarded functions at address 0.
        .filter(|entry| entry.initial_address() != 0 && entry.len() != 0)
        .filter_map(|entry| Some((entry.initial_address(), entry.offset().try_into().ok()?)))
        .take(MAX_ENTRIES)
        .collect()
}

fn program_of(
    row: &UnwindTableRow<usize>,
    return_register: u16,
    bytes: impl Fn(&UnwindExpression<usize>) -> Option<Vec<u8>>,
) -> Option<Program> {
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Cfa::Register { register: register.0, offset: *offset },
        CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
    };
    let general = row.registers().filter(|(register, rule)| register.0 < 32 && *rule != RegisterRule::SameValue);
    let mut registers = Vec::with_capacity(8);
    for (register, rule) in general {
        let recovery = match rule {
            RegisterRule::Offset(offset) => Recovery::SavedAtOffset(*offset),
            RegisterRule::ValOffset(offset) => Recovery::ValueOffset(*offset),
            RegisterRule::Register(other) => Recovery::InRegister(other.0),
            RegisterRule::Expression(expression) => Recovery::SavedAtExpression(bytes(expression)?),
            RegisterRule::ValExpression(expression) => Recovery::ValueExpression(bytes(expression)?),
            _ => Recovery::Lost,
        };
        registers.push((register.0, recovery));
    }
    Some(Program { cfa, return_register, registers })
}

/// Compiles `row` to a one-word rule if it fits in one. Nearly every row does, so this path must not allocate.
fn compile(row: &UnwindTableRow<usize>, return_register: u16, machine: Machine) -> Option<Frame> {
    let (sp, fp, usual_return) = machine.sp_fp_and_return_registers();
    let (mut return_at, mut fp_at, mut fits) = (None, None, return_register == usual_return);
    let (tracked, unmentioned) =
        if machine == Machine::X86_64 { (&SAVED_REGISTERS[..], UNCHANGED) } else { (&[][..], LOST) };
    let mut saves = [unmentioned; SAVED_REGISTERS.len()];
    for (Register(register), rule) in row.registers().filter(|(_, rule)| *rule != RegisterRule::SameValue) {
        match (*register, rule) {
            (register, RegisterRule::Undefined) if register == return_register => return Some(Kind::Root.into()),
            (register, RegisterRule::Offset(offset)) if register == usual_return => return_at = Some(*offset),
            (register, RegisterRule::Offset(offset)) if register == fp => fp_at = Some(*offset),
            (register, _) if [sp, fp, usual_return].contains(&register) => fits = false,
            (register, rule) => {
                if let Some(index) = tracked.iter().position(|saved| *saved == register) {
                    saves[index] = match rule {
                        RegisterRule::Offset(offset @ -2000..0) if offset % 8 == 0 => (-offset / 8) as u8,
                        _ => LOST,
                    };
                }
            }
        }
    }
    fits &= machine != Machine::X86 || return_at == Some(-4);
    let (kind, offset) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } if fits && register.0 == sp => (Kind::FromSp, offset),
        CfaRule::RegisterAndOffset { register, offset } if fits && register.0 == fp => (Kind::FromFp, offset),
        _ => return None,
    };
    Some(Frame { rule: machine.rule(kind, offset, return_at, fp_at)?, saves, program: None })
}
