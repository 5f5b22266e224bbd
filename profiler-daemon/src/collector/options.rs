//! What the collector is told to do.

use std::{path::PathBuf, time::Duration};

use profiler_common::walker::Walker;

use crate::{
    binary::{Demangle, NameOptions},
    debuginfod,
    memory::BudgetSettings,
    profile::{Labels, ProfileType, Selector},
    sampler::{self, Event, Scope},
    symbols::CacheOptions,
};

/// All except the scope, what is sampled, `ring_bytes`, `btf` and the memory limits may change while the collector runs.
#[derive(Clone)]
pub struct Options {
    pub scope: Scope,
    pub event: Event,
    pub frequency_hz: u32,
    pub off_cpu: bool,
    pub resident: bool,
    /// Whether to read the heaps of runtimes that keep records of them.
    pub heap: bool,
    /// With `heap`, for the other programs.
    pub heap_probes: Option<ProbeOptions>,
    /// Leaves `event` unsampled, for when only another type of profile is wanted.
    pub skips_event: bool,
    /// Makes the only round one stack for each thread of this process. It ends by itself.
    pub dumped_pid: Option<u32>,
    /// These are loaded before sampling starts, and not only when their runtime is seen.
    pub expected_walkers: Vec<Walker>,
    /// The length of a round. Without one, the only round ends when the collector stops.
    pub interval: Option<Duration>,
    /// While set, nothing is sampled.
    pub paused: bool,
    pub caches: CacheOptions,
    /// Added to every sample that lacks them.
    pub static_labels: Labels,
    /// A process is profiled if it matches one of `include`, or that is empty, and none of `exclude`.
    pub include: Vec<Selector>,
    pub exclude: Vec<Selector>,
    /// Whether to name native frames.
    pub symbolize: bool,
    pub demangle: Demangle,
    pub inline_frames: bool,
    /// If these name no server, `DEBUGINFOD_URLS` is used. `None` turns debuginfod off.
    pub debuginfod: Option<debuginfod::Options>,
    pub memory_budget_bytes: u64,
    /// What the exporters' queues may take of this process beside `memory_budget_bytes`.
    pub queues_bytes: u64,
    /// The share of the machine above which the rate is lowered.
    pub cpu_ceiling: Option<f64>,
    pub ring_bytes: Option<u32>,
    pub allow_unsafe_kernel: bool,
    pub btf: Option<PathBuf>,
}

#[derive(Clone)]
pub struct ProbeOptions {
    /// Above this, the probes come off.
    pub max_calls_per_second: u64,
    /// The PID of a command that has yet to start, and the files that it will map.
    pub command: Option<(u32, Vec<PathBuf>)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            scope: Scope::All,
            event: Event::CpuClock,
            frequency_hz: 97,
            off_cpu: false,
            resident: false,
            heap: false,
            heap_probes: None,
            skips_event: false,
            dumped_pid: None,
            expected_walkers: Vec::new(),
            interval: None,
            paused: false,
            caches: CacheOptions::default(),
            static_labels: Labels::new(),
            include: Vec::new(),
            exclude: Vec::new(),
            symbolize: true,
            demangle: Demangle::default(),
            inline_frames: true,
            debuginfod: Some(debuginfod::Options::default()),
            memory_budget_bytes: 256 << 20,
            queues_bytes: 0,
            cpu_ceiling: None,
            ring_bytes: None,
            allow_unsafe_kernel: false,
            btf: None,
        }
    }
}

impl Options {
    /// The types of profile that are on, besides the event's.
    pub fn other_types(&self) -> impl Iterator<Item = ProfileType> {
        let types = [ProfileType::OFF_CPU, ProfileType::RESIDENT, ProfileType::HEAP];
        types.into_iter().zip([self.off_cpu, self.resident, self.heap]).filter_map(|(it, is_on)| is_on.then_some(it))
    }

    pub fn sampler_settings(&self) -> sampler::Settings {
        sampler::Settings {
            scope: self.scope.clone(),
            event: (!self.skips_event).then_some(self.event),
            off_cpu: self.off_cpu,
            pages: self.resident,
            heap_probes: self.heap_probes.is_some(),
            heap_records: self.heap,
            numbers_threads: self.dumped_pid.is_some(),
            is_recording: self.interval.is_none(),
            frequency_hz: self.frequency_hz,
            ring_bytes: self.ring_bytes,
            memory_budget_bytes: self.memory_budget_bytes,
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            btf: self.btf.clone(),
        }
    }

    pub fn budget_settings(&self) -> BudgetSettings {
        let (total_bytes, queues_bytes) = (self.memory_budget_bytes, self.queues_bytes);
        BudgetSettings { total_bytes, queues_bytes, is_recording: self.interval.is_none() }
    }

    pub(super) fn name_options(&self, inflate_limit_bytes: u64) -> Option<NameOptions> {
        let (demangle, dwarf) = (self.demangle, self.inline_frames);
        self.symbolize.then(|| NameOptions { demangle, dwarf, inflate_limit_bytes, ..NameOptions::default() })
    }

    pub(super) fn debuginfod_client(&self) -> Option<debuginfod::Client> {
        self.debuginfod.clone().filter(|_| self.symbolize)?.or_environment().map(debuginfod::Client::start)
    }
}
