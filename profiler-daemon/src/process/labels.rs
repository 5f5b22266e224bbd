//! The labels of a process that follow from its cgroup and its executable.

use std::{
    fs,
    num::NonZeroUsize,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::Path,
};

use lru::LruCache;

use super::Process;
use crate::{
    profile::{Labels, Text},
    workload::{Resolver, Workload},
};

const MAX_CGROUPS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(2047);
const ROOT_CGROUP_ID: u64 = 1;
const UNIFIED_MOUNTS: [&str; 2] = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

pub struct Labeler {
    resolver: Resolver,
    /// Keyed by cgroup v2 ID. Used for processes that exit before their /proc can be read.
    cgroups: LruCache<u64, Option<Workload>>,
    /// Whether the host has only cgroup v2. Its cgroups cannot be renamed, so an ID then stands for one workload.
    has_only_v2: bool,
}

impl Default for Labeler {
    fn default() -> Self {
        Self { resolver: Resolver::default(), cgroups: LruCache::new(MAX_CGROUPS), has_only_v2: false }
    }
}

impl Labeler {
    /// Returns all labels except `comm` and `thread`, which come with each sample. There is a `service` only in a unit
    /// or a container.
    pub fn labels(&mut self, process: &Process, workload: &Workload) -> Labels {
        let mut labels = self.resolver.labels(workload);
        labels.extend(process.exe().map(|exe| ("exe".into(), Text::from(exe.to_string_lossy()))));
        labels.push(("pid".into(), process.pid.to_string().into()));
        labels
    }

    /// For a process that was in `known`, and whose cgroup v2 ID is still the same. `None` if /proc can no longer say
    /// where it runs, so that the labels that it had are better than new ones. An empty workload may stand for a failed
    /// read, so that is always tried again.
    pub fn refreshed_workload(&self, process: &Process, known: &Workload) -> Option<Workload> {
        if process.has_ended() {
            None
        } else if process.is_kernel_thread || self.has_only_v2 && *known != Workload::default() {
            Some(known.clone())
        } else {
            read_cgroups(process.pid).filter(|_| is_alive(process.pid)).as_deref().map(Workload::from_cgroups)
        }
    }

    /// `cgroup_id` is from the sample.
    pub fn workload(&mut self, process: &Process, cgroup_id: u64) -> Workload {
        if process.is_kernel_thread {
            return Workload::default();
        }
        // /proc shows an exiting process in the root of each v1 hierarchy, which says nothing about its workload.
        let text = read_cgroups(process.pid);
        // The line of v2 comes last.
        self.has_only_v2 = text.as_ref().map_or(self.has_only_v2, |text| text.starts_with("0::"));
        let own = text.as_deref().map(Workload::from_cgroups);
        if let Some(workload) = own.filter(|workload| *workload != Workload::default() || is_alive(process.pid)) {
            let is_known = self.cgroups.get(&cgroup_id).is_some_and(|known| known.as_ref() == Some(&workload));
            if !is_known && !text.is_some_and(|text| has_moved(&text, cgroup_id)) {
                self.cgroups.put(cgroup_id, Some(workload.clone()));
            }
            return workload;
        }
        let by_id = (cgroup_id > ROOT_CGROUP_ID)
            .then(|| self.cgroups.get_or_insert(cgroup_id, || find_cgroup(cgroup_id)).clone());
        // With only cgroup v1 there is no ID to look up, but a child is nearly always in its parent's cgroup.
        let inherited = || {
            process
                .ancestors
                .iter()
                .filter(|pid| is_alive(**pid))
                .find_map(|pid| read_cgroups(*pid))
                .as_deref()
                .map(Workload::from_cgroups)
        };
        by_id.unwrap_or_else(inherited).unwrap_or_default()
    }
}

fn read_cgroups(pid: u32) -> Option<String> {
    fs::read(format!("/proc/{pid}/cgroup")).ok().map(|text| String::from_utf8_lossy(&text).into_owned())
}

fn unified_root() -> Option<&'static Path> {
    UNIFIED_MOUNTS.into_iter().map(Path::new).find(|root| root.join("cgroup.controllers").exists())
}

/// Whether a process that is now in `cgroups` was in another cgroup when it was sampled. That happens to a new process
/// just before systemd or runc moves it.
fn has_moved(cgroups: &str, sampled_id: u64) -> bool {
    let folder = || Some(unified_root()?.join(cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?));
    folder().and_then(|folder| folder.metadata().ok()).is_some_and(|folder| folder.ino() != sampled_id)
}

fn is_alive(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

/// A cgroup's ID is the inode number of its folder.
fn find_cgroup(id: u64) -> Option<Workload> {
    const MAX_FOLDERS: usize = 4096;
    let root = unified_root()?;
    let mut unvisited = vec![root.to_owned()];
    for _ in 0..MAX_FOLDERS {
        let entries = fs::read_dir(unvisited.pop()?).into_iter().flatten().flatten();
        for folder in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            if folder.ino() == id {
                return Some(Workload::from_cgroups(&format!(
                    "0::/{}",
                    folder.path().strip_prefix(root).ok()?.display()
                )));
            }
            unvisited.push(folder.path());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::{super::Tracker, *};

    #[test]
    fn a_known_workload_is_read_again_unless_there_is_only_cgroup_v2() {
        let (process, mut labeler) = (Tracker::default().sampled(std::process::id(), 1, None), Labeler::default());
        let (process, known) = (process.borrow(), Workload::from_cgroups("0::/system.slice/earlier.service"));
        let text = fs::read_to_string("/proc/self/cgroup").unwrap();
        let current = labeler.workload(&process, 0);
        assert_eq!((&current, labeler.has_only_v2), (&Workload::from_cgroups(&text), text.lines().count() == 1));
        for (has_only_v2, expected) in [(false, &current), (true, &known)] {
            labeler.has_only_v2 = has_only_v2;
            assert_eq!(labeler.refreshed_workload(&process, &known).as_ref(), Some(expected));
            assert_eq!(labeler.refreshed_workload(&process, &Workload::default()).as_ref(), Some(&current));
        }
    }
}
