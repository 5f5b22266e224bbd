//! Walks the stack of the Erlang process that a scheduler of the BEAM is running.

mod aarch64;
mod modules;
mod stack_pointer;
mod walk;

pub use modules::{RANGE_BYTES, TABLE_BYTES, TABLES, Target, check};
pub use walk::{Beam, WALKER};
