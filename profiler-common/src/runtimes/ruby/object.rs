//! Ruby's strings, arrays and symbols. `ruby.c` in `xtask/src/layouts` checks the constants against each version.

use super::layout::{Field, Layout, Target};
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

pub const TYPE_MASK: u64 = 0x1f;
pub const T_CLASS: u64 = 2;
pub const T_MODULE: u64 = 3;
const T_STRING: u64 = 5;
const T_ARRAY: u64 = 7;
/// The smallest slot on Ruby's heap.
const OBJECT_BYTES: u16 = 40;
const EMBEDDED_LENGTH_MASK: u64 = 0x1f;
pub const ID_SCOPE_SHIFT: u32 = 4;
/// The table of IDs is an array of arrays, each with a string and a symbol for this many IDs.
const IDS_PER_ARRAY: u64 = 512;

/// Fails unless `string` is one.
#[inline(never)]
pub fn add_string(chain: &mut Chain<impl Sampled>, layout: &Layout, field: Field, value: u32, string: u64) -> bool {
    string_data(chain, layout, string)
        .is_some_and(|(data, bytes)| chain.add_text(field as u8, value, data, bytes as usize))
}

/// The address and length of the text of `string`, if it is one.
#[inline(always)]
pub fn string_data(chain: &mut Chain<impl Sampled>, layout: &Layout, string: u64) -> Option<(u64, u64)> {
    if !chain.load(string, OBJECT_BYTES) || chain.field(0) & TYPE_MASK != T_STRING {
        return None;
    }
    let flags = chain.field(0);
    if has_bit(flags, layout.string_heap_bit) {
        return Some((chain.field(layout.string_heap), chain.field(layout.string_length)));
    }
    let bytes = match layout.string_length_shift {
        0 => chain.field(layout.string_length),
        shift => flags >> (shift % 64) & EMBEDDED_LENGTH_MASK,
    };
    Some((string.wrapping_add(layout.string_embedded.into()), bytes))
}

#[inline(always)]
pub fn has_bit(flags: u64, bit: u16) -> bool {
    flags >> (bit % 64) & 1 == 1
}

/// 0 unless `array` is one.
#[inline(never)]
pub fn element(process: &impl Process, layout: &Layout, array: u64, index: u64) -> u64 {
    let flags = process.word(array, 0);
    if flags & TYPE_MASK != T_ARRAY {
        return 0;
    }
    let elements = if has_bit(flags, layout.array_embedded_bit) {
        array.wrapping_add(layout.array_embedded.into())
    } else {
        process.word(array, layout.array_heap)
    };
    process.word(elements.wrapping_add(index.wrapping_mul(8)), 0)
}

/// The string of `id`, or 0.
#[inline(always)]
pub fn symbol_string(chain: &Chain<impl Sampled>, target: &Target, id: u64) -> u64 {
    let layout = &target.layout;
    let serial = if id > layout.last_operator_id.into() { id >> ID_SCOPE_SHIFT } else { id };
    let array = element(chain, layout, chain.variable(target.symbols), serial / IDS_PER_ARRAY);
    element(chain, layout, array, serial % IDS_PER_ARRAY * 2)
}
