//! Runs a daemon at its default rate while processes, binaries and runtimes keep changing. It must lose no samples,
//! leak nothing and use no stale names.
//!
//! By default this is a short run. `cargo xtask soak` sets `SOAK_MINUTES`, which also tightens the limits on growth.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use profiler_tests::{Daemon, Folded, Scratch};

use super::runtimes::{Program, run_until_named};

/// At these rates, thirty minutes run 201,600 processes of 3,000 binaries.
const PROCESSES_PER_SECOND: usize = 112;
const BINARIES_PER_MINUTE: usize = 100;
/// How many binaries are in use at a time. New ones keep replacing them, so any leak per binary adds up.
const BINARIES_IN_USE: usize = 20;
/// How long a runtime's process lives, before one of the next runtime replaces it.
const RUNTIME_SECONDS: usize = 3;
const PLACEHOLDER: &str = "hot_XXXX";

const BUILD: &str = "gcc -O2 -DHOT=hot_XXXX -Wl,--build-id=0x686f745f58585858 $PROGRAMS/chain.c -o template
    gcc -O2 $PROGRAMS/crowd.c -o crowd
    gcc -O2 -shared -fPIC -DMS=5 -DHOT=hot_a $PROGRAMS/plugin.c -o a.so
    gcc -O2 -shared -fPIC -DMS=5 -DHOT=hot_b -DFRAME=40 $PROGRAMS/plugin.c -o b.so
    cp a.so libplugin.so; gcc -O2 $PROGRAMS/loader.c -L. -lplugin -Wl,-rpath,$PWD -o loader";

/// The placeholder is both the build ID and the name of the hot function, so each copy gets its own of each.
fn write_binaries(scratch: &Scratch, count: usize) {
    let template = fs::read(scratch.join("template")).unwrap();
    let placeholder = regex::bytes::Regex::new(PLACEHOLDER).unwrap();
    for index in 0..count {
        let copy = placeholder.replace_all(&template, format!("hot_{index:04}").as_bytes());
        let path = scratch.write(&format!("app{index:04}"), copy);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

#[derive(Clone, Copy)]
enum Gauge {
    HeapMib,
    Descriptors,
    KernelProcesses,
    KernelRules,
}

/// Reads each [`Gauge`], for the daemon and its helpers together.
fn read_gauges(daemon: &Daemon) -> [f64; 4] {
    let list = |folder: String| fs::read_dir(folder).into_iter().flatten().flatten();
    let pids = daemon.pids_with_helpers();
    let metrics = daemon.metrics();
    [
        daemon.process.heap_mib(),
        pids.iter().flat_map(|pid| list(format!("/proc/{pid}/fd"))).count() as f64,
        metrics.sum(r#"profilerd_bpf_map_entries{map="processes"}"#),
        metrics.sum(r#"profilerd_bpf_map_entries{map="rules"}"#),
    ]
}

fn median(readings: &[[f64; 4]], gauge: Gauge) -> f64 {
    let mut values: Vec<f64> = readings.iter().map(|reading| reading[gauge as usize]).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The share of the samples in the programs' own code whose stack is complete and correct. Asserts that no stack has a
/// function of another binary.
fn share_correct(profile: &Folded) -> f64 {
    let is_misnamed = |stack: &str| {
        let own = stack.strip_prefix("app").map(|rest| format!(";hot_{}", &rest[..4]));
        own.is_some_and(|own| stack.contains(";hot_") && !stack.contains(&own))
    };
    assert_eq!(profile.filter(is_misnamed).total(), 0);
    profile.assert_absent("run_a > ... > hot_b");
    profile.assert_absent("run_b > ... > hot_a");
    let own_code = profile.filter(|stack| {
        let leaf = stack.rsplit(';').next().unwrap();
        ["hot_", "burn", "app", "crowd+", "[unknown]"].iter().any(|start| leaf.starts_with(start))
            && (stack.starts_with("app") || stack.starts_with("crowd;"))
    });
    let correct = own_code.filter(|stack| {
        stack.contains(";_start;") && (stack.contains(";main;outer;middle;hot_") || stack.ends_with(";burn"))
    });
    assert!(own_code.total() > 50);
    correct.total() as f64 / own_code.total() as f64
}

#[test]
fn nothing_is_lost_and_nothing_grows() {
    let minutes = std::env::var("SOAK_MINUTES").ok().map(|minutes| minutes.parse::<usize>().unwrap());
    let (seconds, round_seconds, live) = minutes.map_or((30, 2, 200), |minutes| (60 * minutes, 15, 2000));
    let binaries = seconds * BINARIES_PER_MINUTE / 60;
    let scratch = Scratch::new();
    scratch.sh(BUILD);
    write_binaries(&scratch, binaries);
    let runtimes = Program::build_for_each_runtime(&scratch);

    // The CPU ceiling is off, because a lowered rate would make the test too easy.
    let config = |turn: usize| format!("cpu_ceiling_percent = 0\n[cache.pid]\nsize = {}", 200 + turn % 2 * 100);
    let daemon = Daemon::builder(&scratch).under(&["prlimit", "--nofile=256"]).config(&config(0));
    let mut daemon = daemon.args(&["--interval", &format!("{round_seconds}s")]).start();
    // A runtime's walker is loaded once and stays, which is not growth.
    let mut of_runtimes = run_until_named(&daemon, &runtimes);
    let mut long_lived = [format!("exec ./crowd {live} 300 20 1 86400 1000"), "exec ./loader forever".into()]
        .map(|script| daemon.spawn(&script));

    let (started, mut random, mut readings) = (Instant::now(), fastrand::Rng::with_seed(1), Vec::new());
    let mut first_share = None;
    let recent = format!("from=now-{}s", 4 * round_seconds);
    for second in 0..seconds {
        if second % RUNTIME_SECONDS == 0 {
            of_runtimes.clear();
            of_runtimes.push(runtimes[second / RUNTIME_SECONDS % runtimes.len()].start(&daemon));
        }
        let oldest = second * (binaries - BINARIES_IN_USE) / (seconds - 1);
        let run = |_| format!("./app{:04} 1\n", oldest + random.usize(..BINARIES_IN_USE));
        daemon.sh(&(0..PROCESSES_PER_SECOND).map(run).collect::<String>());
        readings.push(read_gauges(&daemon));
        if second >= 4 * round_seconds {
            let share = share_correct(&daemon.profile(&recent));
            first_share.get_or_insert(share);
            let routes = ["/debug/cache", "/api/v1/labels?from=now-5m", "/api/v1/profile?format=pprof"];
            daemon.get(routes[second % routes.len()]).ok();
        }
        if second % (2 * round_seconds) == 0 {
            daemon.reload(&config(second / (2 * round_seconds)));
        }
        std::thread::sleep(Duration::from_secs(second as u64 + 1).saturating_sub(started.elapsed()));
    }

    let (first_share, last_share) = (first_share.unwrap(), share_correct(&daemon.profile(&recent)));
    let metrics = daemon.metrics();
    let count = |series| metrics.sum(series);
    println!(
        "{:.0?}: {} short processes of {binaries} binaries, {live} live ones, {} of runtimes, {} reloads, \
         {} samples, {} lost",
        started.elapsed(),
        seconds * PROCESSES_PER_SECOND,
        seconds / RUNTIME_SECONDS,
        count("profilerd_config_reloads_total"),
        count("profilerd_samples_total"),
        count("profilerd_samples_lost_total"),
    );
    println!("complete and correct: {first_share:.4} at first, {last_share:.4} at last");
    // The first third is warm-up.
    let (middle, last) = readings[seconds / 3..].split_at(seconds / 3);
    let mut grown = Vec::new();
    for (gauge, name, slack) in [
        (Gauge::HeapMib, "heap, MiB", if minutes.is_some() { 1.0 } else { 2.0 }),
        (Gauge::Descriptors, "descriptors", 16.0),
        (Gauge::KernelProcesses, "processes in the kernel", if minutes.is_some() { 16.0 } else { live as f64 / 2.0 }),
        (Gauge::KernelRules, "rule pages in the kernel", if minutes.is_some() { 16.0 } else { 512.0 }),
    ] {
        let (before, after) = (median(middle, gauge), median(last, gauge));
        println!("{name}: {before:.1} in the middle third, {after:.1} in the last");
        grown.extend((after > before * 1.1 + slack).then_some(name));
    }
    assert!(grown.is_empty(), "these grew: {grown:?}");
    assert!(long_lived.iter_mut().all(|process| process.status().is_none()));
    for counter in ["profilerd_samples_lost_total", "profilerd_helper_restarts_total", "profilerd_detail_dropped_total"]
    {
        assert_eq!(count(counter), 0.0, "{counter}");
    }
    assert!(last_share >= 0.97 && last_share >= first_share - 0.02);
    if minutes.is_some() {
        let profile = daemon.profile("from=now-2m");
        let unnamed: Vec<_> = runtimes.iter().map(|it| it.chain).filter(|chain| profile.count(chain) == 0).collect();
        assert!(unnamed.is_empty(), "no longer named: {unnamed:?}");
    }
    assert!(daemon.stop().success());
}
