//! What the dynamic relocations of a 64-bit file say: the values of its pointers, and where its thread-local variables
//! will be.

use std::ops::Range;

use object::elf;
use profiler_common::runtimes::interpreter::ThreadLocal;

use super::{Image, SymbolTable, word_at};

const RELOCATION_BYTES: usize = 24;
const MAX_SECTION_WORDS: usize = 1 << 20;
/// An interpreter has few thread-local variables, but a program that embeds one may have many.
const MAX_THREAD_LOCAL_WORDS: u64 = 512;
/// On arm64 a program's variables follow a control block of this size.
const CONTROL_BLOCK_BYTES: u64 = 16;

struct Relocation {
    address: u64,
    kind: u32,
    symbol: usize,
    addend: u64,
}

fn relocations(image: &Image, section: &str) -> Vec<Relocation> {
    let parse = |entry: &[u8]| {
        let (address, info, addend) = (word_at(entry, 0, 8)?, word_at(entry, 8, 8)?, word_at(entry, 16, 8)?);
        Some(Relocation { address, kind: info as u32, symbol: (info >> 32) as usize, addend })
    };
    let bytes = image.section(section).unwrap_or_default().bytes;
    bytes.chunks_exact(RELOCATION_BYTES).filter_map(parse).take(MAX_SECTION_WORDS).collect()
}

/// The words of a section. Some linkers store a pointer's value only in its relocation.
pub fn relocated_words(image: &Image, section: &str) -> Option<Vec<u64>> {
    let section = image.section(section)?;
    let mut words: Vec<_> = (0..MAX_SECTION_WORDS).map_while(|index| word_at(&section.bytes, index * 8, 8)).collect();
    for relocation in relocations(image, ".rela.dyn") {
        if let Some(word) = words.get_mut((relocation.address.wrapping_sub(section.address) / 8) as usize) {
            *word = relocation.addend;
        }
    }
    Some(words)
}

/// How to find the thread-local `variable`, given as its symbol's value and size, or else all that the file has.
pub fn thread_local(image: &Image, variable: Option<Range<u64>>) -> Option<ThreadLocal> {
    let block = image.headers.segments.iter().find(|segment| segment.kind == elf::PT_TLS)?;
    let variable = variable.unwrap_or(0..block.memory_size);
    let symbols = SymbolTable::dynamic(image)?;
    // The offset in the block of what a relocation is for.
    let offset_of = |relocation: &Relocation| match relocation.symbol {
        0 => Some(relocation.addend),
        index => symbols.get(index).filter(|it| it.section != 0).map(|it| it.address.wrapping_add(relocation.addend)),
    };
    let in_library = |relocation: Relocation| {
        let offset = offset_of(&relocation)?.wrapping_neg();
        let (model, slot, offset) = match elf::RelocationType(relocation.kind) {
            elf::R_X86_64_DTPMOD64 | elf::R_AARCH64_TLS_DTPMOD => (ThreadLocal::DYNAMIC, 0, 0),
            elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL => (ThreadLocal::INITIAL_EXEC, 0, offset),
            elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC => (ThreadLocal::DESCRIPTOR, 8, offset),
            _ => return None,
        };
        Some((model, relocation.address.wrapping_add(slot), offset))
    };
    let alignment = block.alignment.max(1);
    let (model, slot, offset) = if !image.headers.segments.iter().any(|segment| segment.kind == elf::PT_INTERP) {
        [".rela.dyn", ".rela.plt"].into_iter().flat_map(|section| relocations(image, section)).find_map(in_library)?
    } else if image.machine() == elf::EM_AARCH64 {
        (ThreadLocal::LOCAL_EXEC, 0, CONTROL_BLOCK_BYTES.checked_next_multiple_of(alignment)?)
    } else {
        (ThreadLocal::LOCAL_EXEC, 0, block.memory_size.checked_next_multiple_of(alignment)?.wrapping_neg())
    };
    let is_musl = ["libc.musl-", "\0libc.so\0"]
        .iter()
        .any(|name| memchr::memmem::find(&symbols.strings, name.as_bytes()).is_some());
    Some(ThreadLocal {
        slot,
        offset: i32::try_from(offset.wrapping_add(variable.start) as i64).ok()?,
        words: (variable.end.checked_sub(variable.start)? / 8).min(MAX_THREAD_LOCAL_WORDS) as u16,
        model,
        is_musl: is_musl.into(),
    })
}
