//! The profile model, its operations and its file formats.

mod builder;
mod model;

pub use builder::Builder;
pub use model::*;
