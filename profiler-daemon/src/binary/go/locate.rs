//! Finding `pclntab`, and the runtime's `moduledata` that goes with it, in a file without symbols.

use object::elf;

use crate::binary::bytes::word_at;
use crate::binary::{Image, Section};

/// Each candidate costs a search for its `moduledata`. A program that reads Go binaries contains false candidates.
const MAX_CANDIDATES: usize = 8;
/// How much of `moduledata` is read.
const MODULE_WORDS: usize = 48;

/// Indexes of words in `moduledata`.
const FUNCTION_NAMES: usize = 1;
const MAX_PC: usize = 21;
const TEXT: usize = 22;
const GOFUNC_1_18: usize = 38;
const TYPES_1_20: usize = 37;
const GOFUNC_1_20: usize = 40;
const GOFUNC_1_27: usize = 43;

/// The fields of `moduledata` that are needed to read `pclntab`.
pub struct Module {
    /// The table's own copy is zero from Go 1.26 on, and with cgo this is not the start of `.text`.
    pub text_start: u64,
    pub text_end: u64,
    pub funcdata: u64,
}

/// Addresses at which `pclntab` may be.
pub fn candidates(image: &Image) -> impl Iterator<Item = u64> {
    let named = [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|name| image.section_header(name));
    // An external linker merges the table of a PIE into `.data.rel.ro`, before Go 1.26.
    // `llvm-strip` garbles the section names of Go 1.18, so such a file is recognized by its note.
    let has_note = image.segment(elf::PT_NOTE).is_some_and(|notes| notes.bytes.get(12..16) == Some(b"Go\0\0"));
    let may_be_go = has_note || image.headers.sections.is_empty() || image.section_header(".go.buildinfo").is_some();
    let searched = segments(image, false).filter(move |_| named.is_none() && may_be_go);
    let word_bytes = image.headers.word_bytes as u8;
    let found = searched.flat_map(move |segment| {
        aligned_matches(segment, 4, move |bytes| {
            matches!(*bytes, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, word, ..] if word == word_bytes)
        })
    });
    named.map(|section| section.address).into_iter().chain(found).take(MAX_CANDIDATES)
}

/// `moduledata` starts with pointers to the table and to the table's function names.
pub fn module(image: &Image, table: u64, function_names: u64, is_go_1_18: bool) -> Option<Module> {
    let word_bytes = image.headers.word_bytes;
    let likely = [".go.module", ".noptrdata"].into_iter().filter_map(|name| image.section(name));
    let stored = likely.chain(segments(image, true)).flat_map(|section| {
        aligned_matches(section, word_bytes, move |bytes| word_at(bytes, 0, word_bytes) == Some(table))
    });
    // lld and mold leave the pointers of a PIE zero, and give their values only in the relocations.
    let relocations = image.section(".rela.dyn").filter(|_| word_bytes == 8).unwrap_or_default().bytes;
    let relocated = || {
        let entries = relocations.chunks_exact(24);
        entries.filter_map(|entry| Some((word_at(entry, 0, 8)?, word_at(entry, 16, 8)?)))
    };
    let pointers = stored.chain(relocated().filter(|&(_, value)| value == table).map(|(address, _)| address));
    let words = pointers.take(MAX_CANDIDATES).find_map(|address| {
        let bytes = image.loaded_at(address)?;
        let mut words: [u64; MODULE_WORDS] =
            std::array::from_fn(|index| word_at(&bytes, index * word_bytes, word_bytes).unwrap_or(0));
        if words[0] != table {
            for (at, value) in relocated() {
                if let Some(word) = words.get_mut((at.wrapping_sub(address) / 8) as usize) {
                    *word = value;
                }
            }
        }
        (words[FUNCTION_NAMES] == function_names).then_some(words)
    })?;
    // Go 1.27 added fields under the same magic number: a length follows `types`, where its end address was.
    let funcdata = match is_go_1_18 {
        true => words[GOFUNC_1_18],
        false if words[TYPES_1_20 + 1] < words[TYPES_1_20] => words[GOFUNC_1_27],
        false => words[GOFUNC_1_20],
    };
    Some(Module { text_start: words[TEXT], text_end: words[MAX_PC], funcdata })
}

/// The loaded segments, last first, because code comes before data.
pub fn segments(image: &Image, only_writable: bool) -> impl Iterator<Item = Section> {
    let loaded = image.headers.segments.iter().rev().filter(|segment| segment.kind == elf::PT_LOAD).take(16);
    loaded
        .filter(move |segment| segment.writable || !only_writable)
        .filter_map(|segment| Some(Section { address: segment.address, bytes: image.segment_content(segment)? }))
}

/// The aligned addresses in `section` at which the bytes that follow are `wanted`.
fn aligned_matches(section: Section, align: usize, wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = u64> {
    let mut offsets = (section.address.wrapping_neg() as usize % align..section.bytes.len()).step_by(align);
    std::iter::from_fn(move || {
        let bytes: &[u8] = &section.bytes;
        let offset = offsets.find(|&offset| bytes.get(offset..).is_some_and(&wanted))?;
        section.address.checked_add(offset as u64)
    })
}
