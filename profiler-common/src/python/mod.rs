//! Walking CPython's own frames at the moment of a sample.
//!
//! The walk also copies the names and line tables out of the process. So the daemon never reads a process's memory,
//! which may block, and a name arrives even if its code object or its process is gone a moment later.

mod item;
mod layout;
mod memory;
mod qualifier;
mod thread;
mod walk;

pub use item::{Item, MAX_LINE_TABLE_BYTES, MAX_TEXT_BYTES, Tag};
pub use layout::{Layout, NamedObject, Target};
pub use memory::Process;
pub use thread::{MAX_THREADS, Search};
pub use walk::{MAX_FRAMES, Walk};
