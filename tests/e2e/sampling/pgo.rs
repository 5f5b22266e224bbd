//! Compilers accept our profiles, and inline the hot call and not the cold one.

use profiler_tests::{Daemon, Scratch};

/// The comments on the lines of `source` at which the compiler's `remarks` say `inlined`.
fn inlined_calls(scratch: &Scratch, source: &str, remarks: &str, inlined: &str) -> Vec<String> {
    let numbers = remarks
        .lines()
        .filter(|line| line.contains(inlined))
        .filter_map(|line| line.split(':').nth(1)?.parse::<usize>().ok());
    let text = scratch.read(source);
    let comment =
        |number: usize| ["hot", "cold"].into_iter().find(|word| text.lines().nth(number - 1).unwrap().contains(word));
    numbers.map(|number| comment(number).unwrap().into()).collect()
}

#[test]
fn go_inlines_the_hot_call() {
    let scratch = Scratch::new();
    scratch.sh("cp $PROGRAMS/pgo/gomix/main.go .; go build -o mix main.go; $PROFILER record -o cpu.pb.gz -- ./mix");
    // `-pgo` passes the same flag, but would compile the standard library again.
    for (flags, expected) in [("", &[][..]), ("-pgoprofile=$PWD/cpu.pb.gz", &["hot"])] {
        let remarks = scratch.sh(&format!(r#"go build -gcflags="-m {flags}" -o mix main.go 2>&1"#));
        assert_eq!(inlined_calls(&scratch, "main.go", &remarks, "inlining call to mix"), expected, "{remarks}");
    }
}

#[test]
fn clang_inlines_the_hot_call_with_a_profile_from_the_history() {
    const CLANG: &str = "clang -O2 -w -I$PROGRAMS/pgo -gline-tables-only -fdebug-info-for-profiling";
    let scratch = Scratch::new();
    scratch.sh(&format!("cp $PROGRAMS/pgo/mix.c .; {CLANG} mix.c -o mix; cc -O2 -w $PROGRAMS/chain.c -o plain"));
    let daemon = Daemon::builder(&scratch).config("frequency = 499\ncpu_ceiling_percent = 0").start();
    daemon.sh("./mix; ./plain 100");
    daemon.wait_rounds(2);
    let query = format!("$PROFILER query --url {} --from 1h --format llvm-sample -o mix.afdo", daemon.address());
    scratch.sh(&format!("{query} --binary mix; llvm-profdata merge --sample mix.afdo -o mix.binary"));
    scratch
        .try_sh(&format!("{query} --binary plain"))
        .assert_failure(1, &["build it with -g", "another binary: ", "mix"]);
    scratch.try_sh(&format!("{query} --binary mxi")).assert_failure(1, &["mxi has no samples"]);

    // `step` starts one line above its call, and is inlined into `main`.
    let profile = scratch.read("mix.afdo");
    assert!(regex::Regex::new(r"\n 4(\.\d+)?: step:\d+\n  1: \d+ mix:\d+\n").unwrap().is_match(&profile), "{profile}");
    for (flags, expected) in [("", &[][..]), ("-fprofile-sample-use=mix.afdo", &["hot"])] {
        let remarks = scratch.sh(&format!("{CLANG} {flags} -Rpass=inline mix.c -o mix 2>&1"));
        assert_eq!(inlined_calls(&scratch, "mix.c", &remarks, "'mix' inlined into"), expected, "{profile}{remarks}");
    }
}
