//! Shared code of the end-to-end tests. On failure, everything here panics with the reason.
//!
//! The tests profile only what they start: a command, or the processes of a PID namespace of their own.

mod browser;
mod cgroup;
mod child;
mod daemon;
mod dump;
mod folded;
mod http;
mod java;
mod metrics;
mod namespace;
mod pauses;
mod record;
mod recorder;
mod requests;
mod scratch;
mod symbolized;
mod top;
mod wait;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use browser::browse;
pub use cgroup::Cgroup;
pub use child::Child;
pub use daemon::{Daemon, DaemonBuilder};
pub use dump::dumped_stacks;
pub use folded::{Chain, Folded, is_kernel_only};
pub use http::{Reply, free_port, get, try_get};
pub use java::Jdk;
pub use metrics::Metrics;
pub use namespace::Namespace;
pub use pauses::{measure_again_if_pages_moved, measure_again_if_paused};
pub use record::Recording;
pub use recorder::Recorder;
pub use requests::{GO_SERVER_CASES, SPANS_CASES, assert_selected_exactly};
pub use rustix::process::Signal;
pub use scratch::{Outcome, Scratch};
pub use symbolized::{SourceFrame, code_addresses, llvm_symbolizer};
pub use top::{Top, TopRow};
pub use wait::{unix_seconds, wait_for, wait_until};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests crate is inside the repository")
}

/// The `profilerd` under test: `TEST_PROFILERD`, or the one that cargo built together with this test.
pub fn profilerd_path() -> PathBuf {
    let path = unchecked_profilerd_path();
    assert!(path.is_file(), "{} is missing; run `cargo build --workspace`", path.display());
    path
}

fn unchecked_profilerd_path() -> PathBuf {
    if let Some(path) = env::var_os("TEST_PROFILERD") {
        return std::path::absolute(path).expect("TEST_PROFILERD is a path");
    }
    let test = env::current_exe().expect("the test knows its own path");
    test.ancestors().nth(2).expect("tests run from target/PROFILE/deps").join("profilerd")
}

/// Where `cargo xtask test` installed the conda-forge environment `name`; its programs are in `bin`.
pub fn conda_environment(name: &str) -> PathBuf {
    let path = repository().join("target/tools").join(name);
    assert!(path.is_dir(), "{} is missing; run `cargo xtask tools --full`", path.display());
    path
}

/// A command that inherits no environment variables for profilerd, debuginfod or systemd, except `PROFILERD_BPF`: with
/// that, any test can be run on the legacy programs.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let names = env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"PROFILERD_") && name != "PROFILERD_BPF") {
        command.env_remove(name);
    }
    for name in ["DEBUGINFOD_URLS", "NOTIFY_SOCKET", "JOURNAL_STREAM", "STATE_DIRECTORY", "CACHE_DIRECTORY"] {
        command.env_remove(name);
    }
    command
}

/// A [`command`] for the `profilerd` under test.
pub fn profilerd() -> Command {
    command(profilerd_path())
}
