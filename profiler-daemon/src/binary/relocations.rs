//! What the dynamic relocations of a 64-bit file say: the values of its pointers, and where its thread-local variables
//! will be.

use std::ops::Range;

use object::elf;
use profiler_common::runtimes::interpreter::ThreadLocal;

use super::{Image, SymbolTable, string_at, word_at};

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

impl Relocation {
    /// The model of the thread-local that it is for, and the address of the GOT entry which locates that.
    fn thread_local_slot(&self) -> Option<(u8, u64)> {
        match elf::RelocationType(self.kind) {
            elf::R_X86_64_DTPMOD64 | elf::R_AARCH64_TLS_DTPMOD => Some((ThreadLocal::DYNAMIC, self.address)),
            elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL => Some((ThreadLocal::INITIAL_EXEC, self.address)),
            elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC => {
                Some((ThreadLocal::DESCRIPTOR, self.address.wrapping_add(8)))
            }
            _ => None,
        }
    }
}

fn dynamic_relocations(image: &Image) -> impl Iterator<Item = Relocation> {
    [".rela.dyn", ".rela.plt"].into_iter().flat_map(|section| relocations(image, section))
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
    let symbols = SymbolTable::dynamic(image);
    // The offset in the block of what a relocation is for.
    let offset_of = |relocation: &Relocation| match relocation.symbol {
        0 => Some(relocation.addend),
        index => symbols
            .as_ref()?
            .get(index)
            .filter(|it| it.section != 0)
            .map(|it| it.address.wrapping_add(relocation.addend)),
    };
    let in_library = |relocation: Relocation| {
        let (offset, (model, slot)) = (offset_of(&relocation)?.wrapping_neg(), relocation.thread_local_slot()?);
        Some((model, slot, if model == ThreadLocal::DYNAMIC { 0 } else { offset }))
    };
    let alignment = block.alignment.max(1);
    let is_program = symbols.is_none() || image.headers.segments.iter().any(|segment| segment.kind == elf::PT_INTERP);
    let (model, slot, offset) = if !is_program {
        dynamic_relocations(image).find_map(in_library)?
    } else if image.machine() == elf::EM_AARCH64 {
        (ThreadLocal::LOCAL_EXEC, 0, CONTROL_BLOCK_BYTES.checked_next_multiple_of(alignment)?)
    } else {
        (ThreadLocal::LOCAL_EXEC, 0, block.memory_size.checked_next_multiple_of(alignment)?.wrapping_neg())
    };
    Some(ThreadLocal {
        slot,
        offset: i32::try_from(offset.wrapping_add(variable.start) as i64).ok()?,
        words: (variable.end.checked_sub(variable.start)? / 8).min(MAX_THREAD_LOCAL_WORDS) as u16,
        model,
        is_musl: symbols.as_ref().is_some_and(needs_musl).into(),
    })
}

/// How to find the thread-local word `name`, if the file has a GOT entry that leads straight to it. That entry is right
/// whichever file defines the variable.
pub fn thread_local_in_got(image: &Image, symbols: &SymbolTable, name: &str) -> Option<ThreadLocal> {
    let is_for_it = |relocation: &Relocation| {
        let symbol = symbols.get(relocation.symbol).filter(|_| relocation.addend == 0);
        symbol.and_then(|symbol| string_at(&symbols.strings, symbol.name_offset as usize)) == Some(name.as_bytes())
    };
    let mut slots = dynamic_relocations(image).filter(is_for_it).filter_map(|it| it.thread_local_slot());
    let (model, slot) = slots.find(|(model, _)| *model != ThreadLocal::DYNAMIC)?;
    Some(ThreadLocal { slot, offset: 0, words: 1, model, is_musl: needs_musl(symbols).into() })
}

fn needs_musl(symbols: &SymbolTable) -> bool {
    ["libc.musl-", "\0libc.so\0"].iter().any(|name| memchr::memmem::find(&symbols.strings, name.as_bytes()).is_some())
}
