//! The `[export]` tables of the settings. An exporter is on when its table is there.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;

use crate::{
    client::Url,
    quantity::{deserialize_bytes, deserialize_choice, deserialize_duration},
};

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    pub pyroscope: Option<BackendOptions>,
    pub otlp: Option<BackendOptions>,
    pub directory: Option<DirectoryOptions>,
}

impl Options {
    /// What the queues of the exporters that are on may take together.
    pub fn queues_bytes(&self) -> u64 {
        let backends = self.pyroscope.iter().chain(&self.otlp).map(|backend| backend.queue_size);
        backends.chain(self.directory.iter().map(|_| default_queue_size())).fold(0, u64::saturating_add)
    }
}

/// Secrets are kept in separate files, which are read for each request so that they can be rotated.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendOptions {
    /// The base, to which the protocol's path is added.
    pub url: Url,
    pub tenant: Option<String>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub bearer_token_file: Option<PathBuf>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
    /// Labels that are not sent. Each protocol has its own default.
    pub drop_labels: Option<Vec<String>>,
    #[serde(default = "default_timeout", deserialize_with = "deserialize_duration")]
    pub timeout: Duration,
    #[serde(default = "default_queue_size", deserialize_with = "deserialize_bytes")]
    pub queue_size: u64,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DirectoryOptions {
    pub path: PathBuf,
    #[serde(default, deserialize_with = "deserialize_choice")]
    pub format: FileFormat,
    #[serde(default = "default_retention", deserialize_with = "deserialize_duration")]
    pub retention: Duration,
    #[serde(default = "default_max_size", deserialize_with = "deserialize_bytes")]
    pub max_size: u64,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum FileFormat {
    #[default]
    Pprof,
    Folded,
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

pub fn default_queue_size() -> u64 {
    16 << 20
}

fn default_retention() -> Duration {
    Duration::from_hours(24)
}

fn default_max_size() -> u64 {
    1 << 30
}
