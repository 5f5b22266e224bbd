//! Walking a user stack. The eBPF program and the daemon run this same code, on live memory and on a copy.

mod rule;
mod step;
#[cfg(test)]
mod tests;

pub use rule::{Kind, PAGE_BYTES, Rule, find_rule, page_key, rule_in_page};
pub use step::{Cursor, End, Memory, UsualFrame, step};
