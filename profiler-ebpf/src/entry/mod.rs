//! The programs that the daemon attaches to perf events, tracepoints and probes, or runs by itself.
//!
//! aya's attributes drop a program's result, so those that have one are declared without them.

mod deaths;
mod event;
mod fork;
mod heap;
mod listing;
mod off_cpu;
mod pages;
#[cfg(not(feature = "legacy"))]
mod symbol;
