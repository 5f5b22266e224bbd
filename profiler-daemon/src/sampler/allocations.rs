//! Keeps the kernel's table of sampled allocations true where the eBPF programs cannot by themselves.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use profiler_common::{
    allocation::{Allocation, page_use},
    notice::{self, Notice},
    record::Header,
};

use super::{bpf_calls, programs::Programs};
use crate::{clock::Time, process::has_exited};

/// Pages that are not in use this long after their allocation are a driver's, or were read ahead from swap.
const UNDECIDED_NANOS: u64 = 1_000_000_000;

type Words = [u64; size_of::<Allocation>() / 8];

pub struct Allocations {
    table: HashMap<MapData, u64, Words>,
    pages: Option<PagePrograms>,
    undecided: Vec<Pages>,
    missed_frees: u64,
}

struct PagePrograms {
    check: OwnedFd,
    on_free: OwnedFd,
}

#[derive(Clone, Copy)]
struct Pages {
    key: u64,
    sampled: Time,
    pid: u32,
}

impl Allocations {
    pub fn new(programs: &mut Programs, has_pages: bool) -> Result<Self> {
        let mut page_programs = || -> Result<_> {
            let mut load = |name| programs.descriptor_of(name, "the program for resident memory");
            Ok(PagePrograms { check: load("check_pages")?, on_free: load("on_page_free")? })
        };
        let pages = has_pages.then(&mut page_programs).transpose()?;
        Ok(Self { table: programs.share_map("ALLOCATIONS")?, pages, undecided: Vec::new(), missed_frees: 0 })
    }

    /// Returns a notice of release if the pages of this sample are not the process's own memory.
    pub fn check_sample(&mut self, header: &Header, now: Time) -> Option<Notice> {
        self.check(Pages { key: header.detail, sampled: header.time, pid: header.pid }, now)
    }

    /// The same for the samples that were too new.
    pub fn check_undecided(&mut self, now: Time) -> Vec<Notice> {
        std::mem::take(&mut self.undecided).into_iter().filter_map(|pages| self.check(pages, now)).collect()
    }

    /// Returns the notices that were missed, and forgets the blocks of processes that have exited.
    pub fn sweep(&mut self, now: Time) -> Vec<Notice> {
        let Some(programs) = &self.pages else {
            for block in self.entries().into_iter().filter(|block| has_exited(block.pid)) {
                // It fails only if the entry has gone.
                let _ = self.table.remove(&block.key);
            }
            return Vec::new();
        };
        let missed_frees = missed_runs(&programs.on_free);
        if std::mem::replace(&mut self.missed_frees, missed_frees) == missed_frees {
            return Vec::new();
        }
        // The samples of newer ones may not have been drained yet.
        let old = self.entries().into_iter().filter(|pages| pages.sampled + UNDECIDED_NANOS < now);
        old.filter_map(|pages| self.check(pages, now)).collect()
    }

    fn entries(&self) -> Vec<Pages> {
        let entry = |(key, words): (u64, Words)| {
            let Allocation { time, pid, .. } = bytemuck::cast(words);
            Pages { key, sampled: time, pid }
        };
        // The kernel starts again from the first key if the current one is removed meanwhile.
        let limit = aya::maps::IterableMap::map(&self.table).info().map_or(0, |info| info.max_entries());
        self.table.iter().take(2 * limit as usize).flatten().map(entry).collect()
    }

    fn check(&mut self, pages: Pages, now: Time) -> Option<Notice> {
        let is_last_check = pages.sampled + UNDECIDED_NANOS < now;
        let arguments = [pages.key, pages.sampled, is_last_check.into()];
        let outcome = bpf_calls::run(self.pages.as_ref()?.check.as_fd(), arguments).ok()?;
        self.undecided.extend((outcome == page_use::UNDECIDED).then_some(pages));
        let notice = Notice { time: now, subject: pages.sampled, pid: pages.pid, kind: notice::NOT_ANONYMOUS };
        (outcome == page_use::DROPPED).then_some(notice)
    }
}

/// Where a tracepoint's program can be preempted, the kernel skips it on that CPU until the preempted run is over.
fn missed_runs(program: &OwnedFd) -> u64 {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).unwrap_or_default();
    info.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok()).unwrap_or(0)
}
