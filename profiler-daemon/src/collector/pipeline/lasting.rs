//! The pipeline's steps for what lasts from round to round: held memory, and waits in progress.

use profiler_common::{listing::ListedThread, notice::Notice};

use super::Pipeline;
use crate::{
    clock::Time,
    collector::census::{Census, Due},
    sampler::{Listing, RawSample},
};

impl Pipeline {
    pub fn take_notice(&mut self, notice: &Notice) {
        self.holdings.release(notice);
    }

    /// Adds what lasts from round to round to the windows that end at `end`.
    pub(super) fn add_snapshots(&mut self, end: Time) {
        let Self { census, holdings, rounds, symbols, .. } = self;
        census.add_to_windows(end, rounds, symbols);
        if census.is_on() {
            holdings.snapshot(end, |sample, values| rounds.add_at_end(end, sample, values, symbols));
        }
        if rounds.ends_round(end) {
            holdings.forget_ended(end);
        }
    }

    /// The listing of processes and threads that is due, if any.
    pub fn due_listing(&self, now: Time) -> Option<Due> {
        self.census.due(now, self.rounds.ends().filter(|end| *end <= now).max(), self.has_interpreters())
    }

    /// When the next is due that no window needs.
    pub fn next_listing(&self) -> Option<Time> {
        self.census.next_due(self.has_interpreters())
    }

    fn has_interpreters(&self) -> bool {
        self.resolver.runtimes().has_interpreters()
    }

    /// The watermark must be later than the listing.
    pub fn take_listing(&mut self, due: Due, listing: Listing) {
        self.requests
            .ask_for_runtimes(self.census.take_listing(due, listing, &mut self.holdings).into_iter().collect());
    }

    /// Takes the steps that follow from listings, as far as they need no helper. The samples up to the watermark must
    /// have been taken.
    pub fn advance_census(&mut self, mut has_not_run: impl FnMut(&ListedThread) -> bool) {
        loop {
            let records = self.census.next_records(&mut self.holdings, &mut self.symbols);
            let had_records = !records.is_empty();
            for (words, listed) in records {
                if let Some(record) = RawSample::parse(&words) {
                    self.take_record(record, Some(listed));
                }
            }
            if !self.census.confirm_threads(self.watermark, &mut has_not_run) && !had_records {
                return;
            }
        }
    }

    pub fn census(&mut self) -> &mut Census {
        &mut self.census
    }
}
