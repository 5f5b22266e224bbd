//! Programs without frame pointers, and the shapes of stack that make an unwinder lose or invent a caller.

use std::collections::HashSet;

use profiler_tests::{Folded, Recording, Scratch, is_kernel_only};

const CHAIN: &str = "main > outer > middle > hot";
const SHARE: f64 = 0.96;
const TRUNCATED: &str = r"^ > \[truncated\]";
const TWINS: [(&str, &str); 2] = [("a", "-DHOT=hot_a -DFRAME=16"), ("b", "-DHOT=hot_b -DFRAME=80")];

/// Runs `build`, in which `$CC` compiles without frame pointers.
#[track_caller]
fn build(build: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("CC='gcc -O2 -w -fomit-frame-pointer'; {build}"));
    scratch
}

#[track_caller]
fn record(scratch: &Scratch, run: &str) -> Recording {
    let recording = scratch.record(&["--stats", "stats"], run);
    recording.assert_delivered();
    recording
}

/// Records one case of `tests/programs/SOURCE.c`.
#[track_caller]
fn case(source: &str, name: &str) -> Recording {
    record(&build(&format!("$CC $PROGRAMS/{source}.c -o app")), &format!("./app {name}"))
}

/// The pattern for `chain` in a stack that reaches the program's entry point.
fn rooted(chain: &str) -> String {
    format!("^ > _start > ... > {chain}")
}

/// Asserts that the metrics count exactly as many truncated stacks as the profile marks.
#[track_caller]
fn assert_truncations_are_counted(scratch: &Scratch, profile: &Folded) {
    let stats = scratch.metrics("stats");
    let truncated = stats.sum("profilerd_samples_total") - stats.sum(r#"profilerd_samples_total{outcome="complete"}"#);
    assert_eq!(truncated as u64, profile.count(TRUNCATED), "{}", stats.text);
}

mod unwind_data {
    use super::*;

    #[test]
    fn eh_frame() {
        record(&build("$CC $PROGRAMS/chain.c -o app"), "./app").assert_share(&rooted(CHAIN), SHARE);
    }

    #[test]
    fn debug_frame() {
        let scratch = build("$CC -g -fno-asynchronous-unwind-tables -fno-unwind-tables $PROGRAMS/chain.c -o app");
        record(&scratch, "./app").assert_share(&rooted(CHAIN), SHARE);
    }

    #[test]
    fn eh_frame_without_its_index() {
        record(&build("$CC -static $PROGRAMS/chain.c -o app"), "./app").assert_share(&rooted(CHAIN), SHARE);
    }

    #[test]
    fn missing_or_circular_data_truncates_the_stack_and_invents_no_frame() {
        let scratch = build("$CC $PROGRAMS/switches.c -o app");
        for function in ["bare", "circular"] {
            let profile = record(&scratch, &format!("./app {function}"));
            profile.assert_share(&format!("{TRUNCATED} > {function}"), SHARE);
            profile.assert_absent("decoy");
            profile.assert_absent("circular > circular > circular");
            assert_truncations_are_counted(&scratch, &profile);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86_32 {
    use super::*;

    fn record_32(flags: &str, source: &str, run: &str) -> Recording {
        // The kernel's headers serve both sizes, but only `gcc-multilib` puts them on the 32-bit search path.
        let compile = format!("$CC -m32 -idirafter /usr/include/x86_64-linux-gnu {flags} $PROGRAMS/{source}.c -o app");
        record(&build(&compile), run)
    }

    #[test]
    fn frame_pointers_alone_lead_to_the_root() {
        let flags = "-fno-omit-frame-pointer -fno-asynchronous-unwind-tables";
        record_32(flags, "chain", "./app").assert_share(&rooted(CHAIN), SHARE);
    }

    #[test]
    fn without_frame_pointers_or_unwind_data_no_caller_is_invented() {
        let profile = record_32("-fno-asynchronous-unwind-tables", "chain", "./app");
        profile.assert_share(&format!("{TRUNCATED} > hot"), SHARE);
    }

    #[test]
    fn unwind_data_leads_through_libraries_system_calls_signals_and_threads() {
        let shapes = [
            ("libc", rooted("main > call_libc")),
            ("kernel", rooted("main > call_kernel > ... > __kernel_vsyscall > ... > vfs_read")),
            ("signal", rooted("main > interrupted > ... > handler > hot")),
            ("frames", rooted("main > large_frame > variable_frame > hot")),
            ("leaderless", r"^ > _*clone3?|libc\.so.* > ... > worker > hot".to_owned()),
        ];
        let script = shapes.iter().map(|(shape, _)| format!("ln -s app {shape}; ./{shape} {shape}\n"));
        let profile = record_32("", "shapes", &script.collect::<String>());
        for (shape, chain) in &shapes {
            profile.of(shape).assert_share(chain, 0.9);
        }
    }

    #[test]
    fn generated_code_is_walked_by_frame_pointers() {
        let profile = record_32("", "shapes", "./app jit");
        profile.assert_share(&rooted("main > run_jit > .*total price"), SHARE);
    }
}

mod frames {
    use super::*;

    #[test]
    fn prologues_and_leaves_keep_their_caller() {
        let scratch = build("$CC -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer $PROGRAMS/shapes.c -o app");
        record(&scratch, "./app tiny").assert_share(&rooted("main > call_tiny"), SHARE);
    }

    #[test]
    fn assembly_in_the_c_library() {
        case("shapes", "libc").assert_share(&rooted("main > call_libc"), SHARE);
    }

    #[test]
    fn the_vdso() {
        case("shapes", "vdso").assert_share(&rooted("main > call_vdso"), SHARE);
    }

    #[test]
    fn a_system_call() {
        case("shapes", "kernel").assert_share(&rooted("main > call_kernel > ... > ksys_read"), 0.9);
    }

    #[test]
    fn a_call_as_the_last_instruction() {
        case("shapes", "noreturn").assert_share(&rooted("main > ends_in_call > never_returns > hot"), SHARE);
    }

    #[test]
    fn large_untouched_and_realigned_frames() {
        case("shapes", "frames").assert_share(&rooted("main > large_frame > variable_frame > hot"), SHARE);
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn frames_that_save_their_stack_pointer_need_no_stack_copy() {
        let scratch = build("$CC $PROGRAMS/aligned.c -o app");
        assert_eq!(scratch.sh("readelf -wf app | grep -c 'def_cfa_expression.*deref'").trim(), "3");
        let profile = record(&scratch, "./app");
        let chain = "main > with_frame_pointer > saved_in_frame > realigned > saved_in_red_zone";
        profile.assert_share(&rooted(chain), SHARE);
        let copies = scratch.metrics("stats").sum("profilerd_stack_copies_total");
        assert!(copies < profile.total() as f64 / 3.0, "{copies} copies for {} samples", profile.total());
    }

    #[test]
    fn a_stack_of_a_thousand_frames_is_complete() {
        case("shapes", "deep 1000").assert_share(&rooted(&format!("main > {}hot", "recurse > ".repeat(1001))), SHARE);
    }

    #[test]
    fn beyond_the_depth_limit_the_innermost_frames_are_kept() {
        let scratch = build("$CC $PROGRAMS/shapes.c -o app");
        let profile = record(&scratch, "./app deep 5000");
        profile.assert_share(&format!("{TRUNCATED} > ... > {}hot", "recurse > ".repeat(1000)), SHARE);
        assert_truncations_are_counted(&scratch, &profile);
    }

    #[test]
    fn thousands_of_distinct_stacks_are_neither_lost_nor_mixed() {
        let profile = case("switches", "paths");
        let leaves = profile.holding("even|odd");
        leaves.assert_share(&rooted(&format!("main > wander > {}even|odd", "left|right > ".repeat(21))), 0.99);
        assert!(leaves.stacks.len() >= 2500, "only {} distinct stacks", leaves.stacks.len());
        for (stack, _) in &leaves.stacks {
            assert_eq!(stack.matches(";right").count() % 2 == 1, stack.contains(";odd"), "{stack}");
        }
    }
}

mod switched_stacks {
    use super::*;

    #[test]
    fn a_signal_handler_on_the_same_stack() {
        case("switches", "signal").assert_share(&rooted("main > interrupted > ... > handler > hot"), SHARE);
    }

    #[test]
    fn a_signal_handler_on_another_stack() {
        case("shapes", "signal").assert_share(&rooted("main > interrupted > ... > handler > hot"), SHARE);
    }

    #[test]
    fn inside_vfork() {
        let inside = case("switches", "vfork").holding("_*(libc_)?vfork");
        assert!(inside.total() >= 50, "{inside}");
        inside.assert_share(&rooted("main > call_vfork > _*(libc_)?vfork"), 0.9);
    }

    #[test]
    fn a_child_on_its_parents_stack() {
        case("switches", "vfork-child").assert_share(&rooted("main > call_vfork_child > in_vfork_child > hot"), SHARE);
    }

    #[test]
    fn a_fiber_ends_at_its_own_root() {
        let profile = case("switches", "fibers");
        profile.assert_seconds(&rooted("main > schedule > hot"), 25.0 * 0.019);
        // Above the fiber's function is only the C library's trampoline.
        profile.assert_seconds(r"^ > __start_context|libc\.so.* > in_fiber > hot", 25.0 * 0.019);
    }

    /// Leaves out the warm-up: until the rules are loaded, a copy of the system stack lacks the goroutine's frames.
    fn go(case: &str) -> Folded {
        record(&build("go build -o app $PROGRAMS/goswitches/main.go"), &format!("./app {case}")).of("steady")
    }

    #[test]
    fn go_calls_c() {
        // Go's own threads take a part that depends on the machine.
        let profile = go("cgo");
        profile.assert_share("c_hot", 0.7);
        let chain = "^ > runtime.goexit.* > runtime.main > main.main > main.callC > ... > c_outer > c_hot";
        profile.holding("c_hot").assert_share(chain, SHARE);
    }

    /// Records one run of each of `copies` new binaries, for which the daemon has no unwind rules yet.
    fn go_called_back(c_flags: &str, copies: u32, milliseconds: u32) -> Folded {
        let scratch = build(&format!(
            "CGO_CFLAGS='-O2 {c_flags}' go build -C $PROGRAMS/gocallback -buildvcs=false -ldflags='-B 0x69645f30' -o $PWD/app
            for n in $(seq {copies}); do LC_ALL=C sed s/id_0/id_$n/ app > app$n; chmod +x app$n; done"
        ));
        let recording = scratch.record(&[], &format!("for n in $(seq {copies}); do ./app$n {milliseconds}; done"));
        assert!(!recording.stderr.contains("generated code"), "{}", recording.stderr);
        recording.holding("main.hot > $")
    }

    const CALLED_BACK: &str = "^ > runtime.goexit.* > ... > main.callC > ... > c_outer > c_inner > ... > main.hot";

    #[test]
    fn go_calls_c_which_calls_go_from_the_first_sample() {
        go_called_back("", 9, 15).assert_share(CALLED_BACK, 0.99);
    }

    #[test]
    fn go_calls_c_which_calls_go_from_deep_in_its_stack() {
        go_called_back("-DFRAME=200000", 2, 400).assert_share(CALLED_BACK, 0.9);
    }

    #[test]
    fn go_runs_on_its_system_stack() {
        let switched = go("systemstack").holding("runtime.traceback");
        assert!(switched.total() >= 300, "{switched}");
        switched.assert_share(
            "^ > runtime.goexit.* > runtime.main > main.main > main.callSystemStack > runtime.Stack",
            0.95,
        );
    }

    #[test]
    fn go_moves_a_goroutines_stack() {
        let moving = go("morestack").holding("runtime.copystack");
        assert!(moving.total() >= 100, "{moving}");
        moving.assert_share("^ > runtime.morestack > runtime.newstack > runtime.copystack", 0.9);
    }
}

mod libraries {
    use super::*;

    const LOADER: &str = "$CC -shared -fPIC -DHOT=hot $PROGRAMS/plugin.c -o libplugin.so
        $CC $PROGRAMS/loader.c -L. -lplugin -Wl,-z,lazy,-rpath,$PWD -o app";

    fn twin_libraries(milliseconds: u32) -> String {
        TWINS
            .map(|(name, flags)| {
                format!("$CC -shared -fPIC {flags} -DMS={milliseconds} $PROGRAMS/plugin.c -o {name}.so")
            })
            .join("\n")
    }

    #[test]
    fn plt_stubs() {
        let profile = record(&build(LOADER), "./app plt");
        profile.assert_share(&rooted("main > call_through_plt"), SHARE);
        let stubs = profile.holding("plugin_nothing@plt");
        assert!(stubs.total() >= 10, "{}", profile.folded);
        stubs.assert_share("call_through_plt > plugin_nothing@plt", 0.99);
    }

    #[test]
    fn lazy_binding() {
        // With LD_BIND_NOT, every call goes through the dynamic linker's resolver as the first one does.
        let profile = record(&build(LOADER), "LD_BIND_NOT=1 ./app plt");
        profile.assert_share(&rooted("main > call_through_plt"), SHARE);
        profile.assert_share("call_through_plt > _dl_runtime_resolve.*|ld-linux.*", 0.8);
    }

    #[test]
    fn one_replaces_another_at_its_address() {
        let scratch = build(&format!("$CC $PROGRAMS/shapes.c -o app; {}", twin_libraries(500)));
        let profile = record(&scratch, "./app plugins ./a.so ./b.so");
        for (name, _) in TWINS {
            profile.assert_seconds(&rooted(&format!("main > run_plugin > plugin_main > hot_{name}")), 0.49);
        }
    }

    /// After a quiet second the daemon drains only twice a second, unless a mapping wakes it.
    #[test]
    fn one_that_replaces_another_after_a_quiet_time_cuts_few_stacks() {
        let scratch = build(&format!("$CC $PROGRAMS/shapes.c -o app; {}", twin_libraries(1300)));
        let profile = scratch.record(&["-F", "101", "--stats", "stats"], "./app plugins ./a.so ./b.so ./a.so ./b.so");
        let stale = scratch.metrics("stats").sum(r#"profilerd_samples_total{outcome="stale_rules"}"#);
        assert!(stale <= 3.0 * 9.0 + profile.stolen_share() * profile.total() as f64, "{stale}");
        profile.assert_share(&rooted("main > run_plugin > plugin_main > hot_b"), 0.4 - profile.stolen_share());
    }

    #[test]
    fn two_take_turns_at_one_address_every_few_milliseconds() {
        let profile = record(&build(&format!("{LOADER}; {}", twin_libraries(2))), "./app alternate");
        for (name, other) in [("a", "b"), ("b", "a")] {
            let hot = profile.holding(&format!("hot_{name}"));
            assert!(hot.total() >= profile.total() / 4, "{}", profile.folded);
            hot.assert_share(&rooted(&format!("main > alternate > run_{name} > plugin_main > hot_{name}")), SHARE);
            hot.assert_absent(&format!("run_{other}"));
        }
    }

    #[test]
    fn four_hundred_in_one_process() {
        // Patching a new name into copies of one library is much faster than compiling each.
        let scratch = build(&format!(
            "{LOADER}; $CC -shared -fPIC -DHOT=hot_000 -DMS=6 -Wl,--build-id=none $PROGRAMS/plugin.c -o template
            for n in {{100..499}}; do LC_ALL=C sed s/hot_000/hot_$n/ template > p$n.so; done"
        ));
        let profile = record(&scratch, "./app all ./p*.so");
        profile.assert_share(&rooted(r"main > run_all > plugin_main > hot_\d+"), 0.93 - profile.stolen_share());
        let frames = profile.stacks.iter().flat_map(|(stack, _)| stack.split(';'));
        let names: HashSet<_> = frames.filter(|frame| frame.starts_with("hot_")).collect();
        assert!(names.len() >= 390, "only {} libraries were named", names.len());
    }
}

mod short_lived {
    use super::*;

    /// Checks the profile of `runs` times `app MILLISECONDS`, which may spin for up to one millisecond less.
    #[track_caller]
    fn assert_each_run_is_whole(profile: &Recording, runs: u32, milliseconds: u32) {
        profile.assert_seconds(&rooted(CHAIN), f64::from(runs * (milliseconds - 1)) / 1000.0);
        let (app, damaged) = (profile.of("app"), r"\[truncated\]|\[unknown\]|app\+0x.*");
        assert!(app.share(damaged) <= 1.0 - SHARE + profile.stolen_share(), "{}", app.holding(damaged));
    }

    #[test]
    fn thirty_milliseconds() {
        let profile = record(&build("$CC $PROGRAMS/chain.c -o app"), "for i in {1..50}; do ./app 30; done");
        assert_each_run_is_whole(&profile, 50, 30);
    }

    #[test]
    fn under_megabytes_of_stack() {
        let scratch = build("$CC -fno-stack-clash-protection $PROGRAMS/tall.c -o app");
        for stack in ["main", "thread"] {
            let profile = scratch.record(&["-F", "97"], &format!("for i in {{1..25}}; do ./app {stack} 25; done"));
            let root = r"^ > _start|_*clone3?|libc\.so.*";
            let whole = format!("{root} > ... > untouched > {}hot", "filled > ".repeat(100));
            profile.holding("hot").assert_share(&whole, 0.95 - profile.stolen_share());
        }
    }

    #[test]
    fn two_milliseconds_are_sampled_in_proportion() {
        let profile = record(&build("$CC $PROGRAMS/chain.c -o app"), "for i in {1..700}; do ./app 2; done");
        assert_each_run_is_whole(&profile, 700, 2);
        profile.holding("hot").assert_share(&rooted(CHAIN), SHARE - profile.stolen_share());
    }

    #[test]
    fn in_a_container_from_a_file_that_only_it_sees() {
        let run = "unshare --mount --pid --fork bash -ec 'mount -t tmpfs none inside; cp app inside
            for i in {1..400}; do inside/app 3; done'";
        let profile = record(&build("$CC $PROGRAMS/chain.c -o app; mkdir inside"), run);
        assert_each_run_is_whole(&profile, 400, 3);
    }

    #[test]
    fn an_exec_changes_the_unwind_rules_at_the_same_addresses() {
        let builds = TWINS.map(|(name, flags)| format!("$CC -no-pie {flags} $PROGRAMS/chain.c -o {name}"));
        let profile = record(&build(&builds.join("\n")), "./a 500 ./b 500");
        for (name, _) in TWINS {
            profile.assert_seconds(&rooted(&format!("{CHAIN}_{name}")), 0.49);
        }
    }

    #[test]
    fn samples_during_exec_and_exit_have_complete_kernel_stacks() {
        let profile = record(&Scratch::new(), "for i in {1..3000}; do /bin/true; done");
        let kernel_only = profile.filter(is_kernel_only);
        assert!(kernel_only.count("exit_mmap") >= 20, "{}", profile.folded);
        assert!(profile.share(TRUNCATED) <= 0.05 + profile.stolen_share(), "{}", profile.holding(TRUNCATED));
    }
}

mod distribution {
    use super::*;

    /// The C library's and the dynamic linker's own frames have names only where their debug files are installed.
    const ROOTED: &str = r"__libc_start_main.*|start_thread|_*clone3?|_dl_start.*";

    #[test]
    fn gcc() {
        let profile = record(&Scratch::new(), "for i in {1..15}; do gcc -O2 -w -c $PROGRAMS/shapes.c; done");
        profile.of("cc1").assert_share(ROOTED, 0.9 - profile.stolen_share());
        assert!(profile.share(TRUNCATED) <= 0.03 + profile.stolen_share(), "{}", profile.holding(TRUNCATED));
    }

    #[track_caller]
    fn assert_rooted(compile: &str, runs: u32) {
        let profile = Scratch::new().record(&["-F", "97"], &format!("for _ in $(seq {runs}); do {compile}; done"));
        let allowed = 0.05 + profile.stolen_share();
        assert!(profile.total() >= 40 && profile.share(TRUNCATED) <= allowed, "{}", profile.holding(TRUNCATED));
    }

    /// The compiler's thread has frames of hundreds of kilobytes near its root.
    #[test]
    fn short_runs_of_rustc() {
        assert_rooted("rustc -O --emit=obj $PROGRAMS/traits.rs", 10);
    }

    #[test]
    fn short_runs_of_clang_on_nested_templates() {
        assert_rooted("clang++ -std=c++17 -fsyntax-only $PROGRAMS/nested.cpp", 4);
    }

    #[test]
    fn threads_of_xz() {
        let profile = record(&build("head -c 4000000 /dev/urandom > data"), "xz -T2 --block-size=1MiB data");
        profile.assert_share(r"^ > _*clone3?|libc\.so.* > start_thread|libc\.so.* > liblzma.*", 0.93);
    }

    #[test]
    fn sqlite() {
        let query = "with recursive n(i) as (select 1 union all select i + 1 from n limit 2000000)
            select count(distinct i * 7919 % 100003) from n";
        let profile = record(&Scratch::new(), &format!("/usr/bin/sqlite3 :memory: '{query}'"));
        profile.assert_share("__libc_start_main.* > ... > sqlite3_step", SHARE);
    }
}
