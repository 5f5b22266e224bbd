//! What the collector is told to do.

use std::{path::PathBuf, time::Duration};

use profiler_common::walker::Walker;

use crate::{
    binary::{Demangle, NameOptions},
    debuginfod,
    memory::BudgetSettings,
    profile::{Labels, Selector},
    sampler::{self, Event, Scope},
    symbols::CacheOptions,
};

/// All except `scope`, `event`, `off_cpu`, `ring_bytes`, `btf` and the memory limits may change while the collector
/// runs.
#[derive(Clone)]
pub struct Options {
    pub scope: Scope,
    pub event: Event,
    pub frequency_hz: u32,
    pub off_cpu: bool,
    /// Leaves `event` unsampled, for when only waits are wanted.
    pub off_cpu_only: bool,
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

impl Default for Options {
    fn default() -> Self {
        Self {
            scope: Scope::All,
            event: Event::CpuClock,
            frequency_hz: 97,
            off_cpu: false,
            off_cpu_only: false,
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
    pub fn sampler_settings(&self) -> sampler::Settings {
        sampler::Settings {
            scope: self.scope.clone(),
            event: (!self.off_cpu_only).then_some(self.event),
            off_cpu: self.off_cpu,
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
