//! `record --memory heap` on C, C++ and Rust.

use profiler_tests::{Scratch, wait_until};

use super::{assert_leak_is_found, assert_mib, record};

const WAYS: [&str; 7] = ["malloc", "calloc", "realloc", "aligned_alloc", "posix_memalign", "new", "aligned_new"];

#[test]
fn a_leak_in_c() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/memory/leak.c -o app");
    assert_leak_is_found(&record(&scratch, "--memory heap -- ./app").0, "main > leak > $", "churn");
}

#[test]
fn a_leak_in_rust_and_all_that_was_allocated() {
    let scratch = Scratch::new();
    scratch.sh("rustc -O $PROGRAMS/memory/leak.rs -o app");
    assert_leak_is_found(&record(&scratch, "--memory heap -- ./app").0, "leak::main > leak::leak", "leak::churn");
    let allocated = record(&scratch, "--memory heap --sample-type alloc_space -- ./app").0;
    assert_mib(&allocated, "leak::churn", 2000.0, 0.05);
}

/// Builds `allocate.cpp` with `flags`. Half of each function's blocks stay, and its exception must still be caught.
#[track_caller]
fn assert_each_function_is_seen(flags: &str) {
    let scratch = Scratch::new();
    scratch.sh(&format!("g++ -O2 -std=c++17 $PROGRAMS/memory/allocate.cpp -o app -Wl,--no-as-needed {flags}"));
    // Debian's mimalloc is built as C, and aborts where the others throw.
    let argument = if flags.contains("mimalloc") { "" } else { "throw" };
    let (held, outcome) = record(&scratch, &format!("--memory heap -- ./app {argument}"));
    for way in WAYS {
        assert_mib(&held, &format!("_start > ... > main > by_{way}"), 16.0, 0.2);
    }
    assert_eq!(outcome.stdout.contains("caught"), !argument.is_empty());
    assert!(outcome.stderr.contains(", 0 lost"), "{}", outcome.stderr);
}

#[test]
fn glibc() {
    assert_each_function_is_seen("");
    assert_each_function_is_seen("-static");
}

#[test]
fn jemalloc() {
    assert_each_function_is_seen("-ljemalloc");
}

#[test]
fn tcmalloc() {
    assert_each_function_is_seen("-l:libtcmalloc_minimal.so.4");
}

#[test]
fn mimalloc() {
    assert_each_function_is_seen("-l:libmimalloc.so.2");
}

#[cfg(feature = "full")]
#[test]
fn other_allocators_that_are_linked_statically() {
    assert_each_function_is_seen("-l:libjemalloc_pic.a -pthread");
    assert_each_function_is_seen("-l:libtcmalloc_minimal.a -pthread");
}

#[test]
fn musl() {
    let scratch = Scratch::new();
    for flags in ["", "-static"] {
        scratch.sh(&format!("musl-gcc -O2 {flags} $PROGRAMS/memory/leak.c -o app"));
        let held = record(&scratch, "--memory heap -- ./app").0;
        assert_mib(&held, "main > leak", 200.0, 0.15);
        assert!(held.share("churn") < 0.1, "{held}");
    }
}

#[test]
fn a_real_program_has_the_figures_that_heaptrack_finds() {
    let scratch = Scratch::new();
    // Perl frees little as it exits.
    scratch.write("app.pl", r#"my %kept; $kept{$_} = [('x' x (200 + $_ % 3000)) x 4] for 1..6000; delete @kept{1..3000}; our $kept = \%kept;"#);
    let summary = scratch.sh("heaptrack -o trace perl app.pl > /dev/null; heaptrack_print -H sizes trace.*");
    let sizes = scratch.read("sizes");
    let pairs = sizes
        .lines()
        .map(|line| line.split_once('\t').unwrap())
        .map(|(size, count)| [size, count].map(|it| it.parse::<f64>().unwrap()));
    let allocated: f64 = pairs.map(|[size, count]| size * count).sum();
    let leaked = summary.split("total memory leaked: ").nth(1).unwrap().split('M').next().unwrap();
    for (value, theirs) in [("alloc_space", allocated), ("inuse_space", leaked.parse::<f64>().unwrap() * 1e6)] {
        let ours = record(&scratch, &format!("--memory heap --sample-type {value} -- perl app.pl")).0.total() as f64;
        println!("{value}: {ours}, where heaptrack has {theirs}");
        assert!((ours / theirs - 1.0).abs() <= 0.1);
    }
}

#[test]
fn the_probes_come_off_a_process_that_calls_too_often() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/memory/calls.c -o app; touch log");
    let mut program = scratch.spawn("exec ./app 1000000000000");
    let script =
        format!("exec $PROFILER record --memory heap --max-heap-calls 1000 -p {} -o out 2> log", program.pid());
    let recorder = scratch.spawn(&script);
    wait_until("the message", || scratch.read("log").contains("more than 1000 times a second"));
    wait_until("the end of the probes", || {
        // Each CPU keeps its two events for side-band records.
        let count = scratch.sh(&format!("ls -l /proc/{}/fd 2> /dev/null | grep -c perf_event || true", recorder.pid()));
        count.trim() == scratch.sh("echo $((2 * $(getconf _NPROCESSORS_ONLN)))").trim()
    });
    assert!(program.status().is_none());
}

#[test]
fn the_children_of_a_command_get_probes_too() {
    let scratch = Scratch::new();
    let script = "sleep 1; my @kept = map { 'x' x (1 << 20) . $_ } 1..64; POSIX::_exit(0)";
    scratch.write("app.pl", format!("use POSIX; {script}"));
    let held = record(&scratch, "--memory heap -- sh -c 'perl app.pl; true'").0;
    assert!((60.0..140.0).contains(&(held.of("perl").count(r".*\(app.pl\)") as f64 / super::MIB)), "{held}");
}
