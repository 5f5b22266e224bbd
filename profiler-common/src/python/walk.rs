//! From one Python frame to its caller.
//!
//! A frame is sent as a key for its code. Addresses would not do for that: a code object that replaces a freed one
//! often gets its address, and so do its strings. So the key covers the text of its name and file too.

use bytemuck::Zeroable;

use super::{
    Item, MAX_LINE_TABLE_BYTES, MAX_TEXT_BYTES, Process, Tag, Target,
    memory::{Object, opaque},
    qualifier,
};
use crate::{record::MAX_WORDS, scramble};

/// The interpreter's default limit is 1,000, and frames that stand for C code come on top.
pub const MAX_FRAMES: u32 = 2048;
/// How much of a line table goes into a key.
const KEYED_TABLE_BYTES: usize = 64;
/// Descriptions leave this much room for the frames that are still to come.
const RESERVED_WORDS: usize = 1024;
const SENT_KEYS: usize = 2048;

/// The bit fields of `PyASCIIObject.state`, which no version has moved.
const KIND_SHIFT: u32 = 2;
const IS_COMPACT: u64 = 1 << 5;
const IS_ASCII: u64 = 1 << 6;
/// From 3.14 on, a frame keeps flags in the low bits of its pointer to its code.
const POINTER_FLAGS: u64 = 3;

type Words = [u64; MAX_WORDS];

#[repr(C)]
#[derive(Zeroable)]
pub struct Walk {
    pub target: Target,
    /// The index of the sample's next free word.
    pub end: usize,
    frame: u64,
    /// Keeps one process's keys apart from another's.
    image_key: u64,
    /// When this changes, each code is described anew.
    epoch: u64,
    /// The previous frame's, which spares a recursion all but one look at it.
    code: u64,
    key: u64,
    first_traceable: u64,
    string_type: u64,
    object: Object,
    /// The keys that were described, direct-mapped, XOR their epoch.
    sent: [u64; SENT_KEYS],
}

impl Walk {
    /// Prepares to add `frame` and its callers to a sample's words from `start` on.
    #[inline(always)]
    pub fn start(&mut self, frame: u64, start: usize, image_key: u64, epoch: u64) {
        (self.frame, self.end, self.image_key, self.epoch, self.code) = (frame, start, image_key, epoch, 0);
    }

    /// Adds one frame, and says whether to go on.
    #[inline(always)]
    pub fn advance(&mut self, process: &impl Process, words: &mut Words) -> bool {
        if self.frame == 0 {
            self.push(words, Item::header(Tag::Root, 0, 0));
            return false;
        }
        let layout = &self.target.layout;
        if !self.object.load(process, self.frame, layout.frame_bytes) {
            return false;
        }
        let previous = self.object.field(layout.frame_previous);
        let is_entry = self.object.field(layout.frame_mark) as u8 >= layout.entry_mark as u8;
        let is_empty = is_entry && layout.entry_is_empty != 0;
        if !is_empty && !self.add_frame(process, words) {
            return false;
        }
        self.frame = previous;
        !is_entry || self.push(words, Item::header(Tag::Entry, 0, 0))
    }

    #[inline(always)]
    fn add_frame(&mut self, process: &impl Process, words: &mut Words) -> bool {
        let layout = &self.target.layout;
        let code = self.object.field(layout.frame_code) & !POINTER_FLAGS;
        let mut instruction = self.object.field(layout.frame_instruction);
        if layout.code_instructions != 0 {
            instruction = instruction.wrapping_sub(code).wrapping_sub(layout.code_instructions.into());
        }
        let start = self.end;
        if code == 0 || code != self.code && !self.describe(process, words, code) {
            self.end = start;
            return false;
        }
        self.code = code;
        instruction < self.first_traceable
            || self.push(words, Item::header(Tag::Frame, 8, instruction as u32)) && self.push(words, self.key)
    }

    /// Works out the key of `code` by writing its description, which stays only if it is news.
    #[inline(always)]
    fn describe(&mut self, process: &impl Process, words: &mut Words, code: u64) -> bool {
        let layout = &self.target.layout;
        if !self.object.load(process, code, layout.code_bytes) {
            return false;
        }
        let (name, file) = (self.object.field(layout.code_name), self.object.field(layout.code_file));
        let table = self.object.field(layout.code_line_table);
        let first_line = self.object.field(layout.code_first_line) as u32;
        self.first_traceable = match layout.code_first_traceable {
            0 => 0,
            offset => u64::from(self.object.field(offset) as u32) * 2,
        };
        let table_data = table.wrapping_add(layout.bytes_data.into());
        let table_bytes = process.word(table, layout.object_length) as usize;

        let start = self.end;
        self.key = scramble(self.image_key ^ code) ^ table_bytes as u64;
        self.string_type = 0;
        if !self.add_text(process, words, Tag::Name, name) || !self.add_text(process, words, Tag::File, file) {
            return false;
        }
        // The table of a frozen module may lie in a page that was never touched. Its functions still have names.
        let table_start = self.end;
        let header = Item::header(Tag::LineTable, 0, first_line);
        self.copy::<KEYED_TABLE_BYTES>(process, words, header, table_data, table_bytes);
        self.key = digest(words, start, self.end, self.key);

        let slot = self.key as usize % SENT_KEYS;
        if self.sent[slot] == self.key ^ self.epoch || start + RESERVED_WORDS > MAX_WORDS {
            self.end = start;
            return true;
        }
        self.end = table_start;
        if table_start + table_bytes.min(MAX_LINE_TABLE_BYTES) / 8 + RESERVED_WORDS <= MAX_WORDS {
            self.copy::<MAX_LINE_TABLE_BYTES>(process, words, header, table_data, table_bytes);
            self.sent[self.key as usize % SENT_KEYS] = self.key ^ self.epoch;
        }
        if self.target.layout.frame_values != 0 {
            let qualified_name = qualifier::find(process, &self.target.layout, self.frame, code);
            self.add_text(process, words, Tag::Qualifier, qualified_name);
        }
        true
    }

    /// Fails for what is no string, which is how a frame that was only half linked in shows.
    #[inline(never)]
    fn add_text(&mut self, process: &impl Process, words: &mut Words, tag: Tag, string: u64) -> bool {
        let layout = &self.target.layout;
        if !self.object.load(process, string, layout.ascii_data) {
            return false;
        }
        let (state, string_type) = (self.object.field(layout.string_state), self.object.field(layout.object_type));
        if state & IS_COMPACT == 0 || self.string_type != 0 && self.string_type != string_type {
            return false;
        }
        self.string_type = string_type;
        let character_bytes = state >> KIND_SHIFT & 7;
        let bytes = self.object.field(layout.object_length).wrapping_mul(character_bytes);
        let data = if state & IS_ASCII != 0 { layout.ascii_data } else { layout.unicode_data };
        let header = Item::header(tag, 0, character_bytes as u32);
        self.copy::<MAX_TEXT_BYTES>(process, words, header, string.wrapping_add(data.into()), bytes as usize)
    }

    /// Adds an item with up to `LIMIT` of the `bytes` at `address`, padded with zeros.
    #[inline(always)]
    fn copy<const LIMIT: usize>(
        &mut self,
        process: &impl Process,
        words: &mut Words,
        header: u64,
        address: u64,
        bytes: usize,
    ) -> bool {
        let (start, bytes) = (opaque(self.end), opaque(bytes).min(LIMIT));
        if start > MAX_WORDS - LIMIT / 8 - 2 {
            return false;
        }
        let room = &mut words[start..start + LIMIT / 8 + 2];
        room[0] = header | (bytes as u64) << 8;
        room[1 + bytes / 8] = 0;
        let data: &mut [u8] = bytemuck::cast_slice_mut(&mut room[1..]);
        let is_read = process.read(&mut data[..bytes], address);
        if is_read {
            self.end = start + 1 + bytes.div_ceil(8);
        }
        is_read
    }

    #[inline(always)]
    fn push(&mut self, words: &mut Words, word: u64) -> bool {
        let Some(free) = words.get_mut(opaque(self.end)) else { return false };
        *free = word;
        self.end += 1;
        true
    }
}

/// Mixes the words of a description into `key`.
#[inline(never)]
fn digest(words: &Words, start: usize, end: usize, mut key: u64) -> u64 {
    const LONGEST: usize = 3 + (2 * MAX_TEXT_BYTES + KEYED_TABLE_BYTES) / 8;
    for offset in 0..LONGEST {
        // With a fresh index in each turn, the verifier does not try every pair of start and end.
        let index = opaque(start.wrapping_add(offset));
        match words.get(index) {
            Some(word) if index < end => key = scramble(key ^ word),
            _ => break,
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    impl Process for Vec<u64> {
        fn read(&self, into: &mut [u8], address: u64) -> bool {
            let bytes: &[u8] = bytemuck::cast_slice(self);
            bytes
                .get(address as usize..)
                .and_then(|rest| rest.get(..into.len()))
                .map(|it| into.copy_from_slice(it))
                .is_some()
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        /// Small multiples of eight are pointers that lead somewhere, and 0x60 and 0x64 pass for states of strings.
        #[test]
        fn any_memory_gives_whole_items(
            memory in vec(prop_oneof![8 => (0..48u64).prop_map(|n| n * 8), 8 => Just(0x60), 2 => Just(0x64), 1 => any::<u64>()], 128),
            offsets in vec(0..8u16, 40),
            start in prop_oneof![0..MAX_WORDS, Just(0)],
        ) {
            let (mut walk, mut words) = (Walk::zeroed(), [0; MAX_WORDS]);
            let offsets: Vec<_> = offsets.iter().map(|offset| offset * 8).collect();
            walk.target.layout = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&offsets));
            walk.start(8, start, 1, 2);
            (0..MAX_FRAMES).take_while(|_| walk.advance(&memory, &mut words)).count();
            let parsed: usize = Item::all(&words[start..walk.end]).map(|item| 1 + item.bytes.len().div_ceil(8)).sum();
            // The last frame's key may not have had room.
            prop_assert!(start + parsed == walk.end || walk.end == MAX_WORDS && start + parsed + 1 == walk.end);
        }
    }
}
