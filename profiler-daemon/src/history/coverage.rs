//! The model of time in every answer: a stretch has a start, an end, and the time within it that was really recorded.

use std::{ops::Range, time::Duration};

use crate::profile::Profile;

pub const SECOND: i64 = 1_000_000_000;

/// A difference below this part of a range is not worth a comment.
const NOTABLE_DIVISOR: u64 = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    /// In nanoseconds since the Unix epoch.
    pub time: Range<i64>,
    /// It lacks the time in which the daemon was stopped or paused. A rate is a sum divided by this.
    pub recorded_nanos: i64,
}

impl Coverage {
    pub fn of(profile: &Profile) -> Self {
        let end = profile.start_nanos.saturating_add(profile.duration_nanos.max(1));
        Self { time: profile.start_nanos..end, recorded_nanos: profile.recorded_nanos() }
    }

    /// Gives a profile this time.
    pub fn apply_to(&self, profile: &mut Profile) {
        profile.start_nanos = self.time.start;
        profile.duration_nanos = self.length_nanos();
        profile.unrecorded_nanos = self.length_nanos().saturating_sub(self.recorded_nanos);
    }

    pub fn length_nanos(&self) -> i64 {
        self.time.end.saturating_sub(self.time.start)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self {
            time: self.time.start.min(other.time.start)..self.time.end.max(other.time.end),
            recorded_nanos: self.recorded_nanos.saturating_add(other.recorded_nanos),
        }
    }

    pub fn is_within(&self, range: &Range<i64>) -> bool {
        range.start <= self.time.start && self.time.end <= range.end
    }

    /// Whether a multiple of `step_nanos` divides it.
    pub fn crosses_step(&self, step_nanos: i64) -> bool {
        self.time.start.div_euclid(step_nanos) != self.time.end.saturating_sub(1).div_euclid(step_nanos)
    }

    /// The part of it that lies in `range`, from 0 to 1.
    pub fn share_in(&self, range: &Range<i64>) -> f64 {
        let overlap = self.time.end.min(range.end).saturating_sub(self.time.start.max(range.start));
        overlap.max(0) as f64 / self.length_nanos().max(1) as f64
    }

    /// Tells a reader how this differs from the range that was `asked` for.
    pub fn comments(&self, asked: &Range<i64>) -> Vec<String> {
        let [length, recorded] = [self.length_nanos(), self.recorded_nanos].map(i64::unsigned_abs);
        let asked_nanos = asked.end.abs_diff(asked.start);
        let excess = asked.end.max(self.time.end).abs_diff(asked.start.min(self.time.start)) - asked_nanos;
        // A range up to now is only moved back a little, to the last finished round.
        let is_moved_slightly = length <= asked_nanos && excess <= length / 10;
        // A single moment stands for the span that holds it.
        let was_widened = asked_nanos > 1 && excess > asked_nanos / NOTABLE_DIVISOR && !is_moved_slightly;
        let widening = was_widened.then(|| {
            let [asked, excess] = [asked_nanos, excess].map(in_words);
            format!(
                "The range of {asked} was widened by {excess}, because the history keeps that time in larger parts."
            )
        });
        let has_gaps = length.abs_diff(recorded) > (length / NOTABLE_DIVISOR).max(1 << 30);
        let gaps = has_gaps.then(|| format!("The rounds in this range add up to {}.", in_words(recorded)));
        widening.into_iter().chain(gaps).collect()
    }
}

fn in_words(nanos: u64) -> String {
    match Duration::from_nanos(nanos) {
        short if short.as_secs() < 60 => format!("{}s", (short.as_secs_f64() * 100.0).round() / 100.0),
        long => humantime::format_duration(Duration::from_secs(long.as_secs())).to_string(),
    }
}

/// The whole seconds that hold `time`.
pub fn whole_seconds(time: &Range<i64>) -> Range<i64> {
    time.start.div_euclid(SECOND)..time.end.saturating_add(SECOND - 1).div_euclid(SECOND)
}
