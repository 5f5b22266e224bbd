//! Queries over the last round and the history: profiles, differences, labels, the timeline and changes.
//!
//! Nothing here depends on HTTP, so commands can ask the same questions as the API.

mod causes;
mod diff;
mod error;
pub mod time;
mod view;

use std::{ops::Range, sync::Arc, time::Duration};

pub use self::{
    diff::{Base, Diff},
    error::Error,
    view::View,
};
pub use crate::history::{Answer, Query as RangeQuery};
use crate::{
    changes,
    history::{self, History, LabelValues, MAX_BUCKETS, SECOND, Snapshot, Timeline},
    live::Round,
    memory::{LimitScale, headroom::Claim},
    profile::{ProfileType, Selector},
};

/// Where a profile's samples come from.
#[derive(Clone)]
pub enum Source {
    Round(Round),
    Range(Arc<History>, Range<i64>),
}

pub struct ProfileQuery {
    pub source: Source,
    pub profile_type: ProfileType,
    pub selector: Selector,
    /// Whether the daemon is known not to take this type of profile now.
    pub is_type_off: bool,
}

impl ProfileQuery {
    /// An answer without samples has a comment that gives the cause, unless the processes were idle.
    pub fn run(self, claim: &Claim) -> Result<Answer, Error> {
        let Self { source, profile_type, selector, is_type_off } = self;
        match source {
            Source::Round(round) => {
                let whole =
                    round.get(profile_type).ok_or_else(|| Error::invalid("type", causes::type_is_off(profile_type)))?;
                let mut profile = whole.select(&selector);
                if profile.samples.is_empty() {
                    profile.comments.extend(selector.why_nothing_matches(&whole.label_values()));
                }
                Ok(Answer { profile, was_memory_limited: false })
            }
            Source::Range(history, time) => {
                let (query, scale) =
                    (RangeQuery { time, profile_type, selector }, LimitScale::of(claim.bytes() as u64));
                let mut answer = read(&history, |snapshot| snapshot.profile(&query, scale))?;
                let causes = causes::of_missing_samples(&history, &query, &answer.profile, is_type_off)?;
                answer.profile.comments.extend(causes);
                Ok(answer)
            }
        }
    }
}

pub fn labels(history: &History, query: &RangeQuery) -> Result<LabelValues, Error> {
    read(history, |snapshot| snapshot.labels(query))
}

pub fn changes(history: &History, search: &changes::Search, claim: &Claim) -> Result<changes::Report, Error> {
    read(history, |snapshot| search.run(snapshot, LimitScale::of(claim.bytes() as u64)))
}

fn read<T>(history: &History, question: impl FnOnce(&Snapshot) -> Result<T, history::Error>) -> Result<T, Error> {
    history.read(question).map_err(|error| match (error, history.write_error()) {
        (history::Error::Unavailable, Some(cause)) => Error::HistoryUnwritten(cause),
        (error, _) => error.into(),
    })
}

pub struct TimelineQuery {
    query: RangeQuery,
    group_by: String,
    step_seconds: Option<i64>,
}

impl TimelineQuery {
    /// By default there is a series for each service, and the step follows from the length of the range.
    pub fn new(query: RangeQuery, group_by: Option<String>, step: Option<Duration>) -> Result<Self, Error> {
        let group_by = group_by.unwrap_or_else(|| "service".into());
        if !group_by.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Error::invalid("group_by", "give the name of one label, such as service"));
        }
        let least = ((query.time.end - query.time.start) / SECOND - 1) / MAX_BUCKETS + 1;
        let step_seconds = step.map(|step| step.as_secs_f64().ceil().min(1e9) as i64);
        if step_seconds.is_some_and(|step| step < least) {
            return Err(Error::invalid("step", format!("it makes over {MAX_BUCKETS} points; give at least {least}s")));
        }
        Ok(Self { query, group_by, step_seconds })
    }

    pub fn run(&self, history: &History) -> Result<Timeline, Error> {
        read(history, |snapshot| snapshot.timeline(&self.query, &self.group_by, self.step_seconds))
    }
}
