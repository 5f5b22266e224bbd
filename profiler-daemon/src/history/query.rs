//! Reading: picks the spans that make up a range, and sums them into a profile.

use std::{ops::Range, path::Path, time::Duration};

use foldhash::{HashMap, HashSet};
use rusqlite::Connection;

use super::{
    Error, database,
    room::Room,
    shorten::Losses,
    span::{self, Span},
};
use crate::{
    live::ProfileType,
    profile::{Profile, SHORTENED, Selector, ValueType},
};

/// The largest sum of several spans, in nodes of the call tree and samples.
const MAX_ANSWER_ENTRIES: usize = 120_000;
/// Of all the stacks of an answer together.
const MAX_ANSWER_FRAMES: usize = 4_000_000;

/// A query reads finer spans in place of shortened ones for as long as it sums no more than this many stored bytes.
const DETAIL_BYTES: usize = 1_000_000;
/// What it costs to pass over a byte that the selector leaves out, against summing it.
const SKIPPING_COST: f64 = 0.1;

#[derive(Clone)]
pub struct Query {
    /// In nanoseconds since the Unix epoch. Every span that overlaps it counts whole.
    pub time: Range<i64>,
    pub kind: ProfileType,
    pub selector: Selector,
}

pub struct Answer {
    /// Its start and duration are the range that it really covers.
    pub profile: Profile,
    /// How much of that range has rounds.
    pub recorded_nanos: i64,
    /// Whether it gave up detail in less than [`Room::FULL`].
    pub is_cramped: bool,
}

/// One state of the database.
pub struct Snapshot {
    pub(super) connection: Connection,
}

impl Snapshot {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { connection: database::snapshot(path)? })
    }

    pub fn profile(&self, query: &Query, room: Room) -> Result<Answer, Error> {
        let forest = self.forest(query)?;
        let mut spans = forest.cover(|_| false);
        let cost = SKIPPING_COST + self.matching_share(&spans, &query.selector)?;
        forest.add_detail(&mut spans, (room.scale(DETAIL_BYTES) as f64 / cost) as i64);
        let max_entries = if spans.len() == 1 { span::MAX_ROUND_ENTRIES } else { MAX_ANSWER_ENTRIES };
        let (mut tree, mut losses) =
            span::sum(&self.connection, &spans, &query.selector, room.scale(max_entries), room)?;
        losses.0 |= tree.shorten_to_frames(room.scale(MAX_ANSWER_FRAMES)).0;
        let is_cramped = losses.0 != 0 && room != Room::FULL;
        let tree = if losses.0 == 0 { tree } else { tree.compact()? };

        let mut header = Profile {
            value_types: vec![ValueType::new("samples", "count"), forest.measure.clone()],
            default_value: 1,
            start_nanos: query.time.start,
            ..Profile::default()
        };
        let Some(all) = Span::union(&spans) else {
            header.comments.push("Nothing was recorded in this range.".into());
            return Ok(Answer { profile: header, recorded_nanos: 0, is_cramped });
        };
        header.period = all.period.map(|period| (forest.measure, period));
        header.start_nanos = all.time.start;
        header.duration_nanos = all.time.end.saturating_sub(all.time.start);
        header.comments = Losses(losses.0 | all.losses.0).comments(tree.texts.contains(SHORTENED));
        if is_cramped {
            header
                .comments
                .push("Memory is short, so this has less detail than is stored; raise memory_budget.".into());
        }
        if header.duration_nanos.abs_diff(all.recorded_nanos) > (header.duration_nanos.unsigned_abs() / 50).max(1 << 30)
        {
            let length =
                humantime::format_duration(Duration::from_secs(all.recorded_nanos.unsigned_abs() / 1_000_000_000));
            header.comments.push(format!("The rounds in this range add up to {length}."));
        }
        Ok(Answer { profile: tree.into_profile(header), recorded_nanos: all.recorded_nanos, is_cramped })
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

    pub(super) fn forest(&self, query: &Query) -> Result<Forest, Error> {
        // `cpu` means the sampling event. Spans of an event that was used before cannot be added to this one's.
        let off_cpu = query.kind == ProfileType::OffCpu;
        let newest = "(measure = 'off_cpu') = ? AND level = 0 ORDER BY id DESC LIMIT 1";
        let newest = Span::select(&self.connection, newest, [off_cpu])?.pop();
        let round_nanos = newest.as_ref().map_or(0, |span| span.recorded_nanos);
        let measure = newest.map_or_else(
            || ValueType::new(if off_cpu { "off_cpu" } else { "cpu" }, "nanoseconds"),
            |span| span.measure,
        );

        let overlapping = "measure = ? AND end_nanos > ? AND start_nanos < ? ORDER BY start_nanos";
        let spans = Span::select(&self.connection, overlapping, (&*measure.name, query.time.start, query.time.end))?;
        let present: HashSet<_> = spans.iter().map(|span| span.id).collect();
        let mut children: HashMap<_, Vec<_>> = HashMap::default();
        for span in spans {
            children.entry(span.parent.filter(|id| present.contains(id))).or_default().push(span);
        }
        Ok(Forest { measure, round_nanos, time: query.time.clone(), children })
    }
}

/// The spans that overlap a range.
pub struct Forest {
    pub measure: ValueType,
    /// The length of the last round.
    pub round_nanos: i64,
    time: Range<i64>,
    /// By their parent, where that still exists.
    children: HashMap<Option<i64>, Vec<Span>>,
}

impl Forest {
    fn below(&self, parent: Option<i64>) -> &[Span] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The fewest spans that hold each round of the range once, and as few others as can be. A span that is
    /// `too_coarse` gives way to its children while it has them.
    pub fn cover(&self, too_coarse: impl Fn(&Span) -> bool) -> Vec<Span> {
        let (mut cover, mut pending) = (Vec::new(), self.below(None).iter().rev().collect::<Vec<_>>());
        while let Some(span) = pending.pop() {
            let sticks_out = span.time.start < self.time.start || span.time.end > self.time.end;
            if span.has_children && (sticks_out || too_coarse(span)) {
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
