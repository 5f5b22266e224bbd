//! The thread that writes, and what it does when the disk is full or the database is damaged.

use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, PoisonError, RwLock,
        atomic::{AtomicU64, Ordering},
        mpsc::Receiver,
    },
    time::{Duration, Instant},
};

use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

use super::{Error, Options, Store, database};
use crate::{heap, live::Round};

/// Storing and rolling up rounds above this size leaves megabytes of free memory behind.
const LARGE_ROUND_SAMPLES: usize = 1_000;
/// What is given back must be faulted in again for the next round.
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

pub enum Message {
    /// With what it added to [`Shared::queued_bytes`].
    Round(Round, u64),
    Stop,
}

/// What the writer and the readers share.
pub struct Shared {
    pub path: PathBuf,
    pub options: Mutex<Options>,
    /// Whether the database is open. Readers hold it, so that the file is never renamed under them.
    pub is_open: RwLock<bool>,
    /// What a reader found wrong with the database, for the writer to act on.
    pub damage: Mutex<Option<String>>,
    pub queued_bytes: AtomicU64,
    pub metrics: Metrics,
}

#[derive(Default)]
pub struct Metrics {
    stored: Counter,
    pub dropped: Counter,
    set_aside: Counter,
    failing: Gauge,
    bytes: Gauge,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("profilerd_history");
        registry.register("rounds_stored", "Rounds committed to the history", self.stored.clone());
        registry.register("rounds_dropped", "Rounds that the history could not store", self.dropped.clone());
        registry.register("databases_set_aside", "Damaged databases that were renamed", self.set_aside.clone());
        registry.register("failing", "1 while writes to the history fail, as on a full disk", self.failing.clone());
        registry.register("bytes", "Size of the history on disk", self.bytes.clone());
    }
}

pub struct Writer {
    shared: Arc<Shared>,
    store: Option<Store>,
}

impl Writer {
    /// Fails for what waiting will not mend. On a full disk the database is opened later.
    pub fn open(shared: Arc<Shared>) -> Result<Self, Error> {
        let mut writer = Self { shared, store: None };
        match writer.with_store(|_| Ok(())) {
            Err(error) if !error.may_pass() => return Err(error),
            outcome => writer.report(outcome),
        }
        Ok(writer)
    }

    pub fn run(mut self, messages: Receiver<Message>) {
        let mut trimmed = Instant::now();
        while let Ok(Message::Round(round, bytes)) = messages.recv() {
            self.shared.queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
            let outcome = self.write(&round);
            self.report(outcome);
            if round.cpu.samples.len() > LARGE_ROUND_SAMPLES && trimmed.elapsed() > TRIM_INTERVAL {
                drop(round);
                heap::trim();
                trimmed = Instant::now();
            }
        }
    }

    fn write(&mut self, round: &Round) -> Result<(), Error> {
        let options = self.shared.options.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let now_nanos = round.cpu.start_nanos.saturating_add(round.cpu.duration_nanos);
        let profiles: Vec<_> = round.profiles().collect();
        if let Err(error) = self.with_store(|store| store.add(&profiles)) {
            self.shared.metrics.dropped.inc();
            if let Some(store) = &mut self.store {
                let _ = store.recover(now_nanos, &options);
            }
            return Err(error);
        }
        self.shared.metrics.stored.inc();
        let samples = round.cpu.total(0);
        tracing::debug!(start_nanos = round.cpu.start_nanos, end_nanos = now_nanos, samples, "stored a round");
        self.with_store(|store| store.tidy(now_nanos, &options))
    }

    /// Runs `step` on the open database, and again on a new one if that turns out to be damaged.
    fn with_store(&mut self, step: impl Fn(&mut Store) -> Result<(), Error>) -> Result<(), Error> {
        let reported = self.shared.damage.lock().unwrap_or_else(PoisonError::into_inner).take();
        let outcome = reported.map_or_else(|| step(self.store()?), |damage| Err(Error::Damaged(damage)));
        let Err(Error::Damaged(damage)) = outcome else { return outcome };

        let mut is_open = self.shared.is_open.write().unwrap_or_else(PoisonError::into_inner);
        *is_open = false;
        self.shared.damage.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.store.take().into_iter().for_each(Store::abandon);
        let aside = database::set_aside(&self.shared.path)?;
        drop(is_open);
        self.shared.metrics.set_aside.inc();
        tracing::error!(
            "the history is corrupt ({damage}); it is set aside as {}, and a new one begins",
            aside.display()
        );
        step(self.store()?)
    }

    fn store(&mut self) -> Result<&mut Store, Error> {
        if self.store.is_none() {
            self.store = Some(Store::open(&self.shared.path)?);
            *self.shared.is_open.write().unwrap_or_else(PoisonError::into_inner) = true;
        }
        self.store.as_mut().ok_or(Error::Unavailable)
    }

    /// Logs when writes begin to fail and when they work again, not each time.
    fn report(&self, outcome: Result<(), Error>) {
        let Shared { metrics, path, .. } = &*self.shared;
        metrics.bytes.set(database::bytes_on_disk(path) as i64);
        match (metrics.failing.set(outcome.is_err().into()), outcome) {
            (0, Err(error)) => {
                tracing::warn!("cannot write {}: {error}; sampling goes on, and each round tries again", path.display())
            }
            (1, Ok(())) => tracing::info!("the history is being stored again"),
            _ => {}
        }
    }
}
