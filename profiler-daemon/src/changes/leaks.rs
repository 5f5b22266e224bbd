//! Decides which functions' growth in memory is worth a report.

use super::{
    rises::{self, Level},
    series::{Charge, Finding, Series},
};
use crate::history::SECOND;

/// A function must grow by this part of what its service then holds, and by so many bytes that sampling cannot explain
/// it.
const MIN_SHARE: f64 = 0.05;
const MIN_BYTES: f64 = (16 << 20) as f64;
/// Growth must last this long, or a sixth of all that was searched. A program's warm-up is shorter.
const LASTING_NANOS: i64 = 1800 * SECOND;

pub fn find(series: &Series, searched_nanos: i64) -> Vec<Finding> {
    let leak = |(key, column): (u32, Vec<f32>)| {
        let levels = series.buckets.iter().zip(column).map(|(bucket, cost)| {
            let time = bucket.part.time();
            Level {
                seconds: time.start.midpoint(time.end) as f64 / SECOND as f64,
                bytes: f64::from(cost) / bucket.divisor,
            }
        });
        let rise = rises::find(&Vec::from_iter(levels), MIN_BYTES)?;
        let ends = [&(rise.start..rise.start + 1), &(rise.end - 1..rise.end)];
        let [before, after] = ends.map(|range| series.window(range, Charge::Own));
        let (old, new, at) = (before.cost(key), after.cost(key), rise.start + 1);
        if new - old < MIN_SHARE * after.total || series.recorded_nanos(&rise) < LASTING_NANOS.min(searched_nanos / 6) {
            return None;
        }
        let change = series.change(series.most_grown(key, &before, &after)?, at, ends, [old.round(), new.round()]);
        Some(Finding { change, key, charge: Charge::Own, excess: new - old, at, middle_share: 0.0 })
    };
    series.columns(Charge::Own, MIN_SHARE).into_iter().filter_map(leak).collect()
}
