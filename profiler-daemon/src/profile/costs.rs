//! The self and total cost of functions or lines, for a listing. The top table adds up its own, in `top`.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Frame, Profile};

/// The cost of a function or a line, in a profile's default column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The cost while it was the leaf.
    pub own: i64,
    /// The cost while it was anywhere on the stack. A sample counts once, however deep the recursion.
    pub total: i64,
}

/// The cost of each key that `keys_of` gives for a frame, outermost first.
pub fn costs<'a, K: Hash + Eq>(profile: &'a Profile, keys_of: impl Fn(&'a Frame) -> Vec<K>) -> Vec<(K, Cost)> {
    // Each cost is stored with the last sample that added to its total.
    let mut table = IndexMap::<K, (Cost, Option<usize>), RandomState>::default();
    let mut row_of = |key| {
        let entry = table.entry(key);
        let row = entry.index();
        entry.or_default();
        row
    };
    let rows: Vec<Vec<usize>> =
        profile.frames.iter().map(|frame| keys_of(frame).into_iter().rev().map(&mut row_of).collect()).collect();
    for (index, sample) in profile.samples.iter().enumerate() {
        let value = sample.value(profile.default_value);
        for (depth, row) in profile.along_stack(sample, &rows).flatten().enumerate() {
            let Some((_, (cost, last_sample))) = table.get_index_mut(*row) else { continue };
            if depth == 0 {
                cost.own = cost.own.saturating_add(value);
            }
            if last_sample.replace(index) != Some(index) {
                cost.total = cost.total.saturating_add(value);
            }
        }
    }
    table.into_iter().map(|(key, (cost, _))| (key, cost)).filter(|(_, cost)| *cost != Cost::default()).collect()
}
