//! Compares how `report` and `go tool pprof` read the binary CPU profiles of gperftools.

use profiler_tests::{Scratch, Top};

#[test]
fn a_profile_that_the_library_wrote() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O1 -g -w $PROGRAMS/shop.c -o shop; CPUPROFILE=cpu.prof LD_PRELOAD=libprofiler.so.0 ./shop 10");
    let (ours, theirs) = (Top::of_report(&scratch, "cpu.prof"), Top::of_pprof(&scratch, "shop cpu.prof"));
    assert!(ours.rows["render_page"].own > 0.0);
    for name in ["main", "serve", "parse_request", "check_discounts", "render_page"] {
        assert_eq!(ours.rows.get(name), theirs.rows.get(name), "{name}");
    }
    scratch.sh("head -c 60 cpu.prof > cut.prof");
    scratch.profilerd(&["report", "cut.prof"]).assert_failure(1, &["gperftools", "cut short"]);
}

#[test]
fn every_word_size_and_byte_order_and_the_java_agents_names() {
    let scratch = Scratch::new();
    // The second address of each stack is a signal handler's, and the last stack has its leaf twice.
    let stacks = [5, 3, 0x10, 0x99, 0x21, 2, 4, 0x30, 0x99, 0x11, 0x21, 1, 4, 0x40, 0x99, 0x40, 0x21, 0, 1, 0];
    let methods =
        " 0x10 a.B.c (B.java:7)\n 0x21 GC\n 0x30 f (/lib/libjvm.so)\n 0x99 a.B.d (B.java:-1)\n 0x11 VM\n 0x40 x\n";
    let maps = "build=/srv/app\n00000010-00000050 r-xp 00000000 00:00 0      $build\n";
    for (width, is_big_endian) in [(4, false), (4, true), (8, false), (8, true)] {
        let word = |word: u64| {
            if is_big_endian { word.to_be_bytes()[8 - width..].to_vec() } else { word.to_le_bytes()[..width].to_vec() }
        };
        for (name, version, text) in [("native", 0, maps), ("java", 1, methods)] {
            let words = [0, 3, version, 10_000, 0].into_iter().chain(stacks);
            scratch.write(name, words.flat_map(word).chain(text.bytes()).collect::<Vec<_>>());
        }
        assert_eq!(Top::of_report(&scratch, "java"), Top::of_pprof(&scratch, "java"));
        scratch.sh("go tool pprof -symbolize=none -proto native > native.pb.gz");
        let folded = |file| scratch.sh(&format!("$PROFILER report {file} --format folded"));
        assert_eq!(folded("native"), folded("native.pb.gz"));
        assert!(folded("native").starts_with("app+0x20;app+0x10 5\n"));
    }
}
