//! The memory profiles, compared with what the programs are known to hold and with other tools.

mod go;
mod heap;
mod resident;

use profiler_tests::{Folded, Outcome, Scratch};

const MIB: f64 = (1 << 20) as f64;

/// Runs `profilerd record ARGS`. The command is run directly, since a shell's child would get its probes late.
#[track_caller]
fn record(scratch: &Scratch, args: &str) -> (Folded, Outcome) {
    let outcome = scratch.try_sh(&format!("$PROFILER record -o held.folded {args}"));
    assert!(outcome.status.success(), "{outcome:#?}");
    print!("{}", outcome.stderr);
    (Folded::parse(&scratch.read("held.folded")), outcome)
}

#[track_caller]
fn assert_mib(profile: &Folded, chain: &str, mib: f64, tolerance: f64) {
    let found = profile.count(chain) as f64 / MIB;
    println!("{chain}: {found:.1} MiB of {mib}");
    assert!((found / mib - 1.0).abs() <= tolerance, "{chain}: {found:.1} MiB, not {mib}\n{profile}");
}

/// For the programs called `leak`.
#[track_caller]
fn assert_leak_is_found(profile: &Folded, leak: &str, churn: &str) {
    assert_mib(&profile.filter(|stack| !stack.contains("[truncated]")), leak, 200.0, 0.15);
    println!("{churn}: {:.3} of the total", profile.share(churn));
    assert!(profile.share(churn) < 0.1, "{profile}");
}

#[test]
fn a_recording_has_one_type_and_knows_its_values() {
    let scratch = Scratch::new();
    let refused =
        |args: &str, words| scratch.try_sh(&format!("$PROFILER record {args} -- true")).assert_failure(2, words);
    refused("--memory resident,heap", &["--memory resident", "--memory heap"]);
    refused("--memory heap --off-cpu", &["--off-cpu", "--memory heap"]);
    refused("--memory rss", &["resident", "heap"]);
    refused("--memory resident --sample-type alloc_space", &["resident_space"]);
}
