//! Finds steady growth in the memory that a function holds.

use std::ops::Range;

const MIN_POINTS: usize = 6;
/// The growth is divided into this many equal times, and each must have a third of its even share.
const PARTS: usize = 4;
/// Memory that has risen and been freed this often is a job's, and no leak.
const ORDINARY_RISES: usize = 3;

#[derive(Clone, Copy)]
pub struct Level {
    pub seconds: f64,
    pub bytes: f64,
}

/// The points of the latest steady growth by `min_bytes` or more, from the last one before it up to its peak.
pub fn find(levels: &[Level], min_bytes: f64) -> Option<Range<usize>> {
    let (mut rises, mut start, mut peak) = (Vec::new(), 0, 0.0_f64);
    for end in 0..=levels.len() {
        // A restart or a clean-up ends a run.
        let bytes = levels.get(end).map(|level| level.bytes);
        if bytes.is_none_or(|bytes| bytes < peak / 2.0) {
            rises.extend(rise_in(&levels[start..end], min_bytes).map(|rise| start + rise.start..start + rise.end));
            (start, peak) = (end, 0.0);
        }
        peak = peak.max(bytes.unwrap_or(0.0));
    }
    Some(rises).filter(|rises| rises.len() < ORDINARY_RISES)?.pop()
}

fn rise_in(run: &[Level], min_bytes: f64) -> Option<Range<usize>> {
    let (top, peak) = run.iter().enumerate().max_by(|a, b| a.1.bytes.total_cmp(&b.1.bytes))?;
    let floor = run[..=top].iter().map(|level| level.bytes).min_by(f64::total_cmp)?;
    let height = |share: f64| floor + share * (peak.bytes - floor);
    let end = run.iter().position(|level| level.bytes >= height(0.98))?;
    let start = run[..end].iter().rposition(|level| level.bytes <= height(0.02))?;

    let (rise, last) = (&run[start..=end], run.last()?);
    let (growth, seconds) = (run[end].bytes - run[start].bytes, run[end].seconds - run[start].seconds);
    let at_part = |part: usize| {
        let time = run[start].seconds + seconds * part as f64 / PARTS as f64;
        rise[rise.partition_point(|level| level.seconds < time).min(rise.len() - 1)].bytes
    };
    let is_steady = (0..PARTS).all(|part| at_part(part + 1) - at_part(part) >= growth / (3 * PARTS) as f64);
    // A cache that has filled stays level from then on.
    let goes_on = last.seconds - run[end].seconds <= seconds && last.bytes >= height(0.75);
    (rise.len() >= MIN_POINTS && growth >= min_bytes && is_steady && goes_on).then_some(start..end + 1)
}
