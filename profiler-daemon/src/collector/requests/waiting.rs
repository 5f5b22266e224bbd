//! Samples that wait for a helper, within a memory limit.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};

use crate::{clock::Time, collector::census::Listed, process::Shared, sampler::RawSample, symbols::ProcTable};

/// One request, for which any number of samples may wait.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Awaited {
    Snapshot { process_id: u64 },
    ProgramName { process_id: u64 },
    File { process_id: u64, mapping_id: u64 },
    Rules { code_address: u64 },
    Memory { process_id: u64 },
}

pub struct Waiter {
    words: Box<[u64]>,
    time: Time,
    process_id: u64,
    pub table: Shared<ProcTable>,
    /// Set if it is not a sample, but follows from a listing.
    pub listed: Option<Listed>,
}

impl Waiter {
    pub fn new(words: Box<[u64]>, time: Time, table: Shared<ProcTable>) -> Self {
        let process_id = table.borrow().process.borrow().id;
        Self { words, time, process_id, table, listed: None }
    }

    pub fn sample(&self) -> Option<RawSample<'_>> {
        RawSample::parse(&self.words)
    }

    fn held(&self) -> Held {
        let copy_bytes = self.sample().and_then(|sample| sample.copy).map_or(0, |copy| size_of_val(copy.pages));
        Held { bytes: size_of::<Self>() + size_of_val(&*self.words), copy_bytes }
    }
}

/// The memory of some samples that wait.
#[derive(Clone, Copy, Default)]
struct Held {
    bytes: usize,
    /// The part of it that is copies of stacks.
    copy_bytes: usize,
}

/// The memory of the waiting samples, in total and for each process.
#[derive(Default)]
struct Accounts {
    all: Held,
    by_process: HashMap<u64, Held>,
}

impl Accounts {
    fn of(&self, process_id: u64) -> Held {
        self.by_process.get(&process_id).copied().unwrap_or_default()
    }

    fn add(&mut self, waiter: &Waiter) {
        let Held { bytes, copy_bytes } = waiter.held();
        for held in [&mut self.all, self.by_process.entry(waiter.process_id).or_default()] {
            *held = Held { bytes: held.bytes + bytes, copy_bytes: held.copy_bytes + copy_bytes };
        }
    }

    fn remove(&mut self, waiter: &Waiter) {
        let Held { bytes, copy_bytes } = waiter.held();
        let Entry::Occupied(mut own) = self.by_process.entry(waiter.process_id) else { return };
        for held in [&mut self.all, own.get_mut()] {
            *held = Held { bytes: held.bytes - bytes, copy_bytes: held.copy_bytes - copy_bytes };
        }
        if own.get().bytes == 0 {
            own.remove();
        }
    }
}

#[derive(Default)]
pub struct Waiting {
    by_request: HashMap<Awaited, Vec<Waiter>>,
    accounts: Accounts,
}

impl Waiting {
    pub fn bytes(&self) -> usize {
        self.accounts.all.bytes
    }

    /// Copies may not fill the whole limit, since the rest of it holds many samples without one.
    pub fn has_space_for_copy(&self, process_id: u64, bytes: usize, limit_bytes: usize) -> bool {
        let eighths = if self.accounts.of(process_id).bytes < limit_bytes / 6 { 6 } else { 5 };
        self.bytes() + bytes <= limit_bytes / 8 * eighths
    }

    /// Whether a sample without a copy may wait, and how many copies were dropped for it. Only a process that
    /// holds little may use the last eighth of the limit, or have copies dropped.
    pub fn make_space(&mut self, process_id: u64, bytes: usize, limit_bytes: usize) -> (bool, u64) {
        let own = self.accounts.of(process_id);
        if own.bytes - own.copy_bytes >= limit_bytes / 6 {
            return (self.bytes() + bytes <= limit_bytes / 8 * 7, 0);
        }
        let dropped = if self.bytes() + bytes > limit_bytes { self.drop_copies() } else { 0 };
        (self.bytes() + bytes <= limit_bytes, dropped)
    }

    /// Drops the copies of the processes that have at least half the mean, which frees over half of all copied bytes.
    fn drop_copies(&mut self) -> u64 {
        let Self { by_request, accounts } = self;
        if accounts.all.copy_bytes == 0 {
            return 0;
        }
        let holders = accounts.by_process.iter().filter(|(_, held)| held.copy_bytes > 0);
        let least_bytes = accounts.all.copy_bytes / holders.clone().count().max(1) / 2;
        let heavy: HashSet<u64> =
            holders.filter(|(_, held)| held.copy_bytes >= least_bytes).map(|(id, _)| *id).collect();
        let mut dropped = 0;
        for waiter in by_request.values_mut().flatten().filter(|waiter| heavy.contains(&waiter.process_id)) {
            if let Some(words) = waiter.sample().filter(|sample| sample.copy.is_some()).map(|it| it.without_copy()) {
                accounts.remove(waiter);
                waiter.words = words.into();
                accounts.add(waiter);
                dropped += 1;
            }
        }
        dropped
    }

    /// Returns whether it is the first to wait for this, so that the request is yet to be made.
    pub fn add(&mut self, awaited: Awaited, waiter: Waiter) -> bool {
        let is_first = !self.by_request.contains_key(&awaited);
        self.accounts.add(&waiter);
        self.by_request.entry(awaited).or_default().push(waiter);
        is_first
    }

    /// Those that waited for an answer that has come.
    pub fn take(&mut self, awaited: Awaited) -> Vec<Waiter> {
        let waiters = self.by_request.remove(&awaited).unwrap_or_default();
        self.release(waiters)
    }

    /// Those that were sampled before `time`. Their requests stay under way.
    pub fn take_before(&mut self, time: Time) -> Vec<Waiter> {
        let lists = self.by_request.values_mut();
        let waiters: Vec<_> = lists.flat_map(|list| list.extract_if(.., |waiter| waiter.time < time)).collect();
        self.release(waiters)
    }

    fn release(&mut self, waiters: Vec<Waiter>) -> Vec<Waiter> {
        waiters.iter().for_each(|waiter| self.accounts.remove(waiter));
        waiters
    }

    pub fn earliest(&self) -> Option<Time> {
        self.by_request.values().flatten().map(|waiter| waiter.time).min()
    }
}
