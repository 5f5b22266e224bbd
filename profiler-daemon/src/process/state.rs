//! A process: one program under one PID, from its fork or exec until the next exec or its exit.

use std::{
    path::Path,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use smallvec::SmallVec;

use super::{
    Shared,
    mapping::{AddressSpace, Backing, Mapping, without_deleted_mark},
    program_name::ProgramName,
};
use crate::{
    clock::Time,
    helper::{MapsLine, Request, Snapshot},
};

const MAX_ANCESTORS: usize = 4;
/// The minimum time between two reads of /proc for a process whose stacks have addresses in no known mapping.
const SNAPSHOT_INTERVAL_NANOS: u64 = 10_000_000_000;
/// The same, for a process that lost mappings to the limit on their number. /proc is likely to have the missing ones.
const PARTIAL_INTERVAL_NANOS: u64 = 1_000_000_000;
/// The same, for a process whose mappings are not yet known.
const RETRY_INTERVAL_NANOS: u64 = 200_000_000;
/// Adding a mapping takes time in proportion to the number of existing ones, so work is counted in existing mappings.
/// This much takes a few milliseconds.
const MAX_MAPPING_WORK_PER_SECOND: usize = 4_000_000;

pub struct Process {
    /// Unlike the PID, this is never reused.
    pub id: u64,
    pub pid: u32,
    /// The PIDs of its ancestors, parent first.
    pub ancestors: SmallVec<[u32; MAX_ANCESTORS]>,
    /// The start time of each ancestor that it inherited code from, as far as we saw the forks.
    pub ancestor_start_times: SmallVec<[Time; MAX_ANCESTORS]>,
    /// Whether we saw the exec that started it. If so, it inherited no code.
    pub started_by_exec: bool,
    pub(super) since: Time,
    pub(super) until: Option<Time>,
    /// The key of its table in the kernel. Its first sample with a user stack provides it.
    pub image_key: Option<u64>,
    pub space: AddressSpace,
    pub is_kernel_thread: bool,
    exe: Option<Rc<Backing>>,
    pub(super) name: ProgramName,
    /// Whether we have seen all of its mappings, in records or in /proc.
    is_known: bool,
    /// Its parent, if the parent's mappings were not known at the fork. If the child exits before its /proc is read,
    /// the parent's /proc can still supply the inherited mappings.
    unknown_parent: Option<Shared<Self>>,
    next_snapshot: Time,
    pub(super) may_have_exited: bool,
    /// The last time at which one of its records may have been missed.
    pub(super) records_missed_at: Time,
    /// When we requested the last /proc snapshot that agreed with its mappings.
    verified_at: Time,
    /// The current second of the clock, and the work spent on its new mappings during that second.
    mapping_work: (u64, usize),
}

impl Process {
    pub(super) fn unknown(pid: u32, since: Time) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        // PID 0 is the idle task, which is sampled while it handles interrupts.
        let is_idle_task = pid == 0;
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            pid,
            ancestors: SmallVec::new(),
            ancestor_start_times: SmallVec::new(),
            started_by_exec: false,
            since,
            until: None,
            image_key: None,
            space: AddressSpace::default(),
            is_kernel_thread: is_idle_task,
            exe: None,
            name: ProgramName::default(),
            is_known: is_idle_task,
            unknown_parent: None,
            next_snapshot: 0,
            // We may have missed its exit record.
            may_have_exited: true,
            records_missed_at: 0,
            verified_at: 0,
            mapping_work: (0, 0),
        }
    }

    pub(super) fn forked(pid: u32, time: Time, shared_parent: &Shared<Self>) -> Self {
        let parent = shared_parent.borrow();
        // A parent outside our PID namespace is reported as PID 0, and we know nothing about it.
        let is_known = parent.is_known && parent.pid != 0;
        let oldest_unknown = || parent.unknown_parent.clone().unwrap_or_else(|| shared_parent.clone());
        Self {
            ancestors: [parent.pid].iter().chain(&parent.ancestors).copied().take(MAX_ANCESTORS).collect(),
            ancestor_start_times: [parent.since]
                .iter()
                .chain(&parent.ancestor_start_times)
                .copied()
                .take(MAX_ANCESTORS)
                .collect(),
            space: parent.space.inherit(),
            is_kernel_thread: is_known && parent.is_kernel_thread,
            exe: parent.exe.clone(),
            name: parent.name.inherited(),
            is_known,
            unknown_parent: (!parent.is_known).then(oldest_unknown),
            records_missed_at: if parent.has_unverified_mappings(time) { time } else { 0 },
            may_have_exited: false,
            ..Self::unknown(pid, time)
        }
    }

    pub(super) fn executed(&self, time: Time) -> Self {
        Self {
            ancestors: self.ancestors.clone(),
            started_by_exec: true,
            name: ProgramName::after_exec(),
            is_known: true,
            may_have_exited: false,
            ..Self::unknown(self.pid, time)
        }
    }

    /// Marks it as ended. Returns the key of its table in the kernel.
    pub(super) fn end(&mut self, time: Time) -> Option<u64> {
        self.until.get_or_insert(time);
        self.image_key
    }

    /// Its start and end times. The start is 0 if we did not see it start.
    pub fn lifetime(&self) -> (Time, Option<Time>) {
        (self.since, self.until)
    }

    pub fn has_ended(&self) -> bool {
        self.until.is_some()
    }

    /// Exit records are per thread, and the main thread may exit first. So this asks the kernel whether the PID exists.
    pub(super) fn has_exited(&self) -> bool {
        self.may_have_exited && has_exited(self.pid)
    }

    pub fn exe(&self) -> Option<&Path> {
        match &**self.exe.as_ref()? {
            Backing::File { path, .. } => Some(path),
            _ => None,
        }
    }

    pub fn is_exe(&self, mapping: &Mapping) -> bool {
        self.exe.as_ref() == Some(&mapping.backing)
    }

    /// Adds a mapping. Returns whether it changes the meaning of an address that was already mapped.
    pub(super) fn map(&mut self, mapping: Mapping) -> bool {
        let second = mapping.since / 1_000_000_000;
        self.mapping_work =
            (second, if self.mapping_work.0 == second { self.mapping_work.1 } else { 0 } + self.space.current().len());
        if self.mapping_work.1 > MAX_MAPPING_WORK_PER_SECOND {
            self.records_missed_at = mapping.since;
            return false;
        }
        if self.is_known && self.exe.is_none() && matches!(*mapping.backing, Backing::File { .. }) {
            self.exe = Some(mapping.backing.clone());
            mapping.pin();
        }
        // A program cannot unload itself. An anonymous mapping over its own code is that same code, moved to huge
        // pages.
        let old = self.space.at(mapping.range.start);
        if *mapping.backing == Backing::Anonymous
            && old.is_some_and(|old| self.is_exe(old) && mapping.range.end <= old.range.end)
        {
            return false;
        }
        self.space.insert(mapping)
    }

    /// Whether a sample at `time` may refer to mappings whose records we missed, and /proc has not been checked since.
    pub fn has_unverified_mappings(&self, time: Time) -> bool {
        self.verified_at < self.records_missed_at.min(time)
    }

    /// The process whose /proc should be read before a sample at `time` is resolved, if any. That is this process, or
    /// its unknown parent if reading this one has failed. `has_gap` means that the sample has an address in no known
    /// mapping, as happens after `mremap`.
    pub fn snapshot_needed(this: &Shared<Self>, time: Time, has_gap: bool) -> Option<Shared<Self>> {
        let mut process = this.borrow_mut();
        let is_due = |process: &Self| !process.has_ended() && time >= process.next_snapshot;
        if let Some(parent) = process.unknown_parent.take_if(|parent| parent.borrow().is_known) {
            process.inherit_from(&parent.borrow());
        }
        if process.has_unverified_mappings(time) {
            return Some(this.clone());
        }
        if process.is_known && !has_gap {
            return None;
        }
        if is_due(&process) {
            return Some(this.clone());
        }
        process.unknown_parent.clone().filter(|parent| is_due(&parent.borrow()))
    }

    pub fn snapshot_request(&self) -> Request {
        Request::Snapshot { pid: self.pid, wanted: self.space.missed() }
    }

    fn inherit_from(&mut self, parent: &Self) {
        self.space.fill_in(parent.space.current().iter().filter(|mapping| mapping.since <= self.since), self.since);
        (self.exe, self.is_kernel_thread, self.is_known) = (parent.exe.clone(), parent.is_kernel_thread, true);
    }

    /// Applies a /proc snapshot that was requested at `requested_at`, unless it shows another program. All records up
    /// to `now` must have been applied. Returns false if records were missed and the snapshot does not confirm the
    /// known mappings.
    pub fn accept_snapshot(
        &mut self,
        snapshot: Option<Snapshot>,
        expected_comm: Option<&[u8]>,
        requested_at: Time,
        now: Time,
    ) -> bool {
        // /proc gives kernel workers longer names than samples have.
        let is_same_program = |found: &Snapshot| {
            found.is_kernel_thread || expected_comm.is_none_or(|comm| comm == found.comm) || self.has_text_of(found)
        };
        let snapshot = snapshot.filter(|snapshot| is_same_program(snapshot) && !self.has_ended());
        if self.has_unverified_mappings(Time::MAX)
            && !snapshot.as_ref().is_some_and(|snapshot| self.agrees_with(snapshot, requested_at))
        {
            self.forget(now);
            return false;
        }
        if let Some(snapshot) = snapshot {
            self.fill_from_snapshot(&snapshot, now);
            self.verified_at = requested_at;
        }
        let known_interval = if self.space.is_partial() { PARTIAL_INTERVAL_NANOS } else { SNAPSHOT_INTERVAL_NANOS };
        self.next_snapshot = now + if self.is_known { known_interval } else { RETRY_INTERVAL_NANOS };
        true
    }

    /// Whether the snapshot has the same program at the same address. That is so if the process only changed its name.
    fn has_text_of(&self, snapshot: &Snapshot) -> bool {
        let known = self.space.at(snapshot.text.start).filter(|known| self.is_exe(known));
        known.zip(snapshot.exe.as_ref()).is_some_and(|(known, exe)| *known.backing == backing(exe))
    }

    fn agrees_with(&self, snapshot: &Snapshot, requested_at: Time) -> bool {
        snapshot.mappings.iter().all(|line| {
            let found = Mapping::new(line.range.clone(), line.file_offset, backing(line), 0);
            let is_same_mapping = |known: &Mapping| match (&*known.backing, &*found.backing) {
                (Backing::File { device, inode, .. }, Backing::File { .. }) => {
                    (*device, *inode, known.to_offset) == (line.device, line.inode, found.to_offset)
                }
                (_, Backing::Anonymous) if self.is_exe(known) => true,
                (known, found) => known == found,
            };
            self.space.overlapping(&line.range).iter().all(|known| known.since > requested_at || is_same_mapping(known))
        })
    }

    /// Marks it as ended and drops its mappings, so that its queued samples get no names. Returns the key of its table.
    pub(super) fn forget(&mut self, time: Time) -> Option<u64> {
        (self.space, self.records_missed_at, self.unknown_parent) = (AddressSpace::default(), 0, None);
        self.end(time)
    }

    /// Stops reading its /proc for a minute, because the last read crashed or stalled a helper.
    pub fn postpone_snapshots(&mut self, now: Time) {
        self.next_snapshot = now + 6 * SNAPSHOT_INTERVAL_NANOS;
    }

    fn fill_from_snapshot(&mut self, snapshot: &Snapshot, now: Time) {
        self.exe = self.exe.take().or(snapshot.exe.as_ref().map(backing).map(Rc::new));
        let mut mappings = Vec::new();
        for line in &snapshot.mappings {
            let mut mapping = Mapping::new(line.range.clone(), line.file_offset, backing(line), 0);
            let is_in_text = line.range.start < snapshot.text.end && snapshot.text.start < line.range.end;
            if let Some(exe) = self.exe.as_ref().filter(|_| is_in_text && *mapping.backing == Backing::Anonymous) {
                (mapping.backing, mapping.to_offset, mapping.is_moved_text) =
                    (exe.clone(), snapshot.text.start.wrapping_neg(), true);
            }
            if is_in_text {
                mapping.pin();
            }
            mappings.push(mapping);
        }
        if snapshot.is_partial {
            self.space.expect_partial(&mappings);
        }
        self.space.fill_in(&mappings, now);
        if self.ancestors.is_empty() {
            self.ancestors.push(snapshot.parent);
        }
        (self.is_kernel_thread, self.is_known, self.unknown_parent) = (snapshot.is_kernel_thread, true, None);
    }
}

/// Whether no process has this PID.
pub fn has_exited(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

fn backing(line: &MapsLine) -> Backing {
    Backing::new(line.device, line.inode, without_deleted_mark(Path::new(&line.path)))
}
