//! From a frame's environment to its method, and from that to the name of its class.

use bytemuck::{Pod, Zeroable};

use super::{
    layout::{Field, Layout, Target},
    object::{ID_SCOPE_SHIFT, T_CLASS, T_MODULE, TYPE_MASK, add_string, has_bit, string_data, symbol_string},
};
use crate::runtimes::{
    interpreter::{Chain, Sampled},
    memory::Process,
};

/// An environment pointer is to its flags. The two words below are the enclosing environment and the method.
pub const ENVIRONMENT_BYTES: u16 = 24;
pub const ENVIRONMENT_METHOD: u16 = 0;
pub const ENVIRONMENT_OUTER: u16 = 8;
pub const ENVIRONMENT_FLAGS: u16 = 16;
const IS_OUTERMOST: u64 = 2;
const T_IMEMO: u64 = 0x1a;
const IMEMO_SHIFT: u32 = 12;
const IMEMO_MASK: u64 = 0xf << IMEMO_SHIFT | TYPE_MASK;
/// How many of a class's instance variables are searched: from the first in 3.1, and from the last in 3.2.
const MAX_TABLE_ENTRIES: u64 = 16;
const MAX_SHAPES: u64 = 64;
const TABLE_ENTRY_BYTES: u64 = 24;

/// The result of [`look_in`].
pub enum Lookup {
    /// The method entry, or 0.
    Found(u64),
    TryOuter(u64),
}

/// Looks for the method of `environment`. That of a block is in an enclosing one.
#[inline(always)]
pub fn look_in(chain: &mut Chain<impl Sampled>, layout: &Layout, environment: u64) -> Lookup {
    if !chain.load(environment.wrapping_sub(ENVIRONMENT_FLAGS.into()), ENVIRONMENT_BYTES) {
        return Lookup::Found(0);
    }
    let is_a = |flags: u64, kind: u16| flags & IMEMO_MASK == u64::from(kind) << IMEMO_SHIFT | T_IMEMO;
    let mut object = chain.field(ENVIRONMENT_METHOD);
    if object != 0 {
        let mut flags = chain.word(object, 0);
        // Special variables such as `$~` take the method's place, and keep it.
        if is_a(flags, layout.svar_type) {
            object = chain.word(object, layout.svar_entry);
            flags = chain.word(object, 0);
        }
        if is_a(flags, layout.entry_type) {
            return Lookup::Found(object);
        }
    }
    if chain.field(ENVIRONMENT_FLAGS) & IS_OUTERMOST == 0 {
        Lookup::TryOuter(chain.field(ENVIRONMENT_OUTER) & !3)
    } else {
        Lookup::Found(0)
    }
}

/// Before 3.3 a class keeps its name in the instance variable `__classpath__`, whose ID is among the first to be made.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ClassPathId {
    id: u64,
    tries: u64,
}

impl ClassPathId {
    /// Tries one ID, unless the search is over. Returns whether it did.
    #[inline(always)]
    pub fn search(&mut self, chain: &mut Chain<impl Sampled>, target: &Target) -> bool {
        const HINT: u64 = 1;
        const MAX_TRIES: u64 = 64;
        const IS_STATIC: u64 = 1;
        if target.layout.class_path != 0 || self.id != 0 || self.tries == MAX_TRIES {
            return false;
        }
        self.id = chain.recall(HINT);
        if self.id == 0 {
            let id = (u64::from(target.layout.first_free_serial) + self.tries) << ID_SCOPE_SHIFT | IS_STATIC;
            let name = symbol_string(chain, target, id);
            if let Some((text, 13)) = string_data(chain, &target.layout, name)
                && chain.word(text, 0) == u64::from_le_bytes(*b"__classp")
            {
                chain.remember(HINT, id);
            }
        }
        self.tries += 1;
        true
    }
}

/// Adds the name of the class or module that owns a method, if it has one.
#[inline(always)]
pub fn add_owner(chain: &mut Chain<impl Sampled>, target: &Target, entry: u64, class_path: &ClassPathId) {
    let layout = &target.layout;
    let mut class = chain.word(entry, layout.entry_owner);
    let mut flags = chain.word(class, 0);
    let is_singleton = flags & TYPE_MASK == T_CLASS && has_bit(flags, layout.singleton_bit);
    if is_singleton {
        class = attribute(chain, target, class, layout.class_attached, layout.attached_id.into());
        flags = chain.word(class, 0);
    }
    if matches!(flags & TYPE_MASK, T_CLASS | T_MODULE) {
        let path = attribute(chain, target, class, layout.class_path, class_path.id);
        add_string(chain, layout, Field::Class, is_singleton.into(), path);
    }
}

/// What a class has at `offset`, or else in the instance variable `id`. 0 if it has no such thing.
#[inline(never)]
fn attribute(chain: &mut Chain<impl Sampled>, target: &Target, class: u64, offset: u16, id: u64) -> u64 {
    let layout = &target.layout;
    if offset != 0 {
        return chain.word(class, offset);
    }
    if id == 0 {
        return 0;
    }
    if layout.shape_bytes == 0 {
        return in_table(chain, layout, class, id);
    }
    // Shapes are never freed.
    let shape = chain.word(class, 0) >> 32;
    let mut next_index = chain.recall(shape << 32 ^ id);
    if next_index == 0 {
        let shapes = chain.word(chain.variable(target.vm), layout.vm_shapes);
        next_index = in_shape(chain, layout, shapes, shape, id);
        chain.remember(shape << 32 ^ id, next_index);
    }
    if next_index == 0 {
        return 0;
    }
    chain.word(chain.word(class, layout.class_variables).wrapping_add(next_index.wrapping_sub(1).wrapping_mul(8)), 0)
}

/// The name is set when the class is made, so its entry is one of the first.
#[inline(always)]
fn in_table(process: &impl Process, layout: &Layout, class: u64, id: u64) -> u64 {
    let table = process.word(process.word(class, layout.class_extension), layout.class_variables);
    let (entries, count) = (process.word(table, layout.table_entries), process.word(table, layout.table_entry_count));
    for index in 0..MAX_TABLE_ENTRIES {
        let entry = entries.wrapping_add(index * TABLE_ENTRY_BYTES);
        if index >= core::hint::black_box(count) {
            break;
        }
        if process.word(entry, 8) == id {
            return process.word(entry, 16);
        }
    }
    0
}

/// One more than the index of the variable `id`, or 0.
#[inline(always)]
fn in_shape(chain: &mut Chain<impl Sampled>, layout: &Layout, shapes: u64, mut shape: u64, id: u64) -> u64 {
    for _ in 0..MAX_SHAPES {
        // The root's parent is no valid index.
        let address = shapes.wrapping_add(shape.wrapping_mul(layout.shape_bytes.into()));
        if shape == u32::MAX.into() || !chain.load(address, layout.shape_bytes) {
            break;
        }
        if chain.field(layout.shape_id) == id {
            return (chain.field(layout.shape_next_index) as u32).into();
        }
        shape = (chain.field(layout.shape_parent) as u32).into();
    }
    0
}
