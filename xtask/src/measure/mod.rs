//! The tasks that compare profilerd with other profilers. They print figures, and fail only if they cannot measure.

pub mod bench;
mod cgroup;
pub mod memory;
mod meter;
mod prepared;
mod profilers;
pub mod stacks;
pub mod switches;
mod table;
mod tally;
mod workloads;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{command, is_root, profilerd_to_measure, search_path};

/// Returns the binary to measure. Without root, this builds it as the current user and then reruns the task through
/// sudo.
fn as_root_with_profilerd(given: Option<PathBuf>) -> Result<PathBuf> {
    let is_given = given.is_some();
    let profilerd = profilerd_to_measure(given)?;
    if is_root() {
        return Ok(profilerd);
    }
    let mut again = command("sudo --preserve-env env");
    again.arg(format!("PATH={}", search_path())).arg(env::current_exe()?).args(env::args_os().skip(1));
    if !is_given {
        again.arg("--profilerd").arg(profilerd);
    }
    Err(again.current_dir(env::current_dir()?).exec().into())
}

/// Whether `name` starts with one of the `wanted` prefixes. An empty list matches every name.
fn is_wanted(wanted: &[String], name: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|start| name.starts_with(start))
}
