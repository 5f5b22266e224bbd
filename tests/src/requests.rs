//! The check for the programs in `tests/programs/requests`, which label their requests.

use crate::{Folded, Scratch};

/// In `profile`, each selector must pick at least 95% of the samples of its function, and none of the other functions'.
#[track_caller]
pub fn assert_selected_exactly(scratch: &Scratch, profile: &str, cases: &[(&str, &str)]) {
    const FUNCTIONS: [&str; 3] = [".*fill_?[cC]art", ".*rank_?[rR]esults", ".*check_?[hH]ealth"];
    let select = |selector| {
        Folded::parse(&scratch.sh(&format!("$PROFILER report {profile} --format folded --match '{selector}'")))
    };
    let all = select(r#"{comm!=""}"#);
    for (selector, wanted) in cases {
        let selected = select(selector);
        for function in FUNCTIONS {
            let (picked, sampled) = (selected.count(function), all.count(function));
            println!("{selector}: {picked} of {sampled} in {function}");
            // A selector for no label also picks the few samples whose labels could not be read yet.
            let strays = if *wanted == "check" { sampled / 20 } else { 0 };
            let is_right = if function.contains(wanted) { picked * 100 >= sampled * 95 } else { picked <= strays };
            assert!(is_right && sampled >= 20, "{selector} picks {picked} of the {sampled} samples in {function}");
        }
    }
}

/// The cases of [`assert_selected_exactly`] for `goserver`. Its label `service` must not replace the process's.
pub const GO_SERVER_CASES: [(&str, &str); 3] = [
    (r#"{http_route="/cart",tenant="north"}"#, "fill"),
    (r#"{http_route="/search",request_service="not-mine",service!="not-mine"}"#, "rank"),
    (r#"{http_route=""}"#, "check"),
];

/// Those for `spans.c`.
pub const SPANS_CASES: [(&str, &str); 3] = [
    (r#"{trace_id="ca000000000000000000000000000001",span_id="a000000000000001",http_route="/cart"}"#, "fill"),
    (r#"{span_id="b000000000000002",http_route=""}"#, "rank"),
    (r#"{trace_id=""}"#, "check"),
];
