//! The profile model, its operations and its file formats.

mod builder;
pub mod builds;
mod costs;
mod filter;
mod lookup;
mod merge;
mod model;
mod names;
mod pattern;
pub mod remarks;
mod roles;
mod selector;
mod shares;
mod types;
mod units;
mod user_frames;

mod footprint;
mod format;
mod style;

pub mod folded;
pub mod gperftools;
pub mod html;
pub mod json;
mod llvm_sample;
pub mod pprof;
mod svg;
pub mod symbols_file;
pub mod text;
pub mod top;

#[cfg(test)]
pub mod tests;

pub use builder::Builder;
pub use costs::{Cost, costs};
pub use footprint::BytesPerItem;
pub use format::{Format, write, write_diff};
pub use lookup::ValuesByLabel;
pub use merge::{Merger, difference};
pub use model::*;
pub use names::{Detail, FrameName, KERNEL, UNKNOWN, base_name, frame_names, printable};
pub use pattern::NamePattern;
pub use roles::{Origin, Role};
pub use selector::{Selector, regex_error_cause};
pub use style::{RowChoice, Rows, RowsError, Sort, Style};
pub use types::ProfileType;
pub use units::Scale;
pub use user_frames::Frames;
