//! Finds the table of IDs, which names C methods, in a running Ruby. Its variable is not exported.

use std::ops::Range;

use profiler_common::runtimes::{
    memory::Process,
    ruby::{Layout, Target, symbol_string},
};

use crate::runtimes::jit::Reader;

/// The table is the third word of a structure whose first has the number of IDs.
const TABLE_WORD: usize = 2;
const ID_SCOPE_SHIFT: u32 = 4;
/// The flag of an ID that is never collected. That of a local name has no other.
const STATIC_ID: u64 = 1;
/// The interpreter makes `__classpath__` among its first IDs.
const EARLY_IDS: u64 = 1024;

pub fn discover(target: &mut Target, bias: u64, variables: Range<u64>, memory: &Reader) {
    let layout = target.layout;
    let is_named =
        |table: u64, id: u64, name: &str| is_text(memory, &layout, symbol_string(memory, &layout, table, id), name);
    let words = memory.words(variables.clone());
    // An operator's ID is its character.
    let is_table = |words: &[u64]| {
        (layout.last_operator_id.into()..1 << 32).contains(&words[0]) && is_named(words[TABLE_WORD], b'+'.into(), "+")
    };
    let Some(index) = words.windows(TABLE_WORD + 1).position(is_table).map(|index| index + TABLE_WORD) else { return };
    target.symbols = (variables.start + index as u64 * 8).wrapping_sub(bias);
    if layout.class_path == 0 {
        let mut ids = (layout.last_operator_id.into()..EARLY_IDS).map(|serial| serial << ID_SCOPE_SHIFT | STATIC_ID);
        target.class_path_id = ids.find(|id| is_named(words[index], *id, "__classpath__")).unwrap_or(0);
    }
}

fn is_text(memory: &Reader, layout: &Layout, string: u64, text: &str) -> bool {
    string != 0 && {
        let (data, length) = layout.string_data(string, |offset| memory.word(string, offset));
        length == text.len() as u64 && memory.bytes(data, text.len()).is_some_and(|bytes| bytes == text.as_bytes())
    }
}
