//! Go's own table of functions, `pclntab`, from Go 1.18 on. The runtime needs it, so it is never stripped.
//!
//! The layouts are those of `pcHeader`, `_func` and `inlinedCall` in Go's `runtime` package.

mod labels;
mod locate;
mod pc_values;
mod variables;

use std::ops::Range;

use super::bytes::{Bytes, string_at, u32_at, word_at};
use super::{Image, Symbol};
pub use labels::labels_target;
use pc_values::PcValues;
pub use variables::Variables;

const MAX_INLINE_DEPTH: usize = 128;
/// The most that one call of [`Table::frames`] returns.
const MAX_SP_DELTAS: usize = 1 << 20;

/// Offsets of fields in a function's record.
mod field {
    pub const NAME: usize = 4;
    pub const SP_TABLE: usize = 16;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    pub const PCDATA_COUNT: usize = 28;
    pub const FIRST_FILE: usize = 32;
    pub const START_LINE: usize = 36;
}
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
const PCDATA_INLINE_INDEX: usize = 2;
const FUNCDATA_INLINE_TREE: usize = 3;

/// The sizes and offsets that differ between Go releases.
struct Layout {
    magic: u32,
    /// A record's fixed part, which ends in its flags, a pad byte and its number of funcdata.
    record_bytes: usize,
    call_bytes: usize,
    /// Where an inlined call has its name; the offset of its call site follows.
    call_name_offset: usize,
    /// Whether functions have a start line. That of an inlined call follows the offset of its call site.
    has_start_lines: bool,
}

const GO_1_18: Layout =
    Layout { magic: 0xffff_fff0, record_bytes: 40, call_bytes: 20, call_name_offset: 12, has_start_lines: false };
const GO_1_20: Layout =
    Layout { magic: 0xffff_fff1, record_bytes: 44, call_bytes: 16, call_name_offset: 4, has_start_lines: true };

/// The Go functions of a binary. It reads the file in place and builds no index.
pub struct Table {
    layout: &'static Layout,
    instruction_bytes: u8,
    function_count: usize,
    text_start: u64,
    names: Bytes,
    unit_files: Bytes,
    file_names: Bytes,
    pc_values: Bytes,
    /// Pairs of a function's start and its record's offset, sorted; the records follow.
    functions: Bytes,
    /// Where the trees of inlined calls are.
    funcdata: Bytes,
}

/// What an unwinder needs to know about a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub start: u64,
    /// Exclusive, and before any padding.
    pub end: u64,
    pub name: String,
    /// It sets the stack pointer in a way that `sp_deltas` does not describe, as a switch of stacks does.
    pub writes_sp: bool,
    /// It is the root of its stack.
    pub top_frame: bool,
    /// From each address on, how far the stack pointer is below its value at the function's entry.
    pub sp_deltas: Vec<(u64, u32)>,
}

/// A function, inlined or not, with a file and line.
pub(super) struct Position<'a> {
    pub function: &'a [u8],
    pub file: &'a [u8],
    pub line: u32,
    pub start_line: u32,
}

impl Table {
    /// `None` unless `image` holds Go code of a known release.
    pub fn of(image: &Image) -> Option<Self> {
        locate::candidates(image).find_map(|address| Self::at(image, address))
    }

    fn at(image: &Image, address: u64) -> Option<Self> {
        let table = image.loaded_at(address)?;
        let layout = [&GO_1_18, &GO_1_20].into_iter().find(|layout| Some(layout.magic) == u32_at(&table, 0))?;
        let word_bytes = image.headers.word_bytes;
        let word = |index: usize| word_at(&table, 8 + index * word_bytes, word_bytes);
        let part = |index: usize| table.slice(word(index)?, word(index + 1)?.checked_sub(word(index)?)?);
        let module = locate::module(image, address, address.checked_add(word(3)?)?, layout.magic == GO_1_18.magic)?;
        let table = Self {
            layout,
            instruction_bytes: *table.get(6)?,
            function_count: u32::try_from(word(0)?).ok()? as usize,
            text_start: module.text_start,
            names: part(3)?,
            unit_files: part(4)?,
            file_names: part(5)?,
            pc_values: part(6)?,
            functions: table.skip(word(7)?)?,
            funcdata: image.loaded_at(module.funcdata).unwrap_or_default(),
        };
        // The two ends differ if an external linker split a huge text section, and then every name would be wrong.
        (table.start_of(table.function_count)? == module.text_end).then_some(table)
    }

    /// The functions that overlap `range`, by address.
    pub fn frames(&self, range: Range<u64>) -> Vec<Function> {
        let records = (self.index_at(range.start).unwrap_or(0)..self.function_count).map_while(|it| self.record(it));
        let mut remaining = MAX_SP_DELTAS;
        let mut functions = Vec::new();
        for record in records.take_while(|record| record.start < range.end).take(MAX_SP_DELTAS) {
            let mut end = record.start;
            let runs = record.table(field::SP_TABLE).take(remaining).map_while(|(run, delta)| {
                let delta = u32::try_from(delta).ok()?;
                end = run.end.min(record.limit);
                Some((run.start, delta))
            });
            let sp_deltas: Vec<_> = runs.collect();
            let flags = record.bytes.get(self.layout.record_bytes - 3).copied().unwrap_or(0);
            let name = String::from_utf8_lossy(record.name().unwrap_or_default()).into_owned();
            remaining = remaining.saturating_sub(sp_deltas.len() + name.len() / 16);
            if end > range.start && !sp_deltas.is_empty() {
                let (writes_sp, top_frame) = (flags & FLAG_WRITES_SP != 0, flags & FLAG_TOP_FRAME != 0);
                functions.push(Function { start: record.start, end, name, writes_sp, top_frame, sp_deltas });
            } else if remaining == 0 {
                break;
            }
        }
        functions
    }

    /// The frames at `address`, innermost first; none outside Go code.
    pub(super) fn positions(&self, mut address: u64) -> Option<Vec<Position<'_>>> {
        let record = self.record_at(address)?;
        // Padding has no line, and neither has C.
        record.table(field::LINE_TABLE).at(address)?;
        let mut positions = Vec::new();
        while let Some((function, start_line, call_site)) = record.inlined_at(address) {
            if positions.len() == MAX_INLINE_DEPTH {
                return None;
            }
            positions.push(record.position(function, start_line, address));
            address = call_site;
        }
        positions.push(record.position(record.name()?, u32_at(record.bytes, field::START_LINE), address));
        Some(positions)
    }

    /// The C function at `address`. Go's own linker lists the C functions that it links, such as cgo's start-up code.
    pub(super) fn foreign_function(&self, address: u64) -> Option<&[u8]> {
        let record = self.record_at(address).filter(|record| record.field(field::LINE_TABLE) == Some(0))?;
        // Markers such as `go:textfipsend` and `runtime.etext` have no lines either.
        record.name().filter(|name| !name.starts_with(b"go:") && !name.starts_with(b"runtime."))
    }

    /// Every function, with its padding.
    pub(super) fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..self.function_count).map_while(|index| self.record(index)).filter_map(|record| {
            let name = String::from_utf8_lossy(record.name()?);
            Some(Symbol { start: record.start, size: record.limit.checked_sub(record.start)?, name })
        })
    }

    /// The code of the first function that is called `name`.
    fn find(&self, name: &str) -> Option<Range<u64>> {
        memchr::memmem::find(&self.names, name.as_bytes())?;
        let mut records = (0..self.function_count).map_while(|index| self.record(index));
        records.find(|record| record.name() == Some(name.as_bytes())).map(|record| record.start..record.limit)
    }

    pub(super) fn function_count(&self) -> usize {
        self.function_count
    }

    fn start_of(&self, index: usize) -> Option<u64> {
        self.text_start.checked_add(u32_at(&self.functions, 8 * index)?.into())
    }

    /// The last function that starts at or before `address`.
    fn index_at(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.text_start)?;
        let pairs = self.functions.as_chunks::<8>().0.get(..self.function_count)?;
        pairs.partition_point(|pair| u32_at(pair, 0).is_some_and(|start| u64::from(start) <= offset)).checked_sub(1)
    }

    fn record_at(&self, address: u64) -> Option<Record<'_>> {
        self.record(self.index_at(address)?).filter(|record| address < record.limit)
    }

    fn record(&self, index: usize) -> Option<Record<'_>> {
        let bytes = self.functions.get(u32_at(&self.functions, 8 * index + 4)? as usize..)?;
        Some(Record { table: self, bytes, start: self.start_of(index)?, limit: self.start_of(index + 1)? })
    }
}

/// One function's entry in the table.
struct Record<'a> {
    table: &'a Table,
    bytes: &'a [u8],
    start: u64,
    /// Where the next function starts.
    limit: u64,
}

impl<'a> Record<'a> {
    fn field(&self, offset: usize) -> Option<usize> {
        Some(u32_at(self.bytes, offset)? as usize)
    }

    fn name(&self) -> Option<&'a [u8]> {
        string_at(&self.table.names, self.field(field::NAME)?).filter(|name| !name.is_empty())
    }

    /// The table that the field at `offset` points to; empty if there is none.
    fn table(&self, offset: usize) -> PcValues<'a> {
        let encoded = self.field(offset).filter(|&at| at != 0).and_then(|at| self.table.pc_values.get(at..));
        PcValues::new(encoded.unwrap_or_default(), self.start, self.table.instruction_bytes)
    }

    /// The innermost function inlined at `address`, its start line, and an address whose position is that of its call.
    fn inlined_at(&self, address: u64) -> Option<(&'a [u8], Option<u32>, u64)> {
        let layout = self.table.layout;
        let pcdata_count = self.field(field::PCDATA_COUNT).filter(|&count| count > PCDATA_INLINE_INDEX)?;
        self.bytes.get(layout.record_bytes - 1).filter(|&&count| usize::from(count) > FUNCDATA_INLINE_TREE)?;
        let index = usize::try_from(self.table(layout.record_bytes + 4 * PCDATA_INLINE_INDEX).at(address)?).ok()?;
        let tree = self.field(layout.record_bytes + 4 * (pcdata_count + FUNCDATA_INLINE_TREE))?;
        let call = self.table.funcdata.get(tree + index * layout.call_bytes + layout.call_name_offset..)?;
        let name = string_at(&self.table.names, u32_at(call, 0)? as usize).filter(|name| !name.is_empty())?;
        Some((name, u32_at(call, 8), self.start.checked_add(u32_at(call, 4)?.into())?))
    }

    fn position(&self, function: &'a [u8], start_line: Option<u32>, address: u64) -> Position<'a> {
        let line = self.table(field::LINE_TABLE).at(address).and_then(|line| u32::try_from(line).ok());
        let start_line = start_line.filter(|_| self.table.layout.has_start_lines).unwrap_or(0);
        Position { function, file: self.file(address).unwrap_or_default(), line: line.unwrap_or(0), start_line }
    }

    fn file(&self, address: u64) -> Option<&'a [u8]> {
        let in_unit = usize::try_from(self.table(field::FILE_TABLE).at(address)?).ok()?;
        let name_offset = u32_at(&self.table.unit_files, 4 * (self.field(field::FIRST_FILE)? + in_unit))?;
        string_at(&self.table.file_names, name_offset as usize)
    }
}
