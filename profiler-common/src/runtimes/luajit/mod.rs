//! Walks the frames of LuaJIT 2.1, and steps over its interpreter and its compiled traces.

mod c_frame;
mod callee;
mod layout;
mod walk;

pub use layout::Layout;
pub use walk::{LuaJit, WALKER};
