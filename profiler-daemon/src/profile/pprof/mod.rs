//! The pprof format, without its gzip wrapping.

mod decode;
mod encode;
mod prune;
mod wire;

pub use decode::{Decoded, decode};
pub use encode::encode;
pub use prune::Pruning;
