//! `--memory heap` on Go, compared with the program's own profile.

use std::collections::BTreeMap;

use profiler_tests::{Daemon, Scratch, wait_until};

use super::{assert_leak_is_found, record};

#[test]
fn a_leak_is_found_as_the_program_exits() {
    let scratch = Scratch::new();
    for flags in ["", "-ldflags=-s -buildmode=pie"] {
        scratch.sh(&format!("go build {flags} -o app $PROGRAMS/memory/goleak/main.go"));
        let held = record(&scratch, "--memory heap -- ./app").0;
        assert_leak_is_found(&held, "runtime.main > main.main > main.leak > main.block > $", "main.churn");
    }
}

#[test]
fn the_daemon_has_the_figures_of_the_programs_own_profile() {
    let scratch = Scratch::new();
    scratch.sh("go build -ldflags=-s -o app $PROGRAMS/memory/goleak/main.go; touch address");
    let daemon = Daemon::builder(&scratch).args(&["--memory", "heap"]).start();
    let _program = daemon.spawn("exec ./app address");
    wait_until("the program's server", || !scratch.read("address").is_empty());
    daemon.wait_rounds(3);
    let ours = daemon.url("/api/v1/profile?type=heap&format=pprof");
    scratch
        .sh(&format!("curl -sf '{ours}' -o ours.pb.gz; curl -sf http://$(cat address)/debug/pprof/heap -o own.pb.gz"));
    for value in ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"] {
        let costs = |file| -> BTreeMap<String, [String; 2]> {
            let flags = format!("-top -symbolize=none -nodefraction=0 -unit=B -sample_index={value}");
            let table = scratch.sh(&format!("go tool pprof {flags} {file}"));
            let rows = table.lines().skip_while(|line| !line.contains("flat%")).skip(1);
            let rows = rows.map(|row| row.split_whitespace().collect::<Vec<_>>());
            rows.map(|words| (words[5].into(), [words[0].into(), words[3].into()])).collect()
        };
        let (mut ours, own) = (costs("ours.pb.gz"), costs("own.pb.gz"));
        // Go leaves out the root that all goroutines share.
        ours.remove("runtime.goexit");
        assert!(own.contains_key("main.leak"), "{own:?}");
        assert_eq!(ours, own, "{value}");
    }
}

#[test]
fn a_program_that_takes_no_samples_gets_a_hint() {
    let scratch = Scratch::new();
    scratch.sh("go build -o app $PROGRAMS/stuck/gomutex/main.go");
    let (_, outcome) = record(&scratch, "--memory heap --duration 1s -- ./app");
    assert!(outcome.stderr.contains("have it import runtime/pprof"), "{}", outcome.stderr);
}
