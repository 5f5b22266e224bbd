//! Finishes a walk on a copy of the stack.

use std::rc::Rc;

use profiler_common::{
    arch::Arch,
    record::{COPY_PAGE_BYTES, MAX_USER_FRAMES, StackCopy},
    unwind::{Cursor, End, Kind, Memory, Rule, step},
};

use super::registers::General;
use crate::binary::cfi::{LOST, Page};

/// What a walker is told of an address.
pub enum Rules {
    /// The page that holds it, and its ELF address.
    Page(Rc<Page>, u64),
    Generated,
    Unavailable,
    Unmapped,
}

struct Copied<'a> {
    copy: &'a StackCopy,
    words: &'a [u64],
    was_too_short: bool,
}

impl Memory for Copied<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let (mut offset, gap_at) = (address.wrapping_sub(self.copy.base), self.copy.pages_before_gap * COPY_PAGE_BYTES);
        if offset >= gap_at {
            offset = Some(offset.wrapping_sub(self.copy.gap_bytes)).filter(|past| *past >= gap_at).unwrap_or(u64::MAX);
        }
        let word = self.words.get((offset / 8) as usize);
        self.was_too_short = word.is_none();
        word.copied()
            .filter(|_| offset.is_multiple_of(8) && self.copy.absent_pages >> (offset / COPY_PAGE_BYTES % 64) & 1 == 0)
    }
}

/// Continues `frames`, which the kernel found, to the root. Where the copy reaches down to the leaf the walk starts
/// afresh instead: with all registers, and by rules that are certain to be current.
///
/// Returns why the walk ended and how many of the kernel's frames were kept, unless `rules_at` fails.
pub fn finish<E>(
    frames: &mut Vec<u64>,
    (copy, words): (&StackCopy, &[u64]),
    address_mask: u64,
    mut rules_at: impl FnMut(u64) -> Result<Rules, E>,
) -> Result<(End, usize), E> {
    let mut stack = Copied { copy, words, was_too_short: false };
    let (mut cursor, mut general) = (Cursor::new(&Arch::HOST, &copy.registers), General::sampled(&copy.registers));
    if (copy.base..=copy.cursor.sp).contains(&cursor.sp) {
        frames.clear();
    } else {
        (cursor, general) = (copy.cursor, General::UNKNOWN);
        frames.pop();
    }
    let kept = frames.len();
    while frames.len() < MAX_USER_FRAMES {
        let rules = rules_at(cursor.address)?;
        let (rule, saves, program) = match &rules {
            Rules::Page(page, address) => page.at(*address),
            Rules::Generated => (Rule::of_kind(Kind::FramePointer), [LOST; 5], None),
            Rules::Unavailable | Rules::Unmapped => {
                frames.push(cursor.address);
                return Ok((
                    if matches!(rules, Rules::Unmapped) { End::UnknownCode } else { End::RulesUnavailable },
                    kept,
                ));
            }
        };
        frames.push(cursor.name_address(rule));
        let caller = match program {
            Some(program) => general.run(program, &cursor, address_mask, &mut stack),
            None => step(&Arch::HOST, &cursor, rule, address_mask, &mut stack).inspect(|caller| {
                general = match rule.kind() {
                    Kind::Signal => General::interrupted(cursor.sp, &mut stack),
                    _ => general.restored(saves, caller.sp, &mut stack),
                };
            }),
        };
        cursor = match caller {
            Ok(caller) => caller,
            Err(End::UnreadableStack) if stack.was_too_short => return Ok((End::CopyTooShort, kept)),
            Err(end) => return Ok((end, kept)),
        };
    }
    Ok((End::TooDeep, kept))
}
