//! What the eBPF programs and the daemon of `profilerd` share: the records that cross between them, the tables that
//! the daemon publishes, and the unwind step that both run. This crate is internal, and any release may change it.

#![cfg_attr(not(test), no_std)]

pub mod arch;
pub mod config;
pub mod process_table;
pub mod python;
pub mod record;
pub mod shelf;
pub mod thinner;
pub mod unwind;

/// Spreads the bits of `value` over the whole word, one to one.
#[inline(always)]
pub const fn scramble(value: u64) -> u64 {
    let value = (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    value ^ (value >> 29)
}
