//! Finds the memory that holds the trampolines of `-X perf`, so that the walker steers through it.
//!
//! They lie in mappings of their own. No other generated code calls the evaluation loop itself.

use std::ops::Range;

use profiler_common::item::Items;

use crate::process::{Backing, Process};

/// Each holds a few thousand.
const MAX_MAPPINGS: usize = 256;

#[derive(Default)]
pub struct Trampolines {
    pub mappings: Vec<Range<u64>>,
}

impl Trampolines {
    /// Looks at the machine frames of a sample. Returns whether they show another mapping.
    pub fn observe(
        &mut self,
        items: Items,
        process: &Process,
        is_own: impl Fn(u64) -> bool,
        is_loop: impl Fn(u64) -> bool,
    ) -> bool {
        let mut has_found = false;
        for ((callee, _), (caller, _)) in items.machine_frames().zip(items.machine_frames().skip(1)) {
            if !is_own(caller)
                && is_loop(callee)
                && self.mappings.len() < MAX_MAPPINGS
                && !self.mappings.iter().any(|known| known.contains(&caller))
                && let Some(mapping) = process.space.current_at(caller).filter(|it| *it.backing == Backing::Anonymous)
            {
                // The kernel joins a new mapping with the one beside it.
                self.mappings.retain(|known| !mapping.range.contains(&known.start));
                has_found = true;
                self.mappings.push(mapping.range.clone());
            }
        }
        has_found
    }
}
