//! Finds in the history when a function got slower, or began to hold ever more memory. `docs/changes.md` has the
//! method.

mod watcher;

mod search;

mod leaks;
mod slowdowns;

mod report;
mod series;

mod rises;
mod steps;

#[cfg(test)]
mod tests;

pub use self::{
    report::{Change, Report},
    search::{DEFAULT_RANGE_NANOS, Search},
    watcher::Watcher,
};
