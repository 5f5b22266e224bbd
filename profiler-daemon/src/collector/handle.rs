//! The collector as other threads see it.

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::Ordering,
        mpsc::{self, Sender},
    },
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use rustix::{
    event::{EventfdFlags, eventfd},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use tokio::sync::oneshot;

use super::{
    engine::{Command, Engine, Status},
    metrics::Metrics,
    options::Options,
};
use crate::{
    clock,
    live::{CachePart, Live, Round},
    memory::headroom::LimitedBuffer,
};

/// The collector's loop runs at least twice a second, so this long without it is a stall.
const STALL: Duration = Duration::from_secs(20);

pub struct Collector {
    remote: Arc<Remote>,
    thread: Option<JoinHandle<()>>,
}

struct Remote {
    commands: Sender<Command>,
    waker: OwnedFd,
    status: Arc<Status>,
    metrics: Metrics,
}

impl Collector {
    /// Sampling runs on return. `on_round` is called on the collector's thread, and must not block.
    pub fn start(options: Options, registry: &mut Registry, on_round: Box<dyn FnMut(Round) + Send>) -> Result<Self> {
        // Each CPU takes three descriptors. If the limit cannot be raised, the error that follows says so.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

        let (commands, received) = mpsc::channel();
        let status = Arc::new(Status { heartbeat: clock::now().into(), sampling: Mutex::new(Ok(())) });
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).context("cannot create an eventfd")?;
        let remote = Arc::new(Remote { commands, waker, status, metrics: Metrics::register(registry) });
        let (started, outcome) = mpsc::channel();
        let (own_remote, own_metrics) = (remote.clone(), remote.metrics.clone());
        let collect =
            move || match Engine::start(options, own_metrics, own_remote.status.clone(), &own_remote.waker, on_round) {
                Ok(engine) => {
                    let _ = started.send(Ok(()));
                    engine.run(&received);
                }
                Err(error) => drop(started.send(Err(error))),
            };
        let thread =
            std::thread::Builder::new().name("collector".into()).spawn(collect).context("cannot start a thread")?;
        outcome.recv().context("the collector ended as it started")??;
        Ok(Self { remote, thread: Some(thread) })
    }

    pub fn live(&self) -> Arc<dyn Live> {
        self.remote.clone()
    }

    /// They stay readable after the collector has stopped.
    pub fn metrics(&self) -> Metrics {
        self.remote.metrics.clone()
    }

    pub fn reconfigure(&self, options: Options) {
        self.remote.send(Command::Reconfigure(Box::new(options)));
    }

    /// Ends the round, without waiting for it.
    pub fn begin_to_stop(&self) {
        self.remote.send(Command::Stop);
    }

    /// Finishes the round, and leaves nothing in the kernel.
    pub fn stop(self) {
        drop(self);
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.begin_to_stop();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the collector ended early");
        }
    }
}

impl Remote {
    /// A command to a collector that has stopped is dropped, which its sender sees.
    fn send(&self, command: Command) {
        if self.commands.send(command).is_ok() {
            let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
        }
    }

    fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        self.send(command(sender));
        receiver
    }
}

impl Live for Remote {
    fn ready(&self) -> Result<(), String> {
        self.status.sampling.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn healthy(&self) -> Result<(), String> {
        let stalled_for =
            Duration::from_nanos(clock::now().saturating_sub(self.status.heartbeat.load(Ordering::Relaxed)));
        if stalled_for < STALL {
            Ok(())
        } else {
            Err(format!("rounds have been stalled for {} s", stalled_for.as_secs()))
        }
    }

    fn capture(&self, duration: Duration) -> oneshot::Receiver<Round> {
        self.ask(|sender| Command::Capture(duration, sender))
    }

    fn debug_cache(&self, part: CachePart, body: LimitedBuffer) -> oneshot::Receiver<LimitedBuffer> {
        self.ask(|sender| Command::DebugCache(part, body, sender))
    }
}
