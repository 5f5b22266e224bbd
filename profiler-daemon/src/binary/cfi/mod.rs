//! Compiles a file's call frame information into unwind rules, on demand.

mod code;
mod expressions;
mod frameless;
mod golang;
mod guess;
mod machine;
mod page;
mod stubs;
mod table;

use std::{cell::OnceCell, ops::Range};

use object::elf;
use profiler_common::unwind::PAGE_BYTES;

pub use self::page::{Cfa, LOST, Page, Program, Recovery, SAVED_REGISTERS, SavedRegisterOffsets, UNCHANGED};
use self::{code::code_in, guess::Guesser, machine::Machine, page::RuleMap, table::Table};
use super::{Image, Symbols, go};

/// Finds the separate debug file, which takes too long to do for every binary.
pub type FindDebugFile<'a> = &'a mut dyn FnMut() -> Option<Image>;

/// A file's call frame information. Each part is read when it is first needed.
pub struct Cfi {
    image: Image,
    /// `None` for code that we cannot unwind, such as that of 32-bit Arm.
    machine: Option<Machine>,
    eh_frame: Option<Table>,
    debug_frame: OnceCell<Option<Table>>,
    go: OnceCell<Option<go::Table>>,
    symbols: OnceCell<Symbols>,
}

impl Cfi {
    pub fn of(image: Image) -> Self {
        let machine = match (image.headers.machine, image.headers.word_bytes) {
            (elf::EM_386, 4) => Some(Machine::X86),
            (elf::EM_X86_64, 8) => Some(Machine::X86_64),
            (elf::EM_AARCH64, 8) => Some(Machine::Aarch64),
            _ => None,
        };
        let eh_frame = machine.and_then(|machine| Table::eh_frame(&image, machine));
        Self { image, machine, eh_frame, debug_frame: OnceCell::new(), go: OnceCell::new(), symbols: OnceCell::new() }
    }

    /// Where the function around `address` starts, if `.eh_frame` describes it.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.eh_frame.as_ref()?.function_before(address).filter(|code| code.contains(&address)).map(|code| code.start)
    }

    /// The rules of `count` pages from the one that holds the ELF address `first`.
    pub fn pages(&self, first: u64, count: u64, find_debug_file: FindDebugFile) -> Vec<Page> {
        // Far above any real address, and far enough below the end that no sum overflows.
        let start = first.min(1 << 62) & !(PAGE_BYTES - 1);
        let mut rules = RuleMap::new(start..start + count.min(1024) * PAGE_BYTES);
        if let Some(machine) = self.machine {
            self.add_rules(&mut rules, machine, find_debug_file);
        }
        rules.into_pages()
    }

    fn add_rules(&self, rules: &mut RuleMap, machine: Machine, find_debug_file: FindDebugFile) {
        stubs::add_plt_rules(rules, &self.image, machine);
        self.eh_frame.iter().for_each(|table| table.add_rules(rules));
        let guesser = Guesser { image: &self.image, machine, symbols: &self.symbols };
        let code_gaps = |rules: &RuleMap| -> Vec<Range<u64>> {
            let pieces = rules.gaps().into_iter().flat_map(|gap| code_in(&self.image, gap));
            let pieces = pieces.filter(|(_, code)| !guesser.is_padding(code));
            pieces.map(|(start, code)| start..start + code.len() as u64).collect()
        };
        let mut gaps = code_gaps(rules);
        if !gaps.is_empty() {
            match self.go.get_or_init(|| go::Table::of(&self.image)) {
                Some(table) => golang::add_rules(rules, table, machine),
                None => {
                    let own = || Table::debug_frame(&self.image, machine);
                    let table = self
                        .debug_frame
                        .get_or_init(|| own().or_else(|| Table::debug_frame(&find_debug_file()?, machine)));
                    table.iter().for_each(|table| table.add_rules(rules));
                }
            }
            gaps = code_gaps(rules);
        }
        for gap in gaps {
            let described_before = self.eh_frame.as_ref().and_then(|table| table.function_before(gap.start));
            let from =
                if gap.start > rules.range.start { gap.start } else { described_before.map_or(0, |code| code.end) };
            guesser.add_rules(rules, gap.clone(), from.min(gap.start));
        }
        stubs::add_trampoline_rules(rules, &self.image, machine);
        if let (Machine::Aarch64, Some(table)) = (machine, &self.eh_frame) {
            stubs::add_start_context_rule(rules, &self.image, |address| table.function_before(address));
        }
    }
}
