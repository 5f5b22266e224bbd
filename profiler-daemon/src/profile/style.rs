//! The options that the writers of the output formats share.

use regex::Regex;

use super::Detail;

/// How a profile is shown. pprof holds everything, and so ignores it.
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub detail: Detail,
    /// The title of a graph or a page.
    pub title: String,
    /// The length of the top table. `None` shows every row.
    pub max_rows: Option<usize>,
    pub rows: Rows,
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
