//! The name and file of a sub. `perl.c` in `xtask/src/layouts` checks the constants against each version.

use super::layout::{Field, Layout, Target};
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// A value's head has its body first, then these.
const HEAD_FLAGS: u16 = 12;
const HEAD_BUCKETS: u16 = 16;
const HEAD_BYTES: u16 = 24;
const TYPE_CODE: u8 = 13;
const TYPE_FORMAT: u8 = 14;
const KEY_LENGTH: u16 = 4;
const KEY_TEXT: u64 = 8;
/// The name of a file's glob starts with `_<`.
const FILE_PREFIX_BYTES: u64 = 2;

/// Fails unless `code` is a sub or a format.
#[inline(always)]
pub fn describe_sub(chain: &mut Chain<impl Sampled>, layout: &Layout, code: u64) -> bool {
    let is_code = chain.load(code, HEAD_BYTES) && matches!(chain.field(HEAD_FLAGS) as u8, TYPE_CODE | TYPE_FORMAT);
    if !is_code || !chain.load(chain.field(0), layout.code_bytes) {
        return false;
    }
    let has_flag = |bit: u16| chain.field(layout.code_flags) >> (bit % 32) & 1 == 1;
    let (mut name, mut stash) = (chain.field(layout.code_glob), chain.field(layout.code_stash));
    let (file, is_lexical) = (chain.field(layout.code_file), has_flag(layout.lexical_bit));
    if !has_flag(layout.named_bit) {
        let glob = chain.word(name, 0);
        (name, stash) = (chain.word(glob, layout.glob_name), chain.word(glob, layout.glob_stash));
    }
    if !add_key(chain, Field::Sub, name, 0) {
        return false;
    }
    // The package may have been deleted.
    if stash != 0 && !is_lexical {
        let package = stash_name(chain, layout, stash);
        add_key(chain, Field::Package, package, 0);
    }
    chain.add_c_string(Field::File as u8, file);
    true
}

/// Describes the top level of the file that `statement` is in.
#[inline(always)]
pub fn describe_file(chain: &mut Chain<impl Sampled>, target: &Target, statement: u64) -> bool {
    let file = chain.word(statement, target.layout.statement_file);
    if target.interpreter.words != 0 {
        return chain.add_c_string(Field::File as u8, file);
    }
    let name = chain.word(chain.word(file, 0), target.layout.glob_name);
    add_key(chain, Field::File, name, FILE_PREFIX_BYTES)
}

#[inline(always)]
fn stash_name(chain: &mut Chain<impl Sampled>, layout: &Layout, stash: u64) -> u64 {
    if !chain.load(stash, HEAD_BYTES) {
        return 0;
    }
    let names = match layout.hash_names {
        0 => {
            let buckets = chain.word(chain.field(0), layout.hash_last_bucket).wrapping_add(1);
            chain.field(HEAD_BUCKETS).wrapping_add(buckets.wrapping_mul(8))
        }
        offset => chain.field(0).wrapping_add(offset.into()),
    };
    // A stash with several names has a list of them.
    let name = chain.word(names, 0);
    if chain.half_word(names, layout.names_count) == 0 { name } else { chain.word(name, 0) }
}

/// Adds the text of a hash key, without its first bytes.
#[inline(never)]
fn add_key(chain: &mut Chain<impl Sampled>, field: Field, key: u64, skipped_bytes: u64) -> bool {
    let bytes = u64::from(chain.half_word(key, KEY_LENGTH));
    bytes > skipped_bytes
        && chain.add_text(field as u8, 0, key.wrapping_add(KEY_TEXT + skipped_bytes), (bytes - skipped_bytes) as usize)
}
