//! Checks that `memory_budget` holds, and healthy programs keep their stacks, beside demanding programs and clients.

use std::fs;
use std::thread;
use std::time::Duration;

use profiler_tests::{Daemon, Folded, Scratch, try_get};

const BUDGET_MIB: u32 = 96;
const CHAIN: &str = "main > outer > middle > hot";

/// The start of a function whose every few instructions have a symbol of their own.
const SLIDE: &str = r"
.macro step name
.type \name, %function
\name: .rept 32; nop; .endr
.size \name, . - \name
.endm
.globl slide
slide:
";

/// - `wordy` has countless deep stacks of a few long names, so its text is thousands of times its profile.
/// - `prolix` has 4,000 long names, and keeps being sampled in new ones.
/// - `crowd` has countless deep stacks, and `hoard` has mappings and `comm`s.
fn build_programs(scratch: &Scratch) {
    let renames = (0..64).map(|step| format!("step_{step:02o} step_{step:02o}{}\n", "_".repeat(20_000)));
    scratch.write("renames", renames.collect::<String>());
    let steps: String = (0..4000).map(|index| format!("step f{index:_<12000}\n")).collect();
    scratch.write("slide.s", format!("{SLIDE}{steps}ret\n"));
    scratch.write("prolix.c", "void slide(void); int main(void) { for (;;) slide(); }");
    scratch
        .sh("gcc -O2 $PROGRAMS/chain.c -o app; gcc -O2 $PROGRAMS/hoard.c -o hoard; gcc -O2 $PROGRAMS/crowd.c -o crowd
        objcopy --redefine-syms=renames crowd wordy; gcc -O2 prolix.c slide.s -Wl,-z,noexecstack -o prolix");
}

/// The most that `daemon` and its helpers held while `work` ran, in MiB.
fn peak_heap(daemon: &Daemon, work: impl FnOnce() + Send) -> f64 {
    thread::scope(|scope| {
        let (worker, mut peak) = (scope.spawn(work), 0.0_f64);
        while !worker.is_finished() {
            peak = peak.max(daemon.process.heap_mib());
            thread::sleep(Duration::from_millis(10));
        }
        peak
    })
}

/// Requests all routes at once. A request may be refused for its size, or be told to retry.
fn ask_all(daemon: &Daemon, routes: &[String]) {
    thread::scope(|scope| {
        for url in routes.iter().map(|route| daemon.url(route)) {
            scope.spawn(move || {
                let reply = try_get(&url, &[]).unwrap_or_else(|error| panic!("{url}: {error}"));
                let is_too_large = reply.status == 422 && reply.text().contains("memory_budget");
                assert!([200, 503].contains(&reply.status) || is_too_large, "{url}: {}", reply.text());
            });
        }
    });
}

#[test]
fn the_budget_reserves_what_the_kernel_counts() {
    /// 131,072 threads at 128 bytes. The kernel takes them only as threads wait.
    const FULL_WAITS_MIB: f64 = 16.0;
    for (config, unused_mib) in [("", 0.0), ("off_cpu = true", FULL_WAITS_MIB)] {
        let scratch = Scratch::new();
        let daemon = Daemon::builder(&scratch).config(config).start();
        let reserved = daemon.wait_for("the figure", |it| it.metrics().get(r#"profilerd_memory_bytes{part="kernel"}"#));
        let (reserved, counted) = (reserved / f64::from(1 << 20), daemon.process.kernel_mib());
        println!("{reserved:.2} MiB reserved, {counted:.2} MiB counted by the kernel");
        assert!((-0.1..1.0).contains(&(reserved - counted - unused_mib)) && reserved >= counted);
    }
}

#[test]
fn long_names_deep_stacks_captures_and_answers_together_stay_within_the_budget() {
    let scratch = Scratch::new();
    build_programs(&scratch);
    let config = format!(
        "memory_budget = '{BUDGET_MIB}MiB'\nfrequency = 1999\ncpu_ceiling_percent = 0\n\
         [export.directory]\npath = {:?}\nformat = 'folded'",
        scratch.join("rounds")
    );
    // If a limit is missing in the daemon, this one protects the machine.
    let daemon = Daemon::builder(&scratch).under(&["prlimit", "--data=2000000000"]).config(&config);
    let mut daemon = daemon.args(&["--interval", "4s"]).start();
    let _healthy = daemon.spawn("exec ./app 600000");
    daemon.wait_rounds(1);

    let mut routes = vec!["/debug/cache".to_owned(), "/api/v1/diff?base_from=now-1h&format=svg".to_owned()];
    for format in ["svg", "json", "pprof", "folded"] {
        let starts = ["/debug/pprof/profile?seconds=4", "/api/v1/profile?from=now-1h", "/api/v1/profile?type=cpu"];
        routes.extend(starts.map(|start| format!("{start}&format={format}")));
    }
    let peak = peak_heap(&daemon, || {
        let scripts = ["wordy 1 1000000 100 1 600", "crowd 1 1000000 200 1 600", "hoard 20 15000", "prolix"];
        let _programs = scripts.map(|script| daemon.spawn(&format!("exec ./{script}")));
        daemon.wait_rounds(2);
        (0..2).for_each(|_| ask_all(&daemon, &routes));
        daemon.wait_rounds(1);
    });
    let metrics = daemon.metrics();
    let kernel = daemon.process.kernel_mib();
    println!("{peak:.1} MiB of heap at most, and {kernel:.1} MiB in the kernel");
    assert!(peak + kernel <= f64::from(BUDGET_MIB), "{metrics:?}");
    for what in ["names", "answer", "exported_round"] {
        assert!(metrics.sum(&format!(r#"profilerd_detail_dropped_total{{what="{what}"}}"#)) > 0.0, "{what}");
    }

    // Despite the load, the history and the files have every sample, and those of the healthy program are right.
    daemon.profile(r#"from=now-1h&match={comm="app"}"#).assert_share(CHAIN, 0.97);
    daemon.get("/api/v1/profile?from=now-1h&format=json").ok();
    assert_eq!(metrics.sum("profilerd_history_rounds_dropped_total"), 0.0);
    assert_eq!(metrics.sum("profilerd_export_dropped_samples_total"), 0.0);
    assert!(daemon.stop().success());
    let files = fs::read_dir(scratch.join("rounds")).unwrap().flatten();
    let exported: String = files.map(|file| fs::read_to_string(file.path()).unwrap()).collect();
    Folded::parse(&exported).of("app").assert_share(CHAIN, 0.97);
}

#[test]
fn processes_that_hoard_mappings_stacks_and_names_stay_within_the_budget() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/chain.c -o app");
    scratch.sh("gcc -O2 $PROGRAMS/hoard.c -o hoard; gcc -O2 $PROGRAMS/crowd.c -o crowd");
    let config = "memory_budget = \"64MiB\"\nfrequency = 1999\ncpu_ceiling_percent = 0";
    let daemon = Daemon::builder(&scratch).config(config).args(&["--interval", "4s"]).start();
    let _healthy = daemon.spawn("exec ./app 600000");
    daemon.wait_rounds(1);
    let _hoarders = [daemon.spawn("exec ./hoard 20 15000"), daemon.spawn("exec ./crowd 2 1000000 200 1 600")];
    daemon.wait_until("each kind of detail to be dropped", |daemon| {
        let metrics = daemon.metrics();
        assert!(metrics.sum("profilerd_memory_bytes") < f64::from(32 << 20), "{metrics:?}");
        let dropped = |what| metrics.sum(&format!(r#"profilerd_detail_dropped_total{{what="{what}"}}"#));
        ["mappings", "callers", "labels"].into_iter().all(|what| dropped(what) > 0.0)
    });
    // That asks for all of the history, which must add up whatever detail it lacks.
    daemon.assert_ticks_add_up(config);
    daemon.profile(r#"from=now-1h&match={comm="app"}"#).assert_share(CHAIN, 0.97);
}

#[test]
fn countless_stacks_that_hold_memory_or_wait_stay_within_the_budget() {
    const THREADS: u64 = 1500;
    const GO_OBJECTS: u64 = 1 << 16;
    let scratch = Scratch::new();
    scratch.sh(
        "gcc -O2 -pthread $PROGRAMS/memory/sprawl.c -o sprawl; go build -o gosprawl $PROGRAMS/memory/gosprawl/main.go",
    );
    let config = format!(
        "memory_budget = '{BUDGET_MIB}MiB'\nmemory = ['resident', 'heap']\noff_cpu = true\ncpu_ceiling_percent = 0"
    );
    let daemon = Daemon::builder(&scratch).config(&config).args(&["--interval", "2s"]).start();
    let total = |kind: &str, comm: &str| daemon.profile(&format!(r#"type={kind}&match={{comm="{comm}"}}"#)).total();
    let peak = peak_heap(&daemon, || {
        let _programs = [daemon.spawn(&format!("exec ./sprawl {THREADS} 1500")), daemon.spawn("exec ./gosprawl")];
        // Stacks lose their callers, and the totals stay.
        daemon.wait_until("all of the pages", |_| total("resident", "sprawl") >= THREADS * (512 << 10));
        daemon.wait_until("all of the heap", |_| total("heap", "gosprawl") >= GO_OBJECTS * 64);
        daemon
            .wait_until("all of the waits", |_| total("off_cpu", "sprawl").abs_diff(THREADS * 2_000_000) < 10_000_000);
        daemon.wait_rounds(2);
    });
    let (metrics, kernel) = (daemon.metrics(), daemon.process.kernel_mib());
    println!("{peak:.1} MiB of heap at most, and {kernel:.1} MiB in the kernel");
    assert!(peak + kernel <= f64::from(BUDGET_MIB), "{metrics:?}");
    assert!(metrics.sum(r#"profilerd_detail_dropped_total{what="callers"}"#) > 0.0);
}
