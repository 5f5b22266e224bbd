//! The round loop: events in, profiles out.
//!
//! `engine` does the I/O, with the kernel and with the helpers. It feeds `pipeline`, which does none, and which joins
//! these parts:
//!
//! - `resolver` turns a sample into a stack.
//! - `requests` holds what waits for a helper.
//! - `publisher` keeps the kernel's tables up to date.
//! - `rounds` counts stacks, and turns each finished round into profiles.
//! - `holdings` follows the memory that processes hold, from round to round.
//! - `census` finds out what no sample tells, such as where a blocked thread is.

mod handle;

mod engine;

mod probing;

#[cfg(any(test, feature = "internals"))]
pub mod inputs;
mod pipeline;

mod publisher;
mod requests;

mod census;

mod holdings;

mod rounds;

mod stacks;

mod resolver;

mod governor;
mod metrics;
mod options;

pub use self::{
    census::{GOROUTINES_LABEL, STATE_LABEL, THREAD_LABEL},
    handle::Collector,
    metrics::Metrics,
    options::{Options, ProbeOptions},
};
#[cfg(test)]
pub use self::{pipeline::Pipeline, rounds::Timeouts};
pub use crate::{
    cache::Retention,
    sampler::{Event, Scope},
    symbols::CacheOptions,
};
