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
fn a_terminal_gets_the_top_table_and_a_pipe_folded_stacks() {
    let scratch = Scratch::new();
    scratch.sh("cc -O2 -w $PROGRAMS/chain.c -o app");
    let shown = scratch.sh(r#"script -qec "$PROFILER record -- ./app 300" /dev/null"#);
    assert!(shown.contains("self%") && shown.contains("  hot\r\n") && !shown.contains(";main;"), "{shown}");
    let piped = scratch.sh(r#"script -qec "$PROFILER record -- ./app 300 | cat" /dev/null"#);
    assert!(piped.contains(";main;outer;middle;hot ") && !piped.contains("self%"), "{piped}");
}
