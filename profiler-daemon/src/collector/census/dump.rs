//! One stack for each thread of a process. That of a thread which is running comes from a sample.

use std::{collections::BTreeMap, rc::Rc};

use profiler_common::{
    listing::ListedThread,
    record::{Header, KIND_EVENT, KIND_SLEEPING, KIND_UNINTERRUPTIBLE},
};

use super::work::frames_in;
use crate::{
    clock::Time,
    collector::stacks::{Frames, KeptSample, Resolved, Stack, StackTable},
    profile::Labels,
    runtimes::go,
    sampler::Thread,
    symbols::{File, SymbolCache},
};

/// The labels of a dump's samples. Each has a state, and either a thread's ID or some goroutines' IDs.
pub const STATE_LABEL: &str = "status";
pub const THREAD_LABEL: &str = "tid";
pub const GOROUTINES_LABEL: &str = "goroutines";

/// How long to try after the last thread was done. A thread that wakes all the time may never be caught.
const PATIENCE_NANOS: u64 = 2_000_000_000;
/// A running thread's first samples lack an interpreter's frames. After this long, it has none.
const SETTLING_NANOS: u64 = 1_000_000_000;

pub struct Dump {
    pub pid: u32,
    /// Those of the first listing, by their IDs.
    threads: BTreeMap<u32, DumpedThread>,
    /// Each with the number of goroutines that it stands for.
    goroutines: Vec<(KeptSample, u64)>,
    /// 0 before the first listing.
    last_progress: Time,
}

struct DumpedThread {
    header: Header,
    state: &'static str,
    sample: Option<KeptSample>,
    first_sampled: Option<Time>,
    is_done: bool,
}

impl Dump {
    pub fn new(pid: u32) -> Self {
        Self { pid, threads: BTreeMap::new(), goroutines: Vec::new(), last_progress: 0 }
    }

    /// Leaves those of `threads` whose stacks are to be read.
    pub fn take_listing(&mut self, threads: &mut Vec<Thread>, now: Time) {
        threads.retain(|thread| thread.listed.header.pid == self.pid);
        if self.last_progress == 0 {
            let new = |it: &ListedThread| DumpedThread {
                header: it.header,
                state: state_of(it),
                sample: None,
                first_sampled: None,
                is_done: false,
            };
            self.threads.extend(threads.iter().map(|thread| (thread.listed.tid, new(&thread.listed))));
            self.last_progress = now;
        }
        let listed: foldhash::HashSet<u32> = threads.iter().map(|thread| thread.listed.tid).collect();
        self.threads.retain(|tid, thread| thread.sample.is_some() || listed.contains(tid));
        threads.retain(|thread| thread.listed.header.kind != KIND_EVENT && self.wants(thread.listed.tid));
    }

    pub fn wants(&self, tid: u32) -> bool {
        self.threads.get(&tid).is_some_and(|thread| !thread.is_done)
    }

    pub fn add_blocked(&mut self, listed: &ListedThread, sample: KeptSample, now: Time) {
        if let Some(thread) = self.threads.get_mut(&listed.tid) {
            (thread.state, thread.sample, thread.is_done, self.last_progress) =
                (state_of(listed), Some(sample), true, now);
        }
    }

    /// `is_whole` says whether no later sample could have more frames.
    pub fn add_running(&mut self, tid: u32, sample: KeptSample, is_whole: bool) {
        let (Some(thread), time) = (self.threads.get_mut(&tid), sample.header.time) else { return };
        thread.is_done = is_whole || time >= *thread.first_sampled.get_or_insert(time) + SETTLING_NANOS;
        (thread.state, thread.sample) = ("running", Some(sample));
        self.last_progress = if thread.is_done { time } else { self.last_progress };
    }

    pub fn add_goroutines(
        &mut self,
        file: &Rc<File>,
        groups: Vec<go::Goroutines>,
        table: &mut StackTable,
        symbols: &mut SymbolCache,
    ) {
        for go::Goroutines { state, stack, count, first_ids } in groups {
            let ids: Vec<_> = first_ids.iter().map(u64::to_string).collect();
            let labels =
                Rc::new(vec![(GOROUTINES_LABEL.into(), ids.join(", ").into()), (STATE_LABEL.into(), state.into())]);
            let frames =
                Frames { kernel: &[], user: &frames_in(file, &stack), is_truncated: stack.is_truncated, time: 0 };
            let (stack, _) = table.add(Stack::Frames(frames), symbols, usize::MAX, 0);
            self.goroutines.push((
                KeptSample { header: Header::default(), process_id: 0, labels, thread_name: None, stack },
                count,
            ));
        }
    }

    pub fn is_complete(&self, now: Time) -> bool {
        self.last_progress != 0
            && (self.threads.values().all(|thread| thread.is_done) || now >= self.last_progress + PATIENCE_NANOS)
    }

    /// Hands over each stack, with the number of threads or goroutines that it stands for.
    pub fn snapshot(&self, table: &StackTable, mut take: impl FnMut(&Resolved, u64)) {
        for (tid, thread) in &self.threads {
            let labels: Labels =
                vec![(STATE_LABEL.into(), thread.state.into()), (THREAD_LABEL.into(), tid.to_string().into())];
            let kept = thread.sample.as_ref().map(|sample| sample.resolved(table));
            let no_frames = Stack::Frames(Frames { kernel: &[], user: &[], is_truncated: true, time: 0 });
            let (thread_name, stack) = kept.map_or((None, no_frames), |kept| (kept.thread_name, kept.stack));
            let header = &Header { kind: KIND_EVENT, ..thread.header };
            take(&Resolved { header, process_id: 0, labels: &Rc::new(labels), thread_name, request: None, stack }, 1);
        }
        self.goroutines.iter().for_each(|(sample, count)| take(&sample.resolved(table), *count));
    }
}

fn state_of(thread: &ListedThread) -> &'static str {
    match thread.header.kind {
        KIND_EVENT => "running",
        _ if thread.is_stopped != 0 => "stopped",
        KIND_SLEEPING => "sleeping",
        KIND_UNINTERRUPTIBLE => "uninterruptible",
        _ => "runnable",
    }
}
