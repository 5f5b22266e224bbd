//! What a file says about its code: its identity, and a name for each of its addresses.
//!
//! Everything here runs in the caller's process and treats its input as hostile. Other files are reached only through
//! [`Files`], so the same code serves a parser that may not open paths.

pub mod allocators;
mod bytes;
pub mod cfi;
pub mod code;
mod debug_file;
mod demangle;
pub mod dotnet;
mod dwarf;
mod error;
mod files;
pub mod go;
mod identity;
mod image;
mod instructions;
pub mod jit;
pub mod kallsyms;
mod names;
mod relocations;
mod symbols;
#[cfg(test)]
mod tests;
mod texts;

pub use bytes::{Bytes, string_at, u32_at, word_at};
pub use debug_file::find as find_debug_file;
pub use demangle::{Demangle, demangle};
pub use error::Error;
pub use files::{Files, LocalFiles, Root};
pub use identity::{Identity, Segment, hex};
pub use image::{Image, Section};
pub use names::{NameInfo, NameOptions, Names};
pub use relocations::{relocated_words, thread_local, thread_local_in_got};
pub use symbols::{Symbol, Symbols, Table as SymbolTable, last_unwind_entry};
