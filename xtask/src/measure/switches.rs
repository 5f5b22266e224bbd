//! `cargo xtask switches`: measures how much off-CPU profiling slows down a program that does nothing but switch
//! contexts. It is compared with a bpftrace script that does what bcc's `offcputime` does.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};

use super::table::Runs;
use crate::install;
use crate::shell::{Run, as_root, profilerd_to_measure};

/// Times each wait of the benchmark's processes, and sums the times by kernel and user stack.
const OFFCPUTIME: &str = r#"tracepoint:sched:sched_switch {
    if (comm == "sched-pipe") { @since[tid] = nsecs; @kernel[tid] = kstack; @user[tid] = ustack; }
    $since = @since[args->next_pid];
    if ($since) { @waited[@kernel[args->next_pid], @user[args->next_pid]] = sum(nsecs - $since); delete(@since[args->next_pid]); }
}"#;
/// bpftrace needs tracefs, so this mounts it in bpftrace's own mount namespace.
pub(super) const WITH_TRACEFS: &str = r#"mount -t tracefs none /sys/kernel/tracing 2>/dev/null; mount -t debugfs none /sys/kernel/debug 2>/dev/null; exec "$@""#;

#[derive(clap::Args)]
pub struct Args {
    /// How many times to repeat each measurement
    #[arg(long, default_value_t = 9)]
    runs: usize,
    /// Measure this binary, in place of a release build
    #[arg(long)]
    profilerd: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    install::command_from_apt("perf", "linux-perf")?;
    install::command_from_apt("bpftrace", "bpftrace")?;
    let profilerd = profilerd_to_measure(args.profilerd)?;
    println!("| `perf bench sched pipe` | Unprofiled, µs per round trip | profilerd | bpftrace |\n|---|--:|--:|--:|");
    for (placement, benchmark) in [
        ("on any CPU", "/usr/bin/perf bench sched pipe -l 100000"),
        ("on one CPU", "/usr/bin/taskset -c 0 perf bench sched pipe -l 400000"),
    ] {
        let mut micros = [Vec::new(), Vec::new(), Vec::new()];
        // The runs are interleaved, so that changes in the machine's speed affect all of them equally.
        for _ in 0..args.runs {
            let mut commands = [as_root(benchmark), as_root("env"), as_root("unshare --mount sh -c")];
            commands[1]
                .arg(&profilerd)
                .args(["record", "--off-cpu", "-o", "/dev/null", "--"])
                .args(benchmark.split(' '));
            commands[2].args([WITH_TRACEFS, "sh", "bpftrace", "-o", "/dev/null", "-e", OFFCPUTIME, "-c", benchmark]);
            for (command, results) in commands.iter_mut().zip(&mut micros) {
                let output = command.stderr(Stdio::null()).read()?;
                let line = output.lines().find_map(|line| line.trim().strip_suffix(" usecs/op"));
                results.push(line.context("perf printed no result")?.parse::<f64>()?);
            }
        }
        let [alone, ours, theirs] = micros.map(|results| Runs::of(&results, |micros| *micros).median());
        let slowdown = |micros: f64| format!("{:+.1}%", 100.0 * (micros / alone - 1.0));
        println!("| {placement} | {alone:.2} | {} | {} |", slowdown(ours), slowdown(theirs));
    }
    Ok(())
}
