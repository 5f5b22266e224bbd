//! The timeline: the total of each series in each step, and the kills for memory.

use std::{collections::BTreeMap, ops::Range};

use foldhash::HashMap;
use serde::Serialize;

use super::{
    Error, Query, Snapshot,
    coverage::{SECOND, whole_seconds},
    reduce::OTHER,
    span::Span,
    usage::{Ranking, Usage},
};
use crate::profile::{OOM_KILL_LABEL, ProfileType, Selector};

const MAX_SERIES: usize = 12;
const MAX_OOM_KILLS: usize = 200;

/// The most buckets that a caller's step may make.
pub const MAX_BUCKETS: i64 = 2_000;
const DEFAULT_BUCKETS: i64 = 250;
const STEPS_SECONDS: [i64; 14] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600];

/// Times are in Unix seconds.
#[derive(Serialize)]
pub struct Timeline {
    pub from: i64,
    pub to: i64,
    pub step_seconds: i64,
    pub unit: &'static str,
    pub group_by: String,
    pub times: Vec<i64>,
    /// How much of each step was recorded.
    pub recorded_seconds: Vec<f64>,
    pub series: Vec<Series>,
    /// The latest, oldest first.
    pub oom_kills: Vec<OomKill>,
}

/// A process that was killed for lack of memory.
#[derive(Serialize)]
pub struct OomKill {
    /// In RFC 3339, as its `oom_kill` label has it.
    pub time: String,
    pub service: String,
    /// The type of its last memory profile.
    #[serde(rename = "type")]
    pub profile_type: &'static str,
}

#[derive(Serialize)]
pub struct Series {
    pub name: String,
    /// The mean over the part of each bucket that was recorded.
    pub values: Vec<Option<f64>>,
}

impl Snapshot {
    /// `step_seconds` must be positive and make at most [`MAX_BUCKETS`].
    pub fn timeline(&self, query: &Query, group_by: &str, step_seconds: Option<i64>) -> Result<Timeline, Error> {
        let asked = whole_seconds(&query.time);
        let step = step_seconds.map_or_else(|| self.default_step(query), Ok)?.max(1);
        let from = asked.start.div_euclid(step) * step;
        let times: Vec<i64> = (from..asked.end).step_by(step as usize).collect();
        let to = from + times.len() as i64 * step;
        let time = from.saturating_mul(SECOND)..to.saturating_mul(SECOND);
        let measure = self.measure(query.profile_type)?;
        let forest = self.forest(&measure, time.clone())?;

        // The coarsest spans are the cheapest way to find the largest series.
        let mut ranking = Ranking::default();
        for span in forest.cover(|_| false) {
            self.each_group(&span, query, group_by, |name, sum| ranking.add(name, sum))?;
        }
        let names: Vec<String> = ranking.top(MAX_SERIES).map(|(name, _)| name).filter(|name| name != OTHER).collect();
        let rows: HashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();

        let step_nanos = step.saturating_mul(SECOND);
        let mut buckets =
            vec![Bucket { recorded_nanos: 0.0, rounds: 0.0, sums: vec![0.0; names.len() + 1] }; times.len()];
        for span in forest.cover(|span| span.coverage.crosses_step(step_nanos)) {
            let mut sums = vec![0.0; names.len() + 1];
            self.each_group(&span, query, group_by, |name, sum| {
                if let Some(slot) = sums.get_mut(rows.get(name).copied().unwrap_or(names.len())) {
                    *slot += sum as f64;
                }
            })?;
            spread(&span, &sums, time.start, step_nanos, &mut buckets);
        }

        let unit = ProfileType::with_quantity(&measure.name).map_or("per_second", |it| it.timeline_unit);
        // Time divided by time has no unit. The other sums become rates per second.
        let nanos_per_unit = if &*measure.unit == "nanoseconds" { 1.0 } else { SECOND as f64 };
        let mean = |bucket: &Bucket, row: usize| {
            let divisor =
                if query.profile_type.is_snapshot { bucket.rounds } else { bucket.recorded_nanos / nanos_per_unit };
            Some(to_six_places(bucket.sums.get(row).filter(|_| bucket.recorded_nanos > 0.0)? / divisor))
        };
        let series = names.iter().map(String::as_str).chain([OTHER]).enumerate().map(|(row, name)| Series {
            name: name.into(),
            values: buckets.iter().map(|bucket| mean(bucket, row)).collect(),
        });
        let mut series: Vec<_> = series.collect();
        series.pop_if(|other| other.values.iter().flatten().all(|value| *value == 0.0));
        let oom_kills = self.oom_kills(time, &query.selector)?;
        let recorded_seconds = buckets.iter().map(|it| to_six_places(it.recorded_nanos / SECOND as f64)).collect();
        let group_by = group_by.into();
        Ok(Timeline { from, to, step_seconds: step, unit, group_by, times, recorded_seconds, series, oom_kills })
    }

    fn default_step(&self, query: &Query) -> Result<i64, Error> {
        let asked = whole_seconds(&query.time);
        let least_seconds = (asked.end - asked.start - 1) / DEFAULT_BUCKETS + 1;
        let finest = self.forest(&self.measure(query.profile_type)?, query.time.clone())?.cover(|_| true);
        if let Some(step) = undividing_step(least_seconds, &finest) {
            return Ok(step);
        }
        // The rounds are not aligned, so any step divides some. They also run a little over their nominal length.
        let round_nanos = self.last_round(query.profile_type)?.map_or(0, |span| span.coverage.length_nanos());
        Ok(round_step(least_seconds.max(round_nanos / 10 * 9 / SECOND)))
    }

    /// They are found by the label on each one's last memory profile.
    fn oom_kills(&self, time: Range<i64>, selector: &Selector) -> Result<Vec<OomKill>, Error> {
        let nanos = |text: &str| i64::try_from(text.parse::<jiff::Timestamp>().ok()?.as_nanosecond()).ok();
        let mut kills = BTreeMap::new();
        // A kill that has both is listed with its resident memory.
        for profile_type in [ProfileType::HEAP, ProfileType::RESIDENT] {
            for span in self.forest(&profile_type.value_type(), time.clone())?.cover(|_| false) {
                let totals = span.totals(&self.connection)?;
                let usage = Usage::of(&totals, selector).ok_or_else(Error::damaged_span)?;
                let found = usage
                    .pairs(OOM_KILL_LABEL, "service")
                    .filter(|(at, _)| nanos(at).is_some_and(|at| time.contains(&at)));
                kills.extend(found.map(|(at, service)| ((at.to_owned(), service.to_owned()), profile_type.name)));
                while kills.len() > MAX_OOM_KILLS {
                    kills.pop_first();
                }
            }
        }
        Ok(kills.into_iter().map(|((time, service), profile_type)| OomKill { time, service, profile_type }).collect())
    }

    fn each_group(
        &self,
        span: &Span,
        query: &Query,
        label: &str,
        mut visit: impl FnMut(&str, i64),
    ) -> Result<(), Error> {
        let totals = span.totals(&self.connection)?;
        let usage = Usage::of(&totals, &query.selector).ok_or_else(Error::damaged_span)?;
        usage.by(label).for_each(|(value, sum)| visit(value, sum));
        Ok(())
    }
}

#[derive(Clone)]
struct Bucket {
    recorded_nanos: f64,
    rounds: f64,
    sums: Vec<f64>,
}

/// Divides a span among the buckets that it overlaps.
fn spread(span: &Span, sums: &[f64], from_nanos: i64, step_nanos: i64, buckets: &mut [Bucket]) {
    let first = span.coverage.time.start.saturating_sub(from_nanos).max(0) / step_nanos;
    for (index, bucket) in (0_i64..).zip(buckets).skip(first as usize) {
        let opens = from_nanos.saturating_add(index.saturating_mul(step_nanos));
        let share = span.coverage.share_in(&(opens..opens.saturating_add(step_nanos)));
        if share == 0.0 {
            break;
        }
        bucket.recorded_nanos += span.coverage.recorded_nanos as f64 * share;
        bucket.rounds += span.rounds as f64 * share;
        bucket.sums.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum * share);
    }
}

/// The shortest round step that makes at most [`DEFAULT_BUCKETS`] and divides none of the `finest` spans. Each step
/// then has just what a profile of its range has.
fn undividing_step(least_seconds: i64, finest: &[Span]) -> Option<i64> {
    let longest = finest.iter().map(|span| span.coverage.length_nanos()).max()? / SECOND;
    let enough = least_seconds.max(longest);
    // A step that is far longer than the spans divides none of them only because they are few.
    let round = STEPS_SECONDS.into_iter().filter(|step| *step <= 4 * enough);
    let mut steps = round.chain([longest]).filter(|step| *step >= enough);
    steps.find(|step| !finest.iter().any(|span| span.coverage.crosses_step(step * SECOND)))
}

fn round_step(least_seconds: i64) -> i64 {
    STEPS_SECONDS.into_iter().find(|step| *step >= least_seconds).unwrap_or((least_seconds / 86_400 + 1) * 86_400)
}

fn to_six_places(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}
