//! Folded stacks: `comm;root;…;leaf COUNT`, one line a stack.

mod read;
mod write;

pub use self::{
    read::read,
    write::{Stacks, write, write_diff},
};

const KERNEL_MARK: &str = "_[k]";
const INLINED_MARK: &str = "_[i]";
const JIT_MARK: &str = "_[j]";

/// The tools that read this format treat lines with this prefix as comments.
const COMMENT: &str = "# ";

/// An entry's name, without the mark for its kind.
pub fn without_mark(entry: &str) -> &str {
    [KERNEL_MARK, INLINED_MARK, JIT_MARK].into_iter().find_map(|mark| entry.strip_suffix(mark)).unwrap_or(entry)
}
