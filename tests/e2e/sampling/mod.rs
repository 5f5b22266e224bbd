//! Tests that hold samples against CPU time, or need the profiler to be prompt. Each needs a core of its own.

mod answers;
mod basic;
mod dotnet;
mod files;
mod helpers;
#[cfg(feature = "full")]
mod install;
mod interpreters;
mod java;
mod jit;
mod kernel_names;
mod kernels;
mod labels;
mod memory;
mod names;
mod node;
mod off_cpu;
#[cfg(feature = "full")]
mod oracle;
mod pgo;
mod pprof;
mod python;
mod record;
mod requests;
mod sandbox;
mod stuck;
mod unwind;
