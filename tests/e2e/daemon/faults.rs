//! What profiled processes and the machine can do to the daemon, and what it must still do.

use std::fs;

use profiler_tests::{Daemon, Scratch, Signal, measure_again_if_paused, wait_until};

const CHAIN: &str = "main > outer > middle > hot";

fn with_app() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/chain.c -o app");
    scratch
}

#[test]
fn ticks_add_up_after_a_stop_of_ten_seconds_with_a_tiny_ring_and_a_usual_one() {
    let (tiny_scratch, usual_scratch) = (with_app(), with_app());
    let configs = ["ring_size = \"64KiB\"\nfrequency = 997\ncpu_ceiling_percent = 0", ""];
    let daemons = [(&tiny_scratch, configs[0]), (&usual_scratch, configs[1])]
        .map(|(scratch, config)| Daemon::builder(scratch).config(config).start());
    let apps = daemons.each_ref().map(|daemon| daemon.spawn("exec ./app 600000"));
    daemons.iter().for_each(|daemon| daemon.wait_rounds(2));
    daemons.iter().for_each(|daemon| daemon.signal(Signal::STOP));
    std::thread::sleep(std::time::Duration::from_secs(10));
    daemons.iter().for_each(|daemon| daemon.signal(Signal::CONT));
    for daemon in &daemons {
        daemon.wait_rounds(3);
        daemon.profile("").of("app").assert_share(CHAIN, 0.97);
    }
    drop(apps);
    assert!(
        daemons[0].assert_ticks_add_up(configs[0]).sum(r#"profilerd_samples_lost_total{reason="ring_full"}"#) > 0.0
    );
    assert_eq!(daemons[1].assert_ticks_add_up(configs[1]).sum("profilerd_samples_lost_total"), 0.0);
}

#[test]
fn a_reload_pauses_and_resumes_sampling() {
    let scratch = with_app();
    let daemon = Daemon::start(&scratch);
    let _app = daemon.spawn("exec ./app 600000");
    daemon.wait_rounds(1);
    let ticks = daemon.assert_ticks_add_up("").sum("profilerd_ticks_total");
    daemon.wait_rounds(2);
    assert_eq!(daemon.metric("profilerd_ticks_total"), ticks);
    daemon.reload("");
    daemon.wait_until("samples again", |daemon| daemon.profile("").of("app").share(CHAIN) > 0.97);
}

#[test]
fn above_its_cpu_ceiling_the_daemon_lowers_its_rate_keeps_weights_true_and_recovers() {
    measure_again_if_paused(|| {
        let scratch = with_app();
        let daemon = Daemon::builder(&scratch).config("frequency = 4999\ncpu_ceiling_percent = 0.01").start();
        daemon.wait_until("a lower rate", |daemon| daemon.metric("profilerd_throttled") == 1.0);
        assert!(daemon.metric("profilerd_sampling_frequency_hertz") < 2500.0);
        daemon.sh("./app 2000");
        daemon.wait_rounds(2);
        let top = scratch.sh(&format!(
            r#"$PROFILER report --format top '{}'"#,
            daemon.url("/api/v1/profile?format=pprof&from=now-1h")
        ));
        let seconds = daemon.metric(r#"profilerd_service_cpu_seconds_total{service="app"}"#);
        assert!((1.7..2.4).contains(&seconds), "{seconds} s\n{top}");
        let rate = regex::Regex::new(r"rate (is|was) lowered to \d+ Hz from 4999 Hz").unwrap();
        for text in [top, daemon.get("/api/v1/profile").text(), daemon.log()] {
            assert!(rate.is_match(&text), "{text}");
        }
        daemon.reload("frequency = 4999\ncpu_ceiling_percent = 100");
        daemon.wait_until("the full rate", |daemon| daemon.metric("profilerd_sampling_frequency_hertz") == 4999.0);
    });
}

#[test]
fn a_stalled_mount_a_shrinking_binary_and_an_endless_perf_map_leave_a_healthy_process_right() {
    let scratch = with_app();
    scratch.sh(
        "gcc -O2 $PROGRAMS/stalling_fs.c -o stalling_fs && gcc -O2 -DHOT=hot_stalled $PROGRAMS/chain.c -o stalled
        gcc -O2 -shared -fPIC -DMS=100 $PROGRAMS/plugin.c -o a.so
        gcc -O2 $PROGRAMS/churn.c -o churn && mkdir mount",
    );
    let mut daemon = Daemon::builder(&scratch).config("paused = true").start();
    let server = daemon.spawn("exec ./stalling_fs mount stalled");
    daemon.sh("until [ -x mount/stalled ]; do sleep 0.05; done");
    let victims = [(); 8].map(|()| daemon.spawn("exec nice mount/stalled 600000"));
    wait_until("the programs on the mount to run", || victims.iter().all(|victim| victim.cpu_seconds() > 0.05));
    server.signal(Signal::USR1);
    let _shrinking = daemon.spawn("while :; do cat a.so > shrinking.so; ./churn load ./shrinking.so & sleep 0.03; : > shrinking.so; wait; done 2>/dev/null");
    let _jit =
        daemon.spawn("exec unshare --mount sh -c 'exec 3<churn; mount -t tmpfs none /tmp; exec /proc/self/fd/3 jit'");
    daemon.reload("cpu_ceiling_percent = 0\nfrequency = 499");
    let _healthy = daemon.spawn("exec ./app 600000");

    daemon.wait_until("the stall to be noticed", |daemon| {
        daemon.metric(r#"profilerd_elf_errors_total{error="stalled"}"#) > 0.0
    });
    daemon.wait_rounds(5);
    let profile = daemon.profile("from=now-1h");
    profile.of("app").assert_share(CHAIN, 0.97);
    assert!(profile.of("stalled").total() > 0);
    assert_eq!(daemon.metric("profilerd_samples_lost_total"), 0.0);
    assert!(daemon.metric(r#"profilerd_elf_errors_total{error="stalled"}"#) <= 2.0);
    let asked = std::time::Instant::now();
    assert!(daemon.stop().success());
    println!("healthy: {:.3}; stopped in {:?}", profile.of("app").share(CHAIN), asked.elapsed());
}

#[test]
fn a_helper_that_is_killed_is_replaced() {
    let scratch = with_app();
    let daemon = Daemon::start(&scratch);
    let helpers = daemon.wait_for("the helpers", |daemon| Some(daemon.process.children()).filter(|all| all.len() == 2));
    for helper in helpers {
        scratch.try_sh(&format!("kill -KILL {helper}"));
    }
    daemon.sh("./app 1000");
    daemon.wait_rounds(2);
    daemon.profile("from=now-1h").of("app").assert_share(CHAIN, 0.95);
    assert!(daemon.metric("profilerd_helper_restarts_total") >= 1.0);
}

#[test]
fn descriptors_and_kernel_tables_return_to_their_baseline_after_hundreds_of_binaries() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -Wl,--build-id=none $PROGRAMS/chain.c -o app && for i in $(seq 300); do cp app app$i; done");
    let daemon = Daemon::builder(&scratch).config("frequency = 997\ncpu_ceiling_percent = 0").start();
    let usage = |daemon: &Daemon| {
        let open = daemon.pids_with_helpers().into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
        let files = open.flatten().flatten().flat_map(|descriptor| fs::read_link(descriptor.path()));
        (
            files.filter(|path| path.to_string_lossy().contains("/app")).count(),
            daemon.metric(r#"profilerd_bpf_map_entries{map="processes"}"#),
        )
    };
    daemon.sh("for i in $(seq 300); do ./app$i 10; done");
    // The daemon and its helpers are profiled too.
    daemon.wait_until("the baseline", |daemon| matches!(usage(daemon), (0, ..=5.0)));
    daemon.wait_rounds(2);
    // The dynamic linker's part depends on the machine.
    let profile = daemon.profile(r#"from=now-1h&match={comm=~"app.*"}"#);
    profile.filter(|stack| !stack.contains("_dl_start") && !stack.ends_with("_[k]")).assert_share(CHAIN, 0.85);
}

#[test]
fn a_process_with_more_mappings_than_are_kept_keeps_its_own_code_and_its_libraries() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/mappings.c -o mappings");
    let recording = scratch.record(&["--stats", "stats"], "./mappings 40000 500");
    recording.of("steady").assert_share("^ > _start > ... > main > ... > hot", 0.97);
    assert!(scratch.metrics("stats").sum(r#"profilerd_detail_dropped_total{what="mappings"}"#) > 0.0);
}
