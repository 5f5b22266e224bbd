//! Memory and blocked threads, on each kernel and architecture.

use std::fs;

use profiler_tests::{Cgroup, Daemon, Folded, dumped_stacks, measure_again_if_pages_moved, wait_until};

use crate::guest;

const MIB: u64 = 1 << 20;

#[test]
fn the_leak_of_a_process_that_is_killed_for_memory_is_in_the_history() {
    measure_again_if_pages_moved(assert_killed_leak_is_in_the_history);
}

fn assert_killed_leak_is_in_the_history() {
    let scratch = guest();
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    let limited = Cgroup::new("/sys/fs/cgroup/victim.service".into());
    fs::write(format!("{}/memory.max", limited.path()), (96 * MIB).to_string()).unwrap();
    let mut daemon = Daemon::builder(&scratch).config("memory = ['resident', 'heap']\ncpu_ceiling_percent = 0").start();
    assert!(!daemon.spawn(&limited.script("exec ./leak only")).wait().success());

    daemon.wait_until("the kill in the metrics", |daemon| {
        daemon.metrics().get(r#"profilerd_oom_kills_total{service="victim"}"#) == Some(1.0)
    });
    let kill = daemon.wait_for("the kill on the timeline", |daemon| {
        daemon.get("/api/v1/timeline?from=now-10m").ok().json()["oom_kills"].get(0).cloned()
    });
    assert_eq!([&kill["service"], &kill["type"]], ["victim", "resident"]);
    assert_eq!(daemon.metric(r#"profilerd_oom_kills_total{service="victim"}"#), 1.0);
    assert!(daemon.stop().success());

    let (daemon, time) = (Daemon::start(&scratch), kill["time"].as_str().unwrap());
    let last = daemon.profile(&format!(r#"type=resident&from={time}&to={time}&match={{oom_kill="{time}"}}"#));
    assert!((85 * MIB..105 * MIB).contains(&last.total()), "{last}");
    last.assert_share("_start > ... > main > leak", 0.85);
}

#[test]
fn the_probes_on_an_allocator_find_a_leak() {
    let held = Folded::parse(&guest().sh("$PROFILER record --memory heap -- ./leak only"));
    assert!((190 * MIB..210 * MIB).contains(&held.count("_start > ... > main > leak > $")), "{held}");
}

#[test]
fn a_go_program_leaves_its_heap_as_it_exits() {
    let held = Folded::parse(&guest().sh("$PROFILER record --memory heap -- ./goleak"));
    assert!((170 * MIB..230 * MIB).contains(&held.count("main.main > main.leak")), "{held}");
}

#[test]
fn a_deadlock_from_before_the_start_has_its_stacks() {
    let scratch = guest();
    let program = scratch.spawn("exec ./deadlock > out");
    wait_until("the deadlock", || scratch.try_sh("grep stuck out").status.success());
    let dump = dumped_stacks(&scratch, program.pid());
    let waits = Folded::parse(&scratch.sh(&format!("$PROFILER record --off-cpu -d 3s -p {}", program.pid())));
    for chain in ["first > take_right > ... > .*futex.*", "second > take_left > ... > .*futex.*"] {
        assert_eq!(dump.count(chain), 1, "{dump}");
        assert!(waits.count(chain) > 2_000_000, "{waits}");
    }
}
