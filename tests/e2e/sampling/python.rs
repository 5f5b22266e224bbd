//! Python frames from real interpreters, merged into the native stack.

use std::fs;

use profiler_tests::{Daemon, Folded, Recorder, Scratch, repository};

const DEBIAN: &str = "/usr/bin/python3";
const SHAPES: &str = "$PROGRAMS/runtimes/shapes.py";
const CHAIN: &str = "outer() > Base.middle() > spin()";
const SHARE: f64 = 0.95;

fn conda(minor: &str) -> String {
    format!("{}/bin/python3.{minor}", profiler_tests::conda_environment(&format!("python-3.{minor}")).display())
}

/// A chain in which `name()` is a function of `shapes.py`.
fn chain(short: &str) -> String {
    short.replace("()", r" \(.*/shapes.py\)")
}

/// The samples of a shape, without the interpreter's start-up.
fn record(scratch: &Scratch, args: &[&str], python: &str, shape: &str) -> Folded {
    steady(&scratch.record(args, &format!("{python} {SHAPES} {shape}")))
}

fn steady(profile: &Folded) -> Folded {
    profile.of("steady")
}

#[track_caller]
fn assert_shape(python: &str, shape: &str, short: &str) {
    record(&Scratch::new(), &[], python, shape).assert_share(&chain(short), SHARE);
}

fn calls_and_native_code(python: &str) {
    assert_shape(python, "outer", &format!("^ > _start > ... > <module>() > steady() > {CHAIN}"));
    assert_shape(python, "native", "steady() > outer() > Base.middle() > compress() > ... > deflate");
    assert_shape(python, "callback", r"steady() > callback() > [^(\n]+ > ... > spin()");
}

fn lines(python: &str) {
    let source = fs::read_to_string(repository().join("tests/programs/runtimes/shapes.py")).unwrap();
    let marked = |mark: &str| {
        let lines = source.lines().zip(1..).filter(|(line, _)| line.ends_with(mark));
        format!(r"\(.*:({})\)", lines.map(|(_, number)| format!("{number}")).collect::<Vec<_>>().join("|"))
    };
    let expected = format!("outer {} > Base.middle .* > spin {}", marked("# the call"), marked("# the loop"));
    record(&Scratch::new(), &["--show-line"], python, "outer").assert_share(&expected, SHARE);
}

fn threads_and_forks(python: &str) {
    let profile = record(&Scratch::new(), &[], python, "threads");
    let worker = chain("(Thread.)?run .* > outer() > Base.middle()");
    profile.assert_share(&worker, SHARE);
    profile.assert_share(&chain(CHAIN), 0.4);
    profile.assert_share(&chain("compress() > ... > deflate"), 0.4);
    profile.assert_absent(&chain("spin() > ... > deflate"));
    assert_shape(python, "forks", &format!("forks.<locals>.fork() > {CHAIN}"));
}

fn generators_and_constructors(python: &str) {
    assert_shape(python, "generators", "generators() > ... > relay() > ... > produce() > spin()");
    assert_shape(python, "coroutines", "coroutines() > ... > serve() > ... > fetch() > spin()");
    let profile = record(&Scratch::new(), &[], python, "constructors");
    profile.assert_share(&chain("constructors() > ... > (Built.)?__init__() > spin()"), SHARE);
    profile.assert_absent(r"__init__ \(__init__\)");
}

fn names_in_any_script(python: &str) {
    let scratch = Scratch::new();
    scratch.sh(&format!("cp {SHAPES} 'späť.py'"));
    let profile = steady(&scratch.record(&[], &format!("{python} -X utf8 späť.py größe")));
    profile.assert_share(r"größe \(.*späť.py\) > 合计 .* > 𠀀 .* > spin .*", SHARE);
}

fn deep_stacks(python: &str) {
    let profile = record(&Scratch::new(), &[], python, "recurse");
    let whole =
        profile.holding(&chain("steady() > recurse()")).filter(|stack| stack.matches(";recurse (").count() == 301);
    assert!(whole.total() as f64 >= SHARE * profile.total() as f64, "{profile}");
    assert_shape(python, "bottomless", r"^ > \[truncated\] > recurse() > ... > recurse() > spin()");
}

fn reused_code_objects(python: &str) {
    let recording = Scratch::new().record(&[], &format!("{python} {SHAPES} reuse"));
    let reused: u32 = recording.stdout.trim().parse().unwrap();
    assert!(reused > 200, "only {reused} code objects got an old address");
    let profile = steady(&recording);
    profile.assert_absent(r"made_\d*[02468] .* > odd .*");
    profile.assert_absent(r"made_\d*[13579] .* > even .*");
    let is_seen = |number: &u32| profile.stacks.iter().any(|(stack, _)| stack.contains(&format!(";made_{number} (")));
    assert!((1000..1400).filter(is_seen).count() > 360, "{profile}");
}

fn cancellations(python: &str) {
    let profile = record(&Scratch::new(), &[], python, "cancelled");
    profile.assert_share(&chain(r"(Handle.)?_run \(.* > [^(\n]+ > ... > wait_for_it() > clean_up() > spin()"), SHARE);
}

fn subinterpreters(python: &str) {
    let inner = record(&Scratch::new(), &[], python, "subinterpreter").holding(r"inner \(<.*");
    inner.assert_share(
        &chain(r"^ > _start > ... > steady() > subinterpreter() > ... > <module> \(<.* > inner .*"),
        SHARE,
    );
}

fn thread_names(python: &str) {
    let scratch = Scratch::new();
    scratch.sh(&format!("$PROFILER record -F 499 -o all.pb.gz -- {python} {SHAPES} named_threads"));
    for (name, calls) in
        [("größe", "Base.middle() > ... > spin()"), ("a name of more than fifteen bytes", "(Thread.)?run .* > spin()")]
    {
        let profile = Folded::parse(
            &scratch.sh(&format!(r#"$PROFILER report all.pb.gz --format folded --match '{{thread="{name}"}}'"#)),
        );
        assert!(profile.total() > 50, "{profile}");
        profile.assert_share(&chain(calls), SHARE);
    }
}

macro_rules! on_interpreter {
    ($module:ident, $python:expr) => {
        on_interpreter!($module, $python, calls_and_native_code lines threads_and_forks generators_and_constructors
            names_in_any_script deep_stacks reused_code_objects cancellations subinterpreters thread_names);
    };
    ($module:ident, $python:expr, $($check:ident)*) => {
        mod $module {
            $(#[test]
            fn $check() {
                use super::*;
                super::$check(&$python);
            })*
        }
    };
}

on_interpreter!(debian, *DEBIAN);
on_interpreter!(conda_3_14_alone, conda("14"), cancellations subinterpreters thread_names);
#[cfg(feature = "full")]
on_interpreter!(conda_3_15, conda("15"));
#[cfg(feature = "full")]
on_interpreter!(conda_3_14_free_threaded, conda("14t"));
#[cfg(feature = "full")]
on_interpreter!(conda_3_13_free_threaded, conda("13t"));
#[cfg(feature = "full")]
on_interpreter!(conda_3_14, conda("14"));
#[cfg(feature = "full")]
on_interpreter!(conda_3_13, conda("13"));
#[cfg(feature = "full")]
on_interpreter!(conda_3_12, conda("12"));
#[cfg(feature = "full")]
on_interpreter!(conda_3_11, conda("11"));
#[cfg(feature = "full")]
on_interpreter!(conda_3_10, conda("10"));
// While 3.9 throws into a coroutine, its own chain of frames is broken.
#[cfg(feature = "full")]
on_interpreter!(conda_3_9, conda("9"), calls_and_native_code lines threads_and_forks generators_and_constructors
    names_in_any_script deep_stacks reused_code_objects subinterpreters thread_names);

#[test]
fn a_greenlet_is_a_root() {
    let profile = record(&Scratch::new(), &[], DEBIAN, "greenlets");
    profile.assert_share(&chain(r"^ > .*greenlet.* > ... > greenlets.<locals>.job() > spin()"), SHARE);
}

#[test]
fn the_trampolines_for_perf_are_left_out() {
    for minor in if cfg!(feature = "full") { &["12", "13", "14", "15"][..] } else { &["14"] } {
        let python =
            format!(r#"unshare --mount sh -c 'mount -t tmpfs none /tmp; exec "$@"' - {} -X perf"#, conda(minor));
        let profile = record(&Scratch::new(), &[], &python, "outer");
        profile.assert_share(&chain(&format!("^ > _start > ... > <module>() > steady() > {CHAIN}")), SHARE);
    }
}

#[test]
fn a_stripped_program_with_a_static_libpython() {
    let scratch = Scratch::new();
    scratch.sh("cc -s -no-pie $PROGRAMS/runtimes/embed.c $(/usr/bin/python3-config --configdir)/libpython3*[0-9].a \
        -lexpat -lz -lm -o python");
    // It exports nothing, so it cannot load the modules that `shapes.py` needs.
    let recording = scratch.record(&[], "PYTHONHOME=/usr ./python $PROGRAMS/runtimes/chain.py");
    recording
        .holding("hot .*")
        .assert_share(r"__libc_start_main|start_thread > ... > outer .* > Cart.middle .* > hot .*", SHARE);
    recording.assert_share("hot .*", 0.6);
}

#[test]
fn a_script_that_lives_for_30_milliseconds() {
    let scratch = Scratch::new();
    let source = "import time\ndef brief(end):\n  while time.process_time() < end: sum(range(1000))\nbrief(time.process_time() + 0.025)";
    scratch.write("script", format!("#!{DEBIAN} -S\n{source}"));
    let record = || Folded::parse(&scratch.sh("chmod +x script; $PROFILER record -F 997 -- ./script"));
    let shares: Vec<_> = (0..5).map(|_| record().share(r"brief \(.*script\)")).collect();
    assert!(shares.iter().filter(|share| **share > 0.2).count() >= 3, "{shares:?}");
}

#[test]
fn a_program_that_links_libpython() {
    let scratch = Scratch::new();
    scratch.sh("cc $PROGRAMS/runtimes/embed.c -o embed $(/usr/bin/python3-config --embed --ldflags)");
    let profile = record(&scratch, &[], "PYTHONHOME=/usr ./embed", "outer");
    profile.assert_share(&chain(&format!("_start > ... > Py_RunMain > ... > steady() > {CHAIN}")), SHARE);
}

#[test]
fn an_interpreter_whose_opcode_handlers_hold_the_frames() {
    let scratch = Scratch::new();
    scratch.sh(r#"LIBRARY=$(echo $(/usr/bin/python3-config --configdir)/libpython3*[0-9].a); ar x $LIBRARY ceval.o
        objcopy --redefine-sym _PyEval_EvalFrameDefault=_TAIL_CALL_RESUME.llvm.1 \
            --redefine-sym _PyEval_EvalFrameDefault.cold=_TAIL_CALL_RESUME.cold ceval.o
        cc -fno-lto -no-pie -rdynamic -fuse-ld=lld $PROGRAMS/runtimes/{embed,tail_call}.c ceval.o $LIBRARY \
            -lexpat -lz -lm -o python"#);
    for (shape, calls) in [
        ("callback", r"steady() > callback() > [^(\n]+ > ... > spin()"),
        ("generators", "steady() > generators() > ... > relay() > ... > produce() > spin()"),
    ] {
        let profile = record(&scratch, &[], "PYTHONHOME=/usr ./python", shape);
        profile.assert_share(&chain(&format!("^ > _start > ... > Py_RunMain > ... > <module>() > {calls}")), SHARE);
        let has_loop = profile.share("_TAIL_CALL_.*|_PyEval_EvalFrameDefault");
        assert!(has_loop <= 1.0 - SHARE, "{profile}");
    }
}

#[test]
fn a_virtual_environment_in_a_container() {
    let scratch = Scratch::new();
    scratch.sh(&format!("{DEBIAN} -m venv --copies --without-pip venv; mkdir inside"));
    let script = format!("mount -t tmpfs none inside; cp -a venv inside; inside/venv/bin/python {SHAPES} outer");
    let recording = scratch.record(&[], &format!("unshare --pid --fork --mount-proc sh -ec '{script}'"));
    steady(&recording).assert_share(&chain(CHAIN), SHARE);
}

#[test]
fn a_process_that_was_there_first() {
    let scratch = Scratch::new();
    let python = scratch.spawn(&format!("SECONDS_OF_CPU=600 exec {DEBIAN} {SHAPES} outer"));
    profiler_tests::wait_until("the start-up to end", || python.proc_file("comm") == "steady\n");
    let mut recorder = Recorder::start(&scratch, &["--pid", &python.pid().to_string(), "-F", "997"]);
    let start = python.cpu_seconds();
    profiler_tests::wait_until("three seconds of CPU", || python.cpu_seconds() > start + 3.0);
    recorder.stop().assert_share(&chain(CHAIN), SHARE);
}

#[test]
fn processes_that_are_gone_before_the_round_ends() {
    let script = format!(
        "{DEBIAN} {SHAPES} warm_up
        for _ in $(seq 20); do SECONDS_OF_WARM_UP=0 SECONDS_OF_CPU=0.01 {DEBIAN} {SHAPES} outer; done"
    );
    let recording = Scratch::new().record(&[], &script);
    steady(&recording).assert_share(&chain(CHAIN), 0.85 - recording.stolen_share());
    recording.assert_share(r"_find_and_load \(<frozen importlib._bootstrap>\)", 0.2);
}

#[test]
fn waits_have_python_frames() {
    record(&Scratch::new(), &["--off-cpu"], DEBIAN, "sleeps").assert_share(&chain("steady() > sleeps()"), 0.9);
}

#[test]
fn the_daemon_names_them_round_after_round() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch);
    let python = daemon.spawn(&format!("SECONDS_OF_CPU=600 exec {DEBIAN} {SHAPES} outer"));
    daemon.wait_until("the start-up to end", |_| python.proc_file("comm") == "steady\n");
    for _ in 0..3 {
        daemon.wait_rounds(2);
        let busy_round = |daemon: &Daemon| Some(steady(&daemon.profile(""))).filter(|round| round.total() >= 5);
        daemon.wait_for("a round with samples", busy_round).assert_share(&chain(CHAIN), SHARE);
    }
}

#[test]
fn a_process_that_fills_the_share_of_names_leaves_its_neighbour_named() {
    let scratch = Scratch::new();
    let config = "memory_budget = \"48MiB\"\nfrequency = 499\ncpu_ceiling_percent = 0";
    let daemon = Daemon::builder(&scratch).config(config).start();
    let _hoarder = daemon.spawn(&format!("exec {DEBIAN} $PROGRAMS/runtimes/endless_code.py"));
    let dropped = |daemon: &Daemon| daemon.metric(r#"profilerd_detail_dropped_total{what="interpreter_names"}"#);
    daemon.wait_until("the share to fill", |daemon| dropped(daemon) > 0.0);
    daemon.sh(&format!("{DEBIAN} {SHAPES} reuse"));
    daemon.wait_rounds(2);
    let calls = chain(r"steady() > reuse() > made_\d+ .* > (odd|even)() > spin()");
    daemon.profile(r#"from=now-1h&match={comm="steady"}"#).assert_share(&calls, 0.9);
    assert!(daemon.metric(r#"profilerd_memory_bytes{part="runtimes"}"#) < f64::from(1 << 20));
}

#[test]
fn an_unknown_version_keeps_its_native_stack_and_is_counted() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch);
    daemon.sh(&format!("for _ in 1 2; do /usr/bin/python3-dbg {SHAPES} outer; done"));
    daemon.wait_rounds(2);
    assert_eq!(daemon.metric(r#"profilerd_interpreters_total{result="unknown_version"}"#), 2.0);
    assert_eq!(daemon.log().matches("a debug build of Python").count(), 1, "{}", daemon.log());

    let recording = scratch.record(&[], &format!("/usr/bin/python3-dbg {SHAPES} outer"));
    steady(&recording).assert_share("_start > ... > _PyEval_EvalFrameDefault", SHARE);
    recording.assert_absent(r".*\.py\)");
    assert!(recording.stderr.contains("a debug build of Python"), "{}", recording.stderr);
}

/// py-spy stops the program for each sample, and knows neither classes nor native frames.
#[cfg(feature = "full")]
#[test]
fn the_top_functions_agree_with_py_spy() {
    use std::collections::{BTreeMap, BTreeSet};

    fn total_percent(profile: &Folded) -> BTreeMap<String, f64> {
        let mut totals = BTreeMap::new();
        for (stack, count) in &profile.stacks {
            let frames = stack.split(';').filter_map(|frame| frame.strip_suffix(".py)")?.split_once(" ("));
            let last = |text: &str, separator| text.rsplit(separator).next().unwrap().to_owned();
            for function in frames.map(|(name, file)| last(file, '/') + ":" + &last(name, '.')).collect::<BTreeSet<_>>()
            {
                *totals.entry(function).or_default() += 100.0 * *count as f64 / profile.total() as f64;
            }
        }
        totals
    }

    let scratch = Scratch::new();
    let python = scratch.spawn(&format!("exec {DEBIAN} $PROGRAMS/runtimes/workload.py >ready"));
    profiler_tests::wait_until("the start-up to end", || {
        fs::read(scratch.join("ready")).is_ok_and(|it| !it.is_empty())
    });
    let mut recorder = Recorder::start(&scratch, &["--pid", &python.pid().to_string(), "-F", "997"]);
    let py_spy = profiler_tests::conda_environment("py-spy").join("bin/py-spy");
    scratch.sh(&format!(
        "{} record -p {} -d 40 -r 199 -f raw --nolineno -o spy.folded",
        py_spy.display(),
        python.pid()
    ));
    let (ours, theirs) = (total_percent(&recorder.stop()), total_percent(&Folded::parse(&scratch.read("spy.folded"))));

    let mut top: Vec<_> = theirs.into_iter().collect();
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rows =
        top[..10].iter().map(|(function, theirs)| (function, theirs, ours.get(function).copied().unwrap_or(0.0)));
    let rows: Vec<_> =
        rows.inspect(|(function, theirs, ours)| println!("{theirs:5.1} {ours:5.1} {function}")).collect();
    assert!(rows.iter().all(|(_, theirs, ours)| (*theirs - ours).abs() <= 3.0));
}
