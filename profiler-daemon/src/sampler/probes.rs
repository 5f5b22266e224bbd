//! Places probes on the allocators of chosen processes, and takes them off.
//!
//! The kernel takes tens of milliseconds to remove a probe, and reads the file to place one. So a thread does both.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::PathBuf,
    sync::mpsc::{self, Sender},
    thread::JoinHandle,
};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

use super::{perf, programs::Programs};
use crate::{
    binary::allocators::{ProbePoint, Role},
    helper::{Locator, Stamp},
};

const PROGRAMS: [(Role, &str); 8] = [
    (Role::Return, "on_return"),
    (Role::ReturnByFilling, "on_return_by_filling"),
    (Role::Free, "on_free"),
    (Role::Realloc, "on_realloc"),
    (Role::Malloc, "on_malloc"),
    (Role::Calloc, "on_calloc"),
    (Role::Memalign, "on_memalign"),
    (Role::PosixMemalign, "on_posix_memalign"),
];

/// An allocator in one process.
pub struct Allocator {
    /// Its first PID is the process's.
    pub locator: Locator,
    /// The version of the file in which `points` were found.
    pub stamp: Stamp,
    pub points: Vec<ProbePoint>,
}

enum Task {
    Place(Allocator),
    Report(Sender<()>),
}

pub struct HeapProbes {
    tasks: Option<Sender<Task>>,
    thread: Option<JoinHandle<()>>,
}

impl HeapProbes {
    pub(super) fn load(programs: &mut Programs) -> Result<Self> {
        let event_type = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type");
        let event_type = event_type.ok().and_then(|text| text.trim().parse().ok());
        let event_type = event_type.context("probes on allocators need a kernel with CONFIG_UPROBE_EVENTS")?;
        let load = |(role, name)| Ok((role, programs.descriptor_of(name, "the program for allocators")?));
        let programs = PROGRAMS.into_iter().map(load).collect::<Result<_>>()?;
        let mut placed = Placed { event_type, programs, probes: Vec::new() };
        let (tasks, received) = mpsc::channel();
        let work = move || {
            received.iter().for_each(|task| placed.carry_out(task));
            close_all(placed.probes);
        };
        let thread = std::thread::Builder::new().name("probes".into()).spawn(work).context("cannot start a thread")?;
        Ok(Self { tasks: Some(tasks), thread: Some(thread) })
    }

    pub fn place(&self, allocator: Allocator) {
        self.send(Task::Place(allocator));
    }

    /// Waits until all that has been asked for is done.
    pub fn wait(&self) {
        let (sender, done) = mpsc::channel();
        self.send(Task::Report(sender));
        let _ = done.recv();
    }

    /// Starts to remove all probes, and places no more. Returns whether this is the first call.
    pub fn take_off(&mut self) -> bool {
        self.tasks.take().is_some()
    }

    fn send(&self, task: Task) {
        if let Some(tasks) = &self.tasks {
            let _ = tasks.send(task);
        }
    }
}

impl Drop for HeapProbes {
    fn drop(&mut self) {
        self.take_off();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Placed {
    event_type: u32,
    /// In the order in which their probes are placed, so that no block is sampled whose release could be missed.
    programs: Vec<(Role, OwnedFd)>,
    /// Those of processes that have exited stay too, since removing one holds up placing another.
    probes: Vec<File>,
}

impl Placed {
    fn carry_out(&mut self, task: Task) {
        match task {
            Task::Place(allocator) => match self.place(&allocator) {
                Err(error) if ![Some(libc::ESRCH), Some(libc::ENOENT)].contains(&error.raw_os_error()) => {
                    tracing::warn!("cannot place probes on the allocator in {:?}: {error}", allocator.locator.path);
                }
                _ => {}
            },
            Task::Report(done) => drop(done.send(())),
        }
    }

    /// Places all of the allocator's probes, or none.
    fn place(&mut self, allocator: &Allocator) -> io::Result<()> {
        let Allocator { locator, stamp, points } = allocator;
        let pid = locator.pids.first().copied().unwrap_or_default();
        let mapped = format!("/proc/{pid}/map_files/{:x}-{:x}", locator.range.start, locator.range.end);
        let mut by_path = std::ffi::OsString::from(format!("/proc/{pid}/root"));
        by_path.push(&locator.path);
        // A probe in the middle of another version's instruction would corrupt the process.
        let open = |path: PathBuf| {
            let file = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?);
            (Stamp::of(&file).ok()? == *stamp).then_some(file)
        };
        let file = [mapped.into(), by_path.into()].into_iter().find_map(open).ok_or(rustix::io::Errno::NOENT)?;
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let mut probes = Vec::new();
        for (role, program) in &self.programs {
            for point in points.iter().filter(|point| point.role == *role) {
                probes.push(perf::attach_uprobe(program.as_fd(), self.event_type, &path, point.file_offset, pid)?);
            }
        }
        self.probes.extend(probes);
        Ok(())
    }
}

/// Each close waits for a grace period of the kernel's, and some of the waits can overlap.
fn close_all(mut probes: Vec<File>) {
    const MAX_THREADS: usize = 128;
    let share = probes.len().div_ceil(MAX_THREADS);
    std::thread::scope(|scope| {
        while !probes.is_empty() {
            let own = probes.split_off(probes.len().saturating_sub(share));
            // If the thread cannot be started, they are closed here.
            let _ = std::thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, || drop(own));
        }
    });
}
