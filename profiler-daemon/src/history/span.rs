//! A span: one round, or the sum of several spans of the level below.
//!
//! A span of a snapshot type also stores a sum. Readers divide it by [`Span::rounds`], so that an average over any mix
//! of levels is exact and is rounded only once.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::{
    Error,
    coverage::Coverage,
    encoding::{self, Stacks, Totals},
    reduce::{LostDetail, MAX_OWNERS, Measure},
    tree::Tree,
};
use crate::{
    memory::{LimitScale, heap},
    profile::{Selector, ValueType},
};

/// A tree that passes this size while spans are added to it is shortened before it takes more.
const MAX_TREE_ENTRIES: usize = 400_000;
/// The same limit for the tree's names, since each span may add new ones.
const MAX_NAME_BYTES: usize = 32 << 20;
/// About 35,000 distinct stacks.
pub const MAX_ROUND_ENTRIES: usize = 250_000;

pub struct Level {
    /// A span holds the spans below it that start within one multiple of this.
    pub width: Duration,
    /// How long a span is kept after it has been rolled up.
    pub kept: Duration,
}

/// The last three levels hold the same data as the third, so that a long range reads few spans.
pub const LEVELS: [Level; 6] = [
    Level { width: Duration::ZERO, kept: Duration::from_hours(1) },
    Level { width: Duration::from_mins(1), kept: Duration::from_hours(24) },
    Level { width: Duration::from_mins(10), kept: Duration::MAX },
    Level { width: Duration::from_hours(1), kept: Duration::MAX },
    Level { width: Duration::from_hours(6), kept: Duration::MAX },
    Level { width: Duration::from_hours(24), kept: Duration::MAX },
];

pub fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// A row of the table `spans`.
#[derive(Clone, Debug)]
pub struct Span {
    pub id: i64,
    pub measure: ValueType,
    pub level: u8,
    pub coverage: Coverage,
    pub rounds: i64,
    pub period: Option<i64>,
    pub losses: LostDetail,
    pub bytes: i64,
    pub parent: Option<i64>,
    /// A span has all of its children or none.
    pub has_children: bool,
}

impl Span {
    /// The spans that an SQL `condition` picks.
    pub fn select(connection: &Connection, condition: &str, parameters: impl Params) -> Result<Vec<Self>, Error> {
        let mut statement = connection.prepare_cached(&format!(
            "SELECT id, measure, unit, level, start_nanos, end_nanos, recorded_nanos, rounds, period, losses, bytes,
                    parent, EXISTS (SELECT 1 FROM spans child WHERE child.parent = spans.id)
             FROM spans WHERE {condition}"
        ))?;
        let spans = statement.query_map(parameters, |row| {
            Ok(Self {
                id: row.get(0)?,
                measure: ValueType { name: row.get(1)?, unit: row.get(2)? },
                level: row.get(3)?,
                coverage: Coverage { time: row.get(4)?..row.get(5)?, recorded_nanos: row.get(6)? },
                rounds: row.get(7)?,
                period: row.get(8)?,
                losses: LostDetail(row.get(9)?),
                bytes: row.get(10)?,
                parent: row.get(11)?,
                has_children: row.get(12)?,
            })
        })?;
        Ok(spans.collect::<Result<_, _>>()?)
    }

    /// Writes the span with `tree` as its content, and sets its `id` and `bytes`. Call it in a transaction.
    pub fn insert(&mut self, connection: &Connection, tree: Tree) -> Result<usize, Error> {
        let (totals, stacks) = tree.pack();
        drop(tree);
        let entries = stacks.node_steps.len() + stacks.sample_steps.len();
        let (totals, stacks) = (encoding::encode(totals)?, encoding::encode(stacks)?);
        self.bytes = (totals.len() + stacks.len()) as i64;
        let Self { measure, level, coverage: Coverage { time, recorded_nanos }, rounds, period, losses, bytes, .. } =
            &*self;
        let (name, unit) = (&*measure.name, &*measure.unit);
        self.id =
            connection.prepare_cached("INSERT INTO spans VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)")?.insert(
                params![name, unit, level, time.start, time.end, recorded_nanos, rounds, period, losses.0, bytes],
            )?;
        connection.prepare_cached("INSERT INTO totals VALUES (?, ?)")?.execute(params![self.id, totals])?;
        connection.prepare_cached("INSERT INTO stacks VALUES (?, ?)")?.execute(params![self.id, stacks])?;
        Ok(entries)
    }

    pub fn totals(&self, connection: &Connection) -> Result<Totals, Error> {
        self.blob(connection, "SELECT data FROM totals WHERE span = ?")
    }

    pub fn stacks(&self, connection: &Connection) -> Result<Stacks, Error> {
        self.blob(connection, "SELECT data FROM stacks WHERE span = ?")
    }

    fn blob<T: encoding::Blob>(&self, connection: &Connection, query: &str) -> Result<T, Error> {
        let decode = |row: &rusqlite::Row| Ok(encoding::decode(row.get_ref(0)?.as_blob().unwrap_or_default()));
        connection.prepare_cached(query)?.query_row([self.id], decode).optional()?.ok_or_else(Error::damaged_span)?
    }

    /// The row that describes all of `spans` together, if there are any.
    pub fn union(spans: &[Self]) -> Option<Self> {
        spans.iter().cloned().reduce(|sum, span| Self {
            coverage: sum.coverage.union(&span.coverage),
            rounds: sum.rounds.saturating_add(span.rounds),
            period: sum.period.max(span.period),
            losses: LostDetail(sum.losses.0 | span.losses.0),
            ..sum
        })
    }
}

/// Sums what `selector` matches in `spans`, and shortens that to `max_entries`. Also returns which detail was lost.
pub fn sum(
    connection: &Connection,
    spans: &[Span],
    selector: &Selector,
    max_entries: usize,
    scale: LimitScale,
) -> Result<(Tree, LostDetail), Error> {
    let (mut tree, mut losses) = (Tree::default(), 0);
    for span in spans {
        if tree.entries() > scale.apply(MAX_TREE_ENTRIES)
            || tree.totals.len() > MAX_OWNERS + scale.apply(7 * MAX_OWNERS)
        {
            losses |= tree.shorten(scale.apply(MAX_TREE_ENTRIES / 3)).0;
            tree = tree.compact()?;
        }
        let stacks = span.stacks(connection)?;
        tree.add_span(&span.totals(connection)?, &stacks, selector)?;
        drop(stacks);
        if tree.name_bytes > scale.apply(MAX_NAME_BYTES) {
            // Going below the limit leaves space for the next spans, so that they do not each cause a compaction.
            losses |= tree.shorten_to(Measure::NameBytes, scale.apply(MAX_NAME_BYTES / 4 * 3)).0;
            tree = tree.compact()?;
            // The next span is decoded into large blocks of its own, which do not reuse what the dropped names freed.
            heap::trim();
        }
    }
    losses |= tree.shorten(max_entries).0;
    Ok((tree, LostDetail(losses)))
}
