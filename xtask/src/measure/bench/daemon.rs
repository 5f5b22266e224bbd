//! Measures the cost of a daemon over whole rounds, after it has warmed up.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::Args;
use crate::measure::meter::{Cost, Meter, metric};
use crate::measure::prepared::Prepared;
use crate::measure::profilers::Kit;
use crate::measure::table::{self, percent};
use crate::measure::workloads::{CROWD, IDLE, REDIS, WEB_SERVICE};
use crate::shell::{Run, command};

const COLUMNS: &str = "Load|Hz|Samples/s|Lost|Detail dropped|Complete|Copied|BPF ms/s|User space ms/s|Of that, watching|Of the profiled CPU|MiB";

/// How to run and measure the daemon. The first `warm_rounds` are warm-up, and the next `rounds` are measured.
struct Scenario<'a> {
    config: &'a str,
    round_seconds: u32,
    warm_rounds: u32,
    rounds: u32,
}

impl Scenario<'_> {
    /// How long the workload must run, including time for it to start.
    fn seconds(&self) -> u32 {
        (self.warm_rounds + self.rounds) * self.round_seconds + 2
    }

    /// Prints a row, and returns the daemon's total CPU time in seconds, BPF included.
    fn run(&self, kit: &Kit, workload: &Prepared, load: &str) -> Result<f64> {
        let (mut meter, port) = (Meter::new()?, workload.spare_port);
        let (profilerd, cgroup) = (kit.profilerd.display(), workload.cgroup.path().display());
        let script = format!(
            "rm -rf data; echo '{}' > config.toml; exec '{profilerd}' run --config config.toml --interval {}s \
             --data-dir data --listen 127.0.0.1:{port} --cgroup '{cgroup}' 2> daemon.log",
            self.config, self.round_seconds
        );
        let mut daemon = workload.spawn(&script, &meter)?;
        let mut read_after = |seconds: u32| -> Result<(Cost, String, f64, f64)> {
            for _ in 0..seconds {
                thread::sleep(Duration::from_secs(1));
                meter.poll();
            }
            let metrics = command(&format!("curl -fsS --noproxy * http://127.0.0.1:{port}/metrics")).read();
            let metrics = metrics.with_context(|| workload.read("daemon.log").unwrap_or_default())?;
            Ok((meter.cost(), metrics, workload.cgroup.cpu_seconds(), meter.cgroup.thread_seconds("changes")))
        };
        let seconds = self.rounds * self.round_seconds;
        let (before, after) = thread::scope(|scope| -> Result<_> {
            let subject = scope.spawn(|| workload.run_alone());
            let readings = (read_after(self.warm_rounds * self.round_seconds + 1)?, read_after(seconds)?);
            subject.join().map_err(|_| anyhow!("the workload crashed"))??;
            Ok(readings)
        })?;
        drop(meter);
        daemon.wait()?;

        let (cost, seconds) = (after.0.since(before.0), f64::from(seconds));
        let increase = |series: &str| metric(&after.1, series) - metric(&before.1, series);
        let samples = increase("profilerd_samples_total");
        let if_busy = |cell: String| if samples > 100.0 { cell } else { String::new() };
        table::row(&[
            load.into(),
            metric(&after.1, "profilerd_sampling_frequency_hertz").to_string(),
            format!("{:.0}", samples / seconds),
            metric(&after.1, "profilerd_samples_lost_total").to_string(),
            increase("profilerd_detail_dropped_total").to_string(),
            if_busy(percent(increase(r#"profilerd_samples_total{outcome="complete"}"#), samples)),
            if_busy(percent(increase("profilerd_stack_copies_total"), samples)),
            format!("{:.2}", 1e3 * cost.bpf_seconds / seconds),
            format!("{:.2}", 1e3 * cost.cpu_seconds / seconds),
            percent(after.3 - before.3, cost.cpu_seconds),
            if_busy(format!("{:.2}%", 100.0 * cost.all_seconds() / (after.2 - before.2))),
            format!("{:.0}", cost.peak.own_mib),
        ]);
        Ok(cost.all_seconds())
    }
}

fn head(title: &str) {
    table::head(title, 1, &COLUMNS.split('|').collect::<Vec<_>>());
}

pub fn with_defaults(kit: &Kit, _: &Args) -> Result<()> {
    head("A warm daemon at its defaults");
    let scenario = Scenario { config: "", round_seconds: 15, warm_rounds: 2, rounds: 2 };
    [REDIS, IDLE].iter().try_for_each(|it| scenario.run(kit, &it.prepare(scenario.seconds())?, it.name).map(drop))
}

/// A rate below the default would show that the daemon has reached its CPU ceiling.
pub fn off_cpu(kit: &Kit, _: &Args) -> Result<()> {
    head("Off-CPU profiling, in rounds of 2 s");
    let scenario = Scenario { config: "off_cpu = true", round_seconds: 2, warm_rounds: 3, rounds: 15 };
    scenario.run(kit, &WEB_SERVICE.prepare(scenario.seconds())?, WEB_SERVICE.name).map(drop)
}

/// The rounds are short, so that the history fills and is searched for changes many times.
pub fn watching(kit: &Kit, _: &Args) -> Result<()> {
    head("Watching for changes");
    let (workload, scenario) =
        (CROWD.prepare(0)?, Scenario { config: "", round_seconds: 1, warm_rounds: 10, rounds: 180 });
    workload.set_subject(&format!("./crowd 100 1000 30 1 {}", scenario.seconds()))?;
    scenario.run(kit, &workload, "100 processes, 1,000 stacks, rounds of 1 s").map(drop)
}

pub fn scaling(kit: &Kit, _: &Args) -> Result<()> {
    head("Ten times the processes, the stacks and the rate");
    let (workload, cpus) = (CROWD.prepare(0)?, thread::available_parallelism()?);
    let mut costs = Vec::new();
    for (processes, stacks, rate) in [(100, 100, 499), (1000, 100, 499), (100, 1000, 499), (100, 100, 4990)] {
        let config = &format!("frequency = {rate}\ncpu_ceiling_percent = 0");
        let scenario = Scenario { config, round_seconds: 5, warm_rounds: 2, rounds: 2 };
        workload.set_subject(&format!("./crowd {processes} {stacks} 30 {cpus} {}", scenario.seconds()))?;
        costs.push(scenario.run(kit, &workload, &format!("{processes} processes, {stacks} stacks, {rate} Hz"))?);
    }
    let ratios: Vec<_> = costs[1..].iter().map(|cost| format!("{:.1}", cost / costs[0])).collect();
    println!("\nThe cost of the last three rows, relative to the first: {}", ratios.join(", "));
    Ok(())
}

/// Simulates the samples and processes of 256 busy cores at 97 Hz, by sampling this machine's few cores at a higher
/// rate. The rate includes a margin for the ticks that hit the daemon, which is out of scope.
pub fn large_host(kit: &Kit, _: &Args) -> Result<()> {
    head("The load of a 256-core host");
    let (workload, cpus) = (CROWD.prepare(0)?, thread::available_parallelism()?);
    for budget in ["256MiB", "1GiB"] {
        let config = &format!("frequency = {}\ncpu_ceiling_percent = 0\nmemory_budget = \"{budget}\"", 31_000 / cpus);
        let scenario = Scenario { config, round_seconds: 15, warm_rounds: 1, rounds: 2 };
        workload.set_subject(&format!("./crowd 5000 1000 30 {cpus} {}", scenario.seconds()))?;
        scenario.run(kit, &workload, &format!("5,000 processes, 1,000 stacks, {budget}"))?;
    }
    Ok(())
}
