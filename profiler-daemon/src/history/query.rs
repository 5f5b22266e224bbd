//! Reading: picks the spans that make up a range, and sums them into a profile.

use std::{ops::Range, path::Path};

use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, params_from_iter};

use super::{
    Error, database,
    reduce::{LostDetail, Measure},
    span::{self, Span},
};
use crate::{
    memory::LimitScale,
    profile::{Merger, Profile, ProfileType, SHORTENED, Selector, ValueType},
};

/// The size limit for a sum of several spans, in nodes of the call tree plus samples.
const MAX_ANSWER_ENTRIES: usize = 120_000;
/// The limit on the frames in all the stacks of an answer together.
const MAX_ANSWER_FRAMES: usize = 4_000_000;

/// A query reads finer spans in place of shortened ones, as long as it sums no more than this many stored bytes.
const DETAIL_BYTES: usize = 1_000_000;
/// The cost of skipping a byte that the selector leaves out, relative to the cost of summing it.
const SKIPPING_COST: f64 = 0.1;

#[derive(Clone)]
pub struct Query {
    /// In nanoseconds since the Unix epoch. Every span that overlaps it counts whole.
    pub time: Range<i64>,
    pub profile_type: ProfileType,
    pub selector: Selector,
}

pub struct Answer {
    /// Its time is the range that it really covers.
    pub profile: Profile,
    /// Whether it lost detail while its limits were below [`LimitScale::FULL`].
    pub was_memory_limited: bool,
}

/// One consistent state of the database. This has nothing to do with snapshot profile types.
pub struct Snapshot {
    pub(super) connection: Connection,
}

impl Snapshot {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { connection: database::snapshot(path)? })
    }

    /// The sum of the rounds in the range, or their average for a snapshot type.
    pub fn profile(&self, query: &Query, scale: LimitScale) -> Result<Answer, Error> {
        let mut pairs = self.value_pairs(query.profile_type)?;
        if let [pair] = pairs.as_slice() {
            return self.profile_of_pair(query, pair, scale, 1);
        }
        // Each pair has spans of its own. Those of the default value are read first, and give the header.
        let value_types = pairs.as_flattened().to_vec();
        let (mut merger, mut first) = (Merger::default(), None);
        let (pair_count, mut was_memory_limited) = (pairs.len(), false);
        while let Some(pair) = pairs.pop() {
            let mut part = self.profile_of_pair(query, &pair, scale, pair_count)?;
            part.profile.value_types.clone_from(&value_types);
            for sample in &mut part.profile.samples {
                sample.values.insert_many(0, vec![0; 2 * pairs.len()]);
                sample.values.resize(value_types.len(), 0);
            }
            merger.add(&part.profile).map_err(|_| Error::damaged_span())?;
            first.get_or_insert(part.profile.header());
            was_memory_limited |= part.was_memory_limited;
        }
        let Profile { period, start_nanos, duration_nanos, unrecorded_nanos, .. } = first.unwrap_or_default();
        let default_value = value_types.len().saturating_sub(1);
        let profile =
            Profile { default_value, period, start_nanos, duration_nanos, unrecorded_nanos, ..merger.finish() };
        Ok(Answer { profile, was_memory_limited })
    }

    /// Reads one of `pair_count` pairs of values, which share the limits on an answer's size equally.
    fn profile_of_pair(
        &self,
        query: &Query,
        pair: &[ValueType; 2],
        scale: LimitScale,
        pair_count: usize,
    ) -> Result<Answer, Error> {
        let forest = self.forest(&pair[1], query.time.clone())?;
        let mut spans = forest.cover(|_| false);
        let cost = SKIPPING_COST + self.matching_share(&spans, &query.selector)?;
        forest.add_detail(&mut spans, (scale.apply(DETAIL_BYTES) as f64 / cost) as i64);
        let max_entries = if spans.len() == 1 { span::MAX_ROUND_ENTRIES } else { MAX_ANSWER_ENTRIES };
        let (mut tree, mut losses) =
            span::sum(&self.connection, &spans, &query.selector, scale.apply(max_entries) / pair_count, scale)?;
        losses.0 |= tree.shorten_to(Measure::StackFrames, scale.apply(MAX_ANSWER_FRAMES) / pair_count).0;
        let was_memory_limited = losses.0 != 0 && scale != LimitScale::FULL;
        let tree = if losses.0 == 0 { tree } else { tree.compact()? };

        let mut header = Profile {
            value_types: pair.to_vec(),
            default_value: 1,
            start_nanos: query.time.start,
            ..Profile::default()
        };
        let Some(all) = Span::union(&spans) else {
            header.comments.push("Nothing was recorded in this range.".into());
            return Ok(Answer { profile: header, was_memory_limited });
        };
        let period_type =
            if query.profile_type.is_snapshot { query.profile_type.period_type() } else { pair[1].clone() };
        header.period = all.period.map(|period| (period_type, period));
        all.coverage.apply_to(&mut header);
        header.comments = LostDetail(losses.0 | all.losses.0).comments(tree.texts.contains(SHORTENED));
        if was_memory_limited {
            header
                .comments
                .push("Memory is short, so this has less detail than is stored; raise memory_budget.".into());
        }
        header.comments.extend(all.coverage.comments(&query.time));
        let mut profile = tree.into_profile(header);
        if query.profile_type.is_snapshot && all.rounds > 1 {
            profile.scale_keeping_totals(1.0 / all.rounds as f64);
            profile.samples.retain(|sample| sample.values.iter().any(|value| *value != 0));
            profile.comments.push(format!("This is the average of {} snapshots.", all.rounds));
        }
        Ok(Answer { profile, was_memory_limited })
    }

    fn matching_share(&self, spans: &[Span], selector: &Selector) -> Result<f64, Error> {
        let (mut matching, mut all) = (0.0, 0.0);
        for span in spans.iter().filter(|_| !selector.is_empty()) {
            let totals = span.totals(&self.connection)?;
            let matches = totals.matching(selector).ok_or_else(Error::damaged_span)?;
            for (matches, [count, _]) in matches.into_iter().zip(totals.sums) {
                matching += if matches { count as f64 } else { 0.0 };
                all += count as f64;
            }
        }
        Ok(if all > 0.0 { matching / all } else { 1.0 })
    }

    /// The type's last stored round. Events that no type names belong to the default type.
    pub(super) fn last_round(&self, profile_type: ProfileType) -> Result<Option<Span>, Error> {
        let is_default = profile_type == ProfileType::default();
        let types = ProfileType::all().filter(|it| (*it == profile_type) != is_default);
        let names: Vec<_> = types.flat_map(|it| it.columns).map(|[_, (name, _)]| name).collect();
        let (not, marks) = (if is_default { "NOT" } else { "" }, vec!["?"; names.len()].join(", "));
        let condition = format!("measure {not} IN ({marks}) AND level = 0 ORDER BY id DESC LIMIT 1");
        Ok(Span::select(&self.connection, &condition, params_from_iter(names))?.pop())
    }

    /// The type's default value. Different events cannot be added, so only the one that was sampled last counts.
    pub fn measure(&self, profile_type: ProfileType) -> Result<ValueType, Error> {
        let last = self.last_round(profile_type)?.map(|span| span.measure);
        let event = last.filter(|measure| ProfileType::with_quantity(&measure.name).is_none());
        Ok(event.unwrap_or_else(|| profile_type.value_type()))
    }

    fn value_pairs(&self, profile_type: ProfileType) -> Result<Vec<[ValueType; 2]>, Error> {
        let mut value_types = profile_type.value_types();
        value_types.pop();
        value_types.push(self.measure(profile_type)?);
        Ok(value_types.as_chunks().0.to_vec())
    }

    pub(super) fn forest(&self, measure: &ValueType, time: Range<i64>) -> Result<SpanForest, Error> {
        let overlapping = "measure = ? AND end_nanos > ? AND start_nanos < ? ORDER BY start_nanos";
        let spans = Span::select(&self.connection, overlapping, (&*measure.name, time.start, time.end))?;
        let present: HashSet<_> = spans.iter().map(|span| span.id).collect();
        let mut children: HashMap<_, Vec<_>> = HashMap::default();
        for span in spans {
            children.entry(span.parent.filter(|id| present.contains(id))).or_default().push(span);
        }
        Ok(SpanForest { time, children })
    }
}

/// The spans that overlap a range.
pub struct SpanForest {
    time: Range<i64>,
    /// The spans by their parent. Those whose parent is gone or outside the range are under `None`.
    children: HashMap<Option<i64>, Vec<Span>>,
}

impl SpanForest {
    fn below(&self, parent: Option<i64>) -> &[Span] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The fewest spans that hold each round of the range once, with as few rounds from outside it as possible. A span
    /// that is `too_coarse` is replaced by its children if it still has them.
    pub fn cover(&self, too_coarse: impl Fn(&Span) -> bool) -> Vec<Span> {
        let (mut cover, mut pending) = (Vec::new(), self.below(None).iter().rev().collect::<Vec<_>>());
        while let Some(span) = pending.pop() {
            if span.has_children && (!span.coverage.is_within(&self.time) || too_coarse(span)) {
                pending.extend(self.below(Some(span.id)).iter().rev());
            } else {
                cover.push(span.clone());
            }
        }
        cover
    }

    /// Replaces shortened spans by their children, the coarsest first, within `max_bytes`.
    fn add_detail(&self, cover: &mut Vec<Span>, max_bytes: i64) {
        let bytes = |spans: &[Span]| spans.iter().map(|span| span.bytes).fold(0, i64::saturating_add);
        let mut total = bytes(cover);
        for level in (1..span::LEVELS.len() as u8).rev() {
            for span in std::mem::take(cover) {
                let children = self.below(Some(span.id));
                let with_children = total.saturating_sub(span.bytes).saturating_add(bytes(children));
                if span.level == level && span.has_children && span.losses.0 != 0 && with_children <= max_bytes {
                    total = with_children;
                    cover.extend_from_slice(children);
                } else {
                    cover.push(span);
                }
            }
        }
    }
}
