//! Pauses of a virtual machine and compaction of its memory, which must not be blamed on the profiler.
//!
//! A paused CPU has no ticks and ends no waits, yet the kernel may charge the pause to the running thread. perf misses
//! the same samples. A busy host pauses a CPU for as much as 100 ms at a time.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{fs, thread};

const ATTEMPTS: u32 = 3;
/// A shorter pause is within every test's tolerance.
const DISTURBING_SECONDS: f64 = 0.05;
const DISTURBING_PAGES: f64 = 1000.0;
const PAGES_IN_HUGE_PAGE: f64 = 512.0;

/// How long the hypervisor has kept this machine's CPUs from running, summed over them.
pub(crate) fn stolen_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: f64 = stat.split_whitespace().nth(8).expect("a column for steal time").parse().unwrap();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

/// Runs a test that compares amounts of time or of samples. If it fails and the machine was paused meanwhile, it is run
/// again, twice at most. It is only for such tests: in others it could hide a race.
pub fn measure_again_if_paused(test: impl Fn()) {
    measure_again_if_disturbed(stolen_seconds, DISTURBING_SECONDS, "s of steal time", test);
}

/// The same for a test of resident memory. A page loses its sample when the kernel moves it, by compaction or into a
/// huge page.
pub fn measure_again_if_pages_moved(test: impl Fn()) {
    let moved_pages = || {
        let counters = fs::read_to_string("/proc/vmstat").unwrap();
        let counter = |name| counters.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap_or(0.0);
        counter("pgmigrate_success ") + counter("thp_collapse_alloc ") * PAGES_IN_HUGE_PAGE
    };
    measure_again_if_disturbed(moved_pages, DISTURBING_PAGES, "pages moved", test);
}

fn measure_again_if_disturbed(counter: impl Fn() -> f64, least: f64, unit: &str, test: impl Fn()) {
    for _ in 1..ATTEMPTS {
        let before = counter();
        let Err(failure) = catch_unwind(AssertUnwindSafe(&test)) else { return };
        let increase = counter() - before;
        if increase < least {
            resume_unwind(failure);
        }
        // Not `eprintln`, whose output is shown only if the test fails.
        let name = thread::current().name().unwrap_or("a test").to_owned();
        let _ = writeln!(io::stderr(), "{name} failed with {increase:.2} {unit}, and is run again");
    }
    test();
}
