//! Walks the calls of Lua 5.4.

mod callee;
mod layout;
mod line;
mod thread;
mod walk;

pub use layout::{Field, Layout};
pub use walk::{Lua, WALKER};
