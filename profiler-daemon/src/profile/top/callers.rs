//! `--callers`: who calls the functions that match.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::functions::Functions;

pub struct Callee {
    pub name: String,
    pub total: i64,
    /// Each with the cost of its calls, the costliest first.
    pub callers: Vec<(String, i64)>,
}

/// The functions whose name `is_wanted`, the costliest first.
pub fn of(functions: &Functions, is_wanted: impl Fn(&str) -> bool) -> Vec<Callee> {
    let matches: Vec<_> = (0..functions.row_count()).map(|row| is_wanted(functions.name(row))).collect();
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
    let totals = functions.totals(|value| value);
    let callees = by_cost(calls.keys().map(|row| (*row, totals[*row])).collect());
    let callee = |(row, total)| {
        let callers = by_cost(calls.remove(&row).into_iter().flatten().collect());
        let callers = callers.into_iter().map(|(caller, cost)| (functions.name(caller).into(), cost)).collect();
        Callee { name: functions.name(row).into(), total, callers }
    };
    callees.into_iter().map(callee).collect()
}
