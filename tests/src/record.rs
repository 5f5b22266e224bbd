//! Runs `profilerd record` on a script, and compares the result with the kernel's CPU accounting.

use std::ops::{Deref, RangeInclusive};
use std::sync::Mutex;

use crate::pauses::stolen_seconds;
use crate::{Folded, Outcome, Scratch, profilerd_path};

/// The rates of [`Scratch::record`], unless its arguments give another. Each is locked while a recording uses it.
///
/// Two profilers at one rate keep their phase. If the ticks of the first wake its daemon, those of the second may all
/// hit that daemon, and miss the program that shares its CPU. Other tests use 997 Hz, so that is not among these.
static RATES_HZ: [Mutex<u32>; 4] = [Mutex::new(1021), Mutex::new(977), Mutex::new(1049), Mutex::new(953)];

/// The allowed ratio of samples to expected samples. It can exceed 1 because ticks also hit time that a hypervisor or
/// an interrupt took from the process, which is not charged to it. That matters in a one-second recording, so
/// `basic.rs` also checks a long one to within 3%.
const DELIVERED: RangeInclusive<f64> = 0.9..=1.15;

/// The result of a recording. It dereferences to the profile.
pub struct Recording {
    pub folded: Folded,
    /// The CPU time that the kernel charged to the script and its descendants.
    pub cpu_seconds: f64,
    rate_hz: f64,
    /// The machine's steal time during the recording.
    stolen_seconds: f64,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    /// Runs `profilerd record ARGS -- bash SCRIPT` at about 1 kHz. It must succeed.
    #[track_caller]
    pub fn record(&self, args: &[&str], script: &str) -> Recording {
        self.record_script(args, script, &[])
    }

    /// Records a script that runs `interpreter`. The command names it, so that its walker is loaded before the script
    /// starts. Otherwise the share of whole stacks depends on how long the kernel's verifier takes.
    #[track_caller]
    pub fn record_interpreter(&self, interpreter: &str, script: &str) -> Recording {
        self.record_script(&[], script, &[interpreter])
    }

    #[track_caller]
    fn record_script(&self, args: &[&str], script: &str, script_args: &[&str]) -> Recording {
        self.write("workload.sh", format!("set -e\n{script}\nLC_ALL=C\ntimes > workload.times\n"));
        let reserved_rate = RATES_HZ.iter().find_map(|rate| rate.try_lock().ok());
        // More tests at once mean enough CPUs for each daemon to have its own.
        let rate_hz = reserved_rate.as_deref().copied().unwrap_or(1009);
        let mut record = self.command(profilerd_path());
        record.env("PROFILERD_FREQUENCY", rate_hz.to_string()).args(["record", "-o", "workload.folded"]).args(args);
        record.args(["--", "bash", "workload.sh"]).args(script_args);
        let stolen_before = stolen_seconds();
        let Outcome { status, stdout, stderr } = Outcome::of(&mut record);
        let stolen_seconds = stolen_seconds() - stolen_before;
        drop(reserved_rate);
        assert!(status.success(), "recording `{script}` ended with {status}\n{stdout}{stderr}");
        // Shown if the test fails: the summary says why stacks were truncated.
        print!("{stderr}");
        let cpu_seconds = self.read("workload.times").split_whitespace().map(seconds).sum();
        let folded = Folded::parse(&self.read("workload.folded"));
        Recording { folded, cpu_seconds, rate_hz: rate_hz.into(), stolen_seconds, stdout, stderr }
    }
}

/// Reads bash's `1m2.345s`.
fn seconds(time: &str) -> f64 {
    let (minutes, seconds) = time.trim_end_matches('s').split_once('m').expect("a time has minutes");
    60.0 * minutes.parse::<f64>().unwrap() + seconds.parse::<f64>().unwrap()
}

impl Recording {
    #[track_caller]
    pub fn assert_delivered(&self) {
        self.assert_delivered_within(DELIVERED);
    }

    /// Checks the ratio of the profile's samples to those expected from the CPU time, and that none was lost.
    ///
    /// The lower bound leaves out the steal time, which has no ticks but may be charged.
    #[track_caller]
    pub fn assert_delivered_within(&self, ratio: RangeInclusive<f64>) {
        let (total, rate, charged, stolen) = (self.total(), self.rate_hz, self.cpu_seconds, self.stolen_seconds);
        let allowed_seconds = ratio.start() * (charged - stolen)..=ratio.end() * charged;
        let figures =
            format!("{total} samples at {rate} Hz for {charged:.3} s of CPU, with {stolen:.2} s of steal time");
        println!("{figures}");
        assert!(allowed_seconds.contains(&(total as f64 / rate)), "{figures}\n{}", self.stderr);
        assert!(self.stderr.contains(", 0 lost."), "{}", self.stderr);
    }

    /// The share of samples that may have come while the hypervisor had paused the profiler's CPU. A test that needs a
    /// quick response allows for them. It is capped, so that the test still asserts something on a starved machine.
    pub fn stolen_share(&self) -> f64 {
        (self.stolen_seconds / self.cpu_seconds).min(0.2)
    }

    /// Asserts that a chain has the samples of `seconds` of CPU. Unlike a share, this does not depend on what else the
    /// script costs on this machine, such as starting processes. All the steal time may have been the chain's.
    #[track_caller]
    pub fn assert_seconds(&self, chain: &str, seconds: f64) {
        let fewest_samples = (DELIVERED.start() * seconds - self.stolen_seconds).max(seconds / 4.0) * self.rate_hz;
        self.assert_share(chain, fewest_samples / self.total() as f64);
    }
}

impl Deref for Recording {
    type Target = Folded;

    fn deref(&self) -> &Folded {
        &self.folded
    }
}
