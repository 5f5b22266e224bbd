//! Tests that keep every core busy themselves. They run one at a time, so that they neither starve other tests nor are
//! starved.

mod memory;
mod runtimes;
#[cfg(feature = "full")]
mod soak;
