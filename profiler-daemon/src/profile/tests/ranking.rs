//! The order of the top table.

use super::*;

/// The names of a table's first rows.
fn first_rows(table: &str, count: usize) -> Vec<&str> {
    table.lines().skip(2).take(count).filter_map(|row| row.split_whitespace().nth(4)).collect()
}

fn compared(base: &str, new: &str, sort: Option<Sort>) -> String {
    let style = Style { rows: Rows::Functions(sort), ..Style::default() };
    written(|out| write_diff(&read_folded(base)?, &read_folded(new)?, Format::Top, &style, out))
}

#[test]
fn a_function_whose_interpreter_does_the_work_comes_first_unless_a_column_is_chosen() {
    let stacks = |count| {
        let callees = ["PyLong_Add", "PyObject_Free", "list_sort", "loads (/usr/lib/python3.11/json/__init__.py)"];
        callees.map(|it| format!("py;<module> (a.py);slow (a.py);{it} {count}\n")).concat() + "py;<module> (a.py) 50"
    };
    assert_eq!(first_rows(&compared(&stacks(5), &stacks(15), None), 1), ["slow"]);
    assert_eq!(first_rows(&compared(&stacks(5), &stacks(15), Some(Sort::Own)), 1), ["PyLong_Add"]);
}

#[test]
fn a_function_that_calls_a_shared_helper_more_often_follows_that_helper() {
    let stacks = |slow, noise: i64| {
        let others =
            (0..9).map(|at| format!("main;run;f{at} {}\nmain;run;f{at};hash 50\n", 100 + noise * (at % 2 * 2 - 1)));
        others.collect::<String>() + &format!("main;run;slow;hash {slow}")
    };
    assert_eq!(first_rows(&compared(&stacks(100, 0), &stacks(200, 9), None), 2), ["hash", "slow"]);
}

#[test]
fn growth_is_shown_among_larger_falls() {
    let (base, new) = ("a 400\nb 300\nc 200\nd 150\nslow 10", "a 200\nb 150\nc 100\nd 75\nslow 20");
    assert_eq!(first_rows(&compared(base, new, None), 5), ["a", "b", "slow", "c", "d"]);
}

#[test]
fn a_wait_is_charged_to_the_programs_function_and_idle_runtimes_follow() {
    let waits = "java;start_thread;os::PlatformMonitor::wait;futex_wait;__schedule_[k];[sleeping] 900
        java;java.lang.Thread.run_[j];Shop.reserve_[j];ObjectMonitor::enter;futex_wait;__schedule_[k];[sleeping] 30
        worker_thread_[k];schedule_[k];__schedule_[k];[sleeping] 500";
    let table = shown(&read_folded(waits).unwrap(), Format::Top);
    assert_eq!(first_rows(&table, 4), ["Shop.reserve", "os::PlatformMonitor::wait", "worker_thread", "[sleeping]"]);
    assert!(table.lines().nth(2).unwrap().trim_start().starts_with("30 "), "{table}");
}
