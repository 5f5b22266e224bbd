//! A process's entry on the shelf of processes: a few fixed words, then its hot mappings in order of address.

use crate::{
    scramble,
    shelf::{self, Entry, Words},
};

/// The word that says as of when the mappings were right.
pub const TIME: u32 = 0;
/// The word that is 1 for a process that the operator excluded.
pub const EXCLUDED: u32 = 1;
/// The first of the words that tell a language runtime's walker where to look; all 0 without one.
pub const RUNTIME: u32 = 2;
pub const RUNTIME_WORDS: u32 = 16;
pub const MAPPINGS: u32 = RUNTIME + RUNTIME_WORDS;

/// A mapping is its start, its exclusive end, and what to add to an address in it to get its code address.
pub const MAPPING_WORDS: u32 = 3;
pub const MAX_MAPPINGS: u32 = (shelf::MAX_ENTRY_WORDS - MAPPINGS) / MAPPING_WORDS;
/// The third word of a mapping whose code no file describes.
pub const GENERATED_CODE: u64 = 1;

/// Differs for a reused PID and after an exec, so that a newcomer never gets its predecessor's table.
#[inline(always)]
pub fn image_key(pid: u32, start_time: u64, exec_count: u64) -> u64 {
    scramble(scramble(start_time) ^ exec_count << 32 ^ u64::from(pid)) | 1
}

/// The third word of the mapping that holds `address`.
#[inline(always)]
pub fn find_mapping(processes: &impl Words, table: Entry, address: u64) -> Option<u64> {
    let count = table.words.saturating_sub(MAPPINGS) / MAPPING_WORDS;
    let field = |index: u32, field: u32| {
        processes.word(table.start.wrapping_add(MAPPINGS + field).wrapping_add(index.wrapping_mul(MAPPING_WORDS)))
    };
    let index = shelf::last_at_or_before(count, address, |index| field(index, 0));
    (count > 0 && field(index, 0) <= address && address < field(index, 1)).then(|| field(index, 2))
}
