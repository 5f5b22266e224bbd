//! A cgroup, which counts the CPU time of every process started in it, however short-lived.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, process, thread};

use anyhow::{Context, Result};

/// A cgroup below our own, in the unified hierarchy. Dropping it kills the processes that are left in it.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new() -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        let root =
            roots.iter().find(|root| root.join("cgroup.controllers").exists()).context("this needs cgroup v2")?;
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
        let path = root.join(own).join(format!("xtask-{}-{}", process::id(), SERIAL.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A shell command that moves the script that runs it into this cgroup.
    pub fn join_line(&self) -> String {
        format!("echo $$ > '{}/cgroup.procs'", self.0.display())
    }

    pub fn cpu_seconds(&self) -> f64 {
        let micros = self.read("cpu.stat").lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok());
        micros.unwrap_or(f64::NAN) / 1e6
    }

    pub fn pids(&self) -> Vec<u32> {
        self.read("cgroup.procs").lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// The CPU time of the threads with this name that are still there.
    pub fn thread_seconds(&self, name: &str) -> f64 {
        let read = |thread: &str, file: &str| fs::read_to_string(format!("/proc/{thread}/task/{thread}/{file}")).ok();
        let nanos = |thread| {
            read(thread, "comm").filter(|comm| comm.trim_end() == name)?;
            read(thread, "schedstat")?.split(' ').next()?.parse::<f64>().ok()
        };
        self.read("cgroup.threads").lines().filter_map(nanos).sum::<f64>() / 1e9
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
        for _ in 0..1000 {
            if fs::remove_dir(&self.0).is_ok() {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}
