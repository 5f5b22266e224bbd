//! `cargo xtask memory`: measures how much `--memory resident` slows down a build, and what the probes of `--memory
//! heap` cost a call, compared with bpftrace's.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::switches::WITH_TRACEFS;
use super::table::Runs;
use crate::install;
use crate::shell::{Run, as_root, command, profilerd_to_measure, repository};

/// Builds once to warm the daemon up, and prints the fastest of four more builds. Whatever else the machine does can only
/// slow one down.
const BUILD: &str = r#"build() {
    start=$(date +%s%N)
    printf '%s\n' "$0"/nested.cpp "$0"/coroutines.cpp "$0"/*.c |
        xargs --max-procs="$(nproc)" --max-args=1 sh -c 'gcc -O2 -g -w -std=gnu++20 -S "$0" -o /dev/null 2> /dev/null || true'
    echo $(($(date +%s%N) - start))
}
build > /dev/null
for _ in 1 2 3 4; do build; done | sort -n | head -1"#;

/// Does what bcc's `memleak` does, with stacks by frame pointers. `LIBC` stands for the library.
const MEMLEAK: &str = "uprobe:LIBC:malloc /pid == cpid/ { @size[tid] = arg0; }
uretprobe:LIBC:malloc /@size[tid]/ { @held[retval] = @size[tid]; @stack[retval] = ustack; delete(@size[tid]); }
uprobe:LIBC:free /pid == cpid/ { delete(@held[arg0]); delete(@stack[arg0]); }";

#[derive(clap::Args)]
pub struct Args {
    /// How many times to repeat each measurement
    #[arg(long, default_value_t = 15)]
    runs: usize,
    /// Measure this binary, in place of a release build
    #[arg(long)]
    profilerd: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    install::command_from_apt("bpftrace", "bpftrace")?;
    let (profilerd, programs) = (profilerd_to_measure(args.profilerd)?, repository().join("tests/programs"));
    let folder = TempDir::new()?;
    let profiling = |arguments: &str| {
        let mut command = as_root("env PROFILERD_LOG=warn");
        command.arg(&profilerd).args(arguments.split(' ')).arg("--");
        command
    };

    let config = folder.path().join("profilerd.toml");
    std::fs::write(&config, "listen = '127.0.0.1:0'\nhistory.enabled = false\ncpu_ceiling_percent = 0")?;
    let daemons = ["", " --memory resident"].map(|flags| format!("run --config {}{flags}", config.display()));
    let build_under = |mut daemon: Command| {
        daemon.args(["sh", "-c", BUILD]).arg(&programs);
        daemon
    };
    let sampled_builds = daemons.each_ref().map(|daemon| {
        let mut outer = profiling("record --frequency 1999");
        outer.arg(&profilerd).args(daemon.split(' ')).arg("--");
        build_under(outer)
    });
    let shares = interleaved(sampled_builds, args.runs.div_ceil(3), own_percent)?.map(|percents| median(&percents));
    let builds = daemons.map(|daemon| build_under(profiling(&daemon)));
    let [without, with] = interleaved(builds, args.runs, first_number)?;
    let mut percents: Vec<_> =
        with.iter().zip(&without).map(|(with, without)| 100.0 * (with / without - 1.0)).collect();
    percents.sort_by(f64::total_cmp);
    let [low, high] = [1, 3].map(|quarters| percents.get(percents.len() * quarters / 4).copied().unwrap_or_default());
    println!("| A build under the daemon, s | Slower with `resident` | Quartiles | More CPU in profilerd's code |");
    println!("|--:|--:|--:|--:|");
    let (seconds, slower, more_cpu) = (median(&without) / 1e9, median(&percents), shares[1] - shares[0]);
    println!("| {seconds:.2} | {slower:+.1}% | {low:+.1}% to {high:+.1}% | {more_cpu:+.1}% |\n");

    let calls = build_with_own_c_library(&programs.join("memory/calls.c"), folder.path())?;
    let mut commands = [
        as_root("env"),
        profiling("record -o /dev/null --memory heap --max-heap-calls 1000000000"),
        as_root("unshare --mount sh -c"),
    ];
    commands[0].arg(&calls).arg("20000000");
    commands[1].arg(&calls).arg("50000");
    let script = MEMLEAK.replace("LIBC", &folder.path().join("libc.so.6").to_string_lossy());
    commands[2].args([WITH_TRACEFS, "sh", "bpftrace", "-o", "/dev/null", "-e", &script, "-c"]);
    commands[2].arg(format!("{} 50000", calls.display()));
    let [alone, ours, theirs] = interleaved(commands, args.runs.div_ceil(3), first_number)?.map(|nanos| median(&nanos));
    println!("| A call of `malloc` or `free`, ns | profilerd | bpftrace | Ratio |\n|--:|--:|--:|--:|");
    println!("| {alone:.0} | {ours:.0} | {theirs:.0} | {:.2} |", ours / theirs);
    Ok(())
}

/// The samples in profilerd's processes and eBPF programs, as a percentage of the others. Unlike a time, it does not vary
/// with the machine's speed.
fn own_percent(folded: &str) -> Option<f64> {
    let (mut own, mut others) = (0.0, 0.0);
    for (stack, count) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let is_own = stack.starts_with("profilerd") || stack.contains(";bpf_trace_run") || stack.contains(";bpf_prog_");
        *if is_own { &mut own } else { &mut others } += count.parse().unwrap_or(0.0);
    }
    (others > 0.0).then(|| 100.0 * own / others)
}

fn first_number(output: &str) -> Option<f64> {
    output.lines().find_map(|line| line.parse().ok())
}

/// bpftrace probes a file in all processes that map it, so the program gets a copy of the library to itself.
fn build_with_own_c_library(source: &Path, folder: &Path) -> Result<PathBuf> {
    let (library, program) = (command("gcc -print-file-name=libc.so.6").read()?, folder.join("calls"));
    std::fs::copy(library.trim(), folder.join("libc.so.6"))?;
    command("gcc -O2 -Wl,-rpath,$ORIGIN").arg(source).arg("-o").arg(&program).run()?;
    Ok(program)
}

/// The result of each command's output, for each run. Changes in the machine's speed affect all of them equally.
fn interleaved<const COUNT: usize>(
    mut commands: [Command; COUNT],
    runs: usize,
    result: fn(&str) -> Option<f64>,
) -> Result<[Vec<f64>; COUNT]> {
    let mut results = [const { Vec::new() }; COUNT];
    for _ in 0..runs {
        for (command, results) in commands.iter_mut().zip(&mut results) {
            let output = command.stderr(Stdio::null()).read()?;
            results.push(result(&output).context("a command printed no result")?);
        }
    }
    Ok(results)
}

fn median(results: &[f64]) -> f64 {
    Runs::of(results, |result| *result).median()
}
