//! What the daemon tells the walker about a Perl, and what the walker sends back.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::interpreter::ThreadLocal;

/// The `kind` of a data item in a description.
#[repr(u8)]
pub enum Field {
    /// The code at the top level of a file or an `eval` has none.
    Sub,
    File,
    Package,
}

/// The interpreter's variables are fields of a structure in a threaded build, and else variables of the binary.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Target {
    /// It holds the thread's interpreter, if the build is threaded.
    pub interpreter: ThreadLocal,
    /// The ELF address of `PL_curinterp`, which is the one that runs the main program.
    pub main_interpreter: u64,
    /// These four are offsets or ELF addresses: of `PL_curstackinfo`, `PL_curstack`, `PL_curcop` and `PL_top_env`.
    pub stack_info: u64,
    pub stack: u64,
    pub statement: u64,
    pub jump_buffer: u64,
    pub layout: Layout,
}

/// Byte offsets, sizes and constants of one version. A `_bit` is a bit's number.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub interpreter_stack_info: u16,
    pub interpreter_stack: u16,
    pub interpreter_statement: u16,
    pub interpreter_jump_buffer: u16,
    pub info_stack: u16,
    pub info_contexts: u16,
    pub info_previous: u16,
    pub info_top: u16,
    pub context_bytes: u16,
    pub context_statement: u16,
    /// The operation to return to, which is null after a call from C.
    pub context_return: u16,
    pub context_code: u16,
    pub sub_type: u16,
    pub format_type: u16,
    pub eval_type: u16,
    /// The flags of a sub's context that is only a copy, and of an `eval` that has no code of its own.
    pub fake_sub_flags: u16,
    pub eval_block_flags: u16,
    pub statement_function: u16,
    pub statement_line: u16,
    /// A C string in a threaded build, and else a glob.
    pub statement_file: u16,
    pub code_bytes: u16,
    pub code_stash: u16,
    pub code_glob: u16,
    pub code_file: u16,
    pub code_flags: u16,
    pub named_bit: u16,
    pub lexical_bit: u16,
    pub glob_name: u16,
    pub glob_stash: u16,
    pub hash_last_bucket: u16,
    /// In the hash's body. 0 where its name follows its buckets.
    pub hash_names: u16,
    pub names_count: u16,
}
