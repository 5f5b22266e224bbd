//! Walks CPython's own frames, and sends the names and line tables of their code.

mod code;
mod description;
mod layout;
mod qualifier;
mod thread;
mod thread_name;
mod trampoline;
mod walk;

pub use code::describe_key;
pub use description::{Field, MAX_LINE_TABLE_BYTES};
pub use layout::{Attributes, Layout, NamedObject, Target};
pub use walk::{Python, WALKER};
