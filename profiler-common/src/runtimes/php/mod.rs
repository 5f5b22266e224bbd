//! Walks the frames of PHP's virtual machine, and steps over the code of opcache's JIT compiler.

mod layout;
mod walk;

pub use layout::{Field, Layout, Target};
pub use walk::{Php, WALKER};
