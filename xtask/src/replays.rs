//! `cargo xtask record-replays`: records the samples that the unit tests replay.
//!
//! Each folder of `tests/replay` has a script `record.sh`. It runs in an empty folder, and ends by executing the
//! program to record. It clears the environment for that, since the recording holds copies of the stack.

use std::{env, fs};

use anyhow::Result;
use tempfile::TempDir;

use crate::install;
use crate::shell::{Run, announce, build_executable, command, repository};
use crate::tools::Tier;

#[derive(clap::Args)]
pub struct Args {
    /// Folders of tests/replay [default: all]
    names: Vec<String>,
}

pub fn record(args: Args) -> Result<()> {
    install::test_tools(Tier::Ordinary)?;
    let mut build = command("cargo build --locked --profile checked --workspace --bin profilerd --features internals");
    let profilerd = build_executable(&mut build, "profilerd")?;
    for folder in fs::read_dir(repository().join("tests/replay"))? {
        let folder = folder?.path();
        if !args.names.is_empty() && !args.names.iter().any(|name| folder.ends_with(name)) {
            continue;
        }
        announce(&format!("recording {}", folder.display()));
        let (scratch, mut record) = (TempDir::new()?, std::process::Command::new(&profilerd));
        record.args("record --frequency 199 -o profile.folded -- sh -e".split(' ')).arg(folder.join("record.sh"));
        record.env("PROGRAMS", repository().join("tests/programs")).env_remove("DEBUGINFOD_URLS");
        record.env("PROFILERD_INPUTS_OUT", folder.join(format!("{}.bin", env::consts::ARCH)));
        record.current_dir(scratch.path()).run()?;
    }
    Ok(())
}
