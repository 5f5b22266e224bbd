//! Finds out what no sample tells: what each process holds now, and where each blocked thread is.
//!
//! It starts from the kernel's listing of the processes and threads in scope. Each entry goes through the resolver as
//! a record of its own, for its labels and its stack, and leads to requests for the helpers.

mod dump;
mod go_heaps;
mod processes;
mod schedule;
mod threads;
mod waits;
mod work;

use std::{rc::Rc, time::Duration};

use profiler_common::{listing, listing::ListedThread, record::Header, unwind::End};

use self::{
    dump::Dump,
    go_heaps::{GoHeaps, WatchChange},
    processes::{GoQuestion, Processes},
    schedule::{Occasion, Schedule},
    threads::Threads,
    waits::KeptWaits,
    work::{Finding, Inbox, ThreadRead},
};
pub use self::{
    dump::{GOROUTINES_LABEL, STATE_LABEL, THREAD_LABEL},
    work::{Listed, Resolution},
};
use super::{
    holdings::Holdings,
    metrics::Metrics,
    options::Options,
    resolver::Need,
    rounds::Rounds,
    stacks::{KeptSample, StackTable},
};
use crate::{
    clock::{self, Time},
    runtimes::HelperCall,
    sampler::{Allocator, Listing, ListingRequest, RawSample},
    symbols::SymbolCache,
};

/// A wait that is younger at a window's end is left to be counted when it ends.
const YOUNGEST_WAIT: Duration = Duration::from_millis(10);
/// How many stacks are read for one listing. The longest waits come first.
const MAX_READS_FOR_WINDOW: usize = 1024;
const MAX_READS_FOR_INTERVAL: usize = 64;

pub struct Census {
    wanted: Wanted,
    is_paused: bool,
    schedule: Schedule,
    inbox: Inbox,
    processes: Processes,
    go_heaps: GoHeaps,
    threads: Threads,
    /// The threads whose stacks have been read, until the kernel confirms that they have not run.
    unconfirmed: Vec<(Rc<ThreadRead>, KeptSample, End)>,
    stacks: StackTable,
    limit_bytes: usize,
    waits: KeptWaits,
    dump: Option<Dump>,
    /// Those that have been found, and have yet to get their probes.
    allocators: Vec<Allocator>,
    metrics: Metrics,
}

#[derive(Clone, Copy)]
struct Wanted {
    waits: bool,
    resident: bool,
    heap: bool,
    allocators: bool,
    is_recording: bool,
}

/// A listing that is due.
pub struct Due {
    pub request: ListingRequest,
    occasion: Occasion,
    time: Time,
}

impl Census {
    /// The kept stacks may take `limit_bytes`.
    pub fn new(options: &Options, limit_bytes: usize, metrics: Metrics) -> Self {
        let Options { off_cpu: waits, resident, heap, .. } = *options;
        let (allocators, is_recording) = (options.heap_probes.is_some(), options.interval.is_none());
        let (schedule, inbox, processes, threads, unconfirmed, stacks, kept_waits, found) = Default::default();
        Self {
            wanted: Wanted { waits, resident, heap, allocators, is_recording },
            is_paused: options.paused,
            schedule,
            inbox,
            processes,
            go_heaps: GoHeaps::default(),
            threads,
            unconfirmed,
            stacks,
            limit_bytes,
            waits: kept_waits,
            dump: options.dumped_pid.map(Dump::new),
            allocators: found,
            metrics,
        }
    }

    /// For a kernel that cannot list its threads.
    pub fn give_up_waits(&mut self) {
        self.wanted.waits = false;
    }

    /// For a command that has yet to start. All that would be listed is our own code, waiting to run it.
    pub fn skip_first_listing(&mut self, now: Time) {
        self.schedule.begin(Occasion::Start, now);
    }

    pub fn is_on(&self) -> bool {
        !self.is_paused && (self.wanted.waits || self.wanted.resident || self.wanted.heap || self.dump.is_some())
    }

    /// While it is paused, no wait is followed.
    pub fn set_paused(&mut self, is_paused: bool, now: Time, rounds: &mut Rounds, symbols: &mut SymbolCache) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.waits.count_until(now, &self.stacks, rounds, symbols);
            self.waits.clear();
            self.schedule.restart();
        }
    }

    /// An interpreter clears its threads' frames before it exits, so their waits have to be read earlier. In a
    /// recording the same goes for whatever a process has at its exit.
    fn interval(&self, has_interpreters: bool) -> Option<Duration> {
        let Wanted { waits, heap, is_recording, .. } = self.wanted;
        let milliseconds = match () {
            () if self.dump.is_some() => 5,
            () if is_recording && heap => 20,
            () if is_recording && waits => 100,
            () if is_recording => 500,
            () if waits && has_interpreters => 1000,
            () => return None,
        };
        self.is_on().then_some(Duration::from_millis(milliseconds))
    }

    pub fn next_due(&self, has_interpreters: bool) -> Option<Time> {
        self.schedule.next(self.interval(has_interpreters))
    }

    /// `ended` is the latest end of a window that has passed.
    pub fn due(&self, now: Time, ended: Option<Time>, has_interpreters: bool) -> Option<Due> {
        let interval = self.interval(has_interpreters);
        let occasion =
            self.schedule.due(now, ended.filter(|_| self.dump.is_none()), interval).filter(|_| self.is_on())?;
        let Wanted { waits, resident, heap, is_recording, .. } = self.wanted;
        let has_processes = match self.dump {
            Some(_) => occasion == Occasion::Start,
            None => (resident || heap) && (is_recording || occasion != Occasion::Interval),
        };
        let flags = [
            (has_processes, listing::PROCESSES),
            (waits, listing::WAITS),
            (occasion == Occasion::Start, listing::RESTART_WAITS),
            (self.dump.is_some(), listing::THREADS),
        ];
        let waits_before = match occasion {
            Occasion::Start => Time::MAX,
            Occasion::WindowEnd => now.saturating_sub(clock::nanos(YOUNGEST_WAIT)),
            Occasion::Interval => now.saturating_sub(clock::nanos(interval.unwrap_or_default()) / 2),
        };
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum();
        Some(Due { request: ListingRequest { flags, waits_before }, occasion, time: now })
    }

    /// Returns a request for a helper, if there is one to make.
    pub fn take_listing(&mut self, due: Due, listing: Listing, holdings: &mut Holdings) -> Option<HelperCall> {
        let (Listing { mut processes, mut threads, kept_waits }, Due { request, occasion, time }) = (listing, due);
        let ticket = self.schedule.begin(occasion, time);
        self.waits.confirm(&kept_waits);
        let mut max_reads = if occasion == Occasion::Interval { MAX_READS_FOR_INTERVAL } else { MAX_READS_FOR_WINDOW };
        if let Some(dump) = &mut self.dump {
            dump.take_listing(&mut threads, time);
            processes.retain(|process| process.pid == dump.pid);
            max_reads = usize::MAX;
        }
        let needs_interpreter = occasion == Occasion::Interval && !self.wanted.is_recording;
        let read = |thread| ThreadRead { thread, needs_interpreter, _ticket: ticket.clone() };
        self.threads.enqueue(threads.into_iter().map(read), max_reads);
        if request.flags & listing::PROCESSES == 0 {
            return None;
        }
        holdings.note_listing(time);
        let record = |header: &Header| {
            let header = [Header { user_frames: 1, ..*header }];
            (Finding::Record(bytemuck::cast_slice(&header).to_vec(), Listed::Process(ticket.clone())), None)
        };
        self.inbox.borrow_mut().extend(processes.iter().map(record));
        self.wanted.resident.then(|| processes::ask_for_anonymous_bytes(&processes, &self.inbox, &ticket))
    }

    /// Takes what the helpers have found, and returns the records that are to be resolved next.
    pub fn next_records(&mut self, holdings: &mut Holdings, symbols: &mut SymbolCache) -> Vec<(Vec<u64>, Listed)> {
        let mut records = Vec::new();
        for (finding, _ticket) in self.inbox.take() {
            match finding {
                Finding::Record(words, listed) => records.push((words, listed)),
                Finding::AnonymousBytes(all) => {
                    all.into_iter().for_each(|(key, bytes)| holdings.set_anonymous_bytes(key, bytes))
                }
                Finding::GoHeap { image_key, file, program, heap } => {
                    let cut = self.go_heaps.take_read(image_key, file, program, &heap, holdings, symbols);
                    self.metrics.detail_dropped.of("callers").inc_by(cut);
                }
                Finding::Goroutines { file, groups } => {
                    if let Some(dump) = &mut self.dump {
                        dump.add_goroutines(&file, groups, &mut self.stacks, symbols);
                    }
                }
                Finding::Allocator(allocator) => self.allocators.push(allocator),
            }
        }
        records.extend(std::iter::from_fn(|| self.threads.start_next()));
        records
    }

    /// Goes on with a record from [`Self::next_records`], whose stack came to `end`.
    pub fn take_resolved(
        &mut self,
        mut it: Resolution,
        record: &RawSample,
        listed: &Listed,
        end: End,
    ) -> Result<(), Need> {
        match listed {
            Listed::Process(ticket) => {
                if self.wanted.heap || self.dump.is_some() {
                    let question = if self.wanted.heap { GoQuestion::Heap } else { GoQuestion::Goroutines };
                    self.processes.read_go(&mut it, question, &self.inbox, ticket)?;
                }
                if self.wanted.allocators {
                    self.processes.find_allocators(&it, &self.inbox);
                }
            }
            Listed::Thread(read, stage) if self.threads.advance(&it, record, read, *stage, &self.inbox) => {
                let (sample, is_whole) = self.stacks.keep(it.sample, it.symbols, self.limit_bytes);
                self.metrics.detail_dropped.of("callers").inc_by((!is_whole).into());
                self.unconfirmed.push((read.clone(), sample, end));
            }
            Listed::Thread(..) => {}
        }
        Ok(())
    }

    /// Keeps the stacks that have been read of those threads which `has_not_run`. Returns whether any had been read.
    pub fn confirm_threads(&mut self, now: Time, mut has_not_run: impl FnMut(&ListedThread) -> bool) -> bool {
        let had_any = !self.unconfirmed.is_empty();
        for (read, sample, end) in self.unconfirmed.drain(..) {
            match (&read.thread.listed, &mut self.dump) {
                (thread, _) if self.is_paused || !has_not_run(thread) => {}
                (thread, Some(dump)) => dump.add_blocked(thread, sample, now),
                (thread, None) => {
                    self.metrics.count_read_wait(end);
                    self.waits.add(thread.kernel_tid, sample, thread.since);
                }
            }
        }
        self.schedule.note_finished(now);
        had_any
    }

    pub fn is_dumping(&self) -> bool {
        self.dump.is_some()
    }

    /// Takes an event's sample while a dump is made.
    pub fn take_running(&mut self, it: Resolution, end: End) {
        let (header, tid) = (it.sample.header, it.sample.header.detail as u32);
        let Some(dump) = self.dump.as_mut().filter(|dump| dump.wants(tid)) else { return };
        let chain_walkers = it.resolver.runtimes().chain_walkers(&it.table.process.borrow());
        let is_whole = end == End::Complete && chain_walkers.0 & !header.walkers.0 == 0;
        dump.add_running(tid, self.stacks.keep(it.sample, it.symbols, usize::MAX).0, is_whole);
    }

    pub fn is_dump_complete(&self, now: Time) -> bool {
        self.schedule.is_idle() && self.dump.as_ref().is_some_and(|dump| dump.is_complete(now))
    }

    pub fn end_wait(&mut self, ending: &RawSample, rounds: &mut Rounds, symbols: &mut SymbolCache) {
        self.metrics.count_sample(End::Complete);
        self.waits.end(ending, &self.stacks, rounds, symbols);
    }

    /// Whether a window that ends at `end` need not wait any longer.
    pub fn is_complete(&self, end: Time) -> bool {
        !self.is_on() || self.dump.is_some() || self.schedule.is_complete(end)
    }

    /// Adds to the windows that are about to be closed at `end`.
    pub fn add_to_windows(&mut self, end: Time, rounds: &mut Rounds, symbols: &mut SymbolCache) {
        self.waits.count_until(end, &self.stacks, rounds, symbols);
        if let Some(dump) = &self.dump {
            dump.snapshot(&self.stacks, |sample, count| rounds.add_at_end(end, sample, [count, count, 0, 0], symbols));
        }
    }

    /// For a file that gets its probes before the process maps it. Returns whether it is new.
    pub fn note_searched(&mut self, pid: u32, file: (u64, u64)) -> bool {
        self.processes.note_searched(pid, file)
    }

    /// Takes one of the records that the kernel has copied out of a dying process.
    pub fn take_heap_record(&mut self, record: &RawSample, holdings: &mut Holdings, symbols: &mut SymbolCache) {
        self.metrics.detail_dropped.of("callers").inc_by(self.go_heaps.take_copied(record, holdings, symbols));
    }

    pub fn take_watch_changes(&mut self) -> Vec<WatchChange> {
        self.go_heaps.take_changes()
    }

    pub fn take_allocators(&mut self) -> Vec<Allocator> {
        std::mem::take(&mut self.allocators)
    }

    /// Forgets what has not been used since the last call.
    pub fn clean(&mut self, symbols: &mut SymbolCache) {
        self.processes.clean();
        self.go_heaps.clean();
        if self.dump.is_none() {
            let unconfirmed = self.unconfirmed.iter_mut().map(|(_, sample, _)| &mut sample.stack);
            self.stacks.retain(self.waits.stack_ids().chain(unconfirmed), symbols);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.stacks.heap_bytes() + self.waits.heap_bytes()
    }
}
