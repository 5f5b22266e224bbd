//! The thread that writes, and what it does when the disk is full or the database is damaged or gone.

use std::{
    path::{Path, PathBuf},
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

use super::{
    Error, Options, Store, database,
    files::{DirectoryLock, OpenFiles, Stamp},
};
use crate::{live::Round, memory::heap};

/// Storing and rolling up rounds above this size leaves megabytes of free memory behind.
const LARGE_ROUND_SAMPLES: usize = 1_000;
/// Trimming is rare, because memory that is returned to the kernel must be faulted in again for the next round.
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

pub enum Message {
    /// A round, and the bytes that it added to [`Shared::queued_bytes`].
    Round(Round, u64),
    Stop,
}

/// What the writer and the readers share.
pub struct Shared {
    pub path: PathBuf,
    pub options: Mutex<Options>,
    /// Readers hold this lock, so that the database is never opened, closed or renamed while they read.
    pub state: RwLock<State>,
    /// What a reader found wrong with the database, for the writer to act on.
    pub damage: Mutex<Option<String>>,
    /// Why the last write failed, if it did.
    pub write_error: Mutex<Option<String>>,
    pub queued_bytes: AtomicU64,
    pub metrics: Metrics,
}

pub enum State {
    Closed,
    /// The disk is too full for the writer to open the database.
    ReadOnly,
    Open(Arc<OpenFiles>),
}

#[derive(Default)]
pub struct Metrics {
    pub stored: Counter,
    pub dropped: Counter,
    pub set_aside: Counter,
    pub reopened: Counter,
    failing: Gauge,
    pub bytes: Gauge,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("profilerd_history");
        registry.register("rounds_stored", "Rounds committed to the history", self.stored.clone());
        registry.register("rounds_dropped", "Rounds that the history could not store", self.dropped.clone());
        registry.register("databases_set_aside", "Damaged databases that were renamed", self.set_aside.clone());
        let help = "Times that another program deleted, emptied, replaced or changed the database";
        registry.register("databases_reopened", help, self.reopened.clone());
        registry.register("failing", "1 while writes to the history fail, as on a full disk", self.failing.clone());
        registry.register("bytes", "Size of the history on disk", self.bytes.clone());
    }
}

pub struct Writer {
    shared: Arc<Shared>,
    open: Option<OpenStore>,
    directory: DirectoryLock,
}

struct OpenStore {
    store: Store,
    files: Arc<OpenFiles>,
    /// The state of the files after the writer's last step.
    stamp: Stamp,
}

impl OpenStore {
    fn new(path: &Path) -> Result<Self, Error> {
        let (store, files) = (Store::open(path)?, Arc::new(OpenFiles::of(path)?));
        Ok(Self { store, stamp: files.stamp(), files })
    }

    fn run(&mut self, step: impl Fn(&mut Store) -> Result<(), Error>) -> Result<(), Error> {
        let outcome = step(&mut self.store);
        self.stamp = self.files.stamp();
        outcome
    }

    fn was_overwritten(&self) -> bool {
        self.files.stamp() != self.stamp || self.files.were_emptied()
    }
}

impl Writer {
    /// Fails only on permanent errors. On a full disk the database is opened later.
    pub fn open(directory: &Path, shared: Arc<Shared>) -> Result<Self, Error> {
        let mut writer = Self { shared, open: None, directory: DirectoryLock::new(directory) };
        match writer.with_store(|_| Ok(())) {
            Err(error) if !error.is_transient() => return Err(error),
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
            if let Some(open) = &mut self.open {
                let _ = open.run(|store| store.recover(now_nanos, &options));
            }
            return Err(error);
        }
        self.shared.metrics.stored.inc();
        let samples = round.cpu.total(0);
        tracing::debug!(start_nanos = round.cpu.start_nanos, end_nanos = now_nanos, samples, "stored a round");
        self.with_store(|store| store.maintain(now_nanos, &options))
    }

    /// Runs `step` on the open database, and again on a new one if that turns out to be damaged.
    fn with_store(&mut self, step: impl Fn(&mut Store) -> Result<(), Error>) -> Result<(), Error> {
        let outcome = self.reopen_if_changed().and_then(|()| match self.take_reported_damage() {
            Some(damage) => Err(Error::Damaged(damage)),
            None => self.store()?.run(&step),
        });
        let Err(Error::Damaged(damage)) = outcome else { return outcome };

        self.close();
        let aside = database::set_aside(&self.shared.path)?;
        self.shared.metrics.set_aside.inc();
        tracing::error!(
            "the history is corrupt ({damage}); it is set aside as {}, and a new one begins",
            aside.display()
        );
        self.store()?.run(step)
    }

    /// Opens the database again if another program has deleted, replaced or written to its files.
    fn reopen_if_changed(&mut self) -> Result<(), Error> {
        let Some(open) = &self.open else { return Ok(()) };
        let (files, was_overwritten) = (open.files.clone(), open.was_overwritten());
        if !was_overwritten && !files.have_moved() {
            return Ok(());
        }
        if !was_overwritten {
            // A database that was moved away, or whose log was deleted, still gets its last rounds.
            let _ = open.store.checkpoint();
        }
        self.close();
        self.shared.metrics.reopened.inc();
        let path = &self.shared.path;
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            tracing::warn!("another program replaced or changed {}, so it is opened again", path.display());
        } else {
            tracing::error!("{} was deleted or emptied, so its rounds are lost; a new history begins", path.display());
        }
        files.remove_orphaned_log()?;
        // The write-ahead log may no longer match a file that was overwritten.
        self.store()?.run(|store| if was_overwritten { store.check() } else { Ok(()) })
    }

    fn take_reported_damage(&self) -> Option<String> {
        self.shared.damage.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Waits for the readers, and discards any damage that they reported for these files.
    fn close(&mut self) {
        *self.shared.state.write().unwrap_or_else(PoisonError::into_inner) = State::Closed;
        self.take_reported_damage();
        self.open.take().into_iter().for_each(|open| open.store.abandon());
    }

    fn store(&mut self) -> Result<&mut OpenStore, Error> {
        if self.open.is_none() {
            let mut state = self.shared.state.write().unwrap_or_else(PoisonError::into_inner);
            *state = State::Closed;
            self.directory.acquire()?;
            let opened = OpenStore::new(&self.shared.path);
            *state = match &opened {
                Ok(open) => State::Open(open.files.clone()),
                Err(error) if error.is_transient() => State::ReadOnly,
                Err(_) => State::Closed,
            };
            self.open = Some(opened?);
        }
        self.open.as_mut().ok_or(Error::Unavailable)
    }

    /// Logs when writes begin to fail and when they work again, not each time.
    fn report(&self, outcome: Result<(), Error>) {
        let Shared { metrics, path, write_error, .. } = &*self.shared;
        *write_error.lock().unwrap_or_else(PoisonError::into_inner) = outcome.as_ref().err().map(Error::to_string);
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
