//! `--memory resident`.

use std::sync::Arc;

use profiler_tests::{
    Child, Daemon, Namespace, Scratch, Signal, measure_again_if_pages_moved, unix_seconds, wait_until,
};

use super::{MIB, assert_leak_is_found, assert_mib, record};

#[track_caller]
fn assert_leak_of(scratch: &Scratch, command: &str, leak: &str, churn: &str) {
    measure_again_if_pages_moved(|| {
        assert_leak_is_found(&record(scratch, &format!("--memory resident -- {command}")).0, leak, churn);
    });
}

#[test]
fn a_leak_in_c() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/memory/leak.c -o app");
    assert_leak_of(&scratch, "./app", "main > leak", "churn");
}

#[test]
fn a_leak_in_python() {
    assert_leak_of(&Scratch::new(), "/usr/bin/python3 $PROGRAMS/memory/leak.py", r"leak \(.*\)", r"churn \(.*\)");
}

#[test]
fn a_leak_in_node() {
    assert_leak_of(&Scratch::new(), "node --expose-gc $PROGRAMS/memory/leak.js", "leak", "churn");
}

#[test]
fn a_leak_in_ruby() {
    let command = "/usr/bin/ruby $PROGRAMS/memory/leak.rb";
    assert_leak_of(&Scratch::new(), command, r"Object#leak \(.*\)", r"Object#churn \(.*\)");
}

fn anonymous_bytes(process: &Child) -> f64 {
    let status = process.proc_file("status");
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0
}

#[test]
fn pages_are_followed_however_they_come_and_go() {
    measure_again_if_pages_moved(|| {
        let scratch = Scratch::new();
        scratch.sh("gcc -O2 $PROGRAMS/memory/pages.c -o pages; touch out");
        let namespace = Arc::new(Namespace::new());
        let program = namespace.spawn(&scratch, "exec ./pages > out");
        wait_until("the program's start", || scratch.read("out").contains("ready"));
        let config = format!("memory = 'Resident'\ncpu_ceiling_percent = 0\npid = [{}]", program.inner_pid());
        let daemon = Daemon::builder(&scratch).namespace(&namespace).config(&config).start();
        daemon.wait_rounds(2);
        let before = unix_seconds();
        daemon.wait_rounds(2);
        program.signal(Signal::USR1);
        wait_until("the program's work", || scratch.read("out").contains("done"));
        daemon.wait_rounds(3);
        let after = unix_seconds();
        daemon.wait_rounds(3);

        let held = daemon.profile("type=resident");
        for function in ["touched", "populated", "huge", "filled_by_read", "moved", "half_unmapped", "touched_again"] {
            assert_mib(&held, &format!("main > {function}"), 64.0, 0.2);
        }
        assert_mib(&held, r"^ > \[before profiling\] > $", 64.0, 0.2);
        for function in ["advised_away", "page_cache"] {
            assert!(held.count(function) as f64 <= 2.0 * MIB, "{}", held.holding(function));
        }
        let kernels = anonymous_bytes(&program);
        println!("{} bytes, where RssAnon has {kernels}", held.total());
        assert!((held.total() as f64 / kernels - 1.0).abs() < 0.01, "{held}");
        let gauge = daemon.metrics().sum("profilerd_service_memory_bytes");
        assert!((gauge / kernels - 1.0).abs() < 0.01, "{gauge}");

        let average = daemon.profile(&format!("type=resident&from={after}")).total() as f64;
        assert!((average / kernels - 1.0).abs() < 0.01, "{average}");
        let growth = daemon.get(&format!("/api/v1/diff?type=resident&base_from={before}&base_to={before}")).ok().text();
        assert!(growth.lines().any(|line| line.contains(";main;populated;") && line.contains(" 0 ")), "{growth}");

        drop(program);
        daemon.wait_until("the end of its memory", |daemon| daemon.profile("type=resident").total() == 0);
    });
}

#[test]
fn nothing_is_attached_for_memory_unless_it_is_on() {
    let scratch = Scratch::new();
    let links = |args: &[&str]| {
        let daemon = Daemon::builder(&scratch).args(args).start();
        scratch.sh(&format!(
            "cat /proc/{}/fdinfo/* 2>/dev/null | grep -E '^(link_type|tp_name)' || true",
            daemon.process.pid()
        ))
    };
    assert!(links(&["--memory", "resident"]).contains("mm_page_free"));
    assert!(!links(&["--memory", "heap"]).contains("mm_page"));
    assert_eq!(links(&[]), "");
}
