//! Samples that wait for a helper, within a bound.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::{clock::Time, process::Shared, sampler::RawSample, symbols::ProcTable};

/// One request, for which any number of samples may wait.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Awaited {
    Snapshot { process_id: u64 },
    File { process_id: u64, mapping_id: u64 },
    Rules { code_address: u64 },
}

pub struct Waiter {
    words: Box<[u64]>,
    time: Time,
    process_id: u64,
    pub table: Shared<ProcTable>,
}

impl Waiter {
    pub fn new(words: Box<[u64]>, time: Time, table: Shared<ProcTable>) -> Self {
        let process_id = table.borrow().process.borrow().id;
        Self { words, time, process_id, table }
    }

    pub fn sample(&self) -> Option<RawSample<'_>> {
        RawSample::parse(&self.words)
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.words)
    }
}

#[derive(Default)]
pub struct Waiting {
    by_request: HashMap<Awaited, Vec<Waiter>>,
    bytes: usize,
    bytes_by_process: HashMap<u64, usize>,
}

impl Waiting {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many more bytes of a process's samples may wait: with their stack copies, and without. Copies stop first,
    /// since the rest of the room serves many samples, and the last of it is for processes that hold little.
    pub fn room_for(&self, process_id: u64, limit_bytes: usize) -> (usize, usize) {
        let own = self.bytes_by_process.get(&process_id).copied().unwrap_or(0);
        let up_to = |eighths: usize| (limit_bytes / 8 * eighths).saturating_sub(self.bytes);
        if own < limit_bytes / 6 { (up_to(6), up_to(8)) } else { (up_to(5), up_to(7)) }
    }

    /// Returns whether it is the first to wait for this, so that the request is yet to be made.
    pub fn add(&mut self, awaited: Awaited, waiter: Waiter) -> bool {
        let is_first = !self.by_request.contains_key(&awaited);
        self.bytes += waiter.bytes();
        *self.bytes_by_process.entry(waiter.process_id).or_default() += waiter.bytes();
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
        for waiter in &waiters {
            self.bytes -= waiter.bytes();
            if let Entry::Occupied(mut own) = self.bytes_by_process.entry(waiter.process_id) {
                *own.get_mut() -= waiter.bytes();
                if *own.get() == 0 {
                    own.remove();
                }
            }
        }
        waiters
    }

    pub fn earliest(&self) -> Option<Time> {
        self.by_request.values().flatten().map(|waiter| waiter.time).min()
    }

    pub fn has_any_before(&self, time: Time) -> bool {
        self.by_request.values().flatten().any(|waiter| waiter.time < time)
    }
}
