//! Walks the current thread's user stack by the rules that the daemon has published.

use profiler_common::{
    process_table::{GENERATED_CODE, find_mapping},
    record::{COPY_PAGE_BYTES, MAX_USER_FRAMES},
    scramble,
    shelf::Entry,
    unwind::{Cursor, End, Kind, Memory, Rule, find_rule, step},
};

use crate::{
    kernel::{self, ARCH},
    maps::{PROCESSES, RULE_CACHE, RULES, Scratch, Shared, config, local, reload},
};

const CACHED_RULES: usize = 2048;
const WINDOW_WORDS: usize = 128;
const WINDOW_BYTES: u64 = WINDOW_WORDS as u64 * 8;

/// Rules by process and address, direct-mapped. An entry is a rule and its key XOR that rule, so that one which an
/// interrupt left half written matches nothing.
pub type RuleCache = [[u64; 2]; CACHED_RULES];

#[repr(C)]
pub struct Walk {
    pub table: Entry,
    /// Makes the cache's keys those of one version of one process's table.
    salt: u64,
    stack: Window,
}

/// A piece of the stack. One read of a kilobyte costs little more than one of a word.
#[repr(C)]
struct Window {
    start: u64,
    words: [u64; WINDOW_WORDS],
}

impl Memory for Window {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if address.wrapping_sub(self.start) >= WINDOW_BYTES {
            // The next page may be absent, which would fail the whole read.
            self.start = address.min((address | (COPY_PAGE_BYTES - 1)) - (WINDOW_BYTES - 1));
            if !kernel::read_user(&mut self.words, self.start) {
                return None;
            }
        }
        Some(self.words[(address.wrapping_sub(self.start) / 8) as usize % WINDOW_WORDS])
    }
}

struct Turn<'a> {
    scratch: &'a mut Scratch,
    cache: &'a mut RuleCache,
}

/// Appends the user frames to the sample, and says in its header why they end.
#[inline(always)]
pub fn user_stack(scratch: &mut Scratch) {
    let Some(cache) = local(&RULE_CACHE, 0) else { return };
    scratch.copy.cursor = Cursor::new(&ARCH, &scratch.copy.registers);
    scratch.walk.salt = scramble(scratch.header.image_key ^ scratch.header.table_time);
    scratch.walk.stack.start = 1 << 63;
    scratch.header.end = End::TooDeep as u8;
    kernel::repeat(MAX_USER_FRAMES as u32, &mut Turn { scratch, cache }, turn);
}

/// Whether the daemon, with all registers and the latest mappings, may get further than a walk that came to `end`.
#[inline(always)]
pub fn daemon_may_do_better(end: u8) -> bool {
    const FINAL: u32 = 1 << End::Complete as u32
        | 1 << End::TooDeep as u32
        | 1 << End::NoUnwindInfo as u32
        | 1 << End::NoFramePointer as u32
        | 1 << End::Is32Bit as u32;
    FINAL >> (end % 32) & 1 == 0
}

/// Whether a walk that came to `end` would get further with more of what the daemon publishes.
#[inline(always)]
pub fn needs_tables(end: u8) -> bool {
    end == End::UnknownCode as u8 || end == End::RulesUnavailable as u8
}

extern "C" fn turn(_index: u64, state: &mut Turn) -> u64 {
    match add_frame(state.scratch, state.cache) {
        Ok(()) => 0,
        Err(end) => {
            state.scratch.header.end = end as u8;
            1
        }
    }
}

#[inline(always)]
fn add_frame(scratch: &mut Scratch, cache: &mut RuleCache) -> Result<(), End> {
    let Scratch { walk, copy, header, words } = scratch;
    let frame =
        words.get_mut(usize::from(header.kernel_frames) + usize::from(header.user_frames)).ok_or(End::TooDeep)?;
    *frame = copy.cursor.address;
    header.user_frames += 1;

    let key = copy.cursor.address ^ walk.salt;
    let cached = &mut cache[scramble(key) as usize % CACHED_RULES];
    let mut row = reload(&cached[0]);
    if reload(&cached[1]) != key ^ row {
        row = match published_rule(walk, copy.cursor.address) {
            NO_MAPPING => return Err(End::UnknownCode),
            NO_PAGE => return Err(End::RulesUnavailable),
            row => row,
        };
        *cached = [row, key ^ row];
    }
    let rule = Rule::from_row(row);
    *frame = copy.cursor.name_address(rule);
    copy.cursor = step(&ARCH, &copy.cursor, rule, config!(address_mask), &mut walk.stack)?;
    Ok(())
}

/// A BPF function returns one word, so these stand in the bits that a rule leaves free.
const NO_MAPPING: u64 = 1;
const NO_PAGE: u64 = 2;

#[inline(never)]
fn published_rule(walk: &Walk, address: u64) -> u64 {
    match find_mapping(&Shared(&PROCESSES), walk.table, address) {
        None => NO_MAPPING,
        Some(GENERATED_CODE) => Rule::of_kind(Kind::FramePointer).to_row(0),
        Some(bias) => find_rule(&Shared(&RULES), address.wrapping_add(bias)).map_or(NO_PAGE, |rule| rule.to_row(0)),
    }
}
