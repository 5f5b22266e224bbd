//! Takes each sample from the ring buffer to the windows that count it.
//!
//! It does not wait, and it needs no privileges: a sample that needs a helper's answer is put aside, and starts again
//! when that has come. So recorded inputs can be replayed through it in a test.

mod lasting;

use std::time::Duration;

use profiler_common::{
    record::{
        Header, KIND_HEAP_BLOCK, KIND_HEAP_RECORD, KIND_KEPT_WAIT, KIND_OOM_KILL, KIND_OWN_WORK, KIND_PAGES,
        KIND_PREFETCH, KIND_PROCESS,
    },
    unwind::End,
    walker::Walker,
};
use tokio::sync::oneshot;

use super::{
    census::{Census, Listed, Resolution},
    holdings::Holdings,
    metrics::Metrics,
    options::Options,
    publisher::Publisher,
    requests::{Awaited, Requests, Token, Waiter},
    resolver::{Need, Outcome, Resolver},
    rounds::{Rounds, Timeouts},
    stacks::{Frames, Resolved, Stack},
};
use crate::{
    clock::Time,
    helper::{Answer, Failure, Reply, RequestQueues},
    live::Round,
    memory::{Budget, headroom},
    process::{Shared, Tracker},
    profile,
    runtimes::{Runtimes, interface::Runtime},
    sampler::{RawSample, Tables, comm_bytes, side_band::SideBand},
    symbols::{KernelNames, Namer, ProcTable, SymbolCache},
};

/// A sample may be this much older than the time at which it is drained.
const LATE_NANOS: u64 = 1_000_000_000;
/// This many samples of a process fill its next request to the reader. Trying the rest each time would only slow the
/// daemon when it is already behind.
const MAX_READS_WANTED: usize = 48;

const OWN_NAME: [u8; 16] = *b"profilerd\0\0\0\0\0\0\0";

pub struct Pipeline {
    tracker: Tracker,
    symbols: SymbolCache,
    resolver: Resolver,
    publisher: Publisher,
    requests: Requests,
    rounds: Rounds,
    holdings: Holdings,
    census: Census,
    /// Up to when side-band records have been applied.
    watermark: Time,
    /// `budget` is smaller than `full_budget` while memory is short.
    budget: Budget,
    full_budget: Budget,
    metrics: Metrics,
}

/// The reply, if it is of the kind that was asked for.
macro_rules! expect {
    ($reply:expr, $kind:path) => {
        $reply.and_then(|reply| if let $kind(content) = reply { Ok(content) } else { Err(Failure::Crashed) })
    };
}

impl Pipeline {
    /// The first round starts at `now`.
    pub fn new(
        options: &Options,
        budget: Budget,
        tables: Tables,
        kernel_names: KernelNames,
        runtimes: &'static [&'static dyn Runtime],
        metrics: Metrics,
        now: Time,
    ) -> Self {
        let namer = Namer::new(options.name_options(budget.inflate_limit_bytes()), options.debuginfod_client());
        let runtimes = Runtimes::new(runtimes, metrics.runtimes.clone());
        Self {
            tracker: Tracker::default(),
            symbols: SymbolCache::new(options.caches, namer, kernel_names, &metrics.caches),
            resolver: Resolver::new(options, budget.rules_bytes, runtimes, crate::sampler::address_mask()),
            publisher: Publisher::new(tables),
            requests: Requests::default(),
            rounds: Rounds::new(options, now, budget.profile_bytes, metrics.clone()),
            holdings: Holdings::new(budget.kept_bytes, options.interval.is_none()),
            census: Census::new(options, budget.kept_bytes, metrics.clone()),
            watermark: 0,
            budget,
            full_budget: budget,
            metrics,
        }
    }

    pub fn reconfigure(&mut self, old: &Options, new: &Options, now: Time) {
        if new.debuginfod != old.debuginfod {
            self.symbols.namer.set_debuginfod(new.debuginfod_client());
        }
        self.symbols.set_options(new.caches, new.name_options(self.budget.inflate_limit_bytes()));
        self.resolver.configure(new);
        self.publisher.reset_exclusions();
        self.rounds.set_interval(new.interval, now);
        self.rounds.set_paused(new.paused, now);
        self.census.set_paused(new.paused, now, &mut self.rounds, &mut self.symbols);
    }

    /// Takes the side-band `records` up to `watermark`. Answers and samples up to that time may follow.
    pub fn advance_to(&mut self, watermark: Time, records: impl IntoIterator<Item = (Time, SideBand)>) {
        self.watermark = watermark;
        for (time, record) in records {
            match record {
                SideBand::Process { pid, change } => {
                    self.publisher.withdraw_processes(self.tracker.apply(pid, time, change));
                    self.keep_within_budget();
                }
                SideBand::KernelCode(change) => self.symbols.kernel.change(time, change),
                SideBand::Lost => {
                    self.metrics.proc_errors.of("records_lost").inc();
                    self.symbols.kernel.records_were_lost(time);
                    self.tracker.handle_lost_records(time);
                }
            }
        }
        self.rounds.open_next_round(watermark, self.budget.profile_bytes);
    }

    pub fn take_sample(&mut self, sample: RawSample) {
        if sample.header.kind == KIND_KEPT_WAIT {
            return self.census.end_wait(&sample, &mut self.rounds, &mut self.symbols);
        }
        if sample.header.kind == KIND_HEAP_RECORD {
            return self.census.take_heap_record(&sample, &mut self.holdings, &mut self.symbols);
        }
        self.metrics.stack_copies.inc_by((sample.copy.is_some() && is_sample(sample.header)).into());
        self.take_record(sample, None);
    }

    fn take_record(&mut self, sample: RawSample, listed: Option<Listed>) {
        let header = sample.header;
        let process =
            self.tracker.sampled(header.pid, header.time, (header.user_frames > 0).then_some(header.image_key));
        if !self.resolver.runtimes_mut().observe(&process, &sample, self.budget.runtimes_bytes) {
            self.metrics.detail_dropped.of("interpreter_names").inc();
        }
        if self.is_about_memory(header) {
            self.holdings.observe(header, &process.borrow());
        }
        let table = self.symbols.proc_table(&process);
        if listed.is_none() {
            table.borrow_mut().count_sample(header.time);
        }
        let Err(need) = self.count(&sample, &table, listed.as_ref(), true) else { return };
        match self.requests.admit(&sample, &table, self.budget.waiting_bytes, &self.metrics) {
            Some(mut waiter) => {
                waiter.listed = listed;
                self.wait(waiter, need);
            }
            None => drop(self.count(&sample, &table, listed.as_ref(), false)),
        }
    }

    fn is_about_memory(&self, header: &Header) -> bool {
        [KIND_PAGES, KIND_HEAP_BLOCK, KIND_OOM_KILL, KIND_PROCESS].contains(&header.kind) && !self.census.is_dumping()
    }

    /// Resolves a record, publishes what the kernel lacked for it, and passes it on.
    fn count(
        &mut self,
        sample: &RawSample,
        table: &Shared<ProcTable>,
        listed: Option<&Listed>,
        may_wait: bool,
    ) -> Result<(), Need> {
        let (header, table) = (sample.header, &mut *table.borrow_mut());
        let outcome = self.resolver.resolve(sample, table, &self.symbols, may_wait);
        let updates = self.resolver.take_updates();
        self.publisher.publish_rules(updates.rules);
        if updates.process_table {
            self.publisher.publish_process(header.image_key, table, self.resolver.runtimes(), self.watermark);
        }
        let is_sample = listed.is_none() && is_sample(header);
        let Outcome::Stack { labels, end } = outcome? else {
            self.metrics.excluded.inc_by(is_sample.into());
            self.publisher.exclude(header.image_key, &table.process.borrow());
            return Ok(());
        };
        if is_sample {
            self.metrics.count_sample(end);
        }
        let (process_id, is_truncated) = (table.process.borrow().id, end != End::Complete);
        let thread_name = self.resolver.runtimes().thread_name(&table.process.borrow(), sample);
        let request = self.resolver.runtimes().request_labels(&table.process.borrow(), sample, &labels);
        let frames =
            Frames { kernel: sample.kernel_frames, user: self.resolver.frames(), is_truncated, time: header.time };
        let resolved =
            Resolved { header, process_id, labels: &labels, thread_name, request, stack: Stack::Frames(frames) };
        if self.is_about_memory(header) && !self.holdings.place(&resolved, &mut self.symbols) {
            self.metrics.detail_dropped.of("callers").inc();
        }
        let it =
            Resolution { sample: &resolved, table, resolver: &self.resolver, symbols: &mut self.symbols, may_wait };
        match (listed, header.kind) {
            (Some(listed), _) => return self.census.take_resolved(it, sample, listed, end),
            (_, KIND_PREFETCH | KIND_PAGES | KIND_HEAP_BLOCK) => {}
            (_, KIND_OOM_KILL) => self.metrics.count_oom_kill(profile::label(&labels, "service")),
            (_, KIND_OWN_WORK) => {
                let (header, labels) =
                    (&Header { comm: OWN_NAME, thread: OWN_NAME, ..*header }, self.resolver.own_labels());
                self.rounds.add(&Resolved { header, labels, request: None, ..resolved }, &mut self.symbols);
            }
            _ if self.census.is_dumping() => self.census.take_running(it, end),
            _ => self.rounds.add(&resolved, &mut self.symbols),
        }
        Ok(())
    }

    fn wait(&mut self, waiter: Waiter, need: Need) {
        if let Some(refused) = self.requests.wait(waiter, need, &self.symbols, self.watermark) {
            self.take_answer((refused, Err(Failure::Gone)));
        }
    }

    /// Tries samples again. Unless they `may_wait` longer, they are counted as they are.
    fn retry(&mut self, waiters: Vec<Waiter>, may_wait: bool, is_for_one_process: bool) {
        let mut reads_wanted = 0;
        for waiter in waiters {
            if reads_wanted >= MAX_READS_WANTED {
                self.wait(waiter, Need::Memory);
            } else if let Some(Err(need)) =
                waiter.sample().map(|it| self.count(&it, &waiter.table, waiter.listed.as_ref(), may_wait))
            {
                reads_wanted += usize::from(is_for_one_process && matches!(need, Need::Memory));
                self.wait(waiter, need);
            }
        }
    }

    /// The requests for the helpers, including those that have come up since the last call.
    pub fn requests(&mut self) -> &mut RequestQueues<Token> {
        self.requests.hold_files(&mut self.symbols);
        self.requests.ask_for_runtimes(self.resolver.runtimes_mut().take_helper_calls());
        self.requests.queues()
    }

    /// The watermark must be later than the answer's arrival.
    pub fn take_answer(&mut self, (token, reply): Answer<Token>) {
        let (awaited, failure) = (token.awaited(), reply.as_ref().err().copied());
        let cost_a_helper = matches!(failure, Some(Failure::Stalled | Failure::Crashed));
        let mut elf_error = None;
        match token {
            Token::Snapshot { process, comm, asked } => {
                failure.map(|failure| self.metrics.proc_errors.of(failure.label()).inc());
                let (snapshot, comm) = (expect!(reply, Reply::Snapshot).ok(), comm.as_ref().map(comm_bytes));
                if !process.borrow_mut().accept_snapshot(snapshot, comm, asked, self.watermark) {
                    self.tracker.remove(&process);
                    self.publisher.withdraw_processes(process.borrow().image_key);
                }
                if cost_a_helper {
                    process.borrow_mut().postpone_snapshots(self.watermark);
                }
                self.tracker.growth_bytes += process.borrow().space.heap_bytes();
            }
            Token::ProgramName(process) => {
                let name = expect!(reply, Reply::ProgramName).ok();
                process.borrow_mut().accept_program_name(name, cost_a_helper, self.watermark);
            }
            Token::File { table, mapping_id, question } => {
                let opened = expect!(reply, Reply::Opened);
                elf_error = self.symbols.accept_file(&mut table.borrow_mut(), mapping_id, *question, opened);
            }
            Token::Rules { file, first } => {
                elf_error =
                    failure.inspect(|failure| self.symbols.files.note_failure(&file.version().locator, *failure));
                let pages = expect!(reply, Reply::Rules).unwrap_or_default();
                self.publisher.publish_rules(self.resolver.accept_rules(file.binary_key(), first, pages));
            }
            Token::Names(batch) => {
                let names = expect!(reply, Reply::Names);
                let dwarf_error = names.as_ref().ok().and_then(|names| names.info.dwarf_error);
                let was_too_large = dwarf_error == Some(crate::binary::Error::TooLarge);
                self.metrics.detail_dropped.of("inline_frames").inc_by(was_too_large.into());
                elf_error = failure.or(dwarf_error.map(Failure::from));
                self.requests.ask_for_more_names(self.symbols.accept_names(batch, names));
            }
            Token::Hold(file) => {
                failure.into_iter().for_each(|it| self.symbols.files.note_failure(&file.version().locator, it))
            }
            Token::Runtime { on_reply, .. } => on_reply(reply),
            Token::NoReplyNeeded => {}
        }
        elf_error.map(|failure| self.metrics.elf_errors.of(failure.label()).inc());
        let waiters = awaited.map(|awaited| self.requests.take_waiters(awaited));
        self.retry(waiters.unwrap_or_default(), true, matches!(awaited, Some(Awaited::Memory { .. })));
        if cost_a_helper {
            // Each other process that maps the file has a request of its own waiting.
            for token in self.requests.cancel_skipped_files(&self.symbols) {
                self.take_answer((token, Err(Failure::Gone)));
            }
        }
        self.keep_within_budget();
    }

    /// Closes the windows whose end has passed, and returns the rounds that are finished.
    pub fn finish_rounds(&mut self, timeouts: Timeouts) -> Vec<Round> {
        while let Some(end) = self.rounds.next_to_close(self.watermark, timeouts, |end| self.is_complete(end)) {
            let overdue = self.requests.take_waiters_before(end);
            self.retry(overdue, false, false);
            self.add_snapshots(end);
            self.resolver.runtimes_mut().before_profile();
            self.rounds.close(end, &mut self.symbols, |symbols| self.requests.ask_for_names(symbols, true));
        }
        self.requests.ask_for_runtimes(self.resolver.runtimes_mut().take_helper_calls());
        self.rounds.finish(self.watermark, timeouts, &mut self.symbols, |serial| self.requests.is_naming_up_to(serial))
    }

    fn is_complete(&self, end: Time) -> bool {
        self.census.is_complete(end) && self.requests.earliest_waiter().is_none_or(|earliest| earliest >= end)
    }

    pub fn open_capture(&mut self, now: Time, duration: Duration, requester: oneshot::Sender<Round>) {
        self.rounds.open_capture(now, duration, requester, self.budget.profile_bytes);
    }

    /// Asks for all names that are wanted, or only for those that cannot wait. Returns these batches' serial number.
    pub fn ask_for_names(&mut self, all: bool) -> u64 {
        self.requests.ask_for_names(&mut self.symbols, all)
    }

    pub fn is_naming_up_to(&self, serial: u64) -> bool {
        self.requests.is_naming_up_to(serial)
    }

    pub fn is_waiting_for_helpers(&self) -> bool {
        self.requests.is_busy()
    }

    pub fn is_seeing_new_code(&self) -> bool {
        self.resolver.runtimes().is_seeing_new_code(self.watermark)
    }

    pub fn release_files(&mut self) {
        self.requests.release_files(&self.symbols);
    }

    /// Starts the caches' next round.
    pub fn clean_caches(&mut self) {
        self.holdings.clean(&mut self.symbols);
        self.census.clean(&mut self.symbols);
        self.publisher.withdraw_rules(self.resolver.sweep_rules(&self.symbols.next_round()));
        self.publisher.reset_exclusions();
        self.shrink_caches();
    }

    /// Forgets the processes that have ended, and adapts the budget to the memory in use. It runs every second.
    pub fn sweep(&mut self, is_helper_stuck_on_a_file: bool) {
        let earliest_waiter = self.requests.earliest_waiter().unwrap_or(Time::MAX);
        self.publisher.withdraw_processes(self.tracker.sweep(self.watermark, earliest_waiter));
        let earliest_drained = self.watermark.saturating_sub(LATE_NANOS);
        self.resolver.runtimes_mut().sweep(earliest_waiter.min(earliest_drained));
        if is_helper_stuck_on_a_file {
            self.symbols.files.prolong_skipping();
        }
        // The shares rely on estimates, and captures and finished profiles come on top. So the kernel's count decides.
        self.budget = self.full_budget;
        if headroom::is_near_limit() {
            self.budget = self.full_budget.halved();
            self.shrink_to_budget();
        }
    }

    /// Measuring everything is not cheap, so it is done only once a good part of a share may have been added.
    fn keep_within_budget(&mut self) {
        if self.tracker.growth_bytes >= self.budget.processes_bytes / 4 {
            self.shrink_to_budget();
        }
    }

    fn shrink_to_budget(&mut self) {
        let (forgotten, keys) = self.tracker.shrink_to(self.budget.processes_bytes / 4 * 3, self.watermark);
        self.publisher.withdraw_processes(keys);
        self.metrics.detail_dropped.of("mappings").inc_by(forgotten as u64);
        self.shrink_caches();
    }

    fn shrink_caches(&mut self) {
        self.metrics.detail_dropped.of("cache_entry").inc_by(self.symbols.shrink_to(self.budget.caches_bytes) as u64);
    }

    pub fn update_metrics(&self) {
        let (metrics, tables) = (&self.metrics, self.publisher.tables());
        metrics.map_entries.of("rules").set(tables.rules.entries() as i64);
        metrics.map_entries.of("processes").set(tables.processes.entries() as i64);
        metrics.processes.set(self.tracker.len() as i64);
        for (part, bytes) in [
            ("processes", self.tracker.heap_bytes()),
            ("symbols", self.symbols.heap_bytes()),
            ("runtimes", self.resolver.runtimes().heap_bytes()),
            ("rules", self.resolver.rules_bytes()),
            ("waiting", self.requests.waiting_bytes()),
            ("profiles", self.rounds.heap_bytes()),
            ("kept", self.holdings.heap_bytes() + self.census.heap_bytes()),
        ] {
            metrics.memory.of(part).set(bytes as i64);
        }
    }

    /// The walkers that the kernel should have.
    pub fn walkers_in_use(&self) -> impl Iterator<Item = Walker> {
        self.resolver.runtimes().walkers_in_use()
    }

    pub fn symbols(&self) -> &SymbolCache {
        &self.symbols
    }

    pub fn rounds(&mut self) -> &mut Rounds {
        &mut self.rounds
    }

    #[cfg(test)]
    pub fn tables(&self) -> &Tables {
        self.publisher.tables()
    }
}

/// Whether the kernel has counted this record of its own as a sample.
fn is_sample(header: &Header) -> bool {
    ![KIND_PREFETCH, KIND_OOM_KILL].contains(&header.kind)
}
