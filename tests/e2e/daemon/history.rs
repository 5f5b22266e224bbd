//! The history of a real daemon, through restarts, kills, a full disk and damage.

use std::fs;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use profiler_tests::{Daemon, Namespace, Scratch, Signal};
use regex::Regex;

const STORED: &str = "profilerd_history_rounds_stored_total";
/// For tests that count samples. A program that shares its CPU gets a random share of the ticks, and more ticks make
/// that share steadier.
const STEADY_COUNTS: &str = "frequency = 499\ncpu_ceiling_percent = 0";

fn programs() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("for name in before after; do gcc -O2 -w -DHOT=hot_$name $PROGRAMS/chain.c -o $name; done");
    scratch
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn wait_stored(daemon: &Daemon, rounds: u32) {
    let goal = daemon.metric(STORED) + f64::from(rounds);
    daemon.wait_until("rounds to be stored", |daemon| daemon.metric(STORED) >= goal);
}

fn second_daemon(scratch: &Scratch) -> profiler_tests::Outcome {
    scratch.profilerd(&["run", "--listen", "127.0.0.1:0", "--data-dir", "data", "--", "true"])
}

#[test]
fn ranges_differences_labels_and_the_timeline_tell_what_ran_when() {
    let scratch = programs();
    let daemon = Daemon::builder(&scratch).config(STEADY_COUNTS).start();
    let [before, after] = ["before", "after"].map(|program| {
        let from = now();
        daemon.sh(&format!("./{program} 1000"));
        let range = (from, now());
        wait_stored(&daemon, 3);
        range
    });
    let first = daemon.profile(&format!("from={}&to={}", before.0, before.1));
    assert!((360..670).contains(&first.count("main > outer > middle > hot_before")), "{first}");
    first.assert_absent("hot_after");

    let ranges = format!("from={}&to={}&base_from={}&base_to={}", after.0, after.1, before.0, before.1);
    let diff = daemon.get(&format!("/api/v1/diff?{ranges}")).ok().text();
    assert!(Regex::new(r"hot_after 0 [1-9]").unwrap().is_match(&diff), "{diff}");
    assert!(Regex::new(r"hot_before [1-9]\d* 0\n").unwrap().is_match(&diff), "{diff}");

    let labels = daemon.get(r#"/api/v1/labels?match={comm=~"before|after"}"#).ok().json();
    assert_eq!(labels["labels"]["comm"], serde_json::json!(["after", "before"]));
    let timeline =
        daemon.get(r#"/api/v1/timeline?from=now-10m&step=1s&group_by=comm&match={comm="after"}"#).ok().json();
    let cpu_seconds: f64 =
        timeline["series"][0]["values"].as_array().unwrap().iter().filter_map(|it| it.as_f64()).sum();
    assert!((0.7..1.3).contains(&cpu_seconds), "{timeline}");

    let url = daemon.url(&format!("/api/v1/profile?format=pprof&from={}&to={}", before.0, before.1));
    let raw = scratch.sh(&format!("PPROF_TMPDIR=. go tool pprof -symbolize=none -raw '{url}'"));
    let build_id = scratch.sh("readelf -n before | sed -n 's/.*Build ID: //p'");
    assert!(raw.contains("hot_before") && raw.contains(build_id.trim()), "{raw}");
}

#[test]
fn sigterm_finishes_the_round_and_stores_it() {
    let scratch = programs();
    let mut daemon = Daemon::builder(&scratch).args(&["--interval", "1h"]).config(STEADY_COUNTS).start();
    daemon.sh("./before 1000");
    assert!(daemon.stop().success());
    let stored = Daemon::start(&scratch).profile("from=now-1h");
    assert!(stored.count("middle > hot_before") >= 310, "{stored}");
}

/// The history's own tests kill a writer fifty times in the middle of its roll-ups.
fn kill_repeatedly(kills: usize) {
    let (scratch, namespace) = (programs(), Arc::new(Namespace::new()));
    let _busy = namespace.spawn(&scratch, "exec ./before 6000000");
    let start = || {
        let builder = Daemon::builder(&scratch).namespace(&namespace).args(&["--interval", "100ms"]);
        builder.env("PROFILERD_LOG", "info,profiler_daemon::history=debug").start()
    };
    let stored = Regex::new(r"stored a round start_nanos=(\d+) end_nanos=(\d+) samples=(\d+)\n").unwrap();
    let (mut random, mut rounds) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..kills {
        let mut daemon = start();
        wait_stored(&daemon, 1);
        thread::sleep(Duration::from_millis(random.u64(..400)));
        daemon.signal(Signal::KILL);
        daemon.process.wait();
        let log = daemon.log();
        rounds.extend(stored.captures_iter(&log).map(|line| line.extract().1.map(|it| it.parse::<u64>().unwrap())));
    }
    assert!(rounds.len() >= kills);
    let daemon = start();
    for [start, end, samples] in rounds {
        let middle = start.midpoint(end);
        let moment = format!("{}.{:09}", middle / 1_000_000_000, middle % 1_000_000_000);
        let reply = daemon.get(&format!("/api/v1/profile?from={moment}&to={moment}")).ok();
        let recorded: f64 = reply.header("x-profilerd-recorded-seconds").unwrap().parse().unwrap();
        assert!((recorded - (end - start) as f64 / 1e9).abs() < 0.001, "{recorded} s are stored for {start} to {end}");
        assert_eq!(profiler_tests::Folded::parse(&reply.text()).total(), samples);
    }
    assert_eq!(daemon.metric("profilerd_history_databases_set_aside_total"), 0.0);
}

#[test]
fn a_killed_daemon_keeps_every_round_that_it_reported() {
    kill_repeatedly(if cfg!(feature = "full") { 50 } else { 5 });
}

#[test]
fn on_a_full_disk_sampling_goes_on_and_storing_resumes() {
    let (scratch, namespace) = (programs(), Arc::new(Namespace::new()));
    let fill = "! cat /dev/zero >> data/filler 2> /dev/null";
    namespace.spawn(&scratch, &format!("mkdir data; mount -t tmpfs -o size=8m none data; {fill}")).wait();
    let daemon = Daemon::builder(&scratch).namespace(&namespace).args(&["--interval", "300ms"]).start();
    let _busy = daemon.spawn("exec ./before 600000");

    let names_the_disk = Regex::new("(stored|written).*(is full|No space|I/O error)").unwrap();
    // Full from the start, and then once more with the database open.
    for _ in 0..2 {
        let dropped = daemon.metric("profilerd_history_rounds_dropped_total");
        daemon.wait_until("writes to fail", |daemon| {
            let metrics = daemon.metrics();
            metrics.sum("profilerd_history_failing") == 1.0
                && metrics.sum("profilerd_history_rounds_dropped_total") > dropped
        });
        daemon.wait_until("a round with samples", |daemon| daemon.profile("").count("hot_before") > 0);
        daemon.get("/healthz").ok();
        let recent = daemon.get("/api/v1/profile?format=json&from=now-1s").text();
        assert!(names_the_disk.is_match(&recent), "{recent}");

        daemon.sh("rm data/filler");
        let freed = now();
        wait_stored(&daemon, 4);
        assert_eq!(daemon.metrics().get("profilerd_history_failing"), Some(0.0));
        assert!(daemon.profile(&format!("from={freed}")).count("hot_before") > 0);
        daemon.sh(fill);
    }
    assert_eq!(daemon.metric("profilerd_history_databases_set_aside_total"), 0.0);
}

#[test]
fn a_daemon_that_starts_on_a_full_disk_reads_its_history() {
    let (scratch, namespace) = (programs(), Arc::new(Namespace::new()));
    let sh = |script: &str| assert!(namespace.spawn(&scratch, script).wait().success(), "{script}");
    sh("mkdir data; mount -t tmpfs -o size=8m,nr_inodes=16 none data");
    let start = || Daemon::builder(&scratch).namespace(&namespace).args(&["--interval", "200ms"]).start();
    let no_blocks = "! cat /dev/zero > data/filler 2> /dev/null";
    let no_inodes = "! touch data/filler-{1..16} 2> /dev/null";
    // A killed daemon leaves its last rounds in the log.
    for (signal, fill) in [(Signal::TERM, no_blocks), (Signal::KILL, no_blocks), (Signal::TERM, no_inodes)] {
        let (mut daemon, from) = (start(), now());
        daemon.sh("./before 200");
        wait_stored(&daemon, 2);
        let samples = |daemon: &Daemon| daemon.profile(&format!("from={from}")).count("hot_before");
        let stored = samples(&daemon);
        daemon.signal(signal);
        daemon.process.wait();
        sh(fill);

        let daemon = start();
        daemon.wait_until("a dropped round", |daemon| daemon.metric("profilerd_history_rounds_dropped_total") > 0.0);
        assert!(stored > 0 && samples(&daemon) == stored, "after {signal:?} and {fill}");
        sh("rm data/filler*");
        wait_stored(&daemon, 1);
        assert_eq!(samples(&daemon), stored);
    }
}

#[test]
fn a_deleted_data_directory_is_reported_and_begun_again() {
    let scratch = programs();
    let daemon = Daemon::builder(&scratch).args(&["--interval", "200ms"]).start();
    wait_stored(&daemon, 1);
    scratch.sh("mv data deleted; rm -r deleted");
    daemon.sh("./after 300");
    wait_stored(&daemon, 3);
    assert!(daemon.profile("from=now-1h").count("hot_after") > 0);
    assert_eq!(daemon.metrics().get("profilerd_history_databases_reopened_total"), Some(1.0));
    assert!(daemon.log().contains("history.db was deleted or emptied"));
    second_daemon(&scratch).assert_failure(1, &["in use by another profilerd"]);
}

#[test]
fn a_corrupt_database_is_set_aside_as_it_is() {
    let scratch = programs();
    let mut daemon = Daemon::start(&scratch);
    let damages = [
        "head -c 100 /dev/urandom | dd of=data/history.db conv=notrunc",
        "head -c 9000 /dev/urandom | dd of=data/history.db conv=notrunc bs=4096 seek=2",
        "truncate --size 10000 data/history.db",
        // Only reading the span can find this one.
        "sqlite3 data/history.db 'UPDATE stacks SET data = randomblob(50)'",
    ];
    for damage in damages {
        wait_stored(&daemon, 1);
        assert!(daemon.stop().success());
        scratch.sh(&format!("rm -f data/*.corrupt-*; {damage}"));
        let damaged = fs::read(scratch.join("data/history.db")).unwrap();

        daemon = Daemon::start(&scratch);
        daemon.wait_until("a new history", |daemon| daemon.get("/api/v1/profile?from=0").status == 200);
        assert_eq!(daemon.metric("profilerd_history_databases_set_aside_total"), 1.0, "{damage}");
        let aside = scratch.sh("ls data/history.db.corrupt-*Z");
        assert!(daemon.log().contains(aside.trim()));
        assert!(fs::read(scratch.join(aside.trim())).unwrap() == damaged, "{damage}");
    }
}

#[test]
fn a_second_daemon_and_a_newer_schema_are_refused() {
    let scratch = Scratch::new();
    let mut daemon = Daemon::start(&scratch);
    second_daemon(&scratch).assert_failure(1, &["in use by another profilerd", "--data-dir"]);
    wait_stored(&daemon, 1);
    assert!(daemon.stop().success());

    let state = "sha256sum data/*; stat -c '%n %y' data data/*";
    let before = scratch.sh(&format!("sqlite3 data/history.db 'PRAGMA user_version = 2'; {state}"));
    second_daemon(&scratch).assert_failure(1, &["newer release", "version 2", "Upgrade"]);
    assert_eq!(scratch.sh(state), before);
}

#[test]
fn with_the_history_off_nothing_is_written() {
    let scratch = Scratch::new();
    let daemon = Daemon::builder(&scratch).config("history.enabled = false").start();
    daemon.wait_rounds(1);
    daemon.get("/api/v1/profile").ok();
    assert!(daemon.get("/api/v1/profile?from=now-1m").text().contains("the history is off"));
    assert!(!scratch.join("data").exists());
}
