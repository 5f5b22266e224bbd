//! The flags of `report`'s top table, and what it says when there is nothing to show.

use profiler_tests::{Scratch, Top};

/// The rows, with single spaces.
fn rows(scratch: &Scratch, args: &str) -> Vec<String> {
    let table = scratch.sh(&format!("$PROFILER report {args}"));
    table.lines().skip(2).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn stderr(scratch: &Scratch, args: &str) -> String {
    let outcome = scratch.try_sh(&format!("$PROFILER report {args}"));
    assert!(outcome.status.success(), "{outcome:?}");
    outcome.stderr
}

#[test]
fn rows_are_functions_by_self_or_total_or_callers_or_the_values_of_a_label() {
    let scratch = Scratch::new();
    scratch.write("a.folded", "cc1;main;parse;hash 5\ncc1;main;emit;hash;hash 2\nld;main;parse 3\n");
    assert_eq!(rows(&scratch, "a.folded --limit 1")[0], "7 70.00% 7 70.00% hash");
    assert_eq!(rows(&scratch, "a.folded --sort TOTAL")[..2], ["0 0.00% 10 100.00% main", "3 30.00% 8 80.00% parse"]);
    assert_eq!(rows(&scratch, "a.folded --callers hash"), ["7 70.00% hash", "5 50.00% <- parse", "2 20.00% <- emit"]);
    assert_eq!(rows(&scratch, "a.folded --by comm"), ["7 70.00% cc1", "3 30.00% ld"]);
    scratch.write("b.folded", "cc1;main 8\nld;main 7\n");
    assert_eq!(rows(&scratch, "--base a.folded b.folded --by comm"), ["4 40.00% ld", "1 10.00% cc1"]);

    scratch.profilerd(&["report", "a.folded", "--by", "com"]).assert_failure(2, &["--by com", "labels comm"]);
    scratch.profilerd(&["report", "a.folded", "--callers", "absent"]).assert_failure(1, &["absent"]);
    scratch.profilerd(&["report", "a.folded", "--by", "comm", "-o", "a.svg"]).assert_failure(2, &["top table"]);
}

#[test]
fn normalized_shares_equal_pprofs_and_are_advised_when_totals_differ() {
    let scratch = Scratch::new();
    scratch.write("old.folded", "app;parse 600\napp;render 300\napp;check 100\n");
    scratch.write("new.folded", "app;parse 300\napp;render 150\napp;check 270\n");
    scratch.sh("for name in old new; do $PROFILER report $name.folded -o $name.pb.gz; done");
    let shares = |top: Top| top.rows.into_iter().map(|(name, row)| (name, row.total_percent.abs())).collect::<Vec<_>>();
    let ours = Top::of_report(&scratch, "--normalize --base old.pb.gz new.pb.gz");
    assert_eq!(ours.rows["check"].own, 198.0);
    let theirs = shares(Top::of_pprof(&scratch, "-normalize -diff_base old.pb.gz new.pb.gz"));
    assert_eq!(theirs.len(), 3);
    for (ours, theirs) in shares(ours).into_iter().zip(theirs) {
        assert!(ours.0 == theirs.0 && (ours.1 - theirs.1).abs() < 0.11, "{ours:?} {theirs:?}");
    }
    assert_eq!(
        rows(&scratch, "--normalize --focus check --base old.folded new.folded")[0],
        "198 275.00% 198 275.00% check"
    );

    let advice = stderr(&scratch, "--base old.folded new.folded");
    assert!(advice.contains("-28%") && advice.contains("--normalize"), "{advice}");
    assert_eq!(stderr(&scratch, "--base old.folded old.folded"), "");
}

#[test]
fn a_name_as_it_is_displayed_finds_itself() {
    let scratch = Scratch::new();
    let names =
        ["[unknown]", "Key::operator|", "Vec::operator[]", "run (app.py)", "main.(*T).f", "libc.so+0x1a", "io_[k]"];
    scratch.write("a.folded", names.map(|name| format!("app;{name} 1\n")).concat() + "app;known_function 1300\n");
    for name in names {
        assert_eq!(
            scratch.sh(&format!("$PROFILER report a.folded --format folded --focus '{name}'")),
            format!("app;{name} 1\n")
        );
        assert_eq!(
            scratch.sh(&format!("$PROFILER report a.folded --format folded --ignore '{name}'")).lines().count(),
            7
        );
        assert_eq!(rows(&scratch, &format!("a.folded --callers '{name}'")).len(), 2, "{name}");
    }
    assert_eq!(rows(&scratch, "a.folded --focus 'operator|' --by comm"), ["1 100.00% app"]);
    scratch.write("b.folded", "app;write_[k] 3\napp;write 7\n");
    assert_eq!(rows(&scratch, "b.folded --focus 'write_[k]' --by comm"), ["3 100.00% app"]);
    assert_eq!(rows(&scratch, "b.folded --focus '[wxyz]' --by comm"), ["10 100.00% app"]);
    assert_eq!(rows(&scratch, "a.folded --focus '[truncated]'"), [""; 0]);
    assert_eq!(rows(&scratch, "a.folded --focus '^[k-l]' --by comm"), ["1301 100.00% app"]);
}

#[test]
fn an_empty_table_has_its_cause() {
    let scratch = Scratch::new();
    scratch.write("a.folded", "nginx;main 1\nredis;main 1\n");
    scratch.write("b.folded", "redis;main 1\n");
    for (args, cause) in [
        (r#"--match '{com="nginx"}'"#, "no sample has the label com, only comm"),
        (r#"--match '{comm="ngnix"}'"#, "comm is nginx, redis"),
        (r#"--match '{comm="nginx"}' --base b.folded"#, "in the base: Nothing matches"),
        ("--focus absent", "--focus leaves no sample"),
        ("--ignore redis --base b.folded", "--ignore leaves no sample of the base"),
    ] {
        let said = stderr(&scratch, &format!("a.folded {args}"));
        assert!(said.contains(cause), "{args}: {said}");
    }
    assert_eq!(stderr(&scratch, r#"b.folded a.folded --match '{comm="nginx"}'"#), "");
}

#[test]
fn a_reader_that_leaves_early_is_no_error_in_any_format() {
    let scratch = Scratch::new();
    scratch.sh(r#"seq 30000 | awk '{ print "app;f" $1 * 7919 % 100003 "_" $1 * 104729 " 1" }' > a.folded"#);
    for format in ["folded", "pprof", "svg", "html", "JSON", "top"] {
        let outcome = scratch.try_sh(&format!("set -o pipefail; $PROFILER report a.folded --format {format} | true"));
        assert!(outcome.status.success() && outcome.stderr.is_empty(), "{format}: {outcome:?}");
    }
}

#[test]
fn pprof_shows_names_in_angle_brackets() {
    let scratch = Scratch::new();
    scratch.write("a.folded", "python;<module>;f.<locals>.g;<lambda> 3\n");
    scratch.sh("$PROFILER report a.folded -o a.pb.gz");
    assert_eq!(Top::of_pprof(&scratch, "a.pb.gz"), Top::of_report(&scratch, "a.folded"));
}
