//! Samples that wait for a helper, within a bound.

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
    pub table: Shared<ProcTable>,
}

impl Waiter {
    pub fn new(words: Box<[u64]>, time: Time, table: Shared<ProcTable>) -> Self {
        Self { words, time, table }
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
}

impl Waiting {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether it is the first to wait for this, so that the request is yet to be made.
    pub fn add(&mut self, awaited: Awaited, waiter: Waiter) -> bool {
        let is_first = !self.by_request.contains_key(&awaited);
        self.bytes += waiter.bytes();
        self.by_request.entry(awaited).or_default().push(waiter);
        is_first
    }

    /// Those that waited for an answer that has come.
    pub fn take(&mut self, awaited: Awaited) -> Vec<Waiter> {
        let waiters = self.by_request.remove(&awaited).unwrap_or_default();
        self.bytes -= waiters.iter().map(Waiter::bytes).sum::<usize>();
        waiters
    }

    /// Those that were sampled before `time`. Their requests stay under way.
    pub fn take_before(&mut self, time: Time) -> Vec<Waiter> {
        let lists = self.by_request.values_mut();
        let waiters: Vec<_> = lists.flat_map(|list| list.extract_if(.., |waiter| waiter.time < time)).collect();
        self.bytes -= waiters.iter().map(Waiter::bytes).sum::<usize>();
        waiters
    }

    pub fn earliest(&self) -> Option<Time> {
        self.by_request.values().flatten().map(|waiter| waiter.time).min()
    }

    pub fn has_any_before(&self, time: Time) -> bool {
        self.by_request.values().flatten().any(|waiter| waiter.time < time)
    }
}
