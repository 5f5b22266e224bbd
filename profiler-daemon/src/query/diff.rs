//! Comparing a profile with a base.

use std::sync::Arc;

use super::{Answer, Error, ProfileQuery, Source, View, time};
use crate::{
    history::History,
    memory::headroom::Claim,
    profile::{Selector, builds},
};

/// How the base differs from the profile that it is compared with.
pub struct Base {
    from: Option<i64>,
    to: Option<i64>,
    selector: Option<Selector>,
    /// Whether it is scaled to the other side's total, and not to its length.
    is_normalized: bool,
}

impl Base {
    pub fn new(
        from: Option<i64>,
        to: Option<i64>,
        selector: Option<Selector>,
        is_normalized: bool,
    ) -> Result<Self, Error> {
        if from.is_none() && to.is_none() && selector.is_none() {
            return Err(Error::invalid(
                "base_from",
                "say what to compare with, by base_from and base_to or by base_match",
            ));
        }
        Ok(Self { from, to, selector, is_normalized })
    }
}

pub struct Diff {
    base: ProfileQuery,
    new: ProfileQuery,
    is_normalized: bool,
}

impl Diff {
    /// If only one end of the base's range is given, that range is as long as the range of `new`.
    pub fn new(new: ProfileQuery, base: Base, history: Option<Arc<History>>) -> Result<Self, Error> {
        let length = match &new.source {
            Source::Round(round) => round.cpu.duration_nanos,
            Source::Range(_, time) => time.end - time.start,
        };
        let range = match (base.from, base.to) {
            (Some(from), to) => Some(from..to.unwrap_or(from.saturating_add(length))),
            (None, to) => to.map(|to| to.saturating_sub(length)..to),
        };
        let source = match range {
            Some(range) => Source::Range(history.ok_or(Error::HistoryOff)?, time::checked("base_from", range)?),
            None => new.source.clone(),
        };
        let selector = base.selector.unwrap_or_else(|| new.selector.clone());
        Ok(Self { base: ProfileQuery { source, selector, ..new }, new, is_normalized: base.is_normalized })
    }

    /// Returns the base and the new profile, ready for `view` to write. A sum grows with the length of its range, so
    /// the base is scaled to the recorded length of the new range. Snapshots are compared as they are.
    pub fn run(self, view: &View, claim: &Claim) -> Result<[Answer; 2], Error> {
        let is_sum = !self.new.profile_type.is_snapshot;
        let [mut base, mut new] = view.prepare([self.base.run(claim)?, self.new.run(claim)?], claim)?;
        builds::align(&mut base.profile, &mut new.profile);
        let [base_nanos, new_nanos] = [&base, &new].map(|answer| answer.profile.recorded_nanos());
        if self.is_normalized {
            let comment = base.profile.normalize_to(&new.profile);
            base.profile.comments.extend(comment);
        } else if is_sum && base_nanos > 0 && new_nanos > 0 && base_nanos != new_nanos {
            let factor = new_nanos as f64 / base_nanos as f64;
            base.profile.scale_keeping_totals(factor);
            base.profile.comments.push(format!("The base is scaled by {factor:.4} to the length of the other range."));
        }
        Ok([base, new])
    }
}
