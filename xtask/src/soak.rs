//! `cargo xtask soak`: the long form of `tests/e2e/stress/soak.rs`, on a release build.

use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{Run, profilerd_to_measure};
use crate::tools::Tier;
use crate::{install, test};

#[derive(clap::Args)]
pub struct Args {
    /// How long to run; the numbers of short-lived processes and of binaries grow with it
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// Test this binary, in place of a release build
    #[arg(long)]
    profilerd: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    install::test_tools(Tier::Ordinary)?;
    let profilerd = profilerd_to_measure(args.profilerd)?;
    let mut soak = test::cargo_test();
    soak.env("TEST_PROFILERD", profilerd).env("SOAK_MINUTES", args.minutes.to_string());
    soak.args(["--features", "profiler-tests/full", "--test", "e2e", "--", "soak::", "--nocapture"]).run()
}
