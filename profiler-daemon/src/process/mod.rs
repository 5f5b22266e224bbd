//! Tracks processes over time: which program had which PID, and what it had mapped.
//!
//! The data comes from perf's side-band records, so samples of a process that has already exited can still be named.
//! /proc supplies it for processes that started before profiling did, and after records were lost.

mod labels;
mod naming;

mod mapping;
mod program_name;
mod shared;
mod state;

use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

pub use self::{
    labels::Labeler,
    mapping::{Backing, Mapping},
    shared::{Shared, shared},
    state::{Process, has_exited},
};
use crate::clock::Time;

/// How long ended processes and replaced mappings are kept. A thread runs for a moment after its exit record, and a
/// sample gets its timestamp a moment before it is sent.
const GRACE_NANOS: u64 = 500_000_000;

#[derive(Debug)]
pub enum Change {
    Forked { parent: u32 },
    Executed,
    Mapped(Mapping),
    Renamed,
    ThreadExited,
}

#[derive(Default)]
pub struct Tracker {
    /// The processes that have had each PID, oldest first.
    by_pid: HashMap<u32, SmallVec<[Shared<Process>; 2]>>,
    /// Bytes added since the last [`Self::shrink_to`]. Bytes that were freed are not subtracted.
    pub growth_bytes: usize,
}

impl Tracker {
    /// Applies a change. Returns the key of the process's table in the kernel if that table is now out of date.
    pub fn apply(&mut self, pid: u32, time: Time, change: Change) -> Option<u64> {
        match change {
            Change::Forked { parent } => {
                let parent = self.at(parent, time);
                self.begin(Process::forked(pid, time, &parent))
            }
            Change::Executed => {
                let executed = self.at(pid, time).borrow().executed(time);
                self.begin(executed)
            }
            Change::Mapped(mapping) => {
                let process = self.at(pid, time);
                let mut process = process.borrow_mut();
                let before = process.space.heap_bytes();
                let changes_meaning = process.map(mapping);
                self.growth_bytes += process.space.heap_bytes().saturating_sub(before);
                changes_meaning.then_some(process.image_key?)
            }
            // With its new name, an excluded process may no longer match the `exclude` selectors.
            Change::Renamed => {
                let mut process = self.by_pid.get(&pid)?.last()?.borrow_mut();
                process.name.is_in_comm = false;
                process.image_key
            }
            Change::ThreadExited => {
                self.by_pid.get(&pid)?.last()?.borrow_mut().may_have_exited = true;
                None
            }
        }
    }

    /// The process that a sample belongs to. `image_key` is `None` for a sample taken in the middle of an exec.
    pub fn sampled(&mut self, pid: u32, time: Time, image_key: Option<u64>) -> Shared<Process> {
        let process = self.at(pid, time);
        let Some(key) = image_key else { return process };
        if *process.borrow_mut().image_key.get_or_insert(key) == key {
            return process;
        }
        // We missed an exec or the reuse of a PID.
        self.begin(Process::unknown(pid, time));
        self.sampled(pid, time, image_key)
    }

    /// Handles lost records, after which any process's mappings may be out of date. A process that has been sampled is
    /// kept, because its samples show whether it has run another program, but /proc must confirm its mappings before
    /// they are used again. All other processes are dropped.
    pub fn handle_lost_records(&mut self, time: Time) {
        self.by_pid.retain(|_, processes| {
            let is_kept =
                processes.last().is_some_and(|last| last.borrow().image_key.is_some() && !last.borrow().has_ended());
            if let Some(mut last) = processes.last().map(|last| last.borrow_mut()) {
                if is_kept {
                    (last.records_missed_at, last.may_have_exited) = (time, true)
                } else {
                    last.end(time);
                }
            }
            is_kept
        });
    }

    /// Removes a process whose mappings were dropped, so that its next sample starts a new one from /proc.
    pub fn remove(&mut self, process: &Shared<Process>) {
        let pid = process.borrow().pid;
        if let Some(processes) = self.by_pid.get_mut(&pid) {
            processes.retain(|other| !Rc::ptr_eq(other, process));
            if processes.last().is_some_and(|last| last.borrow().has_ended()) {
                self.by_pid.remove(&pid);
            }
        }
    }

    /// Drops what no sample after `watermark`, and none that waits, can need. Returns the table keys of the processes
    /// that have exited.
    pub fn sweep(&mut self, watermark: Time, earliest_waiter: Time) -> Vec<u64> {
        let (horizon, mut keys) = (watermark.saturating_sub(GRACE_NANOS), Vec::new());
        self.by_pid.retain(|_, processes| {
            processes.retain(|process| {
                let mut process = process.borrow_mut();
                process.space.forget_before(horizon.min(earliest_waiter));
                if process.until.is_none() && process.has_exited() {
                    keys.extend(process.end(watermark));
                }
                process.until.is_none_or(|until| until >= horizon)
            });
            !processes.is_empty()
        });
        self.by_pid.shrink_to(self.by_pid.len() * 4);
        keys
    }

    /// Drops the processes with the most mappings until the rest fit in `limit_bytes`. A dropped process is read from
    /// /proc if it is sampled again. Returns the number of PIDs dropped, and their table keys.
    pub fn shrink_to(&mut self, limit_bytes: usize, time: Time) -> (usize, Vec<u64>) {
        self.growth_bytes = 0;
        let (mut bytes, before, mut keys) = (self.heap_bytes(), self.len(), Vec::new());
        if bytes > limit_bytes {
            let mut by_size: Vec<_> =
                self.by_pid.iter().map(|(pid, processes)| (heap_bytes_of(processes), *pid)).collect();
            by_size.sort_unstable();
            while let Some((size, pid)) = by_size.pop().filter(|_| bytes > limit_bytes) {
                bytes -= size;
                let processes = self.by_pid.remove(&pid).into_iter().flatten();
                keys.extend(processes.filter_map(|process| process.borrow_mut().forget(time)));
            }
        }
        (before - self.len(), keys)
    }

    pub fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.by_pid.values().map(|processes| heap_bytes_of(processes)).sum()
    }

    fn at(&mut self, pid: u32, time: Time) -> Shared<Process> {
        let processes = self.by_pid.entry(pid).or_default();
        processes.iter().rfind(|process| process.borrow().since <= time).cloned().unwrap_or_else(|| {
            let mut process = Process::unknown(pid, 0);
            process.until = processes.first().map(|next| next.borrow().since);
            processes.insert(0, shared(process));
            processes[0].clone()
        })
    }

    fn begin(&mut self, process: Process) -> Option<u64> {
        self.growth_bytes += size_of::<Process>();
        let processes = self.by_pid.entry(process.pid).or_default();
        let index = processes.partition_point(|other| other.borrow().since <= process.since);
        let old_key = processes[..index].last().and_then(|previous| previous.borrow_mut().end(process.since));
        processes.insert(index, shared(process));
        old_key
    }
}

fn heap_bytes_of(processes: &[Shared<Process>]) -> usize {
    processes.iter().map(|process| size_of::<Process>() + process.borrow().space.heap_bytes()).sum()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn map(tracker: &mut Tracker, pid: u32, time: Time, path: &str) {
        let mapping = Mapping::new(0x1000..0x2000, 0, Backing::new(1, time, Path::new(path)), time);
        tracker.apply(pid, time, Change::Mapped(mapping));
    }

    #[test]
    fn a_sample_belongs_to_the_program_that_had_its_pid_at_the_time() {
        let mut tracker = Tracker::default();
        tracker.apply(1, 10, Change::Executed);
        map(&mut tracker, 1, 11, "/bin/sh");
        tracker.apply(2, 20, Change::Forked { parent: 1 });
        tracker.apply(2, 30, Change::Executed);
        map(&mut tracker, 2, 31, "/bin/ls");
        tracker.apply(2, 40, Change::ThreadExited);
        tracker.apply(2, 50, Change::Forked { parent: 1 });
        let exes = [25, 35, 45, 55].map(|time| tracker.sampled(2, time, None).borrow().exe().unwrap().to_owned());
        assert_eq!(exes, ["/bin/sh", "/bin/ls", "/bin/ls", "/bin/sh"].map(Path::new));
    }

    #[test]
    fn after_lost_records_mappings_are_used_only_if_proc_confirms_them() {
        use crate::helper::{MapsLine, Snapshot};
        for (inode, agrees) in [(11, true), (12, false)] {
            let mut tracker = Tracker::default();
            tracker.apply(1, 10, Change::Executed);
            map(&mut tracker, 1, 11, "/bin/sh");
            let process = tracker.sampled(1, 20, Some(5));
            tracker.handle_lost_records(30);
            assert!(Process::snapshot_needed(&process, 25, false).is_some());
            let path = "/bin/sh".into();
            let line = MapsLine { range: 0x1000..0x2000, is_executable: true, file_offset: 0, device: 1, inode, path };
            // More records are lost while /proc is being read.
            tracker.handle_lost_records(45);
            let snapshot = Snapshot { mappings: vec![line], ..Snapshot::default() };
            assert_eq!(process.borrow_mut().accept_snapshot(Some(snapshot), None, 40, 50), agrees);
            assert!(Process::snapshot_needed(&process, 25, false).is_none());
            assert_eq!(Process::snapshot_needed(&process, 42, false).is_some(), agrees);
            assert_eq!(process.borrow().space.find(0x1800, 25).is_some(), agrees);
        }
    }

    #[test]
    fn after_lost_records_a_snapshot_may_show_a_new_name_but_not_a_new_program() {
        use crate::helper::{MapsLine, Snapshot};
        for (text, is_accepted) in [(0x1000..0x2000, true), (0x5000..0x6000, false)] {
            let mut tracker = Tracker::default();
            tracker.apply(1, 10, Change::Executed);
            map(&mut tracker, 1, 11, "/bin/sh");
            let process = tracker.sampled(1, 20, Some(5));
            tracker.handle_lost_records(30);
            let (range, path) = (text.clone(), "/bin/sh".into());
            let exe = Some(MapsLine { range, is_executable: true, file_offset: 0, device: 1, inode: 11, path });
            let snapshot = Snapshot { comm: b"renamed".into(), text, exe, ..Snapshot::default() };
            assert_eq!(process.borrow_mut().accept_snapshot(Some(snapshot), Some(b"sh"), 40, 50), is_accepted);
        }
    }

    #[test]
    fn a_missed_exec_leaves_nothing_of_the_old_program() {
        let mut tracker = Tracker::default();
        tracker.apply(1, 10, Change::Executed);
        map(&mut tracker, 1, 11, "/bin/sh");
        assert!(tracker.sampled(1, 20, Some(5)).borrow().space.find(0x1800, 20).is_some());
        assert!(tracker.sampled(1, 30, Some(7)).borrow().space.find(0x1800, 30).is_none());
    }
}
