//! The settings: the keys of the TOML file, and their defaults. Command-line flags override them.

mod file;
pub mod values;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use serde::Deserialize;

use self::values::{LabelName, MemoryType, checked};
use crate::{
    binary::Demangle,
    collector::{self, Event, Retention, Scope},
    debuginfod, export, history,
    http::{self, Address},
    profile::Selector,
    quantity, usage,
};

/// The keys of the file. `packaging/profilerd.toml` explains each.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: Address,
    pub metrics_listen: Option<Address>,
    pub data_dir: PathBuf,
    #[serde(deserialize_with = "checked::interval")]
    pub interval: Duration,

    #[serde(deserialize_with = "checked::frequency")]
    pub frequency: u32,
    #[serde(deserialize_with = "quantity::deserialize_choice")]
    pub event: Event,
    pub off_cpu: bool,
    #[serde(deserialize_with = "values::memory_types")]
    pub memory: Vec<MemoryType>,
    pub paused: bool,
    pub allow_unsafe_kernel: bool,
    pub btf: Option<PathBuf>,
    pub inline: bool,
    #[serde(deserialize_with = "quantity::deserialize_choice")]
    pub demangle: Demangle,

    #[serde(deserialize_with = "checked::pids")]
    pub pid: Vec<u32>,
    pub cgroup: Option<PathBuf>,
    pub include: Vec<Selector>,
    pub exclude: Vec<Selector>,

    #[serde(deserialize_with = "checked::memory_budget")]
    pub memory_budget: u64,
    #[serde(deserialize_with = "checked::percent")]
    pub cpu_ceiling_percent: f64,
    #[serde(deserialize_with = "checked::ring_size")]
    pub ring_size: Option<u32>,

    pub labels: BTreeMap<LabelName, String>,
    pub cache: Caches,
    pub history: History,
    pub access: http::Options,
    pub debuginfod: debuginfod::Options,
    pub usage: usage::Options,
    pub export: export::Options,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: Address::Tcp(SocketAddr::from(([127, 0, 0, 1], 7411))),
            metrics_listen: None,
            data_dir: "/var/lib/profilerd".into(),
            interval: Duration::from_secs(15),
            frequency: 97,
            event: Event::default(),
            off_cpu: false,
            memory: Vec::new(),
            paused: false,
            allow_unsafe_kernel: false,
            btf: None,
            inline: true,
            demangle: Demangle::default(),
            pid: Vec::new(),
            cgroup: None,
            include: Vec::new(),
            exclude: Vec::new(),
            memory_budget: 256 << 20,
            cpu_ceiling_percent: 2.0,
            ring_size: None,
            labels: BTreeMap::new(),
            cache: Caches::default(),
            history: History::default(),
            access: http::Options::default(),
            debuginfod: debuginfod::Options::default(),
            usage: usage::Options::default(),
            export: export::Options::default(),
        }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Caches {
    pid: Cache,
    build_id: Cache,
    same_file: Cache,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Cache {
    size: usize,
    keep_rounds: u32,
}

impl Default for Cache {
    fn default() -> Self {
        let Retention { size, keep_rounds } = Retention::default();
        Self { size, keep_rounds }
    }
}

impl From<Cache> for Retention {
    fn from(Cache { size, keep_rounds }: Cache) -> Self {
        Self { size, keep_rounds }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub enabled: bool,
    #[serde(deserialize_with = "quantity::deserialize_duration")]
    max_age: Duration,
    #[serde(deserialize_with = "checked::history_size")]
    max_size: u64,
}

impl Default for History {
    fn default() -> Self {
        let history::Options { max_age, max_size, .. } = history::Options::default();
        Self { enabled: true, max_age, max_size }
    }
}

impl Settings {
    pub fn scope(&self) -> Scope {
        match &self.cgroup {
            Some(path) => Scope::Cgroup(path.clone()),
            None if self.pid.is_empty() => Scope::All,
            None => Scope::Processes(self.pid.clone()),
        }
    }

    /// Resets the keys that need a restart to their values in `running`. Returns the names of those that had changed.
    pub fn keep_restart_only_keys(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        macro_rules! keep {
            ($($($key:ident).+),*) => {$(
                if self.$($key).+ != running.$($key).+ {
                    self.$($key).+.clone_from(&running.$($key).+);
                    changed.push(stringify!($($key).+));
                }
            )*};
        }
        keep!(
            listen,
            metrics_listen,
            data_dir,
            history.enabled,
            pid,
            cgroup,
            event,
            off_cpu,
            memory,
            memory_budget,
            ring_size,
            btf
        );
        changed
    }

    pub fn history_options(&self) -> history::Options {
        let History { max_age, max_size, .. } = self.history;
        history::Options { max_age, max_size, memory_budget_bytes: self.memory_budget }
    }

    /// The options of a single recording: one round, never paused, with no CPU ceiling.
    pub fn collector_options(&self) -> collector::Options {
        collector::Options {
            scope: self.scope(),
            event: self.event,
            frequency_hz: self.frequency,
            off_cpu: self.off_cpu,
            resident: self.memory.contains(&MemoryType::Resident),
            heap: self.memory.contains(&MemoryType::Heap),
            caches: collector::CacheOptions {
                pid: self.cache.pid.into(),
                build_id: self.cache.build_id.into(),
                same_file: self.cache.same_file.into(),
            },
            static_labels: self.labels.iter().map(|(name, value)| (name.text(), value.as_str().into())).collect(),
            include: self.include.clone(),
            exclude: self.exclude.clone(),
            demangle: self.demangle,
            inline_frames: self.inline,
            debuginfod: Some(self.debuginfod.clone()),
            memory_budget_bytes: self.memory_budget,
            ring_bytes: self.ring_size,
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            btf: self.btf.clone(),
            ..collector::Options::default()
        }
    }

    /// The options of the daemon: those of a recording, plus the keys that a recording ignores.
    pub fn daemon_options(&self) -> collector::Options {
        let mut debuginfod = self.debuginfod.clone();
        // Under systemd, the service's cache directory is used instead.
        if std::env::var_os("CACHE_DIRECTORY").is_none() {
            debuginfod.cache_dir.get_or_insert_with(|| self.data_dir.join("debuginfod"));
        }
        let queues_bytes = self.export.queues_bytes().min(self.memory_budget / 2);
        collector::Options {
            interval: Some(self.interval),
            memory_budget_bytes: self.memory_budget - queues_bytes,
            queues_bytes,
            paused: self.paused,
            cpu_ceiling: (self.cpu_ceiling_percent > 0.0).then_some(self.cpu_ceiling_percent / 100.0),
            debuginfod: Some(debuginfod),
            ..self.collector_options()
        }
    }
}
