//! The opcode handlers of a tail-calling interpreter: one function for each opcode, each of which jumps to the next.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use crate::binary::{Image, SymbolTable, code, last_unwind_entry, relocated_words, string_at};

/// There are about 230, and a compiler may split each in three.
const MAX_PARTS: usize = 2048;
const OPCODES: usize = 256;
/// The numbers that are not opcodes in CPython 3.14. They share one handler, which identifies the dispatch table.
const UNUSED_OPCODES: [RangeInclusive<usize>; 2] = [121..=127, 212..=233];

/// The handlers' code, in order of address.
pub fn find(image: &Image, symbols: Option<&SymbolTable>) -> Vec<Range<u64>> {
    let named = symbols.map(by_name).filter(|named| !named.is_empty());
    named.or_else(|| by_dispatch_table(image)).into_iter().flatten().map(|(start, end)| start..end).collect()
}

fn by_name(table: &SymbolTable) -> BTreeSet<(u64, u64)> {
    let is_handler = |offset| string_at(&table.strings, offset).is_some_and(|name| name.starts_with(b"_TAIL_CALL_"));
    let handlers = table.iter().filter(|symbol| symbol.size > 0 && is_handler(symbol.name_offset as usize));
    handlers.map(|symbol| (symbol.address, symbol.address.saturating_add(symbol.size))).take(MAX_PARTS).collect()
}

/// The functions in the table, and those that they jump to: their cold parts, and the handlers of exceptions.
fn by_dispatch_table(image: &Image) -> Option<BTreeSet<(u64, u64)>> {
    let function_at = |address: u64| last_unwind_entry(image, address).filter(|function| function.start == address);
    let mut pending: Vec<_> = [".data.rel.ro", ".rodata"].into_iter().find_map(|section| {
        let words = relocated_words(image, section)?;
        let mut tables = words.windows(OPCODES).filter(|table| has_unused_opcodes(table));
        tables.find_map(|table| table.iter().copied().map(function_at).collect())
    })?;
    let mut found = BTreeSet::new();
    while let Some(function) = pending.pop().filter(|_| found.len() < MAX_PARTS) {
        if found.insert((function.start, function.end)) {
            pending.extend(code::jump_targets(image, &function).into_iter().filter_map(function_at));
        }
    }
    Some(found)
}

fn has_unused_opcodes(table: &[u64]) -> bool {
    let shared = table[*UNUSED_OPCODES[0].start()];
    let is_unused = |opcode| UNUSED_OPCODES.iter().any(|unused| unused.contains(&opcode));
    table.iter().enumerate().all(|(opcode, handler)| *handler != 0 && (*handler == shared) == is_unused(opcode))
}
