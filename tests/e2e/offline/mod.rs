//! Tests that read files and hardly sample.

mod agreement;
mod bpf_objects;
mod damaged;
mod debug_files;
mod demangling;
mod dwarf_oracle;
mod gate;
mod gperftools;
mod report;
mod symbolize;
mod tables;
