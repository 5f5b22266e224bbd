//! Metrics drawn from each round's profile: CPU time by service, and under the functions that the user watches.

mod counters;
mod memory;
mod options;

pub use counters::Usage;
pub use options::Options;
