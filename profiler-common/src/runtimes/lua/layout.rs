//! What the daemon tells the walker about a Lua, and what the walker sends back.

use bytemuck::{Pod, Zeroable};

/// The `kind` of a data item in a description. LuaJIT's walker uses them too.
#[repr(u8)]
pub enum Field {
    /// What the caller's code calls the function, if anything.
    Name,
    /// The name of the chunk, with the line of the function's definition as its `value`. A C function has none.
    Source,
}

/// Byte offsets, sizes and constants of one version.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub state_call: u16,
    pub state_jump_buffer: u16,
    pub call_bytes: u16,
    pub call_function: u16,
    pub call_previous: u16,
    pub call_pc: u16,
    pub call_flags: u16,
    pub c_flag: u16,
    pub entry_flag: u16,
    pub tail_call_flag: u16,
    pub value_bytes: u16,
    pub closure_prototype: u16,
    pub prototype_bytes: u16,
    pub prototype_code: u16,
    pub prototype_code_count: u16,
    pub prototype_source: u16,
    pub prototype_first_line: u16,
    pub prototype_line_steps: u16,
    pub prototype_lines: u16,
    pub prototype_line_count: u16,
    pub prototype_constants: u16,
    pub prototype_upvalues: u16,
    pub prototype_locals: u16,
    pub prototype_local_count: u16,
    pub upvalue_bytes: u16,
    pub string_short_length: u16,
    pub string_long_length: u16,
    pub string_data: u16,
    pub op_move: u16,
    pub op_get_upvalue: u16,
    pub op_get_global: u16,
    pub op_get_field: u16,
    pub op_get_method: u16,
    pub op_jump: u16,
    pub op_call: u16,
    pub op_tail_call: u16,
    pub op_extra_argument: u16,
    pub padding: [u16; 3],
}
