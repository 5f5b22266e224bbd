//! Threads that are blocked now: `profilerd stacks`, and the waits in progress of an off-CPU profile.

use std::sync::Arc;

use profiler_tests::{Child, Daemon, Folded, Namespace, Scratch, dumped_stacks, wait_until};

/// Starts `command` with `spawn`, and waits until it says that it is stuck.
fn stuck(scratch: &Scratch, command: &str, spawn: impl Fn(&str) -> Child) -> Child {
    scratch.sh("touch out");
    let program = spawn(&format!("exec {command} > out"));
    wait_until("the deadlock", || scratch.read("out").contains("stuck"));
    program
}

/// Both `stacks` and a daemon that starts later have each of `chains`.
#[track_caller]
fn assert_deadlock(build: &str, command: &str, chains: [&str; 2]) {
    let (scratch, namespace) = (Scratch::new(), Arc::new(Namespace::new()));
    scratch.sh(build);
    let program = stuck(&scratch, command, |script| namespace.spawn(&scratch, script));
    let dump = dumped_stacks(&scratch, program.pid());
    let daemon = Daemon::builder(&scratch).namespace(&namespace).args(&["--off-cpu"]).start();
    daemon.wait_rounds(4);
    let waits = daemon.profile("type=off_cpu").filter(|stack| !stack.contains("[truncated]"));
    for (thread, chain) in ["first", "second"].into_iter().zip(chains) {
        let own = dump.filter(|stack| stack.contains(&format!("\"{thread}\" (sleeping);")));
        assert_eq!(own.count(&format!(r"^ > [^\[].* > ... > {chain} > ... > .*futex.* \[kernel\]")), 1, "{dump}");
        // The round is a second long. A JVM renews its waits, and up to 10 ms of a new one count in the next round.
        assert!((989_000..=1_011_000).contains(&waits.count(&format!("{chain} > ... > .*futex.*"))), "{waits}");
    }
}

#[test]
fn a_deadlock_in_c() {
    let build = "gcc -O2 -fomit-frame-pointer -pthread $PROGRAMS/stuck/deadlock.c -o app";
    assert_deadlock(build, "./app", ["first > take_right", "second > take_left"]);
}

#[test]
fn a_deadlock_in_python() {
    let chains = [r"first \(.*\) > take_right \(.*\)", r"second \(.*\) > take_left \(.*\)"];
    assert_deadlock("true", "/usr/bin/python3 $PROGRAMS/stuck/deadlock.py 1000", chains);
}

#[test]
fn a_deadlock_in_java() {
    let chains = ["Deadlock.first.* > ... > Deadlock.takeRight.*", "Deadlock.second.* > ... > Deadlock.takeLeft.*"];
    assert_deadlock("javac -d . $PROGRAMS/stuck/Deadlock.java", "java Deadlock", chains);
}

fn dump_of(build: &str, command: &str) -> Folded {
    let scratch = Scratch::new();
    scratch.sh(build);
    let program = stuck(&scratch, command, |script| scratch.spawn(script));
    dumped_stacks(&scratch, program.pid())
}

#[test]
fn a_thread_that_runs_has_its_stack_too() {
    let dump = dump_of("gcc -O2 -pthread $PROGRAMS/stuck/deadlock.c -o app", "./app busy");
    assert_eq!(dump.total(), 3, "{dump}");
    assert_eq!(dump.count(r#"Thread \d+ "app" \(runn(ing|able)\) > _start > ... > main > keep_busy"#), 1, "{dump}");
    let script = "/usr/bin/python3 -uc 'def spin():\n  print(\"stuck\")\n  while True: pass\nspin()'";
    let dump = dump_of("true", script);
    assert_eq!(dump.count(r"<module> \(.*\) > spin \(.*\)"), 1, "{dump}");
}

#[test]
fn each_runtime_has_its_frames_in_a_blocked_thread() {
    for (command, chain) in [
        ("/usr/bin/ruby -e 'def inner = sleep; puts :stuck; $stdout.flush; inner'", "Object#inner .* > Kernel#sleep.*"),
        (r#"perl -e '$| = 1; sub inner { print "stuck"; sleep } inner()'"#, r"(main::)?inner \(.*"),
        (r#"php -r 'function inner() { echo "stuck"; sleep(999); } inner();'"#, r"inner \(.*"),
        (
            r#"lua5.4 -e 'local function inner() io.popen("echo stuck > out; sleep 999"):close() end inner()'"#,
            r"inner \(.*",
        ),
        (
            r#"luajit -e 'local function inner() io.popen("echo stuck > out; sleep 999"):close() end inner()'"#,
            r"inner \(.*",
        ),
        (
            r#"node -e 'function inner() { console.log("stuck"); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0) } inner()'"#,
            r"inner \(.*",
        ),
    ] {
        let dump = dump_of("true", command);
        assert_eq!(dump.filter(|stack| !stack.contains("[truncated]")).count(chain), 1, "{command}\n{dump}");
    }
}

#[test]
fn goroutines_are_listed_in_a_stripped_program() {
    for flags in ["", "-buildmode=pie"] {
        let dump = dump_of(&format!("go build -ldflags=-s {flags} -o app $PROGRAMS/stuck/gomutex/main.go"), "./app");
        let heading = r"8 goroutines: [\d, ]+ \((sync.Mutex.Lock|semacquire)\)";
        let chain =
            format!(r"{heading} > runtime.goexit .* > main.contend \(.*main.go:14\) > sync.\(\*Mutex\).Lock .*");
        assert_eq!(dump.count(&chain), 1, "{dump}");
        assert_eq!(dump.count(r"Goroutine 1 \(sleep\) > ... > main.main .* > time.Sleep .*"), 1, "{dump}");
    }
}

#[test]
fn a_process_that_does_not_exist_is_named() {
    Scratch::new().profilerd(&["stacks", "--pid", "4194303"]).assert_failure(1, &["no process with PID 4194303"]);
}

#[test]
fn a_long_wait_is_spread_over_its_rounds_and_counted_once() {
    let scratch = Scratch::new();
    let daemon = Daemon::builder(&scratch).args(&["--off-cpu"]).start();
    let started = std::time::Instant::now();
    daemon.sh("exec sleep 5");
    let most_micros = started.elapsed().as_micros() as u64;
    daemon.wait_rounds(2);
    let query = r#"type=off_cpu&from=now-1m&match={comm="sleep"}"#;
    let total = daemon.profile(query).total();
    assert!((4_990_000..=most_micros).contains(&total), "{total} of {most_micros}");
    let timeline = daemon.get(&format!("/api/v1/timeline?{query}&step=1s")).ok().json();
    let threads: Vec<_> =
        timeline["series"][0]["values"].as_array().unwrap().iter().filter_map(|it| it.as_f64()).collect();
    assert!(threads.iter().all(|count| *count < 1.01), "{threads:?}");
    assert!(threads.iter().filter(|count| **count > 0.99).count() >= 2, "{threads:?}");
}

#[test]
fn a_python_thread_that_waits_until_its_process_exits_has_its_frames() {
    let recording = Scratch::new().record(&["--off-cpu"], "/usr/bin/python3 $PROGRAMS/stuck/deadlock.py 1.5");
    for chain in [r"first \(.*\) > take_right \(.*\)", r"second \(.*\) > take_left \(.*\)"] {
        assert!(recording.count(chain) >= 1_500_000, "{}", recording.folded);
    }
}

#[test]
fn the_time_that_our_programs_take_in_another_process_is_charged_to_us() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/pages.c -o pages");
    let config = "off_cpu = true\nfrequency = 1999\ncpu_ceiling_percent = 0";
    let daemon = Daemon::builder(&scratch).config(config).start();
    let walk = "bpf_prog_[0-9a-f]+_(deliver|iteration|send_sample)";
    let own = daemon.wait_for("samples of our own programs", |daemon| {
        daemon.sh("./pages 1 3000");
        Some(daemon.profile("from=now-10m").holding(walk)).filter(|own| own.total() >= 10)
    });
    own.assert_share("profilerd", 0.9);
}
