//! Recognizes a fault of QEMU's on a guest's console.
//!
//! The kernel switches a tracepoint or a kprobe by replacing an instruction, with a breakpoint in between. Rarely, QEMU
//! keeps its translation of that breakpoint. The kernel's handler of such a trap then has three ways to go wrong.

pub fn has_stopped_the_guest(console: &[String]) -> bool {
    traps_for_ever(console) || took_it_for_an_error(console) || took_it_for_a_kprobe(console)
}

/// The report marks the patched instruction as `<e9>`, for example. If the trapped CPU has interrupts off, the report
/// is of the one that waits for it in the middle of patching.
fn traps_for_ever(console: &[String]) -> bool {
    let mut report = console.iter().skip_while(|line| !line.contains("soft lockup"));
    if report.clone().any(|line| line.contains("  text_poke_bp_batch+")) {
        return true;
    }
    let code = report.find(|line| line.contains("Code: "));
    code.is_some_and(|code| ["<e9>", "<eb>", "<0f> 1f 44", "<66> 90"].iter().any(|jump| code.contains(jump)))
}

/// The report marks the byte after the trap, and the one before that is no breakpoint (`cc`).
fn took_it_for_an_error(console: &[String]) -> bool {
    let mut report = console.iter().skip_while(|line| !line.contains("int3: 0000"));
    report.find_map(|line| line.split_once("Code: ")?.1.split_once(" <")).is_some_and(|(code, _)| !code.ends_with("cc"))
}

/// The handler goes on at the kprobe's copy of the instruction. A kprobe at a function's start has none, since it uses
/// ftrace and no breakpoint, so that is address 0. Ours is on `finish_task_switch`, which the scheduler calls.
fn took_it_for_a_kprobe(console: &[String]) -> bool {
    // The kprobe's fault handler may have set the instruction pointer back to the probed address.
    let is_the_jump = |line: &str| {
        line.ends_with("RIP: 0010:0x0")
            || line.contains("RIP: 0010:finish_task_switch+0x0/")
                && console.iter().any(|line| line.contains("#PF: supervisor instruction fetch"))
    };
    let report = console.iter().skip_while(|line| !is_the_jump(line)).skip(1);
    let mut frames = report.filter(|line| line.contains("+0x") && !line.contains(" ? "));
    frames.next().is_some_and(|caller| ["  __schedule+", "  schedule_tail+"].iter().any(|name| caller.contains(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_at_the_kprobe_is_qemus_only_if_it_was_a_jump() {
        for (access, expected) in [("instruction fetch", true), ("read access", false)] {
            let fault = format!("#PF: supervisor {access} in kernel mode");
            let lines = [&fault, "RIP: 0010:finish_task_switch+0x0/0x260", "Call Trace:", " __schedule+0x28a/0x870"];
            assert_eq!(has_stopped_the_guest(&lines.map(|line| format!("[  163.885609] {line}"))), expected);
        }
    }

    #[test]
    fn only_a_jump_to_zero_from_the_scheduler_is_qemus() {
        for (caller, expected) in [("__schedule", true), ("bpf_prog_run", false)] {
            let lines =
                ["RIP: 0010:0x0", "Call Trace:", " ? __die_body.cold+0x1a/0x1f", &format!(" {caller}+0x355/0x9e0")];
            assert_eq!(has_stopped_the_guest(&lines.map(|line| format!("[    9.741320] {line}"))), expected);
        }
    }
}
