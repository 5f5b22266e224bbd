//! `cargo xtask bench`: measures what profiling costs, and the quality of the resulting profiles.

mod daemon;
mod recordings;
mod runtimes;
mod servers;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::profilers::Kit;

type Part = fn(&Kit, &Args) -> Result<()>;

const PARTS: [(&str, Part); 11] = [
    ("programs", recordings::programs),
    ("depths", recordings::depths),
    ("legacy", recordings::legacy),
    ("runtimes", runtimes::against_native),
    ("servers", servers::against_their_own),
    ("forks", recordings::forks),
    ("daemon", daemon::with_defaults),
    ("off-cpu", daemon::off_cpu),
    ("watching", daemon::watching),
    ("scaling", daemon::scaling),
    ("large-host", daemon::large_host),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only these parts: programs, depths, legacy, runtimes, servers, forks, daemon, off-cpu, watching, scaling,
    /// large-host
    parts: Vec<String>,
    /// Run only the programs whose names start with this
    #[arg(long)]
    program: Vec<String>,
    /// Run only the profilers whose names start with this
    #[arg(long)]
    profiler: Vec<String>,
    /// The rates at which the programs are profiled
    #[arg(long, default_values_t = [97, 997])]
    rate: Vec<u32>,
    /// How many times to make each recording
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Measure this binary, in place of a release build
    #[arg(long)]
    profilerd: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let names = PARTS.map(|(name, _)| name);
    ensure!(args.parts.iter().all(|part| names.contains(&part.as_str())), "the parts are {}", names.join(", "));
    let kit = Kit::new(super::as_root_with_profilerd(args.profilerd.clone())?)?;
    PARTS.iter().filter(|(name, _)| super::is_wanted(&args.parts, name)).try_for_each(|(_, part)| part(&kit, &args))
}
