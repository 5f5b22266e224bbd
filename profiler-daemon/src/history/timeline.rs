//! The answers that need only the totals of spans: the timeline and the list of labels.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use foldhash::HashMap;
use serde::Serialize;

use super::{
    Error, Query, Snapshot,
    encoding::Totals,
    reduce::OTHER,
    span::{LEVELS, Span, nanos},
    tree::TextId,
};
use crate::profile::{OOM_KILL_LABEL, ProfileType, Selector};

const SECOND: i64 = 1_000_000_000;
const MAX_SERIES: usize = 12;
const MAX_OOM_KILLS: usize = 200;
const MAX_VALUES_PER_LABEL: usize = 1_000;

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

#[derive(Serialize)]
pub struct LabelValues {
    pub from: i64,
    pub to: i64,
    pub labels: BTreeMap<String, Vec<String>>,
    /// The labels of which only the heaviest values are listed.
    pub truncated: Vec<String>,
}

impl Snapshot {
    pub fn labels(&self, query: &Query) -> Result<LabelValues, Error> {
        let spans = self.forest(&self.measure(query.profile_type)?, query.time.clone())?.cover(|_| false);
        let mut rankings: BTreeMap<String, Ranking> = BTreeMap::new();
        for span in &spans {
            let totals = span.totals(&self.connection)?;
            let usage = Usage::of(&totals, &query.selector).ok_or_else(Error::damaged_span)?;
            for name in usage.names() {
                let ranking = rankings.entry(name.into()).or_default();
                usage.by(name).filter(|(value, _)| !value.is_empty()).for_each(|(value, sum)| ranking.add(value, sum));
            }
        }
        let seconds = whole_seconds(&Span::union(&spans).map_or(query.time.clone(), |all| all.time));
        let mut answer =
            LabelValues { from: seconds.start, to: seconds.end, labels: BTreeMap::new(), truncated: vec![] };
        for (name, ranking) in rankings.into_iter().filter(|(_, ranking)| !ranking.0.is_empty()) {
            if ranking.0.len() > MAX_VALUES_PER_LABEL {
                answer.truncated.push(name.clone());
            }
            let mut values: Vec<_> = ranking.top(MAX_VALUES_PER_LABEL).map(|(value, _)| value).collect();
            values.sort();
            answer.labels.insert(name, values);
        }
        Ok(answer)
    }

    /// `step_seconds` must be positive and make at most [`MAX_BUCKETS`].
    pub fn timeline(&self, query: &Query, group_by: &str, step_seconds: Option<i64>) -> Result<Timeline, Error> {
        let asked = whole_seconds(&query.time);
        let step = match step_seconds {
            Some(step) => step.max(1),
            None => {
                let round_nanos = self.last_round(query.profile_type)?.map_or(0, |span| span.recorded_nanos);
                default_step(asked.end - asked.start, round_nanos)
            }
        };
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
        let too_coarse =
            |span: &Span| LEVELS.get(usize::from(span.level)).is_some_and(|it| nanos(it.width) > step_nanos);
        let mut buckets = vec![Bucket { divisor: 0.0, sums: vec![0.0; names.len() + 1] }; times.len()];
        for span in forest.cover(too_coarse) {
            let mut sums = vec![0.0; names.len() + 1];
            self.each_group(&span, query, group_by, |name, sum| {
                if let Some(slot) = sums.get_mut(rows.get(name).copied().unwrap_or(names.len())) {
                    *slot += sum as f64;
                }
            })?;
            let divisor = if query.profile_type.is_snapshot { span.rounds } else { span.recorded_nanos };
            spread(&span, &sums, divisor, time.start, step_nanos, &mut buckets);
        }

        let unit = ProfileType::with_quantity(&measure.name).map_or("per_second", |it| it.timeline_unit);
        // Time divided by time has no unit, and a snapshot is not divided by time. The rest are rates per second.
        let scale = if query.profile_type.is_snapshot || &*measure.unit == "nanoseconds" { 1.0 } else { SECOND as f64 };
        let series = names.iter().map(String::as_str).chain([OTHER]).enumerate().map(|(row, name)| Series {
            name: name.into(),
            values: buckets.iter().map(|bucket| bucket.mean(row, scale)).collect(),
        });
        let mut series: Vec<_> = series.collect();
        series.pop_if(|other| other.values.iter().flatten().all(|value| *value == 0.0));
        let oom_kills = self.oom_kills(time, &query.selector)?;
        Ok(Timeline { from, to, step_seconds: step, unit, group_by: group_by.into(), times, series, oom_kills })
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
    /// The recorded nanoseconds, or for a snapshot type the number of rounds.
    divisor: f64,
    sums: Vec<f64>,
}

impl Bucket {
    fn mean(&self, row: usize, scale: f64) -> Option<f64> {
        let sum = self.sums.get(row).filter(|_| self.divisor > 0.0)?;
        Some((sum * scale / self.divisor * 1e6).round() / 1e6)
    }
}

/// Divides a span among the buckets that it overlaps.
fn spread(span: &Span, sums: &[f64], divisor: i64, from_nanos: i64, step_nanos: i64, buckets: &mut [Bucket]) {
    let (start, end) = (span.time.start.saturating_sub(from_nanos), span.time.end.saturating_sub(from_nanos));
    for (index, bucket) in (0_i64..).zip(buckets).skip((start.max(0) / step_nanos) as usize) {
        let opens = index.saturating_mul(step_nanos);
        let overlap = end.min(opens.saturating_add(step_nanos)).saturating_sub(start.max(opens));
        if overlap <= 0 {
            break;
        }
        let share = overlap as f64 / end.saturating_sub(start) as f64;
        bucket.divisor += divisor as f64 * share;
        bucket.sums.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum * share);
    }
}

fn default_step(length_seconds: i64, round_nanos: i64) -> i64 {
    // Rounds run a little over their nominal length.
    let least = ((length_seconds - 1) / DEFAULT_BUCKETS + 1).max(round_nanos / 10 * 9 / SECOND);
    STEPS_SECONDS.into_iter().find(|step| *step >= least).unwrap_or((least / 86_400 + 1) * 86_400)
}

fn whole_seconds(time: &Range<i64>) -> Range<i64> {
    time.start.div_euclid(SECOND)..time.end.saturating_add(SECOND - 1).div_euclid(SECOND)
}

/// The totals of one span that a selector matches.
struct Usage<'a> {
    totals: &'a Totals,
    texts: Vec<&'a str>,
    /// The sum of each owner, or 0 if it does not match.
    sums: Vec<i64>,
}

impl<'a> Usage<'a> {
    fn of(totals: &'a Totals, selector: &Selector) -> Option<Self> {
        let matching = totals.matching(selector)?.into_iter().zip(&totals.sums);
        let sums = matching.map(|(matches, [_, sum])| if matches { *sum } else { 0 }).collect();
        Some(Self { totals, texts: totals.texts.split()?, sums })
    }

    fn text(&self, id: TextId) -> &'a str {
        self.texts.get(id as usize).copied().unwrap_or_default()
    }

    fn names(&self) -> Vec<&'a str> {
        let mut names: Vec<_> = self.totals.workloads.iter().flatten().map(|(name, _)| *name).collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(|name| self.text(name)).chain(["pid", "thread"]).collect()
    }

    /// The values of two of a workload's labels, for each owner that has both.
    fn pairs(&self, first: &str, second: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let matching = self.totals.owners.iter().zip(&self.sums).filter(|(_, sum)| **sum != 0);
        matching.filter_map(move |(owner, _)| {
            let labels = self.totals.workloads.get(owner.workload as usize)?;
            let value = |name| labels.iter().find(|pair| self.text(pair.0) == name).map(|pair| self.text(pair.1));
            value(first).zip(value(second))
        })
    }

    /// The sum for each value of a label, where a missing label is the empty value.
    fn by(&self, label: &str) -> impl Iterator<Item = (&'a str, i64)> {
        let value_in =
            |pairs: &Vec<(TextId, TextId)>| pairs.iter().find(|pair| self.text(pair.0) == label).map(|pair| pair.1);
        let of_workloads: Vec<_> = self.totals.workloads.iter().map(value_in).collect();
        let mut sums = vec![0_i64; self.texts.len()];
        for (owner, sum) in self.totals.owners.iter().zip(&self.sums) {
            let value = match label {
                "pid" => owner.pid,
                "thread" => owner.thread,
                _ => of_workloads.get(owner.workload as usize).copied().flatten().unwrap_or(0),
            };
            if let Some(slot) = sums.get_mut(value as usize) {
                *slot = slot.saturating_add(*sum);
            }
        }
        self.texts.iter().copied().zip(sums).filter(|(_, sum)| *sum != 0)
    }
}

/// Sums by name. When there are too many names, the lightest are dropped.
#[derive(Default)]
struct Ranking(HashMap<String, i64>);

impl Ranking {
    const MAX_NAMES: usize = 40_000;

    fn add(&mut self, name: &str, sum: i64) {
        if let Some(total) = self.0.get_mut(name) {
            *total = total.saturating_add(sum);
            return;
        }
        if self.0.len() >= Self::MAX_NAMES {
            self.0 = std::mem::take(self).top(Self::MAX_NAMES / 4).collect();
        }
        self.0.insert(name.into(), sum);
    }

    fn top(self, count: usize) -> impl Iterator<Item = (String, i64)> {
        let mut all: Vec<_> = self.0.into_iter().map(|(name, sum)| (Reverse(sum), name)).collect();
        all.sort_unstable();
        all.into_iter().take(count).map(|(Reverse(sum), name)| (name, sum))
    }
}
