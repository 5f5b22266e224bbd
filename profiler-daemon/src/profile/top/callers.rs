//! `--callers`: who calls the functions that match.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::functions::Functions;

/// Each function with its total, the costliest first, and below it each caller with the cost of its calls.
pub fn of(functions: &Functions, pattern: &Regex) -> Vec<(String, i64)> {
    let matches: Vec<_> = (0..functions.row_count()).map(|row| pattern.is_match(functions.name(row))).collect();
    let (mut calls, mut seen) = (HashMap::<usize, HashMap<usize, i64>>::default(), HashSet::default());
    functions.each_stack(|_, value, stack| {
        seen.clear();
        // Only a function's outermost call counts, so that its callers add up to its total despite recursion.
        let (mut caller, mut managed_caller) = (None, None);
        for call in stack.iter().rev() {
            if matches[call.row] && seen.insert(call.row) {
                let callers = calls.entry(call.row).or_default();
                // The native frames between two functions of a script are its interpreter's.
                if let Some(caller) = managed_caller.filter(|_| call.role.is_managed).or(caller) {
                    let sum = callers.entry(caller).or_default();
                    *sum = sum.saturating_add(value);
                }
            }
            caller = Some(call.row);
            managed_caller = caller.filter(|_| call.role.is_managed).or(managed_caller);
        }
    });

    let by_cost = |mut rows: Vec<(usize, i64)>| {
        rows.sort_unstable_by_key(|&(row, total)| (Reverse(total.unsigned_abs()), functions.name(row)));
        rows
    };
    let (totals, mut lines) = (functions.totals(|value| value), Vec::new());
    for (callee, total) in by_cost(calls.keys().map(|row| (*row, totals[*row])).collect()) {
        lines.push((functions.name(callee).into(), total));
        let callers = by_cost(calls.remove(&callee).into_iter().flatten().collect());
        lines.extend(callers.into_iter().map(|(caller, cost)| (format!("  <- {}", functions.name(caller)), cost)));
    }
    lines
}
