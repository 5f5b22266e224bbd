//! The programs that the daemon attaches to perf events, tracepoints and probes, or runs by itself.

mod event;
mod fork;
mod heap;
mod listing;
mod off_cpu;
mod oom;
mod pages;
