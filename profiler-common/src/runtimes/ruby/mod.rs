//! Walks the control frames of CRuby, and steps over the code of its JIT compilers.

mod jit;
mod layout;
mod line;
mod method;
mod object;
mod walk;

pub use layout::{Field, Layout, Target};
pub use walk::{Ruby, WALKER};
