//! The name of a `threading.Thread`, which is the attribute `_name` of the `self` of the thread's outermost frame.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// The lengths of `_bootstrap` and `Thread._bootstrap`. The daemon checks the rest.
pub const OUTERMOST_NAME_LENGTHS: [u64; 2] = [10, 17];
const NAME_KEY: u64 = u64::from_le_bytes(*b"_name\0\0\0");
const NAME_KEY_MASK: u64 = (1 << 48) - 1;
const MAX_ATTRIBUTES: u64 = 64;
/// From 3.14 on, a frame keeps flags in the low bits of its pointers.
pub const POINTER_FLAGS: u64 = 3;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Search {
    /// The next key, with its value after it unless `value` is set. 0 before the search.
    pub key: u64,
    value: u64,
    left: u64,
}

impl Search {
    #[inline(always)]
    pub fn start(&mut self, layout: &Layout, process: &impl Process, frame: u64) {
        let at = &layout.attributes;
        let object = process.word(frame, layout.frame_locals) & !POINTER_FLAGS;
        let class = process.word(object, layout.object_type);
        let dictionary = process.word(
            match at.dictionary_before {
                0 => object.wrapping_add(process.word(class, at.type_dictionary_offset)),
                before => object.wrapping_sub(before.into()),
            },
            0,
        );
        // In 3.12 an odd pointer is to the values.
        let (keys, values) = if dictionary != 0 && dictionary & 1 == 0 {
            (process.word(dictionary, at.dictionary_keys), process.word(dictionary, at.dictionary_values))
        } else {
            let values = match (dictionary, at.values_before) {
                (0, 0) => object.wrapping_add(process.word(class, at.type_object_bytes)),
                (0, before) => process.word(object.wrapping_sub(before.into()), 0),
                _ => dictionary.wrapping_add(1),
            };
            (process.word(class, at.type_shared_keys), values)
        };
        let size = process.word(keys, at.keys_index_size);
        let index_bytes = if at.dictionary_before == 0 { size } else { 1 << (size % 64) };
        self.key = keys
            .wrapping_add(at.keys_index.wrapping_add(at.entry_bytes).wrapping_sub(16).into())
            .wrapping_add(index_bytes)
            | 1;
        self.value = if values == 0 { 0 } else { values.wrapping_add(at.values_data.into()) };
        self.left = process.word(keys, at.keys_count).min(MAX_ATTRIBUTES);
    }

    /// Looks at one attribute. Gives the name's string, which is 0 if there is none, or `None` to go on.
    #[inline(always)]
    pub fn advance(&mut self, layout: &Layout, chain: &Chain<impl Sampled>) -> Option<u64> {
        if self.left == 0 {
            return Some(0);
        }
        let entry = self.key & !1;
        if chain.word(chain.word(entry, 0), layout.ascii_data) & NAME_KEY_MASK == NAME_KEY {
            return Some(if self.value == 0 { chain.word(entry, 8) } else { chain.word(self.value, 0) });
        }
        (self.key, self.left) = (self.key.wrapping_add(layout.attributes.entry_bytes.into()), self.left - 1);
        self.value = if self.value == 0 { 0 } else { self.value.wrapping_add(8) };
        None
    }
}
