//! Describes a code object. Its key is its address, and a digest of its name, its file and the start of its line table.

use bytemuck::{Pod, Zeroable};

use super::{
    description::{Field, MAX_LINE_TABLE_BYTES},
    layout::Layout,
    qualifier,
};
use crate::{
    runtimes::{
        interpreter::{Chain, MAX_TEXT_BYTES, Sampled},
        memory::Process,
    },
    scramble,
    walker::{CodeKey, RuntimeFrame},
};

/// How much of a line table goes into a check value.
const CHECKED_TABLE_BYTES: usize = 64;
/// The most that a name and a file take in a sample.
const TEXT_WORDS: usize = 2 * (1 + MAX_TEXT_BYTES / 8);
const CHECKED_TABLE_WORDS: usize = 1 + CHECKED_TABLE_BYTES / 8;
/// After the three bits of a string's kind.
const IS_COMPACT: u64 = 1 << 3;
const IS_ASCII: u64 = 1 << 4;

/// The code that was described last. A recursive function is then read only once.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Code {
    pub address: u64,
    pub first_traceable: u64,
    pub name_length: u64,
    digest: u64,
    /// What `digest` is when the line table cannot be read.
    text_digest: u64,
    string_type: u64,
}

impl Code {
    #[inline(always)]
    pub fn key(&self) -> CodeKey {
        CodeKey { address: self.address, check: self.digest as u32 }
    }

    /// Takes back the description that has just been written. It belongs to the frame after it.
    #[inline(always)]
    pub fn withdraw(&mut self, chain: &mut Chain<impl Sampled>) {
        let length = chain.record.length;
        chain.drop_description();
        if chain.record.length != length {
            chain.mark_sent(scramble(self.digest ^ self.address), false);
        }
        self.address = 0;
    }

    /// Computes the digest by writing the description, which is kept only if it was not sent lately.
    #[inline(always)]
    pub fn describe(&mut self, layout: &Layout, chain: &mut Chain<impl Sampled>, code: u64, frame: u64) -> bool {
        if !chain.load(code, layout.code_bytes) {
            return false;
        }
        let (name, file) = (chain.field(layout.code_name), chain.field(layout.code_file));
        let (table, first_line) = (chain.field(layout.code_line_table), chain.field(layout.code_first_line) as u32);
        self.first_traceable = match layout.code_first_traceable {
            0 => 0,
            offset => u64::from(chain.field(offset) as u32) * 2,
        };
        let table_data = table.wrapping_add(layout.bytes_data.into());
        let table_bytes = chain.word(table, layout.object_length) as usize;

        let start = chain.record.length;
        self.string_type = 0;
        if !self.add_text(layout, chain, Field::Name, name) {
            return false;
        }
        self.name_length = chain.field(layout.object_length);
        if !self.add_text(layout, chain, Field::File, file) {
            return false;
        }
        self.text_digest = chain.digest::<TEXT_WORDS>(start, table_bytes as u64 ^ u64::from(first_line) << 32);
        // The table of a frozen module may lie in a page that was never touched. Its functions still have names.
        let table_start = chain.record.length;
        chain.add_bytes::<CHECKED_TABLE_BYTES>(Field::LineTable as u8, first_line, table_data, table_bytes);
        self.digest = chain.digest::<CHECKED_TABLE_WORDS>(table_start, self.text_digest);
        self.address = code;

        let sent_key = scramble(self.digest ^ code);
        if !chain.should_send(sent_key) {
            chain.drop_description();
            return true;
        }
        chain.record.length = table_start;
        if chain.can_describe(table_bytes.min(MAX_LINE_TABLE_BYTES)) {
            chain.add_bytes::<MAX_LINE_TABLE_BYTES>(Field::LineTable as u8, first_line, table_data, table_bytes);
            chain.mark_sent(sent_key, true);
        }
        if layout.frame_values != 0 {
            let qualified_name = qualifier::find(chain, layout, frame, code);
            self.add_text(layout, chain, Field::Qualifier, qualified_name);
        }
        true
    }

    /// Fails if `string` is not a string, which is how a frame that is only half linked in is noticed.
    #[inline(never)]
    pub fn add_text(&mut self, layout: &Layout, chain: &mut Chain<impl Sampled>, field: Field, string: u64) -> bool {
        if !chain.load(string, layout.ascii_data) {
            return false;
        }
        let state = chain.field(layout.string_state) >> (layout.string_kind_bit % 32);
        let string_type = chain.field(layout.object_type);
        if state & IS_COMPACT == 0 || self.string_type != 0 && self.string_type != string_type {
            return false;
        }
        self.string_type = string_type;
        let character_bytes = state & 7;
        let bytes = chain.field(layout.object_length).wrapping_mul(character_bytes) as usize;
        let data = if state & IS_ASCII != 0 { layout.ascii_data } else { layout.unicode_data };
        chain.add_text(field as u8, character_bytes as u32, string.wrapping_add(data.into()), bytes)
    }
}

/// Describes the code of `key` outside a sample, followed by a frame in it. Adds nothing if the object at its address
/// is no longer the one that was sampled.
pub fn describe_key(layout: &Layout, chain: &mut Chain<impl Sampled>, key: CodeKey) {
    let mut code = Code::zeroed();
    chain.work.epoch = chain.work.epoch.wrapping_add(1);
    chain.start_description();
    let is_same = code.describe(layout, chain, key.address, 0)
        && [code.digest as u32, code.text_digest as u32].contains(&key.check);
    if !(is_same && chain.add_frame(RuntimeFrame { key, position: 0 })) {
        chain.drop_description();
    }
}
