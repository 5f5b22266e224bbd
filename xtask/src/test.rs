//! `cargo xtask test`: unit tests, end-to-end tests and guests.

use std::process::Command;
use std::thread;

use anyhow::Result;

use crate::shell::{Run, announce, build_profilerd, command, is_root, search_path};
use crate::tools::Tier;
use crate::{install, vm};

#[derive(clap::Args)]
pub struct Args {
    /// Add the slow tests, the other interpreters, the other guests, and a pass on the legacy eBPF programs
    #[arg(long)]
    full: bool,
    /// Run only the tests whose names contain this, and no guest
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let tier = Tier::new(args.full);
    install::test_tools(tier)?;
    announce("building profilerd");
    // Build the tests too, so that the dependencies get the same features and are built once.
    build_profilerd("--workspace --profile checked --tests")?;

    let cores = thread::available_parallelism()?.get();
    // The end-to-end tests of `sampling` need a core each, and those of `stress` all cores. The others mostly wait.
    let mut passes = match &args.filter {
        Some(filter) => vec![(vec![filter.as_str()], cores, None)],
        None => vec![
            (vec!["--skip", "sampling::", "--skip", "stress::"], 3 * cores, None),
            (vec!["sampling::"], cores, None),
            (vec!["stress::"], 1, None),
        ],
    };
    if args.full && args.filter.is_none() {
        passes.push((vec!["sampling::"], cores, Some(("PROFILERD_BPF", "legacy"))));
    }
    let mut tests = Ok(());
    for (selection, threads, variable) in passes {
        let mut test = cargo_test();
        test.envs(variable);
        test.args(args.full.then_some("--features=profiler-tests/full"));
        tests = tests.and(test.arg("--").args(selection).arg(format!("--test-threads={threads}")).run());
    }
    let guests = if args.filter.is_none() { vm::test(tier) } else { Ok(()) };
    tests.and(guests)
}

pub fn cargo_test() -> Command {
    let mut test = command("cargo test --locked --workspace --profile checked --no-fail-fast");
    if is_root() {
        announce("running tests");
    } else {
        announce("running tests through sudo, since eBPF needs root");
        let path = format!("PATH={}:/usr/sbin", search_path());
        let runner = serde_json::json!(["sudo", "--preserve-env", "env", path]);
        test.arg("--config").arg(format!("target.'cfg(all())'.runner = {runner}"));
    }
    test
}
