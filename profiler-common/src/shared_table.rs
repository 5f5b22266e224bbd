//! Reading a shared table: runs of words, found by key, in an array that the daemon writes through a shared mapping.
//!
//! The array begins with a directory of slots in buckets of a cache line. The rest is a circular log of entries, each
//! its key followed by its words. There is no lock: the writer clears a key before it reuses the words behind it, so a
//! reader that [still finds the key](Entry::is_intact) after reading has read the right words.

use crate::scramble;

pub const BUCKET_SLOTS: u32 = 8;
pub const DIRECTORY_SLOTS: u32 = 16 << 10;
/// The longest entry, without its key.
pub const MAX_ENTRY_WORDS: u32 = (1 << SEARCH_STEPS) - 1;
const SEARCH_STEPS: u32 = 13;
/// [`last_at_or_before`] compares by the sign of a difference, so it would treat a position from here on as the lowest.
pub const POSITION_LIMIT: u64 = 1 << 63;

/// The array that holds a shared table.
pub trait Words {
    /// 0 beyond the end.
    fn word(&self, index: u32) -> u64;
}

/// Where an entry's words are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub start: u32,
    pub words: u32,
}

impl Entry {
    /// The directory slot that points here.
    pub fn to_slot(self, key: u64) -> u64 {
        tag(key) << 48 | u64::from(self.words) << 32 | u64::from(self.start)
    }

    #[inline(always)]
    pub fn from_slot(slot: u64) -> Self {
        Self { start: slot as u32, words: u32::from((slot >> 32) as u16) }
    }

    #[inline(always)]
    pub fn is_intact(self, table: &impl Words, key: u64) -> bool {
        table.word(self.start.wrapping_sub(1)) == key
    }
}

/// The first slot of the bucket of `key`.
#[inline(always)]
pub fn bucket(key: u64) -> u32 {
    scramble(key) as u32 & (DIRECTORY_SLOTS - BUCKET_SLOTS)
}

/// Never 0, which is an empty slot's.
#[inline(always)]
fn tag(key: u64) -> u64 {
    scramble(key) >> 48 | 1
}

/// Whether `slot` is the one in its bucket that `key` may use. A bucket has at most one slot for each tag.
#[inline(always)]
pub fn slot_has_tag(slot: u64, key: u64) -> bool {
    slot >> 48 == tag(key)
}

/// The entry of `key`, which must not be 0.
#[inline(always)]
pub fn find(table: &impl Words, key: u64) -> Option<Entry> {
    let first = bucket(key);
    let slot = (0..BUCKET_SLOTS).map(|way| table.word(first + way)).find(|slot| slot_has_tag(*slot, key))?;
    Some(Entry::from_slot(slot)).filter(|entry| entry.is_intact(table, key))
}

/// Among `count` sorted items, the index of the last whose `position` is at most `target`, else 0.
///
/// Positions are below [`POSITION_LIMIT`]. The search has no branch on the outcome of a comparison, which saves the
/// verifier a path for each outcome and the processor a misprediction.
#[inline(always)]
pub fn last_at_or_before(count: u32, target: u64, position: impl Fn(u32) -> u64) -> u32 {
    search_in_steps(SEARCH_STEPS, count, target, position)
}

/// As [`last_at_or_before`], for a `count` of up to 2 to the power of `steps`.
#[inline(always)]
pub fn search_in_steps(steps: u32, count: u32, target: u64, position: impl Fn(u32) -> u64) -> u32 {
    let (mut low, mut left) = (0u32, count);
    for _ in 0..steps {
        if left <= 1 {
            break;
        }
        let half = left / 2;
        let is_beyond = (target.wrapping_sub(position(low.wrapping_add(half))) as i64 >> 63) as u32;
        low = low.wrapping_add(half & !is_beyond);
        left -= half;
    }
    low
}
