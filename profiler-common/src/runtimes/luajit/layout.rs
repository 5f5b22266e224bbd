//! What the daemon tells the walker about a LuaJIT. `luajit.c` in `xtask/src/layouts` checks the constants.

use bytemuck::{Pod, Zeroable};

/// A value has its type above this many bits of address.
pub const ADDRESS_BITS: u32 = 47;
pub const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;

/// Byte offsets, sizes and constants for one architecture.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub c_frame_bytes: u16,
    pub c_frame_state: u16,
    pub c_frame_previous: u16,
    /// It is negative in a protected call of C code that has no Lua frame.
    pub c_frame_results: u16,
    pub state_bytes: u16,
    pub state_global: u16,
    pub state_base: u16,
    pub state_stack: u16,
    pub state_stack_end: u16,
    pub state_c_frame: u16,
    /// The global state has the running thread near here, and after it the base of the running trace's first frame.
    pub global_running_thread: u16,
    /// 0 for a Lua function.
    pub function_kind: u16,
    pub function_code: u16,
    /// The bytecode follows the prototype.
    pub prototype_bytes: u16,
    pub prototype_code_count: u16,
    pub prototype_constants: u16,
    pub prototype_source: u16,
    pub prototype_first_line: u16,
    pub prototype_line_count: u16,
    pub prototype_lines: u16,
    pub prototype_upvalues: u16,
    pub prototype_locals: u16,
    pub string_length: u16,
    pub string_data: u16,
    /// The names of the hidden variables of loops are single bytes below this.
    pub hidden_locals: u16,
    pub op_move: u16,
    pub op_get_upvalue: u16,
    pub op_get_global: u16,
    pub op_get_field: u16,
    pub op_jump: u16,
    pub op_call: u16,
    pub op_call_multiple: u16,
}
