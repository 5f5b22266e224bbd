//! The settings: what the TOML file may say, and the defaults. The command line lays its flags over them.

mod file;
pub mod values;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;

use self::values::{LabelName, checked};
use crate::collector::{self, Event, Retention, Scope};

/// The keys of the file. `packaging/profilerd.toml` explains each.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "checked::address")]
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    #[serde(deserialize_with = "checked::interval")]
    pub interval: Duration,

    #[serde(deserialize_with = "checked::frequency")]
    pub frequency: u32,
    pub event: Event,
    pub off_cpu: bool,
    pub paused: bool,
    pub allow_unsafe_kernel: bool,
    pub inline: bool,

    #[serde(deserialize_with = "checked::pids")]
    pub pid: Vec<u32>,
    pub cgroup: Option<PathBuf>,

    #[serde(deserialize_with = "checked::memory_budget")]
    pub memory_budget: u64,
    #[serde(deserialize_with = "checked::percent")]
    pub cpu_ceiling_percent: f64,
    #[serde(deserialize_with = "checked::ring_size")]
    pub ring_size: Option<u32>,

    pub labels: BTreeMap<LabelName, String>,
    pub cache: Caches,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: SocketAddr::from(([127, 0, 0, 1], 7411)),
            data_dir: "/var/lib/profilerd".into(),
            interval: Duration::from_secs(15),
            frequency: 97,
            event: Event::default(),
            off_cpu: false,
            paused: false,
            allow_unsafe_kernel: false,
            inline: true,
            pid: Vec::new(),
            cgroup: None,
            memory_budget: 256 << 20,
            cpu_ceiling_percent: 2.0,
            ring_size: None,
            labels: BTreeMap::new(),
            cache: Caches::default(),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Caches {
    pid: Cache,
    build_id: Cache,
    same_file: Cache,
}

#[derive(Clone, Copy, Deserialize)]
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

impl Settings {
    /// The defaults, with what the file at `path` says laid over them.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        file::read(path)
    }

    pub fn scope(&self) -> Scope {
        match &self.cgroup {
            Some(path) => Scope::Cgroup(path.clone()),
            None if self.pid.is_empty() => Scope::All,
            None => Scope::Processes(self.pid.clone()),
        }
    }

    /// The options of a single recording: one round, never paused, with no CPU ceiling.
    pub fn collector_options(&self) -> collector::Options {
        collector::Options {
            scope: self.scope(),
            event: self.event,
            frequency_hz: self.frequency,
            off_cpu: self.off_cpu,
            interval: None,
            paused: false,
            caches: collector::CacheOptions {
                pid: self.cache.pid.into(),
                build_id: self.cache.build_id.into(),
                same_file: self.cache.same_file.into(),
            },
            static_labels: self.labels.iter().map(|(name, value)| (name.text(), value.as_str().into())).collect(),
        }
    }

    /// The options of the daemon, to which the keys that a recording ignores apply too.
    pub fn daemon_options(&self) -> collector::Options {
        collector::Options { interval: Some(self.interval), paused: self.paused, ..self.collector_options() }
    }
}
