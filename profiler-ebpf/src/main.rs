//! The eBPF programs of `profilerd`. This crate is internal, and any release may change it.
//!
//! A program in `entry` starts a sample. `dispatch` then runs the `walkers` that it needs, and sends it. The modules
//! are listed from the top layer down.
//!
//! The feature `legacy` builds the same programs for old kernels. Only `kernel`, `dispatch` and `output` have code
//! that depends on it, and `entry::symbol` is left out.
//!
//! The verifier proves every memory access of these programs safe before they run. What is `unsafe` to Rust is kept in
//! `kernel`, `maps` and `output`, and in the tail call.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features, reason = "the BPF target has atomic instructions, but `core` offers no types for them")]

mod entry;

mod allocations;
mod heap_records;
mod sample;
mod scope;
mod waits;

mod dispatch;

mod walkers;

mod output;
mod walk;
mod walk_cache;

mod stack_pages;

mod counters;
mod rate_limit;
mod scratch;
mod tables;

mod kernel;

mod config;
mod maps;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can reach this loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
