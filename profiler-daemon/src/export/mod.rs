//! Sends finished rounds to Pyroscope, to an OTLP receiver and to a directory.
//!
//! One thread packs each round into payloads. Each exporter has a bounded queue of them and a thread that delivers
//! them, so a stalled backend holds up neither sampling nor the other exporters.

mod destination;
mod directory;
mod endpoint;
mod labels;
mod metrics;
mod options;
mod otlp;
mod outbox;
mod parts;
mod pyroscope;
mod scrape;
mod stacks;
#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;

use self::{
    destination::Destination,
    directory::Directory,
    metrics::{Loss, Metrics},
    otlp::Otlp,
    outbox::{Outbox, Route},
    pyroscope::Pyroscope,
};
pub use self::{options::Options, scrape::for_pyroscope};
use crate::{live::Round, memory::headroom::Claim};

/// Packing takes a small part of a round, so this queue fills only on a machine that is starved of CPU.
const UNPACKED_ROUNDS: usize = 8;

/// Each daemon draws its [`Route::delay_share`] below this.
const MAX_DELAY_SHARE: f64 = 1.0 / 3.0;

/// The exporters' names in settings, logs and metrics.
const NAMES: [&str; 3] = ["pyroscope", "otlp", "directory"];

type Outboxes = [Arc<Outbox>; NAMES.len()];

/// A handle on the exporters, which may be cloned and shared.
#[derive(Clone)]
pub struct Exporters {
    packer: SyncSender<Job>,
    outboxes: Outboxes,
}

enum Job {
    Pack(Round),
    /// Answered once the rounds before it are in the queues.
    Flush(SyncSender<()>),
}

impl Exporters {
    /// Fails on bad settings, such as a missing token file. A backend that is down is not an error.
    pub fn start(options: &Options, registry: &mut Registry) -> Result<Self> {
        let metrics = Metrics::register(registry);
        let outboxes = NAMES.map(|name| Arc::new(Outbox::new(name, metrics.clone())));
        let (packer, jobs) = mpsc::sync_channel(UNPACKED_ROUNDS);
        let exporters = Self { packer, outboxes: outboxes.clone() };
        exporters.reconfigure(options)?;
        thread::Builder::new().name("export-pack".into()).spawn(move || pack(&jobs, &outboxes))?;
        Ok(exporters)
    }

    /// Never blocks.
    pub fn submit(&self, round: &Round) {
        if self.packer.try_send(Job::Pack(round.clone())).is_err() {
            let samples = round.profiles().map(|profile| profile.total(0)).sum();
            self.outboxes
                .iter()
                .filter(|outbox| outbox.is_on())
                .for_each(|outbox| outbox.count_dropped_detail(samples, Loss::QueueFull));
        }
    }

    /// What is queued goes on to the new destination. On an error nothing changes.
    pub fn reconfigure(&self, options: &Options) -> Result<()> {
        let Options { pyroscope, otlp, directory } = options;
        let delay_share = fastrand::f64() * MAX_DELAY_SHARE;
        let routes = [
            pyroscope.as_ref().map(|options| route(Pyroscope::new(options)?, options.queue_size, delay_share)),
            otlp.as_ref().map(|options| route(Otlp::new(options)?, options.queue_size, delay_share)),
            directory.as_ref().map(|options| route(Directory::new(options)?, options::default_queue_size(), 0.0)),
        ];
        let routes = routes.into_iter().zip(NAMES);
        let routes = routes.map(|(route, name)| route.transpose().with_context(|| format!("[export.{name}]")));
        let routes = routes.collect::<Result<Vec<_>>>()?;
        self.outboxes.iter().zip(routes).try_for_each(|(outbox, route)| outbox.set_route(route))
    }

    /// Delivers what it can within `timeout`, and logs what it could not.
    pub fn shutdown(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let (done, packed) = mpsc::sync_channel(1);
        // The packing thread never blocks for long, so the queue soon has space for this job.
        if self.packer.send(Job::Flush(done)).is_ok() {
            let _ = packed.recv_timeout(timeout);
        }
        self.outboxes.iter().for_each(|outbox| outbox.begin_flush(deadline));
        self.outboxes.iter().for_each(|outbox| outbox.close(deadline));
    }
}

fn route(destination: impl Destination + 'static, queue_bytes: u64, delay_share: f64) -> Result<Route> {
    Ok(Route { destination: Arc::new(destination), queue_bytes, delay_share })
}

fn pack(jobs: &Receiver<Job>, outboxes: &Outboxes) {
    for job in jobs {
        match job {
            Job::Pack(_) if !outboxes.iter().any(|outbox| outbox.is_on()) => {}
            Job::Pack(round) => {
                let claim = Claim::wait();
                for (profile, outbox) in round.profiles().flat_map(|p| outboxes.iter().map(move |o| (p, o))) {
                    outbox.pack(profile, &claim);
                }
            }
            Job::Flush(done) => drop(done.send(())),
        }
    }
}
