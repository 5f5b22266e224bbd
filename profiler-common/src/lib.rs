//! What the eBPF programs and the daemon of `profilerd` share: the records that cross between them, the tables that
//! the daemon publishes, and the unwind steps that both run. This crate is internal, and any release may change it.

#![cfg_attr(not(test), no_std)]

pub mod allocation;
pub mod arch;
pub mod config;
pub mod heap_records;
pub mod inspection;
pub mod item;
pub mod listing;
pub mod notice;
pub mod page_blocks;
pub mod process_table;
pub mod rate_limiter;
pub mod record;
pub mod runtimes;
pub mod shared_table;
pub mod unwind;
pub mod walker;

/// Spreads the bits of `value` over the whole word. Different values give different results.
#[inline(always)]
pub const fn scramble(value: u64) -> u64 {
    let value = (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    value ^ (value >> 29)
}

/// Hides what the compiler knows of `value`, so that it keeps the bounds check that the verifier needs to see.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    core::hint::black_box(value)
}
