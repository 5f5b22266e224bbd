//! The reasons why a query cannot be answered.

use crate::history;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `parameter` is the name in the API.
    #[error("parameter `{parameter}`: {problem}")]
    Invalid { parameter: &'static str, problem: String },
    #[error("the history is off, so only the last round can be asked for; set `enabled = true` under [history]")]
    HistoryOff,
    #[error("the history cannot be written ({0}), so it has nothing to show")]
    HistoryUnwritten(String),
    #[error("cannot read the history: {0}")]
    History(#[from] history::Error),
}

impl Error {
    pub(super) fn invalid(parameter: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { parameter, problem: problem.into() }
    }
}
