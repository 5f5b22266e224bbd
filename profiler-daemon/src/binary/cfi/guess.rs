//! Rules for code that no table describes.
//!
//! Following the frame pointer in code that does not keep one skips callers or invents them. So it is followed only
//! where the code is seen to set it up, and elsewhere the stack ends, marked as cut.

use std::{cell::OnceCell, ops::Range};

use memchr::memmem;
use profiler_common::unwind::{Kind, Rule};

use super::{Machine, frameless, page::Canvas};
use crate::binary::{Image, Symbols};

/// How far into a function its prologue may be, and how far back to look for one in code without symbols.
const PROLOGUE_BYTES: u64 = 64;
const LONGEST_FUNCTION_BYTES: u64 = 32 << 10;
/// The most that an entry point's code takes when nothing says where it ends.
const ENTRY_BYTES: u64 = 96;

pub struct Guesser<'a> {
    pub image: &'a Image,
    pub machine: Machine,
    pub symbols: &'a OnceCell<Symbols>,
}

impl Guesser<'_> {
    /// Paints `gap`, which is undescribed from `undescribed_from` on.
    pub fn paint(&self, canvas: &mut Canvas, gap: Range<u64>, undescribed_from: u64) {
        let code = self.code(gap.start, gap.end - gap.start);
        if let Some(before) = canvas.at(gap.start.wrapping_sub(1)).filter(|_| self.is_clone_call(&code)).cloned() {
            return canvas.paint(gap, before);
        }
        self.paint_without_symbols(
            canvas,
            &gap,
            undescribed_from.max(gap.start.saturating_sub(LONGEST_FUNCTION_BYTES)),
        );
        self.paint_by_symbols(canvas, &gap);
        for section in [".init", ".fini"].into_iter().filter_map(|name| self.image.section(name)) {
            if gap.contains(&section.address) {
                self.paint_entry_of_function(canvas, section.address);
            }
        }
        let entry = super::entry_point(self.image);
        if entry != 0 && (undescribed_from..gap.end).contains(&entry) {
            canvas.paint(entry.max(gap.start)..entry.saturating_add(ENTRY_BYTES).min(gap.end), Kind::Root);
        }
    }

    fn paint_without_symbols(&self, canvas: &mut Canvas, gap: &Range<u64>, from: u64) {
        for (start, code) in super::code_in(self.image, from..gap.end) {
            for (index, prologue) in self.prologues(&code).enumerate() {
                let (push, ready) = (start + prologue.start as u64, start + prologue.end as u64);
                if index == 0 {
                    canvas.paint(ready.max(gap.start)..gap.end, Kind::FramePointer);
                }
                self.paint_prologue(canvas, push, push..ready);
            }
        }
    }

    fn paint_by_symbols(&self, canvas: &mut Canvas, gap: &Range<u64>) {
        let mut address = gap.start;
        while address < gap.end {
            let Some(symbol) = self.symbols.get_or_init(|| Symbols::of(self.image)).covering(address) else {
                address += 1;
                continue;
            };
            let end = symbol.start.saturating_add(symbol.size).clamp(address + 1, gap.end);
            let head = self.code(symbol.start, symbol.size.min(PROLOGUE_BYTES));
            let prologue = self.prologues(&head).next();
            // V8's built-ins run in the frames of JavaScript functions, which always keep the chain.
            let is_built_in = symbol.name.starts_with("Builtins_");
            // A function's cold part is entered by a jump, with the frame in place.
            let is_called = !is_built_in && !symbol.name.contains(".cold");
            let keeps_chain = prologue.is_some() || is_built_in;
            canvas.paint(address..end, if keeps_chain { Kind::FramePointer } else { Kind::Unknown });
            match prologue {
                Some(at) => {
                    self.paint_prologue(
                        canvas,
                        symbol.start,
                        symbol.start + at.start as u64..symbol.start + at.end as u64,
                    );
                }
                None if is_called => self.paint_entry_of_function(canvas, symbol.start),
                None => {}
            }
            if self.machine == Machine::Aarch64 && is_called {
                let code = self.code(symbol.start, symbol.size.min(LONGEST_FUNCTION_BYTES));
                let instructions = frameless::offsets(&code).map(|offset| symbol.start + offset);
                for at in instructions.filter(|at| (address..end).contains(at)) {
                    canvas.paint(at..at + 4, self.machine.frameless(0));
                }
            }
            address = end;
        }
    }

    /// Where a short process spends its time in such code: on the page fault of the first instruction.
    fn paint_entry_of_function(&self, canvas: &mut Canvas, start: u64) {
        canvas.paint(start..start.saturating_add(1), self.machine.frameless(0));
    }

    /// Until a prologue is through, the frame pointer is still the caller's.
    fn paint_prologue(&self, canvas: &mut Canvas, function: u64, prologue: Range<u64>) {
        match self.machine {
            Machine::X86_64 => {
                canvas.paint(function..prologue.start + 1, self.machine.frameless(0));
                let pushed = Rule::with_offsets(Kind::FromSp, 16, Some(-8), Some(-16));
                canvas.paint(prologue.start + 1..prologue.end, pushed.unwrap_or(Rule::of_kind(Kind::Unknown)));
            }
            Machine::Aarch64 => {
                canvas.paint(function..prologue.end, Kind::Unknown);
                self.paint_entry_of_function(canvas, function);
            }
        }
    }

    /// From each instruction that saves the frame pointer to the end of the one that sets it.
    fn prologues<'c>(&self, code: &'c [u8]) -> Box<dyn Iterator<Item = Range<usize>> + 'c> {
        match self.machine {
            // push %rbp, then mov %rsp, %rbp, with room for an instruction that the compiler moved between them.
            Machine::X86_64 => Box::new(memmem::find_iter(code, &[0x48, 0x89, 0xe5]).filter_map(|at| {
                (at.saturating_sub(8)..at).rfind(|before| code[*before] == 0x55).map(|push| push..at + 3)
            })),
            // stp x29, x30, [sp, …], then add x29, sp, #N.
            Machine::Aarch64 => {
                let word = |at: usize| {
                    code.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u32::from_le_bytes(*bytes))
                };
                Box::new(
                    (0..code.len()).step_by(4).filter(move |at| word(*at) & 0xffc0_03ff == 0x9100_03fd).filter_map(
                        move |at| {
                            let mut before = (at.saturating_sub(32)..at).step_by(4);
                            before.find(|before| word(*before) & 0xff40_7fff == 0xa900_7bfd).map(|save| save..at + 4)
                        },
                    ),
                )
            }
        }
    }

    pub fn is_padding(&self, code: &[u8]) -> bool {
        let first_is_filler = match self.machine {
            Machine::X86_64 => matches!(code, [0x00 | 0x66 | 0x90 | 0xcc, ..] | [0x0f, 0x1f, ..]),
            Machine::Aarch64 => matches!(code, [0, 0, 0, 0, ..] | [0x1f, 0x20, 0x03, 0xd5, ..]),
        };
        code.is_empty() || code.len() < 32 && first_is_filler
    }

    /// glibc ends `clone`'s entry just before the system call, as it would be wrong in the child. The time is spent in
    /// the parent.
    fn is_clone_call(&self, code: &[u8]) -> bool {
        self.machine == Machine::X86_64 && code.len() < 32 && code.starts_with(&[0x0f, 0x05])
    }

    fn code(&self, address: u64, length: u64) -> crate::binary::Bytes {
        let mut pieces = super::code_in(self.image, address..address.saturating_add(length));
        pieces.next().map(|(_, code)| code).unwrap_or_default()
    }
}
