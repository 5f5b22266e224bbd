//! The round loop: events in, profiles out.

mod options;

pub use options::*;
