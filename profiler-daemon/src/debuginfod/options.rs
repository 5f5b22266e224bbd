//! The `[debuginfod]` settings.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

/// Where debug files are fetched from and kept.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Servers, asked in this order.
    #[serde(deserialize_with = "urls")]
    pub urls: Vec<String>,
    /// By default `profilerd/debuginfod` in the user's cache folder, or in the service's.
    pub cache_dir: Option<PathBuf>,
    /// Past this, the files that were used longest ago are deleted.
    #[serde(rename = "cache_size", deserialize_with = "size")]
    pub cache_bytes: u64,
    /// For one file from one server.
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { urls: Vec::new(), cache_dir: None, cache_bytes: 2 << 30, timeout: Duration::from_secs(90) }
    }
}

impl Options {
    /// Takes the servers from `DEBUGINFOD_URLS` if these options name none. `None` when there is no server to ask.
    pub fn or_environment(mut self) -> Option<Self> {
        if self.urls.is_empty() {
            let listed = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
            // elfutils also allows words such as `ima:enforcing` in the list.
            self.urls = listed.split_whitespace().filter(|word| is_url(word)).map(String::from).collect();
        }
        (!self.urls.is_empty()).then_some(self)
    }

    pub(super) fn folder(&self) -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let of_user = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let of_service = variable("CACHE_DIRECTORY").or_else(|| variable("STATE_DIRECTORY"));
        let default = || Some(of_service.or_else(|| Some(of_user()?.join("profilerd")))?.join("debuginfod"));
        std::path::absolute(self.cache_dir.clone().or_else(default)?).ok()
    }
}

fn is_url(text: &str) -> bool {
    let uri = text.parse::<ureq::http::Uri>();
    uri.is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some())
}

fn urls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let urls = Vec::<String>::deserialize(deserializer)?;
    match urls.iter().find(|url| !is_url(url)) {
        Some(url) => Err(serde::de::Error::custom(format!("`{url}` is not a URL; start it with http:// or https://"))),
        None => Ok(urls),
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    let sensible = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let duration = humantime::parse_duration(&text).ok().filter(|duration| sensible.contains(duration));
    duration.ok_or_else(|| serde::de::Error::custom(format!("`{text}` is not a time of up to a day, such as \"90s\"")))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    const UNITS: [(&str, u64); 7] = [
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("GiB", 1 << 30),
        ("kB", 1000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("B", 1),
    ];
    let text = String::deserialize(deserializer)?;
    let bytes =
        UNITS.iter().find_map(|(unit, scale)| text.strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(*scale));
    bytes.ok_or_else(|| serde::de::Error::custom(format!("`{text}` is not a size such as \"2GiB\"")))
}
