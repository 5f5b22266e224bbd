//! One exporter's queue, and the thread that empties it in order, backing off while the destination fails.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use tracing::{info, warn};

use super::{
    destination::{Destination, Failure, Payload},
    metrics::{Loss, Metrics},
};
use crate::{
    memory::headroom::{self, Claim},
    profile::{BytesPerItem, Profile},
};

/// A longer round waits no longer than one of this length.
const MAX_DELAYED_ROUND: Duration = Duration::from_secs(15);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_mins(10);
/// Pyroscope refuses older profiles, and a payload that always fails must not block those behind it for ever.
const MAX_AGE: Duration = Duration::from_hours(1);
/// A backend that is down should not make every shutdown last its whole timeout.
const FLUSH_ATTEMPTS: u32 = 2;
/// A fault that lasts is logged this often.
const WARNING_INTERVAL: Duration = Duration::from_mins(5);

pub struct Route {
    pub destination: Arc<dyn Destination>,
    pub queue_bytes: u64,
    /// The part of its length for which a round waits. The rounds of all hosts end at the same moment, and a backend
    /// should not get them all at once.
    pub delay_share: f64,
}

pub struct Outbox {
    name: &'static str,
    metrics: Metrics,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` while the exporter is off.
    route: Option<Route>,
    has_thread: bool,
    /// Oldest first, with the time of their packing.
    queue: VecDeque<(Payload, Instant)>,
    /// The samples of the payload that is being delivered, which is out of the queue meanwhile.
    in_flight: Option<i64>,
    /// The size of the queue and of the payload in flight.
    bytes: u64,
    /// The number of consecutive failures.
    failures: u32,
    /// The end of our own back-off or delay.
    backoff_until: Option<Instant>,
    /// The end of the pause that the destination asked for, which a flush honours too.
    paused_until: Option<Instant>,
    flush_deadline: Option<Instant>,
    last_warning: Option<Instant>,
}

impl Outbox {
    pub fn new(name: &'static str, metrics: Metrics) -> Self {
        Self { name, metrics, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn is_on(&self) -> bool {
        self.lock().route.is_some()
    }

    pub fn count_dropped_detail(&self, samples: i64, loss: Loss) {
        self.metrics.dropped(self.name, samples, loss);
    }

    /// Turns the exporter on or off, or changes its destination. A new destination is tried at once.
    pub fn set_route(self: &Arc<Self>, route: Option<Route>) -> Result<()> {
        let mut state = self.lock();
        if route.is_some() && !state.has_thread {
            let outbox = Arc::clone(self);
            thread::Builder::new().name(format!("export-{}", self.name)).spawn(move || outbox.deliver_forever())?;
            state.has_thread = true;
            self.metrics.initialize(self.name);
        }
        state.route = route;
        (state.backoff_until, state.paused_until, state.last_warning) = (None, None, None);
        self.enforce_limits(&mut state);
        Ok(())
    }

    pub fn pack(&self, profile: &Profile, claim: &Claim) {
        let Some(destination) = self.lock().route.as_ref().map(|route| Arc::clone(&route.destination)) else { return };
        let payloads = pack_within(&*destination, profile, claim.bytes());
        let mut state = self.lock();
        match payloads {
            Ok(payloads) => {
                if let Some(route) = state.route.as_ref().filter(|_| state.queue.is_empty()) {
                    let length = Duration::from_nanos(profile.duration_nanos.unsigned_abs()).min(MAX_DELAYED_ROUND);
                    state.backoff_until =
                        state.backoff_until.max(Some(Instant::now() + length.mul_f64(route.delay_share)));
                }
                state.bytes += payloads.iter().map(size).sum::<u64>();
                state.queue.extend(payloads.into_iter().map(|payload| (payload, Instant::now())));
            }
            Err(error) => {
                self.count_dropped_detail(profile.total(0), Loss::Rejected);
                self.warn(&mut state, &format!("cannot encode a round: {error:#}"));
            }
        }
        self.enforce_limits(&mut state);
    }

    /// Ends the back-off, so that what is queued gets its last chance.
    pub fn begin_flush(&self, deadline: Instant) {
        let mut state = self.lock();
        (state.flush_deadline, state.backoff_until, state.failures) = (Some(deadline), None, 0);
        self.changed.notify_all();
    }

    /// Waits until the queue is empty, the flush has failed, or `deadline` comes. Then turns the exporter off.
    pub fn close(&self, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let busy = |state: &mut State| state.in_flight.is_some() || !state.queue.is_empty() && !state.flush_failed();
        let (mut state, _) =
            self.changed.wait_timeout_while(self.lock(), timeout, busy).unwrap_or_else(PoisonError::into_inner);
        let left = state.queue.iter().map(|(payload, _)| payload.samples).chain(state.in_flight).sum::<i64>();
        if left > 0 {
            warn!("export.{}: {left} samples were not delivered before the shutdown", self.name);
        }
        state.route = None;
        self.enforce_limits(&mut state);
    }

    fn deliver_forever(&self) {
        loop {
            let (destination, payload, packed) = self.next();
            let outcome = destination.deliver(&payload);
            let mut state = self.lock();
            state.in_flight = None;
            state.bytes -= size(&payload);
            match outcome {
                Ok(()) => {
                    self.metrics.sent(self.name, payload.samples);
                    if std::mem::take(&mut state.failures) > 0 && state.last_warning.take().is_some() {
                        info!("export.{}: delivering again", self.name);
                    }
                }
                Err(Failure::Rejected(reason)) => {
                    // A rejection from a backend that is back up is logged, even if its outage was logged just before.
                    if std::mem::take(&mut state.failures) > 0 {
                        state.last_warning = None;
                    }
                    self.count_dropped_detail(payload.samples, Loss::Rejected);
                    self.warn(&mut state, &format!("{reason}; dropped {} samples", payload.samples));
                }
                Err(Failure::Transient { reason, retry_after }) => {
                    self.metrics.retries(self.name, 1);
                    self.warn(&mut state, &format!("{reason}; will try again"));
                    state.back_off(retry_after);
                    state.bytes += size(&payload);
                    state.queue.push_front((payload, packed));
                }
            }
            self.enforce_limits(&mut state);
        }
    }

    /// Waits for a payload, and for the time to try it.
    fn next(&self) -> (Arc<dyn Destination>, Payload, Instant) {
        let mut state = self.lock();
        loop {
            let resume = state.backoff_until.max(state.paused_until);
            let pause = resume.and_then(|resume| resume.checked_duration_since(Instant::now()));
            if pause.is_none()
                && let Some(destination) = state.route.as_ref().map(|route| Arc::clone(&route.destination))
                && let Some((payload, packed)) = state.queue.pop_front()
            {
                state.in_flight = Some(payload.samples);
                return (destination, payload, packed);
            }
            state = match pause {
                Some(pause) => self.changed.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0,
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    /// Drops the oldest payloads until the queue is within its limits, and wakes the waiting threads.
    fn enforce_limits(&self, state: &mut State) {
        while let Some((payload, packed)) = state.queue.front() {
            let loss = match &state.route {
                None => Loss::Stopped,
                // The newest payload is kept whatever its size, or a small queue would let nothing through.
                Some(route) if state.bytes > route.queue_bytes && state.queue.len() > 1 => Loss::QueueFull,
                Some(_) if packed.elapsed() > MAX_AGE => Loss::Expired,
                Some(_) => break,
            };
            self.count_dropped_detail(payload.samples, loss);
            state.bytes -= size(payload);
            state.queue.pop_front();
            if let Loss::QueueFull = loss {
                self.warn(
                    state,
                    "the queue is full, so the oldest samples are dropped; fix the backend or raise queue_size",
                );
            }
        }
        if state.has_thread {
            self.metrics.queue_bytes(self.name, state.bytes);
        }
        self.changed.notify_all();
    }

    fn warn(&self, state: &mut State, message: &str) {
        if state.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            state.last_warning = Some(Instant::now());
            warn!("export.{}: {message}", self.name);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn back_off(&mut self, retry_after: Option<Duration>) {
        let longest = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures)).min(MAX_BACKOFF);
        self.failures = self.failures.saturating_add(1);
        // The pause is random, so that the hosts of a fleet do not all retry at once.
        self.backoff_until = Some(Instant::now() + longest.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.paused_until = retry_after.map(|pause| Instant::now() + pause.min(MAX_RETRY_AFTER));
    }

    fn flush_failed(&self) -> bool {
        self.failures >= FLUSH_ATTEMPTS || self.paused_until > self.flush_deadline
    }
}

/// Half of `available_bytes` is for the work, and half for the payloads.
pub fn pack_within(destination: &dyn Destination, profile: &Profile, available_bytes: usize) -> Result<Vec<Payload>> {
    let attempt = |sizes, work_bytes, payloads_bytes| -> Result<_> {
        let shortened = profile.shortened_to(sizes, work_bytes);
        let payloads = destination.pack(shortened.as_ref().unwrap_or(profile), payloads_bytes)?;
        shortened.inspect(|_| headroom::count_dropped_detail("exported_round"));
        Ok(payloads)
    };
    let (sizes, half) = (destination.bytes_per_item(), available_bytes / 2);
    attempt(sizes, half, half)
        // At worst the payloads repeat each name in each stack. Assuming that from the start would shorten ordinary
        // rounds.
        .or_else(|_| attempt(BytesPerItem { stack_byte: 2, ..sizes }, half, half))
        // Only labels are left after this, and the round's own share of the budget limits those.
        .or_else(|_| attempt(sizes, 0, usize::MAX))
}

/// Includes the queue entry, so that empty payloads count too.
fn size(payload: &Payload) -> u64 {
    (payload.body.len() + payload.file_name.len() + size_of::<(Payload, Instant)>()) as u64
}
