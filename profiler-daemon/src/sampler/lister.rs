//! Has the kernel list the processes and threads in scope.

use std::{
    io::{self, BufReader, ErrorKind, Read},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use profiler_common::{config::control, listing::ListedThread};

use super::{bpf_calls, mapped::Mapped, programs::Programs};
use crate::clock::Time;

/// Of the threads whose stacks are to be read, a listing returns no more. The rest come in later ones.
const MAX_NEW_THREADS: usize = 8192;

/// What a listing is to hold.
#[derive(Clone, Copy, Default)]
pub struct ListingRequest {
    /// From [`profiler_common::listing`].
    pub flags: u64,
    pub waits_before: Time,
}

#[derive(Default)]
pub struct Listing {
    pub processes: Vec<profiler_common::record::Header>,
    pub threads: Vec<Thread>,
    /// The kernel's IDs of the threads whose waits are kept.
    pub kept_waits: Vec<u32>,
}

pub struct Thread {
    pub listed: ListedThread,
    pub kernel_frames: Vec<u64>,
}

pub struct Lister {
    link: OwnedFd,
    keep_wait: OwnedFd,
    control: Arc<Mapped>,
}

impl Lister {
    pub(super) fn load(programs: &mut Programs, control: Arc<Mapped>) -> Result<Self> {
        let iterator = programs.load_task_iterator("list_tasks")?;
        let link = bpf_calls::link_iterator(iterator.as_fd()).context("cannot attach the task iterator")?;
        Ok(Self { link, keep_wait: programs.descriptor_of("keep_wait", "the program that checks a wait")?, control })
    }

    pub fn list(&self, request: ListingRequest) -> io::Result<Listing> {
        self.control.set(control::LISTING, request.flags);
        self.control.set(control::WAITS_BEFORE, request.waits_before);
        let mut entries = BufReader::with_capacity(32 << 10, Retrying(bpf_calls::iterate(self.link.as_fd())?));
        let (mut listing, mut listed) = (Listing::default(), ListedThread::zeroed());
        loop {
            match entries.read_exact(bytemuck::bytes_of_mut(&mut listed)) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                other => other?,
            }
            let mut kernel_frames = vec![0; listed.header.kernel_frames.into()];
            entries.read_exact(bytemuck::cast_slice_mut(&mut kernel_frames))?;
            if listed.header.kind == profiler_common::record::KIND_PROCESS {
                listing.processes.push(listed.header);
            } else if listed.is_kept != 0 {
                listing.kept_waits.push(listed.kernel_tid);
            } else if listing.threads.len() < MAX_NEW_THREADS {
                listing.threads.push(Thread { listed, kernel_frames });
            }
        }
        listing.processes.sort_unstable_by_key(|process| process.pid);
        listing.processes.dedup_by_key(|process| process.pid);
        Ok(listing)
    }

    /// Whether `thread` has not run since it was listed. If so, the end of its wait comes without a user stack.
    pub fn keep_wait(&self, thread: &ListedThread) -> bool {
        let arguments = [thread.task, thread.kernel_tid.into(), thread.switches];
        bpf_calls::run(self.keep_wait.as_fd(), arguments).is_ok_and(|result| result == 1)
    }
}

/// The kernel gives up a read after a million tasks without output, and expects another.
struct Retrying(std::fs::File);

impl Read for Retrying {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::Interrupted.into(),
            _ => error,
        })
    }
}
