//! What a profiler costs, as the kernel counts it: the same meter for every tool.

use std::collections::HashMap;
use std::fs;

use anyhow::Result;

use super::cgroup::Cgroup;

/// Watches the processes that are started in its cgroup.
pub struct Meter {
    pub cgroup: Cgroup,
    /// By program ID, as last seen. The kernel counts only while `hold_stats.c` runs.
    bpf_nanos: HashMap<u64, u64>,
    peak: Memory,
}

#[derive(Clone, Copy, Default)]
pub struct Memory {
    /// Heaps, stacks, BPF maps and perf rings.
    pub own_mib: f64,
    /// With a fair share of the pages of mapped files, which the kernel can drop.
    pub all_mib: f64,
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub bpf_seconds: f64,
    pub cpu_seconds: f64,
    pub peak: Memory,
}

impl Meter {
    pub fn new() -> Result<Self> {
        Ok(Self { cgroup: Cgroup::new()?, bpf_nanos: HashMap::new(), peak: Memory::default() })
    }

    /// Notes what goes with the processes when they exit.
    pub fn look(&mut self) {
        let (mut map_bytes, mut own_kib, mut all_kib) = (HashMap::new(), 0, 0);
        for pid in self.cgroup.pids() {
            for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten() {
                let info = fs::read_to_string(descriptor.path()).unwrap_or_default();
                self.bpf_nanos.extend(field(&info, "prog_id:").zip(field(&info, "run_time_ns:")));
                map_bytes.extend(field(&info, "map_id:").zip(field(&info, "memlock:")));
            }
            let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
            for mapping in smaps.split("VmFlags:").filter(|mapping| !mapping.contains("anon_inode:bpf-map")) {
                let kib = |name| field(mapping, name).unwrap_or(0);
                let is_ring = mapping.contains("anon_inode:[perf_event]");
                own_kib += kib(if is_ring { "Size:" } else { "Anonymous:" });
                all_kib += kib(if is_ring { "Size:" } else { "Pss:" });
            }
        }
        let mib = |kib: u64| (kib + map_bytes.values().sum::<u64>() / 1024) as f64 / 1024.0;
        self.peak.own_mib = self.peak.own_mib.max(mib(own_kib));
        self.peak.all_mib = self.peak.all_mib.max(mib(all_kib));
    }

    /// Since the start, as of the last [`Self::look`].
    pub fn cost(&self) -> Cost {
        let bpf_seconds = self.bpf_nanos.values().sum::<u64>() as f64 / 1e9;
        Cost { bpf_seconds, cpu_seconds: self.cgroup.cpu_seconds(), peak: self.peak }
    }
}

impl Cost {
    pub fn since(self, earlier: Self) -> Self {
        let (bpf_seconds, cpu_seconds) =
            (self.bpf_seconds - earlier.bpf_seconds, self.cpu_seconds - earlier.cpu_seconds);
        Self { bpf_seconds, cpu_seconds, ..self }
    }

    pub fn all_seconds(self) -> f64 {
        self.bpf_seconds + self.cpu_seconds
    }
}

/// The number behind `name` in a file of /proc.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The sum of a metric's series in OpenMetrics text. `series` is a name, with or without its labels.
pub fn metric(text: &str, series: &str) -> f64 {
    let lines = text.lines().filter(|line| line.strip_prefix(series).is_some_and(|rest| rest.starts_with(['{', ' '])));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
}
