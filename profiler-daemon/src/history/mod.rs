//! The history: every round in SQLite, rolled up into coarser spans as it ages. `docs/history.md` has the design.

mod writer;

mod functions;
mod labels;
mod query;
mod store;
mod timeline;

mod catalog;
mod database;
mod files;
mod span;
mod usage;

mod pack;
mod reduce;
mod requests;
mod unpack;

mod coverage;
mod encoding;
mod error;
mod options;
mod tree;

#[cfg(test)]
pub mod tests;

use std::{
    path::Path,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::Ordering,
        mpsc::{self, SyncSender},
    },
    thread::{self, JoinHandle},
};

use anyhow::{Context, anyhow};
pub use catalog::{Build, Catalog, FunctionId};
pub use coverage::{SECOND, whole_seconds};
pub use error::Error;
pub use functions::{Costs, Part, ServiceCosts};
pub use labels::LabelValues;
pub use options::Options;
use prometheus_client::registry::Registry;
pub use query::{Answer, Query, Snapshot};
pub use store::Store;
pub use timeline::{MAX_BUCKETS, Timeline};
use writer::{Message, Shared, State, Writer};

use crate::{live::Round, memory::HISTORY_QUEUE_DIVISOR};

/// How many rounds may wait for a slow disk.
const QUEUE_ROUNDS: usize = 8;

/// The history of a running daemon.
pub struct History {
    shared: Arc<Shared>,
    queue: SyncSender<Message>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl History {
    pub fn open(directory: &Path, options: Options, registry: &mut Registry) -> anyhow::Result<Self> {
        let shared = Arc::new(Shared {
            path: directory.join(database::FILE_NAME),
            options: Mutex::new(options),
            state: State::Closed.into(),
            damage: Mutex::default(),
            write_error: Mutex::default(),
            queued_bytes: 0.into(),
            metrics: writer::Metrics::default(),
        });
        shared.metrics.register(registry);
        let name = directory.display();
        let writer = Writer::open(directory, shared.clone()).map_err(|error| match error {
            Error::InUse => {
                anyhow!("the data directory {name} is in use by another profilerd; stop it, or name another --data-dir")
            }
            Error::Newer { .. } => anyhow!(
                "{} was written by a newer release: {error}\nUpgrade profilerd, or name another --data-dir.",
                shared.path.display()
            ),
            _ => anyhow!(
                "cannot keep the history in {name}: {error}\nName another --data-dir, or set `enabled = false` under [history]."
            ),
        })?;
        let (queue, messages) = mpsc::sync_channel(QUEUE_ROUNDS);
        let thread = thread::Builder::new().name("history".into()).spawn(move || writer.run(messages));
        let thread = thread.context("cannot start the history's thread")?;
        Ok(Self { shared, queue, thread: Mutex::new(Some(thread)) })
    }

    /// Queues a round without waiting.
    pub fn store(&self, round: Round) {
        let Shared { options, queued_bytes, metrics, .. } = &*self.shared;
        let max_bytes =
            options.lock().unwrap_or_else(PoisonError::into_inner).memory_budget_bytes / HISTORY_QUEUE_DIVISOR;
        let bytes = round.profiles().map(|profile| profile.table_bytes() as u64).sum();
        let is_full = queued_bytes.fetch_add(bytes, Ordering::Relaxed) > max_bytes;
        if is_full || self.queue.try_send(Message::Round(round, bytes)).is_err() {
            queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
            metrics.dropped.inc();
        }
    }

    pub fn reconfigure(&self, options: Options) {
        *self.shared.options.lock().unwrap_or_else(PoisonError::into_inner) = options;
    }

    /// Why rounds are not being stored, if they are not.
    pub fn write_error(&self) -> Option<String> {
        self.shared.write_error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Runs `question` on one consistent state of the database, on the caller's thread.
    pub fn read<T>(&self, question: impl FnOnce(&Snapshot) -> Result<T, Error>) -> Result<T, Error> {
        let state = self.shared.state.read().unwrap_or_else(PoisonError::into_inner);
        let snapshot = match &*state {
            State::Open(files) if files.can_be_read() => Snapshot::open(&self.shared.path),
            State::Open(_) => Err(Error::Changed),
            State::ReadOnly => {
                database::snapshot_without_writer(&self.shared.path).map(|connection| Snapshot { connection })
            }
            State::Closed => Err(Error::Unavailable),
        };
        let answer = snapshot.and_then(|snapshot| question(&snapshot));
        if let Err(Error::Damaged(damage)) = &answer {
            *self.shared.damage.lock().unwrap_or_else(PoisonError::into_inner) = Some(damage.clone());
        }
        answer
    }

    /// Stores the queued rounds, and closes the database.
    pub fn stop(&self) {
        let _ = self.queue.send(Message::Stop);
        if let Some(thread) = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take() {
            let _ = thread.join();
        }
    }
}
