//! The code of `profilerd`. This crate is internal: it has no public API, and any release may change any of it.
//!
//! The modules are layered. They are listed from the top layer down, and each imports only from those below it.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod cli;
#[cfg(any(test, feature = "fuzz"))]
mod fuzzing;
#[cfg(all(test, target_arch = "x86_64"))]
mod replay;

mod config;

mod http;
mod terminal;

mod query;

mod changes;

mod export;
mod history;

mod collector;

mod runtimes;
mod unwind;

mod sampler;
mod symbols;

mod process;

mod debuginfod;
mod helper;

mod binary;

mod usage;
mod workload;

mod client;
mod live;

mod profile;

mod memory;

mod cache;
mod clock;
mod quantity;

#[doc(hidden)]
pub use cli::main;

/// The items that benchmarks and fuzz targets use. None of them is stable.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod binary {
        pub use crate::binary::*;
    }
    pub mod changes {
        pub use crate::changes::*;
    }
    #[cfg(feature = "fuzz")]
    pub mod fuzzing {
        pub use crate::fuzzing::*;
    }
    pub use crate::memory::heap::trim as trim_heap;
    pub mod history {
        pub use crate::{history::*, memory::LimitScale, profile::ProfileType};
    }
    pub mod profile {
        pub use crate::profile::*;
    }
}
