//! Reads atoms and strings.

use serde::{Deserialize, Serialize};

use crate::runtimes::jit::Reader;

const ATOM_TAG: u64 = 0xb;
const ATOM_SHIFT: u32 = 6;
const TAG_MASK: u64 = 3;
const LIST_TAG: u64 = 1;
const BOXED_TAG: u64 = 2;
const INTEGER_SHIFT: u32 = 4;
/// The table of atoms has pages of so many.
const ATOMS_PER_PAGE: u64 = 1024;
/// An atom starts with its entry in the table. Its length and its text follow.
const ATOM_LENGTH: u64 = 24;
const ATOM_TEXT: u64 = 32;
/// A binary on a heap has its data after its header and its size.
const BINARY_DATA: u64 = 16;
const MAX_STRING_CHARACTERS: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Atoms {
    /// The address of the list of pages, which is never moved.
    pages: u64,
    /// From OTP 28 on, an atom's text is a term.
    has_binaries: bool,
}

impl Atoms {
    /// `Some` if the table's pages are listed at `pages`. Its first two atoms are always the same.
    pub fn at(pages: u64, memory: &Reader) -> Option<Self> {
        memory.pointer(memory.pointer(pages, 0u64)?, 0u64)?;
        let is_table = |atoms: &Self| {
            let is_named =
                |index: u64, name| atoms.text(index << ATOM_SHIFT | ATOM_TAG, memory).as_deref() == Some(name);
            is_named(0, "false") && is_named(1, "true")
        };
        [false, true].map(|has_binaries| Self { pages, has_binaries }).into_iter().find(is_table)
    }

    pub fn text(&self, term: u64, memory: &Reader) -> Option<String> {
        let index = (term % (1 << ATOM_SHIFT) == ATOM_TAG).then_some(term >> ATOM_SHIFT)?;
        let atom =
            memory.pointer(memory.pointer(self.pages, index / ATOMS_PER_PAGE * 8)?, index % ATOMS_PER_PAGE * 8)?;
        let (length, text) = (memory.at::<u16>(atom, ATOM_LENGTH)?, memory.pointer(atom, ATOM_TEXT)?);
        let data = if self.has_binaries { text.checked_add(BINARY_DATA - BOXED_TAG)? } else { text };
        String::from_utf8(memory.bytes(data, length.into())?).ok()
    }
}

/// A list of code points.
pub fn string(mut term: u64, memory: &Reader) -> Option<String> {
    let mut text = String::new();
    for _ in 0..MAX_STRING_CHARACTERS {
        if term & TAG_MASK != LIST_TAG {
            break;
        }
        let [head, tail] = memory.at::<[u64; 2]>(term - LIST_TAG, 0u64)?;
        text.push(char::from_u32(u32::try_from(head >> INTEGER_SHIFT).ok()?)?);
        term = tail;
    }
    Some(text)
}
