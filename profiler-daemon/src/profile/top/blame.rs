//! Which functions a difference is due to.
//!
//! A change in self cost misses a function whose work is done by an interpreter, a library or a shared helper, and a
//! change in total cost is the same for all of a function's callers. So a stack's change goes to the program's own
//! function in it, and also to the one caller that changed most for its size. `web/src/blame.js` computes the same.

use super::functions::{Functions, responsible};

/// For each row, the change that is due to it. The base's samples are negative.
pub fn of(functions: &Functions) -> Vec<f64> {
    let (new, base) = (functions.totals(|value| value.max(0)), functions.totals(|value| value.saturating_neg().max(0)));
    let growths: Vec<_> = new.into_iter().zip(base).map(|(new, base)| growth(new as f64, base as f64)).collect();
    let values = functions.profile.samples.iter().map(|sample| sample.value(functions.profile.default_value) as f64);
    let overall = growth(values.clone().map(|it| it.max(0.0)).sum(), values.map(|it| (-it).max(0.0)).sum());
    // A caller of everything changes with the whole profile, which explains nothing.
    let excess = |row: usize| (growths[row] - overall).abs().min(growths[row].abs());

    let mut blames = vec![0.0; functions.row_count()];
    functions.each_stack(|_, value, stack| {
        let Some((own, callers)) = responsible(stack) else { return };
        blames[own.row] += value as f64;
        let callers = callers.iter().filter(|call| call.role == own.role && call.row != own.row).map(|call| call.row);
        // Of equal callers the nearest is taken.
        let caller = callers.rev().filter(|row| excess(*row) > 0.0).max_by(|a, b| excess(*a).total_cmp(&excess(*b)));
        if let Some(caller) = caller {
            let changed_more = growths[caller].abs() > growths[own.row].abs();
            blames[caller] += value as f64 * if changed_more { 1.0 } else { excess(caller) };
        }
    });
    blames
}

/// From -1 for a cost that has gone, to 1 for one that is new.
fn growth(new: f64, base: f64) -> f64 {
    (new - base) / new.max(base).max(1.0)
}
