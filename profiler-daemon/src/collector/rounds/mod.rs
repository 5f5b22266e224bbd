//! Owns the open windows. It counts stacks in them, closes each when its time is up, and finishes it once it is named.

mod accumulator;
mod finish;
mod sample_kinds;
mod schedule;
mod window;

use std::{ops::Range, time::Duration};

use profiler_common::record::{Header, KIND_RUNNABLE};
use tokio::sync::oneshot;

pub use self::accumulator::Values;
use self::{
    sample_kinds::sample_kind,
    schedule::Schedule,
    window::{ProfileSpec, Window},
};
use super::{metrics::Metrics, options::Options, stacks::Resolved};
use crate::{
    clock::{self, Time},
    live::{ProfileType, Round},
    profile::{ValueType, remarks},
    sampler::Event,
    symbols::SymbolCache,
};

const MAX_CAPTURES: usize = 4;

/// How long past its end a window waits for samples that are with the helpers, and how long in all for its names.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub samples: Duration,
    pub names: Duration,
}

impl Timeouts {
    /// A recording is made once, so it is worth the wait.
    pub const RECORDING: Self = Self { samples: Duration::from_secs(10), names: Duration::from_secs(90) };
    /// A service manager expects a daemon to stop within seconds.
    pub const STOPPING: Self = Self { samples: Duration::from_secs(1), names: Duration::from_millis(2500) };
    pub const RUNNING: Self = Self { samples: Duration::from_secs(2), names: Duration::from_secs(8) };
}

/// A wait, or the part of one that has not been counted yet.
#[derive(Clone, Copy)]
pub struct Wait {
    pub end: Time,
    pub nanos: u64,
    /// How much of its end was spent waiting for a CPU.
    pub queued_nanos: u64,
    pub samples: u64,
}

pub struct Rounds {
    /// Oldest first.
    windows: Vec<Window>,
    schedule: Schedule,
    is_stopping: bool,
    paused_since: Option<Time>,
    event: Event,
    /// The rate that was last in force, which is what a profile states.
    frequency_hz: u32,
    /// The comment for the time in which that rate is below the wanted one.
    lowered_rate: Option<String>,
    /// Those besides the event's.
    other_types: Vec<ProfileType>,
    metrics: Metrics,
}

impl Rounds {
    /// Opens the first round. A window's stacks may take `limit_bytes`.
    pub fn new(options: &Options, start: Time, limit_bytes: usize, metrics: Metrics) -> Self {
        let mut rounds = Self {
            windows: Vec::new(),
            schedule: Schedule::new(options.interval),
            is_stopping: false,
            paused_since: options.paused.then_some(start),
            event: options.event,
            frequency_hz: options.frequency_hz,
            lowered_rate: None,
            other_types: options.other_types().collect(),
            metrics,
        };
        rounds.open_round(start, start, limit_bytes);
        rounds
    }

    fn open_round(&mut self, start: Time, now: Time, limit_bytes: usize) {
        self.schedule.follow_wall_clock();
        // After a long stop of the daemon, one round covers the gap.
        self.open(start..self.schedule.next_end(now), None, limit_bytes);
    }

    fn open(&mut self, time: Range<Time>, requester: Option<oneshot::Sender<Round>>, limit_bytes: usize) {
        let mut window = Window::new(self.schedule.to_unix(time.start), time, requester, limit_bytes);
        window.comments.extend(self.lowered_rate.clone());
        self.windows.push(window);
    }

    /// Opens the next round if the latest has reached its end.
    pub fn open_next_round(&mut self, now: Time, limit_bytes: usize) {
        let latest = self.windows.iter().rfind(|window| !window.is_capture());
        if let Some(end) = latest.map(|round| round.end).filter(|end| *end <= now && !self.is_stopping) {
            self.open_round(end, now, limit_bytes);
        }
    }

    /// If there are too many captures already, `requester` is dropped, which its receiver sees.
    pub fn open_capture(
        &mut self,
        now: Time,
        duration: Duration,
        requester: oneshot::Sender<Round>,
        limit_bytes: usize,
    ) {
        if !self.is_stopping && self.windows.iter().filter(|window| window.is_capture()).count() < MAX_CAPTURES {
            self.open(now..now + clock::nanos(duration), Some(requester), limit_bytes / 2);
        }
    }

    /// It also applies to the round under way.
    pub fn set_interval(&mut self, interval: Option<Duration>, now: Time) {
        self.schedule.length = interval;
        for round in self.windows.iter_mut().filter(|window| !window.is_capture() && window.end > now) {
            round.end = self.schedule.next_end(now);
        }
    }

    pub fn set_frequency(&mut self, frequency_hz: u32, wanted_hz: u32, now: Time) {
        self.frequency_hz = frequency_hz;
        self.lowered_rate = (frequency_hz < wanted_hz).then(|| remarks::lowered_rate(frequency_hz, wanted_hz));
        if let Some(comment) = &self.lowered_rate {
            let running = self.windows.iter_mut().filter(|window| window.end > now);
            running.for_each(|window| remarks::add(&mut window.comments, comment, usize::MAX));
        }
    }

    /// A pause does not count as recorded time.
    pub fn set_paused(&mut self, is_paused: bool, now: Time) {
        if let Some(since) = self.paused_since.take_if(|_| !is_paused) {
            self.windows.iter_mut().for_each(|window| window.add_pause(since..now));
        } else if is_paused {
            self.paused_since.get_or_insert(now);
        }
    }

    /// Ends all windows, and opens no more.
    pub fn stop(&mut self, now: Time) {
        self.is_stopping = true;
        // The round may have been due already, and no other will take the samples since then.
        if let Some(round) = self.windows.iter_mut().rfind(|window| !window.is_capture()) {
            round.end = now;
        }
        self.windows.iter_mut().for_each(|window| window.end = window.end.min(now));
    }

    /// The end of each window that is not finished.
    pub fn ends(&self) -> impl Iterator<Item = Time> {
        self.windows.iter().map(|window| window.end)
    }

    pub fn heap_bytes(&self) -> usize {
        self.windows.iter().map(Window::heap_bytes).sum()
    }

    /// Counts a sample in one round, and in the captures that cover it. A sample whose round was closed while it waited
    /// counts in the next.
    pub fn add(&mut self, sample: &Resolved, symbols: &mut SymbolCache) {
        let Header { time, kind, weight, detail, .. } = *sample.header;
        if sample_kind(kind).is_some_and(|kind| kind.wait_state.is_some()) {
            return self.add_wait(sample, Wait { end: time, nanos: weight, queued_nanos: detail, samples: 1 }, symbols);
        }
        self.add_to_each(sample, symbols, |span| span.contains(&time).then_some([(kind, [1, weight, 0, 0])]));
    }

    /// Gives each window the part of a wait that lies in it.
    pub fn add_wait(&mut self, sample: &Resolved, wait: Wait, symbols: &mut SymbolCache) {
        let (kind, end) = (sample.header.kind, wait.end);
        // After its wake-up, a thread that slept still waits for a CPU. That part counts as runnable.
        let woken = end.saturating_sub(if kind == KIND_RUNNABLE { 0 } else { wait.queued_nanos.min(wait.nanos) });
        self.add_to_each(sample, symbols, |span| {
            let overlap = |from: Time, to: Time| to.min(span.end).saturating_sub(from.max(span.start));
            let count = wait.samples * u64::from(span.contains(&end.saturating_sub(1)));
            let (blocked, queued) = (overlap(end.saturating_sub(wait.nanos), woken), overlap(woken, end));
            (count + blocked + queued > 0)
                .then_some([(kind, [count, blocked, 0, 0]), (KIND_RUNNABLE, [0, queued, 0, 0])])
        });
    }

    /// Adds to the windows that end at `end`.
    pub fn add_at_end(&mut self, end: Time, sample: &Resolved, values: Values, symbols: &mut SymbolCache) {
        self.add_to_each(sample, symbols, |span| (span.end == end).then_some([(sample.header.kind, values)]));
    }

    /// `parts_in` is given the span of each open window. The first round's reaches back over those that are closed.
    fn add_to_each<const PARTS: usize>(
        &mut self,
        sample: &Resolved,
        symbols: &mut SymbolCache,
        parts_in: impl Fn(Range<Time>) -> Option<[(u8, Values); PARTS]>,
    ) {
        let mut has_round = false;
        for window in self.windows.iter_mut().filter(|window| window.awaited_batch.is_none()) {
            let is_first_round = !window.is_capture() && !std::mem::replace(&mut has_round, true);
            let parts = parts_in(if is_first_round { 0 } else { window.start }..window.end);
            if let Some(what) = parts.and_then(|parts| window.add(sample, &parts, symbols)) {
                self.metrics.detail_dropped.of(what).inc();
            }
        }
    }

    /// Adds a remark to the profiles that are being gathered.
    pub fn add_comment(&mut self, comment: &str) {
        self.windows.iter_mut().for_each(|window| window.comments.push(comment.into()));
    }

    /// Whether a regular round ends at `end`.
    pub fn ends_round(&self, end: Time) -> bool {
        self.windows.iter().any(|window| window.end == end && !window.is_capture())
    }

    /// The end of a window that is due to be closed: it has ended, and it `is_complete` or not worth waiting for.
    pub fn next_to_close(&self, now: Time, timeouts: Timeouts, is_complete: impl Fn(Time) -> bool) -> Option<Time> {
        let has_all_samples = |end: Time| now >= end + clock::nanos(timeouts.samples) || is_complete(end);
        let open = self.windows.iter().filter(|window| window.awaited_batch.is_none());
        open.map(|window| window.end).find(|end| *end <= now && has_all_samples(*end))
    }

    /// Closes the windows that end at `end`. `ask_for_names` returns the serial number of the batches to wait for.
    pub fn close(&mut self, end: Time, symbols: &mut SymbolCache, ask_for_names: impl FnOnce(&mut SymbolCache) -> u64) {
        let mut closing: Vec<_> =
            self.windows.iter_mut().filter(|it| it.end == end && it.awaited_batch.is_none()).collect();
        closing.iter().for_each(|window| window.want_names(symbols));
        let serial = ask_for_names(symbols);
        closing.iter_mut().for_each(|window| window.awaited_batch = Some(serial));
    }

    /// Finishes the closed windows that are named or have timed out. Captures go to their requesters, and rounds are
    /// returned in order.
    pub fn finish(
        &mut self,
        now: Time,
        timeouts: Timeouts,
        symbols: &mut SymbolCache,
        is_naming_up_to: impl Fn(u64) -> bool,
    ) -> Vec<Round> {
        self.windows.retain(|window| window.requester.as_ref().is_none_or(|requester| !requester.is_closed()));
        if symbols.kernel.has_just_read() {
            self.windows.iter_mut().for_each(|window| window.name_kernel_frames(symbols));
        }
        let mut is_behind_a_round = false;
        let is_ready = |window: &mut Window| {
            let is_done = |serial| !is_naming_up_to(serial) || now >= window.end + clock::nanos(timeouts.names);
            let is_ready = window.awaited_batch.is_some_and(is_done) && (window.is_capture() || !is_behind_a_round);
            is_behind_a_round |= !is_ready && !window.is_capture();
            is_ready
        };
        let ready: Vec<_> = self.windows.extract_if(.., is_ready).collect();
        ready.into_iter().filter_map(|window| self.finish_window(window, symbols)).collect()
    }

    fn finish_window(&self, mut window: Window, symbols: &mut SymbolCache) -> Option<Round> {
        self.paused_since.into_iter().for_each(|since| window.add_pause(since..Time::MAX));
        let (round, counts) = window.finish(symbols, &self.profile_specs());
        if let Some(requester) = window.requester {
            let _ = requester.send(round);
            return None;
        }
        self.metrics.frames.of("named").inc_by(counts.named);
        self.metrics.frames.of("unknown_symbol").inc_by(counts.unknown_symbol);
        self.metrics.frames.of("unknown_module").inc_by(counts.unknown_module);
        self.metrics.rounds.inc();
        self.metrics.round_duration.observe(clock::now().saturating_sub(window.end) as f64 / 1e9);
        Some(round)
    }

    fn profile_specs(&self) -> Vec<ProfileSpec> {
        let (name, unit) = self.event.quantity();
        let period =
            if self.event == Event::CpuClock { 1_000_000_000 / i64::from(self.frequency_hz.max(1)) } else { 1 };
        let value_types = vec![ValueType::new("samples", "count"), ValueType::new(name, unit)];
        let spec = |it: &ProfileType| ProfileSpec {
            profile_type: *it,
            value_types: it.value_types(),
            period: (it.period_type(), 1),
        };
        let event =
            ProfileSpec { profile_type: ProfileType::CPU, value_types, period: (ValueType::new(name, unit), period) };
        [event].into_iter().chain(self.other_types.iter().map(spec)).collect()
    }
}
