//! What the daemon tells the walker about a PHP, and what the walker sends back.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::interpreter::ThreadLocal;

/// The `kind` of a data item in a description.
#[repr(u8)]
pub enum Field {
    /// The code at the top level of a file has none.
    Function,
    File,
    Class,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Target {
    /// In a thread-safe build, it holds the address of the thread's resources.
    pub resources: ThreadLocal,
    /// The ELF address of `executor_globals`, or in a thread-safe build of `executor_globals_offset`.
    pub globals: u64,
    /// The unwind rule in the body of `execute_ex`, on whose frame compiled code runs. 0 if it has frames of its own.
    pub loop_rule: u64,
    pub layout: Layout,
}

/// Byte offsets, sizes and constants of one version.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub globals_frame: u16,
    /// It points to the C stack while a script runs.
    pub globals_bailout: u16,
    pub frame_bytes: u16,
    pub frame_instruction: u16,
    pub frame_function: u16,
    pub frame_this: u16,
    pub frame_flags: u16,
    pub frame_previous: u16,
    /// The number of the flag of a frame that C code called.
    pub entry_bit: u16,
    pub function_name: u16,
    pub function_class: u16,
    /// The first and the last line follow it.
    pub function_file: u16,
    pub instruction_line: u16,
    pub class_name: u16,
    pub string_length: u16,
    pub string_data: u16,
    pub generator_frame: u16,
    pub generator_delegate: u16,
    pub padding: [u16; 2],
}
