//! JavaScript frames from Node.js, with no flag that concerns profiling.

use std::fs;

use profiler_tests::{Folded, Recording, Scratch, repository, wait_until};

const SHAPES: &str = "--allow-natives-syntax --expose-gc --single-threaded-gc $PROGRAMS/runtimes/shapes.js";
const CHAIN: &str = "outer > middle > hot";
const SHARE: f64 = 0.95;

#[cfg(feature = "full")]
fn conda(major: u8) -> String {
    format!("{}/bin/node", profiler_tests::conda_environment(&format!("nodejs-{major}")).display())
}

/// The samples of each shape have its name as their comm.
fn record(scratch: &Scratch, args: &[&str], node: &str, shapes: &str) -> Recording {
    scratch.record(args, &format!("{node} {SHAPES} {shapes}"))
}

/// Leaves out the compiler's and the collector's threads.
fn of_main_thread(recording: &Folded, shape: &str) -> Folded {
    let all = recording.of(shape);
    all.assert_share("^ > _start|clone3?|__clone3?|thread_start", SHARE);
    all.holding("^ > _start")
}

fn major_version(node: &str) -> u8 {
    Scratch::new().sh(&format!("{node} -p 'parseInt(process.versions.node)'")).trim().parse().unwrap()
}

#[track_caller]
fn assert_shape(recording: &Folded, major: u8, shape: &str, calls: &str) {
    let (profile, chain) = (of_main_thread(recording, shape), format!("repeat > {shape} > {calls}"));
    // Where Maglev has inlined `hot`, part of its time counts as its caller's own. It is on from Node.js 24.
    let in_caller = chain.strip_suffix("hot").map_or(0.0, |callers| profile.share(&format!("{callers}$")));
    profile.assert_share(&chain, SHARE - if major >= 24 { in_caller.min(0.1) } else { 0.0 });
}

/// A chain of functions, each at the line of `shapes.js` that ends in a comment.
fn at_lines(calls: &[(&str, &str)]) -> String {
    let source = fs::read_to_string(repository().join("tests/programs/runtimes/shapes.js")).unwrap();
    let line = |mark| source.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap() + 1;
    let calls = calls.iter().map(|(name, mark)| format!(r"{name} \(/.*/shapes.js:{}\)", line(mark)));
    calls.collect::<Vec<_>>().join(" > ")
}

fn every_kind_of_frame(node: &str) {
    let (scratch, major) = (Scratch::new(), major_version(node));
    scratch.sh("cc -O2 -shared -fPIC $PROGRAMS/runtimes/addon.c -o addon.node");
    let recording = record(&scratch, &[], node, "names builtins regexp wasm addon deoptimized worker");
    let names = r"\(anonymous shapes.js:\d+\) > ... > Cart > ... > get total > #合计";
    assert_shape(&recording, major, "names", &format!("... > {names} > {CHAIN}"));
    assert_shape(&recording, major, "builtins", &format!("Builtins_ArrayPrototypeSort > ... > compare > {CHAIN}"));
    assert_shape(&recording, major, "wasm", &format!("... > {CHAIN}"));
    assert_shape(&recording, major, "addon", &format!("... > call_back > napi_call_function > ... > {CHAIN}"));
    of_main_thread(&recording, "regexp").assert_share(r"regexp > ... > RegExp:\(a\|b\)\*c", 0.9);
    let deoptimized = of_main_thread(&recording, "deoptimized").holding("hot");
    deoptimized.assert_share(&format!("deoptimized > waiting > inlined > deoptimize > {CHAIN}"), SHARE);
    let worker = recording.of("worker").holding("hot");
    worker.assert_share(&format!("node::worker::Worker::Run > ... > work > repeat > chain > {CHAIN}"), SHARE);
}

fn lines_in_every_tier(node: &str) {
    let calls = at_lines(&[("outer", "the outer call"), ("middle", "the inner call"), ("hot", "the loop")]);
    let has_maglev = Scratch::new().try_sh(&format!("{node} --no-maglev -e 0")).status.success();
    let baseline = format!("--always-sparkplug --no-opt {}", if has_maglev { "--no-maglev" } else { "" });
    for flags in ["", "--jitless", &baseline] {
        let recording = record(&Scratch::new(), &["--show-line"], &format!("{node} {flags}"), "chain");
        recording.of("chain").holding("^ > _start.*").assert_share(&calls, 0.9);
        recording.of("chain").holding("^ > _start.*").assert_share("chain .* > outer .* > middle .* > hot .*", SHARE);
    }
}

fn prologues_and_epilogues_keep_their_callers(node: &str) {
    let recording = record(&Scratch::new(), &["-F", "4999"], &format!("{node} --no-turbo-inlining"), "calls");
    let profile = of_main_thread(&recording, "calls");
    profile.assert_share("repeat > calls > first > second > third", 0.05);
    for (function, callers) in
        [("third", "calls > first > second"), ("second", "calls > first"), ("first", "repeat > calls")]
    {
        profile.holding(function).assert_share(&format!("{callers} > {function}"), 0.99);
    }
    profile.assert_share("repeat > calls", SHARE);
    assert!(profile.share(r"\[unknown\]") < 0.01, "{profile}");
}

fn reused_addresses_get_no_old_names(node: &str) {
    for flags in ["", "--always-sparkplug"] {
        let profile = record(&Scratch::new(), &[], &format!("{node} {flags}"), "evals evals evals").of("evals");
        profile.assert_absent(r"made_\d*[02468] > odd");
        profile.assert_absent(r"made_\d*[13579] > even");
        // A function may be collected before its name is read.
        profile.holding("even|odd").assert_share(r"made_\d+ > even|odd", 0.3);
    }
}

macro_rules! on_node {
    ($module:ident, $node:expr) => {
        on_node!($module, $node, every_kind_of_frame lines_in_every_tier prologues_and_epilogues_keep_their_callers
            reused_addresses_get_no_old_names);
    };
    ($module:ident, $node:expr, $($check:ident)*) => {
        mod $module {
            $(#[test]
            fn $check() {
                super::$check(&$node);
            })*
        }
    };
}

on_node!(installed, *"node");
#[cfg(feature = "full")]
on_node!(conda_18, super::conda(18));
#[cfg(feature = "full")]
on_node!(conda_20, super::conda(20));
#[cfg(feature = "full")]
on_node!(conda_22, super::conda(22));
#[cfg(feature = "full")]
on_node!(conda_24, super::conda(24));
#[cfg(feature = "full")]
on_node!(conda_25, super::conda(25));
#[cfg(feature = "full")]
on_node!(conda_26, super::conda(26));

#[cfg(feature = "full")]
#[test]
fn a_stripped_library_has_the_names_of_its_builtins() {
    let scratch = Scratch::new();
    let environment = profiler_tests::conda_environment("nodejs-26");
    scratch.sh(&format!("L=$(echo {}/lib/libnode.so.*); strip -o ${{L##*/}} $L", environment.display()));
    let recording = record(
        &scratch,
        &[],
        &format!("LD_PRELOAD=$(echo $PWD/libnode.so.*) LD_LIBRARY_PATH={}/lib {}", environment.display(), conda(26)),
        "builtins",
    );
    assert_shape(&recording, 26, "builtins", &format!(r"Builtins_ArrayPrototypeSort_\[j\] > ... > compare > {CHAIN}"));
}

#[cfg(feature = "full")]
#[test]
fn maglev_inlines_too() {
    let calls = at_lines(&[("outer", "the outer call"), ("middle", "the inner call")]);
    for major in [24, 25, 26] {
        // In Node.js 24 only a call shows what is inlined, so `hot` must stay one.
        let node = format!("{} --no-opt --max-maglev-inlined-bytecode-size=20 --no-use-osr", conda(major));
        let recording = record(&Scratch::new(), &["--show-line"], &node, "chain deoptimized");
        recording.of("chain").holding("chain .*").assert_share(&format!("chain .* > {calls} > hot .*"), SHARE);
        let deoptimized = recording.of("deoptimized").holding("hot .*");
        deoptimized.assert_share("waiting .* > inlined .* > deoptimize .*", SHARE);
    }
}

#[test]
fn waits_have_javascript_frames() {
    let recording = record(&Scratch::new(), &["--off-cpu"], "node", "asleep");
    recording.of("asleep").holding(".*AtomicsWait.*").assert_share("^ > _start > ... > repeat > asleep > sleep", SHARE);
}

#[test]
fn a_module_in_a_container_that_was_there_first() {
    let scratch = Scratch::new();
    // The source has two bytes a character, and the function lies far into it.
    let spin = "(() => { process.title = 'steady'; for (;;) for (let i = 0; i < 1e9; i++); })();";
    scratch.write("app.mjs", format!("{}{spin}", "// 合计\n".repeat(50_000)));
    let container = scratch.spawn("exec unshare --pid --kill-child --mount-proc node app.mjs");
    let is_steady = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm == "steady\n");
    wait_until("the loop", || container.children().iter().any(is_steady));
    let pid = container.pid().to_string();
    assert!(
        scratch
            .profilerd(&["record", "--pid", &pid, "--duration", "2s", "-F", "199", "-o", "out.folded"])
            .status
            .success()
    );
    let calls = r"^ > _start > ... > \(anonymous app.mjs:1\) > \(anonymous app.mjs:50001\)";
    Folded::parse(&scratch.read("out.folded")).of("steady").assert_share(calls, 0.9);
}
