//! `cargo xtask test`: unit tests, end-to-end tests and guests.

use std::process::Command;
use std::thread;

use anyhow::Result;

use crate::shell::{Run, announce, build_profilerd, command, is_root, search_path};
use crate::tools::Tier;
use crate::{install, vm};

#[derive(clap::Args)]
pub struct Args {
    /// Add the slow tests, and the guests beyond Linux 6.1
    #[arg(long)]
    full: bool,
    /// Run only the tests whose names contain this, and no guest
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let tier = Tier::new(args.full);
    install::test_tools(tier)?;
    announce("building profilerd");
    // With the tests, so that the dependencies get the same features and are built once.
    build_profilerd("--workspace --profile checked --tests")?;

    let mut test = cargo_test();
    if args.full {
        test.args(["--features", "profiler-tests/full"]);
    }
    // A test keeps a program and its profiler busy, and a starved profiler loses samples.
    let threads = thread::available_parallelism()?.get().div_ceil(2);
    let tests = test.arg("--").arg(format!("--test-threads={threads}")).args(&args.filter).run();
    let guests = if args.filter.is_none() { vm::test(tier) } else { Ok(()) };
    tests.and(guests)
}

pub fn cargo_test() -> Command {
    let mut test = command("cargo test --locked --workspace --profile checked --no-fail-fast");
    if is_root() {
        announce("running the tests");
    } else {
        announce("running the tests through sudo, since eBPF needs root");
        let path = format!("PATH={}:/usr/sbin", search_path());
        let runner = serde_json::json!(["sudo", "--preserve-env", "env", path]);
        test.arg("--config").arg(format!("target.'cfg(all())'.runner = {runner}"));
    }
    test
}
