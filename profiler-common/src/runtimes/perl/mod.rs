//! Walks Perl's stacks of contexts.

mod layout;
mod names;
mod walk;

pub use layout::{Field, Layout, Target};
pub use walk::{Perl, WALKER};
