//! Walks the frames of PHP's virtual machine, and steps over the code of opcache's JIT compiler.

mod jit;
mod layout;
mod walk;

pub use jit::REGULAR_EXPRESSION;
pub use layout::{Field, Layout, Target};
pub use walk::{Php, WALKER};
