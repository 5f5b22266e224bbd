//! Measures recordings from a cold start. The profilers take turns, so that changes in the machine's speed affect all
//! of them equally.

use anyhow::Result;

use super::Args;
use crate::measure::is_wanted;
use crate::measure::prepared::{Measured, Prepared};
use crate::measure::profilers::{Kit, Profiler};
use crate::measure::table::{self, Runs};
use crate::measure::tally::Tally;
use crate::measure::workloads::{CROWD, IDLE, TIMED};

const PROFILERS: [Profiler; 5] =
    [Profiler::Profilerd, Profiler::PerfFramePointers, Profiler::PerfDwarf, Profiler::Bpftrace, Profiler::BareWalk];

pub type Recording = (Measured, Tally);

/// Makes `runs` recordings for each of `variants`, taking the variants in turn.
pub fn interleave<T: Copy>(
    variants: &[T],
    runs: usize,
    record: impl Fn(T) -> Result<Recording>,
) -> Result<Vec<Vec<Recording>>> {
    let mut recordings: Vec<_> = variants.iter().map(|_| Vec::new()).collect();
    for _ in 0..runs {
        for (variant, own) in variants.iter().zip(&mut recordings) {
            own.push(record(*variant)?);
        }
    }
    Ok(recordings)
}

pub fn bpf_micros((run, tally): &Recording) -> f64 {
    Some(1e6 * run.cost.bpf_seconds / tally.samples).filter(|micros| *micros > 0.0).unwrap_or(f64::NAN)
}

pub fn frames((_, tally): &Recording) -> f64 {
    tally.user_frames / tally.user_stacks
}

/// Prints a row for each profiler at each rate.
fn compare(kit: &Kit, args: &Args, workload: &Prepared, rates: &[u32], runs: usize, title: &str) -> Result<()> {
    let profilers = || PROFILERS.into_iter().filter(|profiler| is_wanted(&args.profiler, profiler.name()));
    let at_each_rate = rates.iter().flat_map(|rate| profilers().map(|profiler| (profiler, *rate)));
    let variants: Vec<_> = [(Profiler::None, 0)].into_iter().chain(at_each_rate).collect();
    let recordings = interleave(&variants, runs, |(profiler, rate)| kit.measure(profiler, rate, workload))?;
    let alone = Runs::of(&recordings[0], |(run, _)| run.work_seconds);
    let names =
        "Profiler|Hz|Samples|Frames|Rooted %|Named %|BPF µs|Ratio|CPU s|Ratio|MiB|With files|Slowdown %|Start ms";
    table::head(&format!("{title}: {} s alone", alone.spread(2)), 1, &names.split('|').collect::<Vec<_>>());
    for ((profiler, rate), own) in variants.iter().zip(&recordings).skip(1) {
        let ours = variants.iter().position(|it| *it == (Profiler::Profilerd, *rate) && it.0 != *profiler);
        let ours = ours.map_or(&[][..], |index| &recordings[index]);
        let busy_bpf_micros = |it: &Recording| if it.1.samples > 100.0 { bpf_micros(it) } else { f64::NAN };
        table::row(&[
            profiler.name().into(),
            rate.to_string(),
            Runs::of(own, |(_, tally)| tally.samples).plain(0),
            Runs::of(own, frames).plain(1),
            Runs::of(own, |(_, tally)| 100.0 * tally.rooted / tally.user_stacks).plain(1),
            Runs::of(own, |(_, tally)| 100.0 * tally.named_frames / tally.user_frames).plain(0),
            Runs::of(own, busy_bpf_micros).spread(1),
            table::ratio(ours, own, busy_bpf_micros),
            Runs::of(own, |(run, _)| run.cost.cpu_seconds).spread(2),
            table::ratio(ours, own, |(run, _)| run.cost.cpu_seconds),
            Runs::of(own, |(run, _)| run.cost.peak.own_mib).plain(0),
            Runs::of(own, |(run, _)| run.cost.peak.all_mib).plain(0),
            Runs::of(own, |(run, _)| 100.0 * (run.work_seconds / alone.median() - 1.0)).spread(1),
            Runs::of(own, |(run, _)| 1e3 * run.wait_seconds).spread(0),
        ]);
    }
    Ok(())
}

pub fn programs(kit: &Kit, args: &Args) -> Result<()> {
    for workload in TIMED.iter().filter(|workload| is_wanted(&args.program, workload.name)) {
        let seconds = if workload.name == IDLE.name { 2 } else { 10 };
        compare(kit, args, &workload.prepare(seconds)?, &args.rate, args.runs, workload.name)?;
    }
    Ok(())
}

pub fn forks(kit: &Kit, args: &Args) -> Result<()> {
    let workload = IDLE.prepare(0)?;
    workload.set_subject("for ((i = 0; i < 1000; i++)); do /bin/true; done")?;
    compare(kit, args, &workload, &[97], 3 * args.runs, "1,000 times /bin/true")
}

/// Compares our whole eBPF program, on code without frame pointers, with the kernel's bare walk on the same code built
/// with frame pointers.
pub fn depths(kit: &Kit, args: &Args) -> Result<()> {
    let names = ["Depth", "profilerd: frames", "BPF µs", "Bare walk: frames", "BPF µs", "Ratio"];
    table::head("BPF time for a sample, at 997 Hz", 0, &names);
    let (workload, cpus) = (CROWD.prepare(0)?, std::thread::available_parallelism()?);
    for depth in [15, 35, 100] {
        let variants = [(Profiler::Profilerd, "crowd"), (Profiler::BareWalk, "crowd-fp")];
        let recordings = interleave(&variants, args.runs, |(profiler, program)| {
            // Every CPU is busy, so that the BPF time includes no idle ticks.
            workload.set_subject(&format!("./{program} {cpus} 100 {depth} {cpus} 4"))?;
            kit.measure(profiler, 997, &workload)
        })?;
        let [ours, bare] = [0, 1].map(|index| Runs::of(&recordings[index], bpf_micros));
        let [our_frames, bare_frames] = [0, 1].map(|index| Runs::of(&recordings[index], frames).plain(1));
        let ratio = table::ratio(&recordings[0], &recordings[1], bpf_micros);
        table::row(&[depth.to_string(), our_frames, ours.spread(2), bare_frames, bare.spread(2), ratio]);
    }
    Ok(())
}

/// Compares the eBPF programs for old kernels with the usual ones, on this kernel.
pub fn legacy(kit: &Kit, args: &Args) -> Result<()> {
    let names = ["Program", "Frames", "Modern: BPF µs", "Start ms", "Legacy: BPF µs", "Start ms", "Ratio"];
    table::head("BPF time for a sample, at 997 Hz", 1, &names);
    let (workload, cpus) = (CROWD.prepare(0)?, std::thread::available_parallelism()?);
    // Every CPU is busy, so that the BPF time includes no idle ticks.
    let on_each_cpu = |script| format!("for _ in $(seq {cpus}); do {script} & done; wait");
    let crowds = [15, 100, 1000].map(|depth| ("native", format!("./crowd {cpus} 100 {depth} {cpus} 4")));
    let others = [
        ("Python", on_each_cpu("python3 $PROGRAMS/runtimes/workload.py 10")),
        ("short-lived", on_each_cpu("for _ in $(seq 3000); do /bin/true; done")),
    ];
    for (name, subject) in crowds.into_iter().chain(others) {
        workload.set_subject(&subject)?;
        let variants = [Profiler::Profilerd, Profiler::ProfilerdLegacy];
        let recordings = interleave(&variants, args.runs, |profiler| kit.measure(profiler, 997, &workload))?;
        let [modern, legacy] = [0, 1].map(|index| Runs::of(&recordings[index], bpf_micros));
        let start = |index: usize| Runs::of(&recordings[index], |(run, _)| 1e3 * run.wait_seconds).plain(0);
        let depth = Runs::of(&recordings[0], frames).plain(0);
        table::row(&[
            name.into(),
            depth,
            modern.spread(2),
            start(0),
            legacy.spread(2),
            start(1),
            table::ratio(&recordings[1], &recordings[0], bpf_micros),
        ]);
    }
    Ok(())
}
