//! Finds the emulator's tables among its variables, by their content. Most have no exported symbol, and OTP installs no
//! header that describes them.

use std::ops::Range;

use profiler_common::runtimes::beam::{RANGE_BYTES, TABLE_BYTES, TABLES, Target};

use super::{
    names::{ENTRY_BYTES, ENTRY_MODULE, Layout},
    terms::Atoms,
};
use crate::runtimes::jit::Reader;

const TABLE_WORDS: usize = TABLE_BYTES as usize / 8;
const MAX_MODULES: u64 = 1 << 17;
/// The emulator starts with about twenty.
const MIN_MODULES: u64 = 8;
/// More than a module's header has before its list of functions.
const HEADER_WORDS: usize = 32;
/// The pointers to a module's MD5 and to a list of its NIFs come last before its functions.
const MD5_WORDS_BEFORE_FUNCTIONS: usize = 2;
const MIN_ADDRESS: u64 = 1 << 16;

/// The target has run-time addresses. `None` until the emulator has loaded its first modules.
pub fn discover(variables: Range<u64>, memory: &Reader) -> Option<(Target, Layout)> {
    let words = memory.words(variables.clone());
    let address_of = |index: usize| variables.start + index as u64 * 8;
    let is_pointer = |word: &u64| (MIN_ADDRESS..1 << 56).contains(word) && !variables.contains(word);
    let mut windows = words.windows(TABLE_WORDS * TABLES as usize).enumerate();
    let (tables, functions_word) = windows.find_map(|(index, it)| Some((index, as_tables(it, memory)?)))?;
    let atoms = words.iter().filter(|word| is_pointer(word)).find_map(|word| Atoms::at(*word, memory))?;
    // It is the entry of a function, so that function's name is before it.
    let starts_stacks = |word: &u64| {
        let name = is_pointer(word).then(|| memory.at(word - ENTRY_BYTES, ENTRY_MODULE + 8)).flatten();
        name.and_then(|name| atoms.text(name, memory)).as_deref() == Some("normal_exit")
    };
    let stack_start = words.iter().position(starts_stacks)?;
    let (header_functions, header_md5) =
        (functions_word as u32 * 8, (functions_word - MD5_WORDS_BEFORE_FUNCTIONS) as u32 * 8);
    let (tables, stack_start_variable) = (address_of(tables), address_of(stack_start));
    let target = Target { tables, stack_start: stack_start_variable, active_table: 0, header_functions, header_md5 };
    Some((target, Layout { atoms, header_functions, header_md5, shared_code_end: words[stack_start] }))
}

/// If `words` are the tables of ranges: the word of a header at which its functions start.
fn as_tables(words: &[u64], memory: &Reader) -> Option<usize> {
    // Each has its ranges, their number, the space for them, and the range that was found last.
    let is_table = |table: &[u64]| {
        (MIN_MODULES..=MAX_MODULES).contains(&table[1])
            && (table[1]..=MAX_MODULES).contains(&table[2])
            && table[3].wrapping_sub(table[0]) <= table[2] * RANGE_BYTES
    };
    if !words.chunks(TABLE_WORDS).all(is_table) {
        return None;
    }
    let [start, end] = memory.at::<[u64; 2]>(words[0], 0u64)?;
    let header: [u64; HEADER_WORDS] = memory.at(start, 0u64)?;
    let count = header[0];
    // The list has one more entry, for the end of the last function.
    let starts_list = |index: &usize| {
        let list_end = start.saturating_add((*index as u64).saturating_add(count).saturating_add(1).saturating_mul(8));
        let functions = header[*index..].iter().take(count.saturating_add(1) as usize);
        functions.clone().is_sorted() && functions.clone().all(|address| (list_end..=end).contains(address))
    };
    (MD5_WORDS_BEFORE_FUNCTIONS..HEADER_WORDS - 1).find(starts_list)
}
