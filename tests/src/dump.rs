//! Runs `profilerd stacks`.

use crate::{Folded, Scratch};

/// The stacks of a process, each as one folded sample: its heading, then its frames from the root.
#[track_caller]
pub fn dumped_stacks(scratch: &Scratch, pid: u32) -> Folded {
    let fold = |paragraph: &str| {
        let mut lines: Vec<_> = paragraph.lines().map(|line| line.trim().trim_end_matches(" [inlined]")).collect();
        lines[1..].reverse();
        (lines.join(";"), 1)
    };
    Folded { stacks: scratch.sh(&format!("$PROFILER stacks --pid {pid}")).split("\n\n").map(fold).collect() }
}
