//! The top table opens with the cause: the function that got slower, or the one in which threads queue.

use profiler_tests::Scratch;

/// `command` takes `fast`, `slow` or `contended`.
fn assert_causes_come_first(build: &str, command: &str, slower: &str, contended: &str) {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "{build}
        for mode in fast slow; do $PROFILER record -F 499 -o $mode.pb.gz -- {command} $mode; done
        $PROFILER record --off-cpu -o contended.pb.gz -- {command} contended
        for mode in fast slow contended; do $PROFILER report $mode.pb.gz -o $mode.folded; done"
    ));
    for extension in ["pb.gz", "folded"] {
        let comparison = format!("--base fast.{extension} slow.{extension}");
        for (args, function) in [(comparison, slower), (format!("contended.{extension}"), contended)] {
            let table = scratch.sh(&format!("$PROFILER report --limit 8 {args}"));
            println!("{table}");
            let mut names = table.lines().skip(2).take(3).filter_map(|row| row.split_whitespace().nth(4));
            assert!(names.any(|name| name == function), "{function} is not among the first three rows");
        }
    }
}

#[test]
fn in_c() {
    assert_causes_come_first(
        "cc -O2 $PROGRAMS/slower/orders.c -o orders",
        "./orders",
        "format_invoice",
        "reserve_stock",
    );
}

#[test]
fn in_python() {
    let (build, command) = ("cp $PROGRAMS/slower/orders.py .", "/usr/bin/python3 orders.py");
    assert_causes_come_first(build, command, "format_invoice", "reserve_stock");
}

#[test]
fn in_java() {
    let build = "javac -J-XX:TieredStopAtLevel=1 -d . $PROGRAMS/slower/Orders.java";
    assert_causes_come_first(build, "java Orders", "Orders.formatInvoice", "Orders.reserveStock");
}

#[test]
fn with_user_frames_a_python_function_has_the_time_of_its_builtins() {
    let scratch = Scratch::new();
    scratch.write("rank.py", "def rank():\n    sorted(range(100_000), key=str)\nfor _ in range(100):\n    rank()\n");
    let script = "/usr/bin/python3 rank.py";
    let (leaf, whole) = (r"rank \(.*rank.py\) > $", r"^ > <module> .* > rank \(.*rank.py\) > $");
    assert!(scratch.record(&[], script).share(leaf) < 0.2);
    scratch.record(&["--frames", "user"], script).holding("rank .*").assert_share(whole, 0.99);
}

#[test]
fn a_rebuilt_stripped_program_passes_the_gate_until_it_gets_slower() {
    let scratch = Scratch::new();
    scratch.sh("for level in 1 2; do
            cc -O$level -w -s $PROGRAMS/chain.c -o app; $PROFILER record -F 499 -o $level.pb.gz -- ./app 500
        done
        $PROFILER record -F 499 -o slow.pb.gz -- ./app 1500");
    let compare = |new| scratch.try_sh(&format!("$PROFILER report --base 1.pb.gz {new} --fail-above 50%"));
    compare("2.pb.gz").assert_failure(0, &["app was rebuilt, so its functions without symbols cannot be matched"]);
    assert!(!compare("2.pb.gz").stdout.contains("app+0x"));
    compare("slow.pb.gz").assert_failure(3, &["app+[unmatched] grew by"]);
}

#[test]
fn a_terminal_gets_the_top_table_and_a_pipe_folded_stacks() {
    let scratch = Scratch::new();
    scratch.sh("cc -O2 -w $PROGRAMS/chain.c -o app");
    let shown = scratch.sh(r#"script -qec "$PROFILER record -- ./app 300" /dev/null"#);
    assert!(shown.contains("self%") && shown.contains("  hot\r\n") && !shown.contains(";main;"), "{shown}");
    let piped = scratch.sh(r#"script -qec "$PROFILER record -- ./app 300 | cat" /dev/null"#);
    assert!(piped.contains(";main;outer;middle;hot ") && !piped.contains("self%"), "{piped}");
}
