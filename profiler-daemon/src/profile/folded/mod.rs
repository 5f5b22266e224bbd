//! Folded stacks: `comm;root;…;leaf COUNT`, one line a stack.

mod read;
mod write;

pub use self::{
    read::read,
    write::{Stacks, mark_of, write, write_diff},
};

const KERNEL_MARK: &str = "_[k]";
const INLINED_MARK: &str = "_[i]";
const JIT_MARK: &str = "_[j]";

/// The tools that read this format treat lines with this prefix as comments.
const COMMENT: &str = "# ";

/// An entry's name, and its mark if it has one.
pub fn split_mark(entry: &str) -> (&str, &'static str) {
    let split = |mark| Some((entry.strip_suffix(mark)?, mark));
    [KERNEL_MARK, INLINED_MARK, JIT_MARK].into_iter().find_map(split).unwrap_or((entry, ""))
}
