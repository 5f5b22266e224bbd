//! `cargo xtask stacks`: how many samples of real programs arrive, and how many of their stacks are whole, for
//! profilerd and for perf's DWARF mode. Each profiler starts cold, together with the program.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::install;
use crate::shell::{Run, announce, profilerd_to_measure};
use crate::workloads::{Prepared, WORKLOADS};

const RATE_HZ: u32 = 97;

/// Where glibc starts a program, a thread and the dynamic linker. A stripped program's own `_start` has no name, and
/// perf often stops at the caller of `main`, which is as good to a reader.
const ROOTS: [&str; 6] =
    ["_start", "__libc_start_main", "__libc_start_call_main", "start_thread", "_dl_start", "_dl_start_user"];
/// How far from the outermost frame a root may be.
const ROOT_DEPTH: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Only the workloads whose names start with one of these
    workloads: Vec<String>,
    /// For how long to load each program, but for the compilers, which run to their end
    #[arg(long, default_value_t = 20)]
    seconds: u32,
    /// Measure this binary, in place of a release build
    #[arg(long)]
    profilerd: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    install::command_from_apt("perf", "linux-perf")?;
    // For the names of the roots.
    install::apt(&["build-essential", "libc6-dbg"])?;
    let profilerd = profilerd_to_measure(args.profilerd)?;
    let is_wanted =
        |name: &str| args.workloads.is_empty() || args.workloads.iter().any(|start| name.starts_with(start));
    let mut table =
        "| Workload | Samples | Lost | Delivered | Rooted | Copied | perf: delivered | perf: rooted |\n".to_owned();
    table += "|---|--:|--:|--:|--:|--:|--:|--:|\n";
    for workload in WORKLOADS.iter().filter(|workload| is_wanted(workload.name)) {
        announce(workload.name);
        let prepared = workload.prepare(args.seconds)?;
        let (ours, perf) = (record(&prepared, &profilerd)?, record_with_perf(&prepared)?);
        let stats = prepared.read("stats")?;
        let lost = metric(&stats, "profilerd_samples_lost_total");
        let copied = percent(metric(&stats, "profilerd_stack_copies_total"), metric(&stats, "profilerd_samples_total"));
        table += &format!(
            "| {} | {} | {lost} | {} | {copied} | {} |\n",
            workload.name,
            ours.samples,
            ours.cells(),
            perf.cells()
        );
    }
    print!("{table}");
    Ok(())
}

#[derive(Default)]
struct Tally {
    cpu_seconds: f64,
    samples: u32,
    /// The samples that have a user stack, or should have: a process has none while it executes another or exits.
    user_stacks: u32,
    rooted: u32,
}

impl Tally {
    /// Counts a stack by the names of its user frames, outermost first.
    fn add<'a>(&mut self, user_frames: impl Iterator<Item = &'a str>, count: u32) {
        let outermost: Vec<_> = user_frames.take(ROOT_DEPTH).collect();
        self.samples += count;
        self.user_stacks += if outermost.is_empty() { 0 } else { count };
        self.rooted += if outermost.into_iter().any(is_root) { count } else { 0 };
    }

    fn cells(&self) -> String {
        let delivered = percent(self.samples.into(), self.cpu_seconds * f64::from(RATE_HZ));
        format!("{delivered} | {}", percent(self.rooted.into(), self.user_stacks.into()))
    }
}

fn is_root(frame: &str) -> bool {
    frame.split('@').next().is_some_and(|unversioned| ROOTS.contains(&unversioned))
}

fn record(workload: &Prepared, profilerd: &Path) -> Result<Tally> {
    let mut record = workload.command();
    record.arg(profilerd).args(format!("record --frequency {RATE_HZ} --stats stats -o stacks.folded --").split(' '));
    let mut tally = Tally { cpu_seconds: workload.run_under(&mut record)?, ..Tally::default() };
    for line in workload.read("stacks.folded")?.lines() {
        let (stack, count) = line.rsplit_once(' ').context("a folded line ends in a count")?;
        // `[truncated]` stays in as a frame like any other, so that it cannot count in our favour.
        let frames = stack.split(';').skip(1).filter(|frame| !frame.ends_with("_[k]") && !frame.ends_with("_[i]"));
        tally.add(frames, count.parse()?);
    }
    Ok(tally)
}

fn record_with_perf(workload: &Prepared) -> Result<Tally> {
    // The largest stack copy that perf allows, and a ring with room for it.
    let line = format!(
        "perf record --quiet --no-buildid-cache -e cpu-clock -F {RATE_HZ} -m 32M --call-graph dwarf,65528 -o perf.data --"
    );
    let mut tally =
        Tally { cpu_seconds: workload.run_under(workload.command().args(line.split(' ')))?, ..Tally::default() };
    let script = "perf script -i perf.data -F comm,ip,sym --no-inline --max-stack 1024";
    for sample in
        workload.command().args(script.split(' ')).read()?.split("\n\n").filter(|text| !text.trim().is_empty())
    {
        // After the comm, a line of address and name for each frame, innermost first.
        let frames = sample.lines().rev().filter_map(|line| line.strip_prefix('\t')?.trim_start().split_once(' '));
        let in_kernel = |address: &str| address.len() == 16 && address.starts_with("ffff");
        tally.add(frames.filter(|(address, _)| !in_kernel(address)).map(|(_, name)| name), 1);
    }
    Ok(tally)
}

/// The sum of a metric's series in OpenMetrics text.
fn metric(text: &str, name: &str) -> f64 {
    let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * part / whole)
}
