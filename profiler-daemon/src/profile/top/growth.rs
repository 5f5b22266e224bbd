//! The functions of a difference that grew by more than a limit, and whether sampling noise can explain that.

use std::cmp::Reverse;

use super::functions::{Call, Functions, responsible};
use crate::profile::{Detail, Profile};

/// How many standard deviations a growth must have. Chance alone gives this to one function in 740.
const DEVIATIONS: f64 = 3.0;

pub struct Growth {
    pub function: String,
    pub amount: i64,
    pub is_beyond_noise: bool,
}

/// The functions whose own cost grew by more than `limit`, the most first. Own cost includes the libraries that a
/// function calls, but not the program's other functions, so no caller is blamed. `base_scale` is the factor by which
/// the base was scaled.
pub fn grown(difference: &Profile, limit: f64, base_scale: f64) -> Vec<Growth> {
    let functions = Functions::of(difference, Detail::default());
    // A root is an entry point, or in folded stacks the process's name.
    let own = grown_by(&functions, limit, base_scale, |stack| {
        responsible(stack.split_last()?.1).map_or(stack.first(), |(own, _)| Some(own))
    });
    if own.iter().any(|growth| growth.is_beyond_noise) {
        return own;
    }
    // A library's function may have grown a little under each of many callers.
    let leaves = grown_by(&functions, limit, base_scale, |stack| stack.first().filter(|_| !functions.is_wait(stack)));
    if leaves.iter().any(|growth| growth.is_beyond_noise) { leaves } else { own }
}

fn grown_by(
    functions: &Functions,
    limit: f64,
    base_scale: f64,
    pick: impl Fn(&[Call]) -> Option<&Call>,
) -> Vec<Growth> {
    let profile = functions.profile;
    // A quantity follows the count of the samples that it was summed from.
    let counted =
        (0..=profile.default_value).rfind(|at| profile.value_types.get(*at).is_some_and(|it| &*it.unit == "count"));
    let mut sums = vec![(0_i64, 0.0); functions.row_count()];
    functions.each_stack(|sample, value, stack| {
        let Some((amount, variance)) = pick(stack).map(|call| &mut sums[call.row]) else { return };
        let samples = counted.map_or(value, |column| sample.value(column)).saturating_abs().max(1);
        *amount = amount.saturating_add(value);
        *variance += (value as f64).powi(2) / samples as f64 * if value < 0 { base_scale } else { 1.0 };
    });
    let growth = |(row, (amount, variance)): (usize, (i64, f64))| Growth {
        function: functions.name(row).into(),
        amount,
        is_beyond_noise: amount as f64 > DEVIATIONS * variance.sqrt(),
    };
    let mut grown: Vec<_> =
        sums.into_iter().enumerate().filter(|(_, (amount, _))| *amount as f64 > limit).map(growth).collect();
    grown.sort_by_key(|growth| Reverse(growth.amount));
    grown
}
