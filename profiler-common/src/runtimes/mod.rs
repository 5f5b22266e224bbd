//! The steps of each runtime's walker. They read memory only through traits, so the daemon and the tests can run them.

pub mod interpreter;
pub mod jit;
pub mod memory;
pub mod pcre;

pub mod beam;
pub mod dotnet;
pub mod go_labels;
pub mod hotspot;
pub mod lua;
pub mod luajit;
pub mod perf_map;
pub mod perl;
pub mod php;
pub mod python;
pub mod ruby;
pub mod thread_context;
pub mod v8;
