//! A process's entry in the shared table of processes: a few fixed words, the settings of its walkers, and then its hot
//! mappings in order of address.

use crate::{
    scramble,
    shared_table::{self, Entry, Words},
    walker::{MAX_WALKERS, WalkerId},
};

/// The word with the time as of which the mappings were correct.
pub const TIME: u32 = 0;
/// The word that is 1 for a process that the operator excluded.
pub const EXCLUDED: u32 = 1;
/// The word with the [`WalkerSet`](crate::walker::WalkerSet) of the walkers that follow a chain in this process.
pub const CHAIN_WALKERS: u32 = 2;
/// The word with the walker that starts a walk. Every steering walker takes native steps too, so starting in the one
/// that the stack will need saves a tail call.
pub const FIRST_WALKER: u32 = 3;
/// The word with the index of the first mapping's first word.
pub const MAPPINGS_START: u32 = 4;
/// The word with the set of all the process's walkers.
pub const WALKERS: u32 = 5;
/// From here on, one word for each walker: the index of its settings' first word, or 0 if it has none.
pub const SETTINGS_STARTS: u32 = 6;
pub const FIXED_WORDS: u32 = SETTINGS_STARTS + MAX_WALKERS as u32;

/// A mapping is its start, its exclusive end, and a [`Code`].
pub const MAPPING_WORDS: u32 = 3;

/// How to step over the frames in a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// By unwind rules. Adding `bias` to an address gives its code address, under which its rule is found.
    Native { bias: u64 },
    /// By a runtime's walker.
    Steered(WalkerId),
}

impl Code {
    /// A bias includes a random 64-bit base, so it is never as small as a walker's ID.
    pub fn to_word(self) -> u64 {
        match self {
            Self::Native { bias } => bias,
            Self::Steered(walker) => walker.into(),
        }
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        if (1..MAX_WALKERS.into()).contains(&word) {
            Self::Steered(word as WalkerId)
        } else {
            Self::Native { bias: word }
        }
    }
}

/// Differs for a reused PID and after an exec, so that a new program never gets the old one's table.
#[inline(always)]
pub fn image_key(pid: u32, start_time: u64, exec_count: u64) -> u64 {
    scramble(scramble(start_time) ^ exec_count << 32 ^ u64::from(pid)) | 1
}

/// Where the settings of `walker` start, if the process has any.
#[inline(always)]
pub fn find_settings(processes: &impl Words, table: Entry, walker: WalkerId) -> Option<u32> {
    if table.words == 0 {
        return None;
    }
    let index = processes.word(table.start.wrapping_add(SETTINGS_STARTS + u32::from(walker))) as u32;
    (index != 0).then_some(table.start.wrapping_add(index))
}

/// What the mapping at `address` holds.
#[inline(always)]
pub fn find_mapping(processes: &impl Words, table: Entry, address: u64) -> Option<Code> {
    let first = processes.word(table.start.wrapping_add(MAPPINGS_START)) as u32;
    let (start, count) = (table.start.wrapping_add(first), table.words.saturating_sub(first) / MAPPING_WORDS);
    let field = |index: u32, field: u32| {
        processes.word(start.wrapping_add(field).wrapping_add(index.wrapping_mul(MAPPING_WORDS)))
    };
    let index = shared_table::last_at_or_before(count, address, |index| field(index, 0));
    (count > 0 && field(index, 0) <= address && address < field(index, 1)).then(|| Code::from_word(field(index, 2)))
}
