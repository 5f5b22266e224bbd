//! From a place in a module to its function, file and line.

use profiler_common::{
    runtimes::beam::{Target, check},
    walker::RuntimeFrame,
};
use serde::{Deserialize, Serialize};

use super::terms::{self, Atoms};
use crate::{profile::Line, runtimes::jit::Reader};

/// A function starts with a record, which ends in its module, its name and its arity.
pub const ENTRY_BYTES: u64 = 40;
pub const ENTRY_MODULE: u64 = 16;
const HEADER_LINES: u64 = 72;
/// A table of lines has its files, the size of a location, its locations, and for each function its addresses.
const LINES_LOCATION_BYTES: u64 = 8;
const LINES_LOCATIONS: u64 = 16;
const LINES_FUNCTIONS: u64 = 24;
const LOCATION_LINE_BITS: u32 = 24;
const MAX_ENTRIES: u64 = 1 << 24;
/// More than the code that all modules share.
const SHARED_CODE_BYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub atoms: Atoms,
    pub header_functions: u32,
    pub header_md5: u32,
    pub shared_code_end: u64,
}

pub fn describe(layout: &Layout, frame: RuntimeFrame, memory: &Reader) -> Option<Line> {
    let header = frame.key.address;
    if frame.key.check == 0 {
        // No Erlang process has taken its place, as when a scheduler looks for work.
        return (layout.shared_code_end.wrapping_sub(header) < SHARED_CODE_BYTES).then(|| Line::named("[emulator]"));
    }
    let (address, functions) =
        (header.checked_add(frame.position.into())?, header.checked_add(layout.header_functions.into())?);
    let index = last_at_or_before(memory, functions, memory.at(header, 0u64)?, address)?;
    let [module, function, arity] = memory.at::<[u64; 3]>(memory.pointer(functions, index * 8)?, ENTRY_MODULE)?;
    let (module, function) = (layout.atoms.text(module, memory)?, layout.atoms.text(function, memory)?);
    let name = match module.strip_prefix("Elixir.") {
        Some(module) => format!("{module}.{function}/{}", arity as u8),
        None => format!("{module}:{function}/{}", arity as u8),
    };
    let (file, line) = location(memory, header, index, address).unwrap_or_default();
    // It comes last, so that the module was still there for all of the above.
    let target = Target { header_md5: layout.header_md5, ..Target::default() };
    (check(&target, memory, header) == frame.key.check).then(|| Line { file: file.into(), line, ..Line::named(&name) })
}

/// The file is that of the function's first line, so that a function is one frame wherever it is.
fn location(memory: &Reader, header: u64, function: u64, address: u64) -> Option<(String, u32)> {
    let lines = memory.pointer(header, HEADER_LINES)?;
    let first = memory.pointer(lines, LINES_FUNCTIONS)?;
    let [own, next] = memory.at::<[u64; 2]>(lines, LINES_FUNCTIONS + function * 8)?;
    let (before, count) = (own.checked_sub(first)? / 8, next.checked_sub(own)? / 8);
    let (locations, is_short) =
        (memory.pointer(lines, LINES_LOCATIONS)?, memory.at::<u32>(lines, LINES_LOCATION_BYTES)? == 2);
    let location = |index: u64| match is_short {
        true => memory.at::<u16>(locations, (before + index) * 2).map(u32::from),
        false => memory.at::<u32>(locations, (before + index) * 4),
    };
    let file = if count == 0 { 0 } else { location(0)? >> LOCATION_LINE_BITS };
    let current = last_at_or_before(memory, own, count, address).and_then(location);
    let line = current.filter(|it| it >> LOCATION_LINE_BITS == file).map_or(0, |it| it % (1 << LOCATION_LINE_BITS));
    Some((terms::string(memory.at(memory.pointer(lines, 0u64)?, file * 8)?, memory)?, line))
}

/// The index of the last of the `count` sorted addresses at `list` that is at most `address`.
fn last_at_or_before(memory: &Reader, list: u64, count: u64, address: u64) -> Option<u64> {
    let (mut low, mut high) = (0, count.min(MAX_ENTRIES));
    while low < high {
        let middle = low.midpoint(high);
        if memory.at::<u64>(list, middle * 8)? <= address { low = middle + 1 } else { high = middle }
    }
    low.checked_sub(1)
}
