//! The collector's thread. It owns the sampler, the helpers and the pipeline, so nothing in them needs a lock.

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc::Receiver,
    },
    time::Duration,
};

use anyhow::{Context, Result};
use profiler_common::config::Counter;
use rustix::{
    event::{Timespec, epoll},
    time::{ClockId, clock_gettime},
};
use tokio::sync::oneshot;

use super::{
    census::Due,
    governor::Governor,
    metrics::{Metrics, raise_to},
    options::Options,
    pipeline::Pipeline,
    probing::Probing,
    rounds::Timeouts,
};
use crate::{
    clock::{self, Time},
    helper::Helpers,
    live::{CachePart, Round},
    memory::{
        Budget,
        headroom::{self, LimitedBuffer},
        heap,
    },
    process::Change,
    runtimes::RUNTIMES,
    sampler::{Lister, Listing, Record, Sampler, Scope, host, side_band::SideBand},
    symbols::KernelNames,
};

const PERIODIC_TASKS: Duration = Duration::from_secs(1);
/// How often the names that cannot wait for the round's end are asked for.
const URGENT_NAMES: Duration = Duration::from_millis(40);
/// How often a recording, which is one long round, names what it has and closes its files.
const RECORDING_CLEANUP: Duration = Duration::from_secs(15);
/// Samples without a stack copy do not wake us. Draining after this many on one CPU limits how long the kernel may use
/// the rules of code that has been replaced, and how long a runtime's new frames wait for their names. With neither to
/// expect, we wait eight times as long.
const SAMPLES_PER_DRAIN: u32 = 8;
const ALLOCATIONS_SWEEP: Duration = Duration::from_secs(5);
const QUIET_DRAIN: Duration = Duration::from_millis(500);
const DOWNLOAD_WAIT: Duration = Duration::from_secs(30);

pub enum Command {
    Reconfigure(Box<Options>),
    Capture(Duration, oneshot::Sender<Round>),
    DebugCache(CachePart, LimitedBuffer, oneshot::Sender<LimitedBuffer>),
    Stop,
}

/// What other threads can see of the collector's state.
pub struct Status {
    pub heartbeat: AtomicU64,
    pub sampling: Mutex<Result<(), String>>,
}

/// Holds the time at which it was last due.
struct Timer(Time);

impl Timer {
    fn is_due(&mut self, now: Time, interval: Duration) -> bool {
        let is_due = now >= self.0 + clock::nanos(interval);
        self.0 = if is_due { now } else { self.0 };
        is_due
    }
}

pub struct Engine {
    sampler: Sampler,
    lister: Option<Lister>,
    helpers: Helpers,
    pipeline: Pipeline,
    governor: Governor,
    probing: Option<Probing>,
    options: Options,
    metrics: Metrics,
    status: Arc<Status>,
    on_round: Box<dyn FnMut(Round) + Send>,
    is_stopping: bool,
    has_waited_for_downloads: bool,
    /// The batch of names after which the parser is to close its files.
    release_after: Option<u64>,
    periodic_tasks: Timer,
    urgent_names: Timer,
    cleanup: Timer,
    allocations_sweep: Timer,
}

impl Engine {
    /// Sampling runs on return. Writing to `waker`, an eventfd, makes [`Self::run`] look for commands.
    pub fn start(
        options: Options,
        metrics: Metrics,
        status: Arc<Status>,
        waker: &OwnedFd,
        on_round: Box<dyn FnMut(Round) + Send>,
    ) -> Result<Self> {
        let (mut sampler, tables) = Sampler::start(&options.sampler_settings())?;
        options.expected_walkers.iter().for_each(|walker| sampler.walker_loader().request(*walker));
        sampler.walker_loader().wait();
        epoll::add(
            sampler.poller(),
            waker,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )?;
        let lister = load_lister(&sampler, &options)?;
        let budget = Budget::new(options.budget_settings(), sampler.kernel_bytes());
        headroom::set_limit(budget.daemon_bytes);
        let (mut helpers, warnings) = Helpers::start(sampler.poller().try_clone_to_owned()?, budget.parser_bytes)
            .context("cannot start the helper processes")?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let (kernel_names, now) = (KernelNames::start(sampler.load_symbol_queries()), clock::now());
        let mut pipeline = Pipeline::new(&options, budget, tables, kernel_names, RUNTIMES, metrics.clone(), now);
        let command_forks = forks_of_our_children(&options.scope);
        if !command_forks.is_empty() && options.dumped_pid.is_none() {
            pipeline.census().skip_first_listing(now);
        }
        pipeline.advance_to(0, command_forks);
        if lister.is_none() {
            pipeline.census().give_up_waits();
        }
        let probing = options.heap_probes.as_ref().zip(sampler.heap_probes());
        let probing = probing.map(|(options, probes)| Probing::start(options, probes, &mut helpers, pipeline.census()));
        let mut engine = Self {
            sampler,
            lister,
            probing,
            helpers,
            pipeline,
            governor: Governor::default(),
            options,
            metrics,
            status,
            on_round,
            is_stopping: false,
            has_waited_for_downloads: false,
            release_after: None,
            periodic_tasks: Timer(0),
            urgent_names: Timer(now),
            cleanup: Timer(now),
            allocations_sweep: Timer(now),
        };
        engine.set_frequency()?;
        Ok(engine)
    }

    /// Returns once it has been told to stop, and the last round is published.
    pub fn run(mut self, commands: &Receiver<Command>) {
        heap::trim();
        #[cfg(feature = "internals")]
        let mut recorder = super::inputs::Recorder::from_environment(&mut self.helpers);
        let (mut answers, mut events) = (Vec::new(), Vec::with_capacity(16));
        loop {
            commands.try_iter().for_each(|command| self.handle_command(command));
            // The order matters: what /proc said can be judged only with the side-band records up to that time.
            self.helpers.receive(self.pipeline.requests(), &mut answers);
            let listing = self.list_if_due();
            let watermark = clock::now();
            let records = self.sampler.drain_side_band(watermark);
            #[cfg(feature = "internals")]
            recorder.add_memory(&mut self.helpers, watermark);
            #[cfg(feature = "internals")]
            let records = records.inspect(|record| recorder.add_record(record));
            self.pipeline.advance_to(watermark, records);
            answers.drain(..).for_each(|answer| self.pipeline.take_answer(answer));
            let (mut had_samples, mut had_runtimes) = (false, false);
            let has_more = self.sampler.drain_records(watermark, |record| match record {
                Record::Sample(sample) => {
                    had_samples = true;
                    had_runtimes |= !sample.header.walkers.is_empty();
                    #[cfg(feature = "internals")]
                    recorder.add_sample(&sample);
                    self.pipeline.take_sample(sample);
                }
                Record::Notice(notice) => self.pipeline.take_notice(&notice),
            });
            listing.into_iter().for_each(|(due, listing)| self.pipeline.take_listing(due, listing));
            if let Some(lister) = &self.lister {
                self.pipeline.advance_census(|thread| lister.keep_wait(thread));
            }
            self.update_watched_heaps();
            if let Some(probing) = &mut self.probing {
                probing.update(&mut self.sampler, &mut self.pipeline, watermark, self.is_stopping);
            }
            if !self.is_stopping && self.pipeline.census().is_dump_complete(watermark) {
                self.handle_command(Command::Stop);
                continue;
            }
            self.pipeline.walkers_in_use().for_each(|walker| self.sampler.walker_loader().request(walker));
            self.run_due_work(watermark);
            self.helpers.send(self.pipeline.requests());
            if self.pipeline.rounds().ends().next().is_none() {
                break;
            }
            if !has_more {
                let timeout =
                    Timespec::try_from(self.time_to_sleep(watermark, had_samples, had_runtimes)).unwrap_or_default();
                events.clear();
                // An interruption only starts the next iteration early.
                let _ = epoll::wait(self.sampler.poller(), rustix::buffer::spare_capacity(&mut events), Some(&timeout));
            }
        }
        self.update_metrics();
        #[cfg(feature = "internals")]
        recorder.save(&mut self.helpers);
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Reconfigure(options) => {
                self.pipeline.reconfigure(&self.options, &options, clock::now());
                self.options = *options;
                self.update_frequency();
            }
            Command::Capture(duration, requester) => self.pipeline.open_capture(clock::now(), duration, requester),
            Command::DebugCache(part, mut body, requester) => {
                // It fails only by overflowing, which the body shows.
                let _ = self.pipeline.symbols().write_dump(part, &host::kernel_release(), &mut body);
                let _ = requester.send(body);
            }
            Command::Stop if self.is_stopping => {}
            Command::Stop => {
                self.is_stopping = true;
                self.update_frequency();
                self.pipeline.rounds().stop(clock::now());
            }
        }
    }

    fn list_if_due(&mut self) -> Option<(Due, Listing)> {
        let (lister, mut due) = (self.lister.as_ref()?, self.pipeline.due_listing(clock::now())?);
        let listing = lister.list(due.request).unwrap_or_else(|_| {
            self.metrics.proc_errors.of("listing").inc();
            // Or it would show that every process has exited.
            due.request.flags = 0;
            Listing::default()
        });
        Some((due, listing))
    }

    fn update_watched_heaps(&mut self) {
        for (image_key, list_address) in self.pipeline.census().take_watch_changes() {
            match list_address {
                Some(address) => self.sampler.watch_heap(image_key, address),
                None => self.sampler.forget_heap(image_key),
            }
        }
    }

    fn run_due_work(&mut self, now: Time) {
        self.status.heartbeat.store(now, Ordering::Relaxed);
        let is_recording = self.options.interval.is_none();
        let timeouts = match (is_recording, self.is_stopping) {
            (true, _) => Timeouts::RECORDING,
            (false, true) => Timeouts::STOPPING,
            (false, false) => Timeouts::RUNNING,
        };
        if is_recording && self.is_stopping && !self.has_waited_for_downloads {
            return self.wait_for_downloads(now);
        }
        for round in self.pipeline.finish_rounds(timeouts) {
            self.clean_up();
            self.update_metrics();
            (self.on_round)(round);
        }
        if is_recording && !self.is_stopping && self.cleanup.is_due(now, RECORDING_CLEANUP) {
            self.clean_up();
        }
        if self.release_after.take_if(|serial| !self.pipeline.is_naming_up_to(*serial)).is_some() {
            self.pipeline.release_files();
            heap::trim();
        }
        if self.urgent_names.is_due(now, URGENT_NAMES) && !self.pipeline.is_naming_up_to(u64::MAX) {
            self.pipeline.ask_for_names(false);
        }
        if self.periodic_tasks.is_due(now, PERIODIC_TASKS) && !self.is_stopping {
            self.run_periodic_tasks(now);
        }
    }

    /// A recording has no later round that could use a download. Only naming shows what there is to download.
    fn wait_for_downloads(&mut self, now: Time) {
        self.pipeline.ask_for_names(true);
        let is_overdue = self.pipeline.rounds().ends().any(|end| now > end + clock::nanos(Timeouts::RECORDING.samples));
        if !self.pipeline.is_waiting_for_helpers() || is_overdue {
            self.has_waited_for_downloads = true;
            self.pipeline.symbols().namer.wait_for_downloads(DOWNLOAD_WAIT);
            self.run_due_work(now);
        }
    }

    fn clean_up(&mut self) {
        // What the next round wants by now is named with this one, so that every file can be closed.
        self.release_after = Some(self.pipeline.ask_for_names(true)).filter(|_| !self.is_stopping);
        self.pipeline.clean_caches();
    }

    fn run_periodic_tasks(&mut self, now: Time) {
        self.pipeline.sweep(self.helpers.is_stuck_on_a_file());
        self.sampler.follow_hot_plug();
        if self.allocations_sweep.is_due(now, ALLOCATIONS_SWEEP) {
            self.sampler.sweep_allocations(now).iter().for_each(|notice| self.pipeline.take_notice(notice));
        }
        let ceiling_cores = self.options.cpu_ceiling.map(|share| share * self.sampler.cpu_count() as f64);
        self.governor.review(now, self.options.frequency_hz, ceiling_cores, || {
            let own = clock_gettime(ClockId::ThreadCPUTime);
            (own.tv_sec * 1_000_000_000 + own.tv_nsec) as u64
                + self.helpers.cpu_nanos()
                + self.sampler.counted()(Counter::Nanos)
        });
        self.update_frequency();
        self.update_metrics();
    }

    fn update_frequency(&mut self) {
        let outcome = self.set_frequency().map_err(|error| format!("{error:#}"));
        if let Err(error) = &outcome {
            tracing::error!("{error}");
        }
        *self.status.sampling.lock().unwrap_or_else(PoisonError::into_inner) = outcome;
    }

    fn set_frequency(&mut self) -> Result<()> {
        let (options, metrics) = (&self.options, &self.metrics);
        let allowed_hz = self.governor.frequency_hz(options.frequency_hz);
        metrics.throttled.set((allowed_hz < options.frequency_hz).into());
        self.governor.log_change(options.frequency_hz);
        self.sampler.set_frequency(if options.paused || self.is_stopping { 0 } else { allowed_hz })?;
        metrics.frequency.set(self.sampler.frequency_hz().into());
        if self.sampler.frequency_hz() > 0 {
            self.pipeline.rounds().set_frequency(self.sampler.frequency_hz(), options.frequency_hz, clock::now());
        }
        Ok(())
    }

    fn update_metrics(&self) {
        self.metrics.follow_kernel(self.sampler.counted());
        self.metrics.memory.of("kernel").set(self.sampler.kernel_bytes() as i64);
        raise_to(&self.metrics.helper_restarts, self.helpers.restarts());
        self.pipeline.update_metrics();
    }

    fn time_to_sleep(&mut self, watermark: Time, had_samples: bool, had_runtimes: bool) -> Duration {
        let is_waiting = self.pipeline.is_waiting_for_helpers()
            || self.pipeline.is_seeing_new_code()
            || self.pipeline.symbols().namer.has_urgent_wants();
        let drain = Duration::from_secs(1) * SAMPLES_PER_DRAIN / self.sampler.frequency_hz().max(1);
        let drain = drain.clamp(Duration::from_millis(5), QUIET_DRAIN);
        let longest = if is_waiting {
            drain.min(URGENT_NAMES)
        } else if had_runtimes || had_samples && !self.sampler.wakes_for_mappings(watermark, drain * 4) {
            drain
        } else {
            (drain * 8).min(QUIET_DRAIN)
        };
        let next_listing = self.pipeline.next_listing().map(|time| time.max(watermark)).filter(|_| !self.is_stopping);
        let ends = self.pipeline.rounds().ends().chain(next_listing).filter_map(|end| end.checked_sub(watermark));
        ends.map(Duration::from_nanos).fold(longest, Duration::min)
    }
}

/// Waits that end can be measured without it.
fn load_lister(sampler: &Sampler, options: &Options) -> Result<Option<Lister>> {
    let is_needed = options.resident || options.heap || options.dumped_pid.is_some();
    match (is_needed || options.off_cpu).then(|| sampler.load_lister()).transpose() {
        Err(error) if !is_needed => {
            tracing::warn!("a wait is counted only when it ends: {error:#}");
            Ok(None)
        }
        loaded => loaded,
    }
}

/// The records that we missed for a command that we forked before sampling began. It runs our code until its exec, and
/// after that its own /proc says nothing about our code.
fn forks_of_our_children(scope: &Scope) -> Vec<(Time, SideBand)> {
    let Scope::Processes(pids) = scope else { return Vec::new() };
    let parent = std::process::id();
    let is_ours = |pid: &&u32| {
        let stat = procfs::process::Process::new(**pid as i32).and_then(|process| process.stat());
        stat.is_ok_and(|stat| stat.ppid as u32 == parent)
    };
    pids.iter().filter(is_ours).map(|&pid| (1, SideBand::Process { pid, change: Change::Forked { parent } })).collect()
}
