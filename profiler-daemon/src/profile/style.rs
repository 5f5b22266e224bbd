//! The options that the writers of the output formats share.

use std::collections::BTreeSet;

use regex::Regex;

use super::{Detail, NamePattern, Profile, frame_names, printable};

/// How a profile is shown. pprof holds everything, and so ignores it.
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub detail: Detail,
    /// The title of a graph or a page.
    pub title: String,
    /// The length of the top table. `None` shows every row.
    pub max_rows: Option<usize>,
    pub rows: Rows,
    /// The binary that `llvm-sample` is for, by name, path or build ID. `None` is the main one.
    pub binary: Option<String>,
}

/// The rows that a user has asked for.
#[derive(Clone)]
pub enum RowChoice {
    Functions(Option<Sort>),
    Callers(String),
    Label(String),
}

#[derive(Debug, thiserror::Error)]
pub enum RowsError {
    #[error("{0}")]
    Invalid(String),
    #[error("no function with samples matches `{0}`")]
    NoMatch(String),
}

impl RowChoice {
    /// What a pattern or a label means depends on the `profiles` that are shown.
    pub fn rows(&self, profiles: &[&Profile], detail: Detail) -> Result<Rows, RowsError> {
        match self {
            Self::Functions(sort) => Ok(Rows::Functions(*sort)),
            Self::Callers(text) => {
                let pattern = NamePattern::new(text, profiles, detail).map_err(RowsError::Invalid)?.regex;
                let has_match = |profile: &&Profile| {
                    let mut names = profile.frames.iter().flat_map(|frame| frame_names(profile, frame, detail));
                    names.any(|name| pattern.is_match(&name.text))
                };
                if profiles.iter().any(has_match) {
                    Ok(Rows::Callers(pattern))
                } else {
                    Err(RowsError::NoMatch(printable(text)))
                }
            }
            Self::Label(name) => {
                let names: BTreeSet<_> =
                    profiles.iter().flat_map(|profile| profile.label_values().into_keys()).collect();
                if names.is_empty() || names.contains(name) {
                    return Ok(Rows::Label(name.clone()));
                }
                Err(RowsError::Invalid(format!("the profile has only the labels {}", Vec::from_iter(names).join(", "))))
            }
        }
    }
}

/// What the top table lists.
#[derive(Clone, Debug)]
pub enum Rows {
    Functions(Option<Sort>),
    /// The functions that match, each with its callers.
    Callers(Regex),
    /// The values of this label.
    Label(String),
}

impl Default for Rows {
    fn default() -> Self {
        Self::Functions(None)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// The cost in the function itself
    #[value(name = "self", alias = "flat")]
    Own,
    /// The cost in the function and all that it calls
    #[value(alias = "cum")]
    Total,
}
