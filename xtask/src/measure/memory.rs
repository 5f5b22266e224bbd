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

/// It prints its own time, so that the profiler's start and end are left out.
const BUILD: &str = r#"start=$(date +%s%N)
for source in "$0"/*.c "$0"/templates.cpp "$0"/inlined.cpp "$0"/nested.cpp; do echo "$source"; done |
    xargs --max-procs="$(nproc)" --max-args=1 sh -c 'gcc -O2 -g -w -std=gnu++20 -S "$0" -o /dev/null 2> /dev/null || true'
echo $(($(date +%s%N) - start))"#;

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
    let recording = |flags: &str| {
        let mut record = as_root("env");
        record.arg(&profilerd).args(["record", "-o", "/dev/null"]).args(flags.split(' ')).arg("--");
        record
    };

    let build = |mut prefix: Command| {
        prefix.args(["sh", "-c", BUILD]).arg(&programs);
        prefix
    };
    let [alone, profiled] = interleaved([build(as_root("env")), build(recording("--memory resident"))], args.runs)?;
    let ratios: Vec<_> = profiled.iter().zip(&alone).map(|(profiled, alone)| profiled / alone).collect();
    println!("| Build, s | With `resident` |\n|--:|--:|");
    println!("| {:.2} | {:+.1}% |\n", median(&alone) / 1e9, 100.0 * (median(&ratios) - 1.0));

    let folder = TempDir::new()?;
    let calls = build_with_own_c_library(&programs.join("memory/calls.c"), folder.path())?;
    let mut commands =
        [as_root("env"), recording("--memory heap --max-heap-calls 1000000000"), as_root("unshare --mount sh -c")];
    commands[0].arg(&calls).arg("20000000");
    commands[1].arg(&calls).arg("50000");
    let script = MEMLEAK.replace("LIBC", &folder.path().join("libc.so.6").to_string_lossy());
    commands[2].args([WITH_TRACEFS, "sh", "bpftrace", "-o", "/dev/null", "-e", &script, "-c"]);
    commands[2].arg(format!("{} 50000", calls.display()));
    let [alone, ours, theirs] = interleaved(commands, args.runs.div_ceil(3))?.map(|nanos| median(&nanos));
    println!("| A call of `malloc` or `free`, ns | profilerd | bpftrace | Ratio |\n|--:|--:|--:|--:|");
    println!("| {alone:.0} | {ours:.0} | {theirs:.0} | {:.2} |", ours / theirs);
    Ok(())
}

/// bpftrace probes a file in all processes that map it, so the program gets a copy of the library to itself.
fn build_with_own_c_library(source: &Path, folder: &Path) -> Result<PathBuf> {
    let (library, program) = (command("gcc -print-file-name=libc.so.6").read()?, folder.join("calls"));
    std::fs::copy(library.trim(), folder.join("libc.so.6"))?;
    command("gcc -O2 -Wl,-rpath,$ORIGIN").arg(source).arg("-o").arg(&program).run()?;
    Ok(program)
}

/// The number that each command prints, for each run. Changes in the machine's speed affect all of them equally.
fn interleaved<const COUNT: usize>(mut commands: [Command; COUNT], runs: usize) -> Result<[Vec<f64>; COUNT]> {
    let mut results = [const { Vec::new() }; COUNT];
    for _ in 0..runs {
        for (command, results) in commands.iter_mut().zip(&mut results) {
            let output = command.stderr(Stdio::null()).read()?;
            results.push(output.lines().find_map(|line| line.parse().ok()).context("a command printed no result")?);
        }
    }
    Ok(results)
}

fn median(results: &[f64]) -> f64 {
    Runs::of(results, |result| *result).median()
}
