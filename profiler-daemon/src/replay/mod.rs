//! Recorded samples, replayed through the pipeline without privileges. `cargo xtask record-replays` makes the
//! recordings in `tests/replay`, and the expected stacks are those in the programs' sources.

mod dotnet;
mod hotspot;
mod interpreters;
mod player;
mod tests;
mod v8;
