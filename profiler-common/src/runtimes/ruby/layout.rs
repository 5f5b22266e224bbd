//! What the daemon tells the walker about a Ruby, and what the walker sends back.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::interpreter::ThreadLocal;

/// The `kind` of a data item in a description.
#[repr(u8)]
pub enum Field {
    /// Such as `total` or `block in total`.
    Label,
    File,
    /// Its `value` is 1 for a singleton method.
    Class,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Target {
    /// It holds `ruby_current_ec`.
    pub context: ThreadLocal,
    /// The ELF address of the variable that holds the names of all IDs, or 0.
    pub symbols: u64,
    /// The ELF address of `ruby_current_vm_ptr`, which only 3.2 needs.
    pub vm: u64,
    pub layout: Layout,
}

/// Byte offsets, sizes and constants of one version. One that the version lacks is 0. A `_bit` is a bit's number.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub context_stack: u16,
    pub context_stack_words: u16,
    pub context_frame: u16,
    pub context_thread: u16,
    pub thread_context: u16,
    pub frame_bytes: u16,
    pub frame_pc: u16,
    pub frame_iseq: u16,
    pub frame_environment: u16,
    pub iseq_body: u16,
    pub body_bytes: u16,
    pub body_instructions: u16,
    pub body_instruction_count: u16,
    pub body_path: u16,
    pub body_label: u16,
    pub body_lines: u16,
    pub body_line_count: u16,
    pub body_line_index: u16,
    pub line_bytes: u16,
    pub entry_type: u16,
    pub entry_definition: u16,
    pub entry_owner: u16,
    pub svar_type: u16,
    pub svar_entry: u16,
    pub definition_id: u16,
    pub last_operator_id: u16,
    /// The serial number of the first ID that is made at run time.
    pub first_free_serial: u16,
    pub string_heap_bit: u16,
    pub string_length: u16,
    pub string_heap: u16,
    pub string_embedded: u16,
    /// Where an embedded string has its length in its flags.
    pub string_length_shift: u16,
    pub array_embedded_bit: u16,
    pub array_heap: u16,
    pub array_embedded: u16,
    pub singleton_bit: u16,
    /// From 3.3 on, these two are fields of a class.
    pub class_path: u16,
    pub class_attached: u16,
    /// Before 3.3.
    pub attached_id: u16,
    /// In 3.1 it points to a structure that has a table at `class_variables`. In 3.2 the class has an array there.
    pub class_extension: u16,
    pub class_variables: u16,
    pub table_entry_count: u16,
    pub table_entries: u16,
    /// In 3.2 a tree of shapes says which variable is where.
    pub vm_shapes: u16,
    pub shape_bytes: u16,
    pub shape_id: u16,
    pub shape_next_index: u16,
    pub shape_parent: u16,
}
