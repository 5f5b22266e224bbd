//! What the daemon tells the walker about the interpreter in a process.

use bytemuck::{Pod, Zeroable};

/// The walker's settings in a process's table.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Target {
    /// The ELF address of `_PyRuntime`.
    pub runtime: u64,
    pub layout: Layout,
}

/// Byte offsets in the structures of one version of CPython. A field that the version lacks has 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    /// Holds `pthread_self()`.
    pub thread_id: u16,
    pub thread_frame: u16,
    /// 1 where `thread_frame` leads to a structure on the C stack, which has the frame at `cframe_frame`.
    pub has_cframe: u16,
    pub cframe_frame: u16,
    pub cframe_previous: u16,
    pub frame_bytes: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    /// A pointer into `code_instructions` where there is that field, else an `int`.
    pub frame_instruction: u16,
    /// A byte that is at least `entry_mark` where C code entered the evaluation loop.
    pub frame_mark: u16,
    /// 0 where every frame runs in its own call of the loop.
    pub entry_mark: u16,
    /// 1 where the marked frame is a placeholder on the C stack, and runs no code.
    pub entry_is_empty: u16,
    /// The mark of a generator's frame, and the opcodes at which a suspended one is, where a placeholder marks entries.
    pub generator_mark: u16,
    pub suspended_opcode: u16,
    pub specialized_suspended_opcode: u16,
    /// In a free-threaded build, which of the copies at `code_copies` the frame runs.
    pub frame_copy_index: u16,
    pub frame_locals: u16,
    pub frame_values: u16,
    pub frame_generator: u16,
    pub code_bytes: u16,
    /// The qualified name from 3.11 on.
    pub code_name: u16,
    pub code_file: u16,
    pub code_first_line: u16,
    pub code_line_table: u16,
    pub code_instructions: u16,
    /// A frame that has not reached this instruction is the interpreter's own, or still being set up.
    pub code_first_traceable: u16,
    pub code_copies: u16,
    pub object_type: u16,
    /// The same for `str` and `bytes`.
    pub object_length: u16,
    pub bytes_data: u16,
    pub string_state: u16,
    /// The number of the first bit of a string's kind. Whether it is compact, and whether it is ASCII, follow.
    pub string_kind_bit: u16,
    pub ascii_data: u16,
    pub unicode_data: u16,
    pub method_function: u16,
    pub function: NamedObject,
    pub generator: NamedObject,
    pub attributes: Attributes,
    pub padding: [u16; 3],
}

/// Where an instance of a Python class has its attributes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Attributes {
    /// How far before the object its dictionary is. 0 where the type says where, at `type_dictionary_offset`.
    pub dictionary_before: u16,
    pub type_dictionary_offset: u16,
    /// An object without a dictionary has its values at a pointer this far before it, or if that is 0, at its end.
    pub values_before: u16,
    pub type_object_bytes: u16,
    pub type_shared_keys: u16,
    pub dictionary_keys: u16,
    pub dictionary_values: u16,
    pub values_data: u16,
    /// The keys' entries follow their index. From 3.11 on this is the logarithm of its bytes, and else its length.
    pub keys_index_size: u16,
    pub keys_index: u16,
    pub keys_count: u16,
    /// An entry ends with its key and its value.
    pub entry_bytes: u16,
}

/// Before 3.11 only functions and generators know their qualified name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct NamedObject {
    pub code: u16,
    pub name: u16,
    pub qualified_name: u16,
}
