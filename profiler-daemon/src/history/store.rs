//! Writing: adds rounds, rolls them up, and removes what exceeds the limits on age and size.
//!
//! Every step is one transaction that leaves each round counted once, and none updates a span's content. So a crash
//! needs no repair, and a clock that steps back only makes two spans for the same time.

use std::{collections::BTreeMap, path::Path};

use rusqlite::{Connection, params};

use super::{
    Error, Options,
    coverage::Coverage,
    database,
    span::{self, LEVELS, MAX_ROUND_ENTRIES, Span, nanos},
    tree::Tree,
};
use crate::{
    memory::{
        LimitScale, ROLL_UP_DIVISOR,
        headroom::{self, Claim},
    },
    profile::{BytesPerItem, Profile, Selector},
};

/// This much of `max_size` is reserved for the write-ahead log and for the round that is being added.
const HEADROOM_BYTES: u64 = 6 << 20;

/// The bounds on a rolled-up span. The upper one is what keeps a query over fifty spans under a second.
const MIN_ENTRIES: f64 = 1_000.0;
const MAX_ENTRIES: usize = 50_000;

/// Memory needed to store one round: its tree, which can double while it is shortened, and the packed form.
const STORED_ROUND_BYTES: BytesPerItem =
    BytesPerItem { text: None, tree_frame: 96, stack_frame: 0, stack_byte: 0, name_byte: 4 };

pub struct Store {
    connection: Connection,
    /// Measured on the last large span, because names differ tenfold in length between languages.
    bytes_per_entry: f64,
    maintained_minute: Option<i64>,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { connection: database::open(path)?, bytes_per_entry: 8.0, maintained_minute: None })
    }

    /// Closes the database without another write.
    pub fn abandon(self) {
        let _ = database::leave_untouched(&self.connection, true);
    }

    pub fn check(&self) -> Result<(), Error> {
        database::check(&self.connection)
    }

    /// Moves the log's pages into the database.
    pub fn checkpoint(&self) -> Result<(), Error> {
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?)
    }

    /// Stores the profiles of one round, all or none. Each pair of a count and a quantity becomes one span.
    pub fn add(&mut self, profiles: &[&Profile]) -> Result<(), Error> {
        let transaction = self.connection.transaction()?;
        for profile in profiles {
            let claim = Claim::wait();
            let shortened = profile.shortened_to(STORED_ROUND_BYTES, claim.bytes());
            let shortened = shortened.inspect(|_| headroom::count_dropped_detail("stored_round"));
            for (pair, [_, measure]) in profile.value_types.as_chunks().0.iter().enumerate() {
                let mut tree = Tree::from_profile(shortened.as_ref().unwrap_or(profile), 2 * pair);
                let mut span = Span {
                    id: 0,
                    measure: measure.clone(),
                    level: 0,
                    coverage: Coverage::of(profile),
                    // A round that was paused has no snapshot, and must not lower an average.
                    rounds: (profile.recorded_nanos() > 0).into(),
                    period: profile.period.as_ref().map(|(_, period)| *period),
                    losses: tree.shorten(MAX_ROUND_ENTRIES),
                    bytes: 0,
                    parent: None,
                    has_children: false,
                };
                span.insert(&transaction, tree)?;
            }
        }
        Ok(transaction.commit()?)
    }

    /// Rolls up the spans whose time has passed at `now_nanos`, the end of the last round, and applies the retention.
    pub fn maintain(&mut self, now_nanos: i64, options: &Options) -> Result<(), Error> {
        // Most of the work reads every row, which an idle daemon should not do each round.
        let minute = Some(now_nanos.div_euclid(nanos(LEVELS[1].width)));
        if self.maintained_minute != minute || options.max_age < LEVELS[0].kept {
            for (level, above) in (0..).zip(LEVELS.iter().skip(1)) {
                let slot = |time_nanos: i64| time_nanos.div_euclid(nanos(above.width));
                let mut groups: BTreeMap<_, Vec<Span>> = BTreeMap::new();
                let without_parent = Span::select(&self.connection, "parent IS NULL AND level = ?", [level])?;
                for span in without_parent.into_iter().filter(|span| slot(span.coverage.time.start) != slot(now_nanos))
                {
                    groups.entry((slot(span.coverage.time.start), span.measure.name.clone())).or_default().push(span);
                }
                groups.values().try_for_each(|children| self.roll_up(children, options))?;
            }
            self.expire(now_nanos.saturating_sub(nanos(options.max_age)))?;
            self.remove_rolled_up(now_nanos)?;
            self.maintained_minute = minute;
        }
        self.enforce_size(options.max_size.saturating_sub(HEADROOM_BYTES))
    }

    /// Call this after a failed write. It lets the log start over, which takes no new space on a full disk.
    pub fn recover(&mut self, now_nanos: i64, options: &Options) -> Result<(), Error> {
        self.checkpoint()?;
        self.expire(now_nanos.saturating_sub(nanos(options.max_age)))
    }

    fn roll_up(&mut self, children: &[Span], options: &Options) -> Result<(), Error> {
        let Some(mut parent) = Span::union(children) else { return Ok(()) };
        let claim = Claim::wait();
        let own_bytes = options.memory_budget_bytes / ROLL_UP_DIVISOR;
        // A roll-up builds no `Profile`, so it gets 1.5 times the limit.
        let scale = LimitScale::of(own_bytes.min((claim.bytes() as u64 / 2).saturating_mul(3)));
        let most = scale.apply(MAX_ENTRIES) as f64;
        let max_entries = (self.bytes_per_span(options)? / self.bytes_per_entry).clamp(MIN_ENTRIES, most);
        let (tree, losses) = span::sum(&self.connection, children, &Selector::default(), max_entries as usize, scale)?;
        if losses.0 != 0 && scale != LimitScale::of(own_bytes) {
            headroom::count_dropped_detail("stored_round");
        }
        parent.level += 1;
        parent.losses.0 |= losses.0;

        let transaction = self.connection.transaction()?;
        let entries = parent.insert(&transaction, tree)? as f64;
        for child in children {
            transaction.prepare_cached("UPDATE spans SET parent = ? WHERE id = ?")?.execute([parent.id, child.id])?;
        }
        transaction.commit()?;
        if entries > max_entries / 4.0 {
            self.bytes_per_entry = parent.bytes as f64 / entries;
        }
        Ok(())
    }

    /// Divides the part of `max_size` that rounds do not use equally among the spans of a full history.
    fn bytes_per_span(&self, options: &Options) -> Result<f64, Error> {
        let (round_bytes, measures): (f64, f64) = self
            .connection
            .prepare_cached("SELECT total(bytes), count(DISTINCT measure) FROM spans WHERE level = 0")?
            .query_row([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let spans = LEVELS.iter().skip(1).map(|level| level.kept.min(options.max_age).div_duration_f64(level.width));
        let size = options.max_size as f64;
        Ok((size * 0.85 - round_bytes).max(size * 0.25) / (spans.sum::<f64>() * measures).max(1.0))
    }

    /// Removes the spans that were rolled up longer ago than their level keeps them.
    fn remove_rolled_up(&mut self, now_nanos: i64) -> Result<(), Error> {
        for (above, level) in (1..).zip(&LEVELS).filter(|(_, level)| nanos(level.kept) < i64::MAX) {
            self.connection
                .prepare_cached(
                    "DELETE FROM spans WHERE parent IN (SELECT id FROM spans WHERE level = ? AND end_nanos < ?)",
                )?
                .execute(params![above, now_nanos.saturating_sub(nanos(level.kept))])?;
        }
        Ok(())
    }

    /// Removes the spans before `cutoff_nanos`. A span that crosses it is removed too if it still has its children.
    fn expire(&mut self, cutoff_nanos: i64) -> Result<(), Error> {
        self.connection
            .prepare_cached(
                "DELETE FROM spans WHERE id IN (
                     SELECT id FROM spans WHERE start_nanos < ?1
                     AND (end_nanos <= ?1 OR EXISTS (SELECT 1 FROM spans child WHERE child.parent = spans.id)))",
            )?
            .execute([cutoff_nanos])?;
        Ok(())
    }

    /// Removes the oldest spans until the rest fit in `max_bytes`, and shrinks the file to that size.
    fn enforce_size(&mut self, max_bytes: u64) -> Result<(), Error> {
        let number =
            |store: &Self, pragma| store.connection.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
        let max_pages = max_bytes as i64 / number(self, "page_size")?.max(1);
        while number(self, "page_count")? - number(self, "freelist_count")? > max_pages {
            let oldest = self.connection.query_row("SELECT min(end_nanos) FROM spans", [], |row| row.get(0))?;
            let Some(end_nanos) = oldest else { break };
            self.expire(end_nanos)?;
        }
        let excess = number(self, "page_count")? - max_pages;
        if excess > 0 {
            // It frees one page for each row that is read.
            self.connection.pragma(None, "incremental_vacuum", excess, |_| Ok(()))?;
        }
        Ok(())
    }
}
