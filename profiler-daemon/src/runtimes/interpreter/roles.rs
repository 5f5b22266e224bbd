//! What the functions of an interpreter's binary are to the merge.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::runtimes::interface::Role;

/// In ELF addresses. Each list is in order of address.
#[derive(Default, Serialize, Deserialize)]
pub struct Roles {
    /// The function of which there is one call for each entry in the chain.
    pub loops: Vec<Range<u64>>,
    /// What it runs the frames in, if that is another function.
    pub loop_parts: Vec<Range<u64>>,
    /// What the walker steers through.
    pub steered: Vec<Range<u64>>,
}

impl Roles {
    /// The rest of the binary only passes calls on, wherever it lies between two of the interpreter's frames. A stripped
    /// binary does not tell its helpers from its built-in functions, and the chain has those by name.
    pub(super) fn of(&self, elf_address: u64) -> Role {
        if covers(&self.loops, elf_address) {
            Role::Loop
        } else if covers(&self.loop_parts, elf_address) {
            Role::LoopPart
        } else {
            Role::CallHelper
        }
    }

    pub(super) fn range_count(&self) -> usize {
        self.loops.len() + self.loop_parts.len() + self.steered.len()
    }
}

/// Whether one of `ranges`, which are in order, holds `address`.
pub fn covers(ranges: &[Range<u64>], address: u64) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= address)).is_some_and(|range| range.start <= address)
}
