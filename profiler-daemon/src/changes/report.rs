//! The answer of `/api/v1/changes`. Times are in Unix seconds.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// The largest first, within each type.
    pub changes: Vec<Change>,
    /// What could not be judged.
    pub comments: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub service: String,
    pub function: String,
    #[serde(rename = "type")]
    pub profile_type: String,
    /// Of the step, or of the start of the growth.
    pub time: i64,
    pub before: f64,
    pub after: f64,
    /// As on the timeline.
    pub unit: String,
    pub new_build: bool,
    /// The ranges of the comparison that shows it.
    pub base_from: i64,
    pub base_to: i64,
    pub from: i64,
    pub to: i64,
}

impl Change {
    /// `before` or `after` for people, with its unit.
    pub fn in_words(&self, value: f64) -> String {
        match self.unit.as_str() {
            "bytes" => format!("{:.1} MiB", value / f64::from(1 << 20)),
            unit => format!("{value:.3} {}", unit.replace('_', " ")),
        }
    }
}
