//! What to sample: which processes, and on which event.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use profiler_common::config::{Config, SCOPE_ALL, SCOPE_CGROUP, SCOPE_PROCESSES};

use super::kernel::Btf;

/// What cannot change while a sampler runs.
pub struct Settings {
    pub scope: Scope,
    /// `None` to sample only waits or memory.
    pub event: Option<Event>,
    pub off_cpu: bool,
    /// Whether to sample the pages that processes are given.
    pub pages: bool,
    /// Whether probes may be placed on allocators. It excludes `pages`.
    pub heap_probes: bool,
    /// Whether the heaps' own records may be copied out of dying processes.
    pub heap_records: bool,
    /// Whether each event's sample is to say which thread it is of.
    pub numbers_threads: bool,
    /// A recording has nothing to average over, so it takes more samples of memory than the daemon does.
    pub is_recording: bool,
    pub frequency_hz: u32,
    pub ring_bytes: Option<u32>,
    pub memory_budget_bytes: u64,
    pub allow_unsafe_kernel: bool,
    /// Stands in for the kernel's own BTF.
    pub btf: Option<PathBuf>,
}

impl Settings {
    pub(super) fn samples_memory(&self) -> bool {
        self.pages || self.heap_probes
    }
}

/// Which processes are profiled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Every process in our PID namespace.
    #[default]
    All,
    /// These processes and their descendants.
    Processes(Vec<u32>),
    /// The processes in this cgroup's subtree.
    Cgroup(PathBuf),
}

/// What triggers a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Event {
    #[default]
    CpuClock,
    PageFaults,
    ContextSwitches,
    Cycles,
    Instructions,
    CacheMisses,
    BranchMisses,
}

impl Event {
    /// The name and unit of its samples' weights.
    pub fn quantity(self) -> (&'static str, &'static str) {
        match self {
            Self::CpuClock => ("cpu", "nanoseconds"),
            Self::PageFaults => ("page_faults", "count"),
            Self::ContextSwitches => ("context_switches", "count"),
            Self::Cycles => ("cycles", "count"),
            Self::Instructions => ("instructions", "count"),
            Self::CacheMisses => ("cache_misses", "count"),
            Self::BranchMisses => ("branch_misses", "count"),
        }
    }

    /// The kernel's frequency mode cannot follow events that come in bursts, so our program sees each and limits their
    /// rate.
    pub(super) fn is_rate_limited(self) -> bool {
        matches!(self, Self::PageFaults | Self::ContextSwitches)
    }
}

const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
const CGROUP_V1_MAGIC: i64 = 0x27_e0eb;
const CGROUP_V2_MAGIC: i64 = 0x6367_7270;

impl Scope {
    /// Tells the eBPF programs how to recognize the scope.
    pub(super) fn configure(&self, config: &mut Config, btf: &Btf) -> Result<()> {
        let own_pid = fs::read_link("/proc/self").ok().and_then(|link| link.to_str()?.parse::<u32>().ok());
        ensure!(
            own_pid == Some(std::process::id()),
            "/proc does not belong to this PID namespace; mount it again, as `unshare --mount-proc` does"
        );
        let namespace = fs::metadata("/proc/self/ns/pid").map_or(INITIAL_PID_NAMESPACE, |file| file.ino());
        config.pid_namespace = if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 };
        config.scope = match self {
            Self::All => SCOPE_ALL,
            Self::Processes(_) => SCOPE_PROCESSES,
            Self::Cgroup(path) => {
                configure_cgroup(path, config, btf)?;
                SCOPE_CGROUP
            }
        };
        Ok(())
    }
}

fn configure_cgroup(given: &Path, config: &mut Config, btf: &Btf) -> Result<()> {
    // People paste paths from /proc/PID/cgroup and `systemctl status` as well as from the file system.
    let below = |root: &str| Path::new(root).join(given.strip_prefix("/").unwrap_or(given));
    let (path, magic) = [given.to_owned(), below("/sys/fs/cgroup"), below("/sys/fs/cgroup/unified")]
        .into_iter()
        .filter_map(|path| rustix::fs::statfs(&path).ok().map(|system| (path, system.f_type)))
        .find(|(path, magic)| [CGROUP_V1_MAGIC, CGROUP_V2_MAGIC].contains(magic) && path.is_dir())
        .with_context(|| format!("{} is not a cgroup; name a folder under /sys/fs/cgroup", given.display()))?;
    let folder = fs::metadata(&path)?;
    config.cgroup_id = folder.ino();
    if magic == CGROUP_V2_MAGIC {
        config.cgroup_slot = config.offsets.unified_cgroup;
        return Ok(());
    }
    let device = format!("{}:{}", rustix::fs::major(folder.dev()), rustix::fs::minor(folder.dev()));
    let mounts = fs::read_to_string("/proc/self/mountinfo").context("cannot read the list of mounts")?;
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device));
    let options = mount.and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
    let controller = |name| btf.constant(&format!("{}_cgrp_id", if name == "blkio" { "io" } else { name }));
    let Some(controller) = options.split(',').find_map(controller) else {
        bail!(
            "{} is in a v1 hierarchy without a controller; name the same cgroup under cpu or unified",
            path.display()
        );
    };
    (config.cgroup_slot, config.cgroup_is_v1) = (btf.offset("css_set", "subsys")? + 8 * controller, 1);
    Ok(())
}

/// The process that `pid` is or is a thread of.
pub fn process_of(pid: u32) -> Result<u32> {
    // Not through `procfs`, which refuses a process whose name is not UTF-8.
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let process = String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Tgid:\t")?.parse().ok());
    process.with_context(|| format!("there is no process with PID {pid}"))
}

/// The living descendants of `roots`.
pub(super) fn descendants(roots: &[u32]) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for stat in procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()) {
        children.entry(stat.ppid as u32).or_default().push(stat.pid as u32);
    }
    let (mut found, mut unvisited) = (Vec::new(), roots.to_vec());
    while let Some(parent) = unvisited.pop() {
        let next = children.remove(&parent).unwrap_or_default();
        found.extend(&next);
        unvisited.extend(next);
    }
    found
}
