//! What the collector is told to do.

use std::{path::PathBuf, time::Duration};

use crate::profile::Labels;

/// Everything but `scope`, `event` and `off_cpu` may change while the collector runs.
#[derive(Clone)]
pub struct Options {
    pub scope: Scope,
    pub event: Event,
    pub frequency_hz: u32,
    pub off_cpu: bool,
    /// The length of a round. Without one, the only round ends when the collector stops.
    pub interval: Option<Duration>,
    /// While set, nothing is sampled.
    pub paused: bool,
    pub caches: CacheOptions,
    /// Added to every sample.
    pub static_labels: Labels,
}

/// Which processes are profiled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Every process in our PID namespace.
    #[default]
    All,
    /// These processes and their descendants.
    Processes(Vec<u32>),
    /// The processes in this cgroup's subtree.
    Cgroup(PathBuf),
}

/// What triggers a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    #[default]
    CpuClock,
    PageFaults,
    ContextSwitches,
    Cycles,
    Instructions,
    CacheMisses,
    BranchMisses,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheOptions {
    pub pid: Retention,
    pub build_id: Retention,
    pub same_file: Retention,
}

/// What a round cache keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// This many of the most recently used entries stay whatever their age.
    pub size: usize,
    /// Any entry used within this many rounds stays too.
    pub keep_rounds: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { size: 256, keep_rounds: 3 }
    }
}
