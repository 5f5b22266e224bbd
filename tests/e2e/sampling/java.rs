//! Java frames with no flag. With the feature `full`, each test runs on every JDK.

use profiler_tests::{Daemon, Folded, Jdk, Recording, Scratch, wait_until};

const SHARE: f64 = 0.95;
const CHAIN: &str = "shop.Chain.outer > shop.Chain.middle > shop.Chain.hot";
const PHASE: &str =
    r"^ > ... > start_thread > ... > shop.Shapes.main > shop.Phase.run > shop.Phase.repeat > shop.Shapes\$\$Lambda.run";

fn jdks() -> impl Iterator<Item = (Jdk, Scratch)> {
    Jdk::list(cfg!(feature = "full")).into_iter().map(|jdk| {
        let scratch = jdk.build();
        (jdk, scratch)
    })
}

/// The stacks that are not those of the JVM's own threads.
fn of_java_threads(profile: &Folded, comm: &str) -> Folded {
    let has_java_code = |stack: &str| ["_[j]", "[unknown]", "[truncated]"].iter().any(|mark| stack.contains(mark));
    profile.of(comm).filter(|stack| has_java_code(stack) && !stack.contains("flush_icache"))
}

fn record(jdk: &Jdk, scratch: &Scratch, args: &[&str], command: &str) -> Recording {
    println!("java {command}");
    scratch.record(args, &format!("{} {command}", jdk.tool("java")))
}

#[test]
fn a_chain_has_the_same_names_and_lines_in_every_tier() {
    let calls = [(r"outer", 17), ("middle", 12), ("hot", 8)];
    let chain = calls.map(|(name, line)| format!(r"shop.Chain.{name} \(Chain.java:{line}\)_\[j\]")).join(" > ");
    for (jdk, scratch) in jdks() {
        for tier in
            ["-Xint", "-Xbatch -XX:TieredStopAtLevel=1", "-Xbatch -XX:-TieredCompilation -XX:CompileThreshold=100"]
        {
            // Without this, the last instructions of an inlined loop have no line of their own.
            let lines = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
            // If C2 inlines the whole chain, it may record some of its instructions as those of the clock beside it.
            let flags = format!("{tier} {lines} -XX:CompileCommand=dontinline,shop.Chain::outer");
            let recording = record(&jdk, &scratch, &["--show-line"], &format!("{flags} shop.Chain 0.4"));
            of_java_threads(&recording, "steady").assert_share(&format!("start_thread.* > ... > {chain}"), SHARE);
        }
    }
}

#[test]
fn short_calls_never_lose_or_invent_a_caller() {
    let paths = ["", "$Book.price", "$Book.price;.bookTax", "$Pen.price", "$Pen.price;.penTax", "$Cup.price"];
    let is_right = |stack: &str| {
        let own = stack.split(';').filter_map(|frame| frame.strip_prefix("shop.Shapes")?.strip_suffix("_[j]"));
        let path = own.collect::<Vec<_>>().join(";");
        path.strip_prefix(".main;$$Lambda.run;.calls").is_some_and(|rest| paths.contains(&rest.trim_start_matches(';')))
    };
    for (jdk, scratch) in jdks() {
        // The last makes calls from compiled to interpreted code, and back.
        for flags in ["", "-XX:TieredStopAtLevel=1", "-Xint", "-XX:CompileCommand=exclude,*Book::price"] {
            let recording = record(&jdk, &scratch, &[], &format!("-XX:-Inline {flags} shop.Shapes calls"));
            let stacks = of_java_threads(&recording, "calls");
            stacks.assert_share(&format!("{PHASE} > shop.Shapes.calls"), SHARE);
            let callees = stacks.holding(r"shop.Shapes(\$.*price|.*Tax)");
            let wrong = callees.filter(|stack| !is_right(stack));
            assert!(wrong.total() * 100 < callees.total(), "{} of {}:\n{wrong}", wrong.total(), callees.total());
        }
    }
}

#[test]
fn stubs_deep_recursion_native_calls_and_deoptimized_frames() {
    for (jdk, scratch) in jdks() {
        let recording = record(&jdk, &scratch, &[], "-Xbatch shop.Shapes stubs deep native deoptimized");
        let phase = |name| of_java_threads(&recording, name);
        phase("stubs").assert_share(&format!("{PHASE} > shop.Shapes.stubs"), SHARE);
        phase("stubs").assert_share("shop.Shapes.stubs > ... > Stub.*", 0.3);
        let is_whole = |stack: &str| stack.matches("Shapes.deep_").count() == 1001;
        assert_eq!(phase("deep").holding("shop.Chain.hot").filter(|stack| !is_whole(stack)).total(), 0);
        phase("deep").assert_share(PHASE, SHARE);
        let through_c = "shop.Shapes.intoC > Java_shop_Shapes_intoC > call_back";
        phase("native").assert_share(&format!("{PHASE} > {through_c}"), SHARE);
        phase("native").assert_share("call_back > ... > shop.Shapes.fromC", 0.8);
        let inlined =
            "shop.Shapes.deoptimized > shop.Shapes.discounted > shop.Shapes.invoice > ... > shop.Phase.repeat";
        phase("deoptimized").assert_share(&format!("start_thread > ... > {inlined}"), SHARE);
    }
}

#[test]
fn every_collector_leaves_stacks_whole() {
    for (jdk, scratch) in jdks() {
        let collectors = [("G1", 8), ("Z", 15), ("Serial", 8), ("Parallel", 8), ("Shenandoah", 17)];
        let chosen = collectors.iter().take(if cfg!(feature = "full") { collectors.len() } else { 2 });
        for (collector, _) in chosen.filter(|(_, since)| jdk.version >= *since) {
            let recording =
                record(&jdk, &scratch, &[], &format!("-Xmx64m -XX:-Inline -XX:+Use{collector}GC shop.Shapes garbage"));
            let stacks = of_java_threads(&recording, "garbage");
            stacks.assert_share("^ > ... > start_thread > ... > shop.Shapes.main", SHARE);
            stacks.holding("shop.Shapes.garbage").assert_share(&format!("{PHASE} > shop.Shapes.garbage"), 0.98);
        }
    }
}

#[cfg(feature = "full")]
#[test]
fn a_virtual_thread_has_its_mounted_frames_above_those_of_its_carrier() {
    for (jdk, scratch) in jdks().filter(|(jdk, _)| jdk.version >= 21) {
        let stacks = of_java_threads(&record(&jdk, &scratch, &[], "shop.Shapes virtual"), "virtual");
        let chain =
            "start_thread > ... > jdk.internal.vm.Continuation.run > ... > shop.Shapes.resume > shop.Chain.middle";
        stacks.holding("shop.Chain.middle").assert_share(chain, 0.99);
        stacks.assert_share("start_thread", SHARE);
    }
}

#[test]
fn classes_that_are_unloaded_lend_their_names_to_no_other() {
    for (jdk, scratch) in jdks() {
        for flags in ["-Xint", "-Xbatch -XX:ReservedCodeCacheSize=3m -XX:CompileThreshold=50 -XX:-TieredCompilation"] {
            let stacks =
                record(&jdk, &scratch, &[], &format!("-XX:+UseSerialGC -Xmx16m {flags} shop.Churn")).of("churn");
            for digit in 0..3 {
                let own = stacks.holding(&format!("shop.Churn.call{digit}"));
                own.assert_share(&format!(r"shop.Churn.call{digit} > shop.Churn\$Task\d+{digit}.run"), 0.5);
                own.assert_absent(&format!(r".*(Task|work)\d{{4}}[^{digit}].*"));
            }
        }
    }
}

#[test]
fn a_wait_has_its_java_frames() {
    for (jdk, scratch) in jdks() {
        let waits = record(&jdk, &scratch, &["--off-cpu"], "shop.Shapes nap").of("nap");
        let chain =
            r"start_thread > ... > shop.Shapes.main > shop.Shapes.nap > java.lang.Thread.sleep > ... > __schedule";
        assert!(waits.count(chain) >= 300_000, "{waits}");
    }
}

#[test]
fn a_jvm_that_was_there_first_in_a_container_is_named_from_its_first_sample() {
    let (jdk, scratch) = jdks().next().unwrap();
    let inside = format!(
        "mount -t tmpfs none /tmp; cp -r shop /tmp; cd /tmp; exec setpriv --reuid 4242 {} shop.Chain 600",
        jdk.tool("java")
    );
    let container = scratch.spawn(&format!("exec unshare --pid --kill-child --mount-proc sh -ec '{inside}'"));
    let pid = container.pid();
    wait_until("the warm-up", || scratch.sh(&format!("ps -o comm= --ppid {pid} || true")) == "steady\n");
    let args = ["record", "--pid", &pid.to_string(), "--duration", "1s", "-F", "49", "-o", "out.folded"];
    assert!(scratch.profilerd(&args).status.success());
    of_java_threads(&Folded::parse(&scratch.read("out.folded")), "steady")
        .assert_share("start_thread > ... > shop.Chain.main", 1.0);
}

#[test]
fn the_daemon_walks_in_the_kernel_and_doubles_nothing_with_a_perf_map() {
    let (jdk, scratch) = jdks().next().unwrap();
    let daemon = Daemon::start(&scratch);
    let flags = "-XX:+PreserveFramePointer -XX:-Inline";
    let java = daemon.spawn(&format!("exec {} {flags} shop.Chain 600", jdk.tool("java")));
    daemon.wait_until("the warm-up", |_| java.proc_file("comm") == "steady\n");
    daemon.sh(&format!("{} {pid} Compiler.perfmap", jdk.tool("jcmd"), pid = java.inner_pid()));
    let copies = || daemon.metric("profilerd_stack_copies_total");
    daemon.wait_until("a round without stack copies", |daemon| {
        let before = copies();
        daemon.wait_rounds(1);
        copies() - before < 5.0
    });
    let chain = format!(r"shop.Phase.repeat > shop.Chain\$\$Lambda.run > {CHAIN}");
    // A round has few samples, of which some are in the loop around the chain.
    let steady = of_java_threads(&daemon.profile(""), "steady");
    steady.assert_share("shop.Phase.run > shop.Phase.repeat", SHARE);
    steady.holding("shop.Chain.hot").assert_share(&chain, SHARE);
    daemon.sh(&format!("rm /tmp/perf-{}.map", java.inner_pid()));
    assert_eq!(daemon.metric(r#"profilerd_interpreters_total{result="unknown_version"}"#), 0.0);
}

/// Writes `java.sh`, which needs a mount namespace. It runs a JVM in whose tables one field has another name.
fn write_unknown_jvm(jdk: &Jdk, scratch: &Scratch) {
    let java = jdk.tool("java");
    let library = format!("$(dirname {java})/../lib/server/libjvm.so");
    scratch.sh(&format!(r"perl -pe 's/_log2_segment_size\0/_log2_segment_sizX\0/g' {library} >libjvm.so"));
    scratch.write("java.sh", format!("mount --bind libjvm.so {library}; echo $$ >>pids; exec {java} \"$@\""));
}

#[test]
fn an_unknown_jvm_keeps_its_perf_map_and_gets_one_hint() {
    let (jdk, scratch) = jdks().next().unwrap();
    write_unknown_jvm(&jdk, &scratch);
    let flags = "-XX:-Inline -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -Xbatch";
    let script = format!("for time in 1 0.1; do unshare --mount sh -e java.sh {flags} shop.Chain $time; done");
    let recording = scratch.record(&["--stats", "stats"], &script);
    scratch.sh("for pid in $(cat pids); do rm /tmp/perf-$pid.map; done");
    of_java_threads(&recording, "steady").assert_share(&format!("JavaMain > ... > {CHAIN}"), 0.5);
    assert_eq!(recording.stderr.matches("has no CodeHeap::_log2_segment_size").count(), 1, "{}", recording.stderr);
    assert_eq!(scratch.metrics("stats").sum(r#"profilerd_interpreters_total{result="unknown_version"}"#), 2.0);
}

#[test]
fn doctor_says_which_runtime_a_process_has_and_whether_it_is_walked() {
    let (jdk, scratch) = jdks().next().unwrap();
    write_unknown_jvm(&jdk, &scratch);
    let known = scratch.spawn(&format!("exec {} shop.Shapes idle", jdk.tool("java")));
    let unknown = scratch.spawn("exec unshare --mount sh -e java.sh shop.Shapes idle");
    let python = scratch.spawn(
        "exec /usr/bin/python3 -c 'import time; open(\"/proc/self/comm\", \"w\").write(\"idle\"); time.sleep(600)'",
    );
    let native = scratch.spawn("ln -s /bin/sleep idle; exec ./idle 600");
    for (process, words) in [
        (known, format!("ok    its runtime     HotSpot, JDK {}, in /", jdk.version)),
        (unknown, "libjvm.so is not walked. Java frames need a perf map here, since this version of".to_owned()),
        (python, "ok    its runtime     CPython 3.".to_owned()),
        (native, "none: it runs native code".to_owned()),
    ] {
        wait_until("the program to start", || process.proc_file("comm") == "idle\n");
        let report = scratch.sh(&format!("$PROFILER doctor --pid {}", process.pid()));
        assert!(report.contains(&words) && report.contains("can be read"), "{report}");
    }
    scratch.try_sh("$PROFILER doctor --pid 999999999").assert_failure(1, &["no process", "999999999"]);
}
