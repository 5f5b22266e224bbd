//! Compiled unwind rules, a page of code at a time.

use std::ops::Range;

use profiler_common::unwind::{Kind, PAGE_BYTES, Rule, rule_in_page};
use serde::{Deserialize, Serialize};

/// The DWARF numbers of x86-64's callee-saved registers, except the frame pointer. A [`Program`] further up the stack
/// may need them. For example, the dynamic linker's lazy resolver needs `rbx`.
pub const SAVED_REGISTERS: [u16; 5] = [3, 12, 13, 14, 15];

/// For each of [`SAVED_REGISTERS`], how many words below the CFA it is saved, [`UNCHANGED`] or [`LOST`].
pub type SavedRegisterOffsets = [u8; SAVED_REGISTERS.len()];
pub const UNCHANGED: u8 = 0;
pub const LOST: u8 = u8::MAX;

/// The full description of a rule of kind `Complex`. Registers have their DWARF numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub cfa: Cfa,
    pub return_register: u16,
    /// Registers that are not listed keep their value.
    pub registers: Vec<(u16, Recovery)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cfa {
    Register { register: u16, offset: i64 },
    Expression(Vec<u8>),
}

/// How to get the caller's value of a register. Offsets are from the CFA.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recovery {
    Lost,
    SavedAtOffset(i64),
    ValueOffset(i64),
    InRegister(u16),
    SavedAtExpression(Vec<u8>),
    ValueExpression(Vec<u8>),
}

/// The rules of one page.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// The rows that are sent to the kernel. The first is for offset 0.
    pub rows: Vec<u64>,
    /// One for each row.
    saves: Vec<SavedRegisterOffsets>,
    /// Each program is paired with the index of its row.
    programs: Vec<(u32, Program)>,
}

impl Page {
    pub fn at(&self, address: u64) -> (Rule, SavedRegisterOffsets, Option<&Program>) {
        let row = |index: u32| self.rows.get(index as usize).copied().unwrap_or(0);
        let (index, rule) = rule_in_page(self.rows.len() as u32, address, row);
        let program = self.programs.binary_search_by_key(&index, |(row, _)| *row).ok().map(|at| &self.programs[at].1);
        (rule, self.saves.get(index as usize).copied().unwrap_or([LOST; 5]), program)
    }

    pub fn heap_bytes(&self) -> usize {
        const PROGRAM_BYTES: usize = 400;
        size_of::<Self>()
            + self.rows.len() * (8 + size_of::<SavedRegisterOffsets>())
            + self.programs.len() * PROGRAM_BYTES
    }
}

/// Everything needed to unwind one frame from a range of code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub rule: Rule,
    pub saves: SavedRegisterOffsets,
    pub program: Option<Box<Program>>,
}

impl From<Rule> for Frame {
    fn from(rule: Rule) -> Self {
        Self { rule, saves: [LOST; 5], program: None }
    }
}

impl From<Kind> for Frame {
    fn from(kind: Kind) -> Self {
        Rule::of_kind(kind).into()
    }
}

/// The rules for a range of code. A rule that is set later overwrites earlier ones, so the most trusted source is last.
pub(super) struct RuleMap {
    pub range: Range<u64>,
    /// Sorted by address, from the start of the range. Each applies up to the next. Nearly all writes are at the end.
    frames: Vec<(u64, Option<Frame>)>,
}

impl RuleMap {
    pub fn new(range: Range<u64>) -> Self {
        // Even dense code has fewer rules.
        let mut frames = Vec::with_capacity((range.end - range.start).min(4 * PAGE_BYTES) as usize / 8);
        frames.push((range.start, None));
        Self { frames, range }
    }

    pub fn at(&self, address: u64) -> Option<&Frame> {
        self.frames.get(self.first_after(address).checked_sub(1)?)?.1.as_ref()
    }

    fn first_after(&self, address: u64) -> usize {
        match self.frames.last() {
            Some((last, _)) if *last <= address => self.frames.len(),
            _ => self.frames.partition_point(|(start, _)| *start <= address),
        }
    }

    pub fn set(&mut self, range: Range<u64>, frame: impl Into<Frame>) {
        let (start, end) = (range.start.max(self.range.start), range.end.min(self.range.end));
        if start >= end {
            return;
        }
        if let Some((blank_from, None)) = self.frames.last().filter(|(last, _)| *last <= start) {
            self.frames.truncate(self.frames.len() - usize::from(*blank_from == start));
            self.frames.extend([(start, Some(frame.into())), (end, None)]);
        } else {
            let after = self.at(end).cloned();
            let beyond = self.first_after(end);
            let first = self.frames[..beyond].iter().rposition(|(at, _)| *at < start).map_or(0, |before| before + 1);
            self.frames.splice(first..beyond, [(start, Some(frame.into())), (end, after)]);
        }
    }

    /// The ranges that have no rule yet.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        let ends = self.frames.iter().map(|(start, _)| *start).skip(1).chain([self.range.end]);
        let gaps = self.frames.iter().zip(ends).filter(|((_, frame), _)| frame.is_none());
        gaps.map(|((start, _), end)| *start..end).filter(|gap| !gap.is_empty()).collect()
    }

    pub fn into_pages(self) -> Vec<Page> {
        self.range.clone().step_by(PAGE_BYTES as usize).map(|start| self.page(start)).collect()
    }

    fn page(&self, start: u64) -> Page {
        let (mut page, mut previous, unknown) = (Page::default(), None, Frame::from(Kind::Unknown));
        let later = &self.frames[self.first_after(start)..self.first_after(start + PAGE_BYTES - 1)];
        page.rows.reserve_exact(later.len() + 1);
        page.saves.reserve_exact(later.len() + 1);
        let later = later.iter().map(|(address, frame)| (*address, frame.as_ref()));
        for (address, frame) in [(start, self.at(start))].into_iter().chain(later) {
            let frame = frame.unwrap_or(&unknown);
            if previous.replace(frame) != Some(frame) {
                page.programs.extend(frame.program.clone().map(|program| (page.rows.len() as u32, *program)));
                page.rows.push(frame.rule.to_row(address));
                page.saves.push(frame.saves);
            }
        }
        page
    }
}
