//! Language runtimes: whatever turns a process's frames into the functions of its own language.
//!
//! Each runtime is a folder here that implements [`interface`], and a line in [`registry`]. The rest of the daemon sees
//! only [`Runtimes`].

mod attached;
pub mod blocked;
mod inquiry;
pub mod interface;
mod interpreter;
mod jit;
mod late_names;
mod merge;
mod registry;
mod request_labels;
mod services;

mod beam;
mod dotnet;
pub mod go;
mod go_labels;
mod hotspot;
mod lua;
mod luajit;
mod perf_map;
mod perl;
mod php;
mod python;
mod ruby;
mod thread_context;
mod v8;

pub use self::{
    attached::{Claims, Runtimes},
    inquiry::Inquiry,
    interface::{LateName, Name, Naming, Stepping},
    merge::MergedFrame,
    registry::{HELPER_HOOKS, RUNTIMES, likely_walkers},
    services::{HelperCall, OnReply, RuntimeMetrics, Services},
};
