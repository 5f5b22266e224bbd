//! Tests of `profilerd run` that spend most of their time waiting for rounds.

mod access;
mod caches;
mod changes;
mod debuginfod;
mod export;
mod faults;
mod history;
mod monitoring;
mod page;
mod run;
mod terminal;
mod time;
