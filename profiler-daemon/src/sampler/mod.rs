//! Everything that touches BPF and perf: loading, attaching, draining, and publishing tables to the kernel.

mod allocations;
mod bpf_calls;
mod cpus;
pub mod host;
pub mod kernel;
mod lister;
mod mapped;
mod perf;
mod probes;
mod programs;
mod sample;
mod shared_table;
pub mod side_band;
mod sizes;
mod symbol_queries;
mod target;
mod walker_loader;

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, PerCpuArray, RingBuf};
use profiler_common::{
    config::{Counter, Counters, PROGRAM_SLOTS, ProgramSlot, control},
    heap_records::Watch,
    notice::Notice,
    rate_limiter::WINDOW_NANOS,
    record::KIND_PAGES,
};
use rustix::event::epoll;

use self::{
    allocations::Allocations, cpus::Cpus, mapped::Mapped, programs::Programs, side_band::SideBand,
    symbol_queries::SymbolQueries, walker_loader::WalkerLoader,
};
pub use self::{
    lister::{Lister, Listing, ListingRequest, Thread},
    probes::{Allocator, HeapProbes},
    programs::address_mask,
    sample::{CopiedStack, RawSample, Record, comm_bytes},
    shared_table::SharedTable,
    target::{Event, Scope, Settings, process_of},
};
use crate::{clock::Time, memory::kernel::KernelSizes, process::Change, symbols::KernelQueries};

/// The tables by which the kernel walks stacks.
pub struct Tables {
    pub rules: SharedTable,
    pub processes: SharedTable,
}

pub struct Sampler {
    // First, so that nothing runs the programs any more when the rest is dropped.
    cpus: Cpus,
    heap_probes: Option<HeapProbes>,
    allocations: Option<Allocations>,
    watched_heaps: Option<HashMap<MapData, u64, [u64; 2]>>,
    walker_loader: WalkerLoader,
    programs: Arc<Mutex<Programs>>,
    samples: RingBuf<MapData>,
    counters: PerCpuArray<MapData, Counters>,
    control: Arc<Mapped>,
    logger: programs::Logger,
    poller: OwnedFd,
    sizes: KernelSizes,
    maps_bytes: u64,
    wants_off_cpu: bool,
    wants_pages: bool,
    is_recording: bool,
    /// As it was asked for, and as the kernel allows.
    wanted_hz: u32,
    frequency_hz: u32,
    /// Side-band records that were drained, but are later than the watermark.
    early: Vec<(Time, SideBand)>,
    words: Vec<u64>,
    /// When a drain last had a mapping.
    last_mapping: Time,
}

impl Sampler {
    /// Loads the programs and starts to follow processes. Sampling starts with [`Self::set_frequency`].
    pub fn start(settings: &Settings) -> Result<(Self, Tables)> {
        host::check_privileges()?;
        host::check_lockdown()?;
        host::lift_locked_memory_limit();
        let cpu_count = cpus::online_cpus()?.len() as u32;
        let mut sizes =
            KernelSizes::new(cpu_count, settings.frequency_hz, settings.ring_bytes, settings.memory_budget_bytes);
        sizes.allocations *= if settings.is_recording { 4 } else { 1 };
        let mut programs = {
            let description = kernel::Description::read(settings.btf.as_deref())?;
            let mut kernel = kernel::Kernel::new(&description)?;
            if !settings.allow_unsafe_kernel {
                kernel.check_lock_up()?;
            }
            Programs::load(settings, &sizes, &mut kernel)?
        };
        let maps_bytes = programs.maps_bytes()?;
        let event_program = programs.descriptor_of("on_event", "the sampling program")?;
        if let Scope::Processes(pids) = &settings.scope {
            programs.follow_forks()?;
            list_in_scope(&programs.map_array("SCOPE")?, pids)?;
        }
        let mut watched_heaps = None;
        if settings.heap_records {
            programs.follow_deaths()?;
            watched_heaps = Some(programs.share_map("WATCHED_HEAPS")?);
        }
        if settings.pages || settings.heap_records {
            programs.follow_oom_kills()?;
        }
        if settings.pages {
            programs.follow_page_releases()?;
        }
        let allocations =
            settings.samples_memory().then(|| Allocations::new(&mut programs, settings.pages)).transpose()?;
        let heap_probes = settings.heap_probes.then(|| HeapProbes::load(&mut programs)).transpose();
        let heap_probes =
            heap_probes.inspect_err(|error| tracing::warn!("only Go's heaps are read: {error:#}")).ok().flatten();
        let tables = Tables {
            rules: SharedTable::new(programs.map_array("RULES")?),
            processes: SharedTable::new(programs.map_array("PROCESSES")?),
        };
        let samples: RingBuf<MapData> = programs.take_map("SAMPLES")?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).context("cannot create an epoll instance")?;
        // Edge-triggered, or every sample that waits for our timer would count as a wake-up.
        epoll::add(&poller, &samples, epoll::EventData::new_u64(0), epoll::EventFlags::IN | epoll::EventFlags::ET)?;
        let side_band_bytes = sizes.side_band_bytes_per_cpu as usize;
        let (counters, logger) = (programs.take_map("COUNTERS")?, programs.logger()?);
        let control = Arc::new(programs.map_array("CONTROL")?);
        let programs = Arc::new(Mutex::new(programs));
        let sampler = Self {
            cpus: Cpus::open(event_program, settings.event, side_band_bytes, poller.try_clone()?)?,
            heap_probes,
            allocations,
            watched_heaps,
            walker_loader: WalkerLoader::new(programs.clone(), control.clone()),
            counters,
            control,
            logger,
            programs,
            samples,
            poller,
            sizes,
            maps_bytes,
            wants_off_cpu: settings.off_cpu,
            wants_pages: settings.pages,
            is_recording: settings.is_recording,
            wanted_hz: 0,
            frequency_hz: 0,
            early: Vec::new(),
            words: Vec::new(),
            last_mapping: 0,
        };
        Ok((sampler, tables))
    }

    /// Samples each CPU this often, as far as the kernel allows; 0 stops all sampling.
    pub fn set_frequency(&mut self, wanted_hz: u32) -> Result<()> {
        if wanted_hz == self.wanted_hz {
            return Ok(());
        }
        let limit = host::sysctl("perf_event_max_sample_rate").map_or(u32::MAX, |limit| limit.clamp(1, 100_000) as u32);
        let frequency_hz = wanted_hz.min(limit);
        if frequency_hz < wanted_hz {
            tracing::warn!(
                "sampling at {frequency_hz} Hz, not {wanted_hz}: kernel.perf_event_max_sample_rate allows no more"
            );
        }
        // More than the frequency: these events come in bursts, and most CPUs see none. But a sample of a wait takes
        // some 25 µs, so a recording's rate on every CPU would exceed a daemon's default CPU ceiling.
        let in_window = |times: u64| (u64::from(frequency_hz) * times * WINDOW_NANOS / 1_000_000_000).clamp(4, 400);
        self.control.set(control::RATE_LIMIT, in_window(if self.is_recording { 10 } else { 3 }));
        self.control.set(control::MEMORY_RATE_LIMIT, in_window(10) * if self.is_recording { 10 } else { 2 });
        if self.wants_off_cpu && (frequency_hz == 0) != (self.frequency_hz == 0) {
            self.programs().set_off_cpu(frequency_hz > 0)?;
        }
        if self.wants_pages && (frequency_hz == 0) != (self.frequency_hz == 0) {
            self.programs().set_pages(frequency_hz > 0)?;
        }
        self.frequency_hz = frequency_hz;
        self.cpus.set_frequency(frequency_hz)?;
        self.wanted_hz = wanted_hz;
        Ok(())
    }

    /// Which build of the eBPF programs runs, and why.
    pub fn choice(&self) -> kernel::Choice {
        self.programs().choice().clone()
    }

    /// It waits for a walker that is being verified.
    fn programs(&self) -> MutexGuard<'_, Programs> {
        self.programs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn load_lister(&self) -> Result<Lister> {
        Lister::load(&mut self.programs(), self.control.clone())
    }

    /// `None` on an old kernel.
    pub fn load_symbol_queries(&self) -> Option<Box<dyn KernelQueries>> {
        let queries = SymbolQueries::load(&mut self.programs());
        Some(Box::new(queries.inspect_err(|error| tracing::debug!("/proc/kallsyms is read: {error:#}")).ok()?))
    }

    pub fn heap_probes(&mut self) -> Option<&mut HeapProbes> {
        self.heap_probes.as_mut()
    }

    /// Has the kernel copy the list at `list_address` if its process is killed for memory, or in a recording dies at all.
    pub fn watch_heap(&mut self, image_key: u64, list_address: u64) {
        let watch: [u64; 2] = bytemuck::cast(Watch { list_address, is_wanted: self.is_recording.into() });
        // If the table is full, the list as it was last read has to do.
        let _ = self.watched_heaps.as_mut().map(|heaps| heaps.insert(image_key, watch, 0));
    }

    /// For a process that has gone.
    pub fn forget_heap(&mut self, image_key: u64) {
        // The kernel has usually removed it.
        let _ = self.watched_heaps.as_mut().map(|heaps| heaps.remove(&image_key));
    }

    /// Cleans the kernel's table of allocations, and returns the notices of release that were missed.
    pub fn sweep_allocations(&mut self, now: Time) -> Vec<Notice> {
        self.allocations.as_mut().map(|allocations| allocations.sweep(now)).unwrap_or_default()
    }

    pub fn walker_loader(&mut self) -> &mut WalkerLoader {
        &mut self.walker_loader
    }

    pub fn frequency_hz(&self) -> u32 {
        self.frequency_hz
    }

    pub fn cpu_count(&self) -> usize {
        self.cpus.count()
    }

    /// The most memory that the kernel may hold for us.
    pub fn kernel_bytes(&self) -> u64 {
        self.sizes.kernel_bytes(self.maps_bytes, self.cpus.count() as u64)
    }

    /// An epoll instance that wakes when a ring needs attention. The caller may add to it.
    pub fn poller(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    /// The side-band records up to `watermark`, in order of time.
    ///
    /// The watermark must be read from the clock before the call. Whatever caused a record was then written before it,
    /// so no exit comes ahead of its fork, although they lie in the rings of different CPUs.
    pub fn drain_side_band(&mut self, watermark: Time) -> impl Iterator<Item = (Time, SideBand)> {
        self.words.clear();
        let overflowed = self.cpus.rings().filter(|ring| ring.drain(&mut self.words)).count() > 0;
        side_band::decode(bytemuck::cast_slice(&self.words), &mut self.early);
        if overflowed {
            self.early.push((watermark, SideBand::Lost));
        }
        if self
            .early
            .iter()
            .any(|(_, it)| matches!(it, SideBand::Lost | SideBand::Process { change: Change::Mapped(_), .. }))
        {
            self.last_mapping = watermark;
        }
        self.early.sort_by_key(|(time, _)| *time);
        let due = self.early.partition_point(|(time, _)| *time <= watermark);
        self.early.drain(..due)
    }

    /// Whether the poller will wake for any mapping that the last drain did not have. That is arranged only once none
    /// has come for `quiet`, so a busy host does not wake us for each.
    pub fn wakes_for_mappings(&mut self, now: Time, quiet: Duration) -> bool {
        now >= self.last_mapping + crate::clock::nanos(quiet) && self.cpus.arm_alerts()
    }

    /// Hands over the records up to `watermark`, and returns whether a later one is waiting.
    pub fn drain_records(&mut self, watermark: Time, mut take: impl FnMut(Record)) -> bool {
        self.logger.flush();
        let undecided = self.allocations.iter_mut().flat_map(|allocations| allocations.check_undecided(watermark));
        undecided.for_each(|notice| take(Record::Notice(notice)));
        while let Some(bytes) = self.samples.next() {
            let Some(record) = bytemuck::try_cast_slice(&bytes).ok().and_then(Record::parse) else { continue };
            if record.time() > watermark {
                // Dropping the record is what consumes it.
                std::mem::forget(bytes);
                return true;
            }
            let release = match (&record, &mut self.allocations) {
                (Record::Sample(sample), Some(allocations)) if sample.header.kind == KIND_PAGES => {
                    allocations.check_sample(sample.header, watermark)
                }
                _ => None,
            };
            take(record);
            release.into_iter().for_each(|notice| take(Record::Notice(notice)));
        }
        false
    }

    /// What the programs have counted, on all CPUs together.
    pub fn counted(&self) -> impl Fn(Counter) -> u64 + use<> {
        let mut totals = Counters::default();
        for counters in (0..PROGRAM_SLOTS).flat_map(|slot| self.counters_by_cpu(ProgramSlot(slot))) {
            totals.iter_mut().zip(counters).for_each(|(total, count)| *total += count);
        }
        move |counter| totals[counter as usize]
    }

    /// Samples CPUs that have come online. What happened on them until now is reported as lost side-band records.
    pub fn follow_hot_plug(&mut self) {
        let counters = self.counters_by_cpu(ProgramSlot::EVENT);
        let ticks = |cpu| {
            counters
                .get(cpu as usize)
                .map_or(0, |counters| Counter::OUTCOMES.map(|outcome| counters[outcome as usize]).iter().sum())
        };
        if self.cpus.follow_hot_plug(ticks) {
            self.early.push((crate::clock::now(), SideBand::Lost));
        }
    }

    fn counters_by_cpu(&self, slot: ProgramSlot) -> Vec<Counters> {
        self.counters.get(&slot.0, 0).map(|values| values.to_vec()).unwrap_or_default()
    }
}

/// The roots come first, so that the kernel already adds their children while we look for the rest.
fn list_in_scope(bitmap: &Mapped, pids: &[u32]) -> Result<()> {
    let add = |pid: &u32| {
        let word = bitmap.words().get(*pid as usize / 64);
        word.is_some_and(|word| word.fetch_or(1 << (pid % 64), Ordering::Relaxed) >> (pid % 64) & 1 == 0)
    };
    let roots = pids.iter().map(|pid| target::process_of(*pid)).collect::<Result<Vec<_>>>()?;
    let mut added = roots.iter().filter(|pid| add(pid)).count();
    // A descendant may fork between our seeing it and adding it.
    while added > 0 {
        added = target::descendants(&roots).iter().filter(|pid| add(pid)).count();
    }
    Ok(())
}
