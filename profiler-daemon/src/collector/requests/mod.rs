//! Owns whatever waits for a helper: the requests that are not answered yet, and the samples that need the answers.

mod token;
mod waiting;

use std::rc::Rc;

use self::waiting::Waiting;
pub use self::{
    token::Token,
    waiting::{Awaited, Waiter},
};
use super::{metrics::Metrics, resolver::Need};
use crate::{
    clock::Time,
    helper::{Request, RequestQueue, RequestQueues},
    process::Shared,
    runtimes::HelperCall,
    sampler::RawSample,
    symbols::{Batch, ProcTable, SymbolCache},
    unwind::PIECE_PAGES,
};

/// Reading /proc is quick for a process with fewer mappings than this.
const FEW_MAPPINGS: usize = 256;

#[derive(Default)]
pub struct Requests {
    queues: RequestQueues<Token>,
    waiting: Waiting,
}

impl Requests {
    pub fn queues(&mut self) -> &mut RequestQueues<Token> {
        &mut self.queues
    }

    /// A copy of `sample` that fits the `limit_bytes` of all waiting samples, if need be without its stack copy.
    pub fn admit(
        &mut self,
        sample: &RawSample,
        table: &Shared<ProcTable>,
        limit_bytes: usize,
        metrics: &Metrics,
    ) -> Option<Waiter> {
        let process_id = table.borrow().process.borrow().id;
        let parts = sample.parts();
        let words = if self.waiting.has_space_for_copy(process_id, parts.map(size_of_val).iter().sum(), limit_bytes) {
            parts.concat().into_boxed_slice()
        } else {
            metrics.detail_dropped.of("stack_copy").inc_by(sample.copy.is_some().into());
            sample.without_copy().into_boxed_slice()
        };
        let (fits, dropped_copies) = self.waiting.make_space(process_id, size_of_val(&*words), limit_bytes);
        metrics.detail_dropped.of("stack_copy").inc_by(dropped_copies);
        metrics.detail_dropped.of("wait_for_file").inc_by((!fits).into());
        fits.then(|| Waiter::new(words, sample.header.time, table.clone()))
    }

    /// Puts a sample aside, and asks for what it needs unless that has been asked for. Returns the token of a request
    /// that was not made because its file is being skipped: the caller has to fail it.
    pub fn wait(&mut self, waiter: Waiter, need: Need, symbols: &SymbolCache, watermark: Time) -> Option<Token> {
        let owner = waiter.table.borrow().process.borrow().id;
        let token = match need {
            Need::Snapshot(process) => {
                let is_own = Rc::ptr_eq(&process, &waiter.table.borrow().process);
                let comm = waiter.sample().filter(|_| is_own).map(|sample| sample.header.comm);
                Token::Snapshot { process, comm, asked: watermark }
            }
            Need::ProgramName => Token::ProgramName(waiter.table.borrow().process.clone()),
            Need::File { mapping_id, question } => Token::File { table: waiter.table.clone(), mapping_id, question },
            Need::Rules(file, first) => Token::Rules { file, first },
            Need::Memory => {
                self.waiting.add(Awaited::Memory { process_id: owner }, waiter);
                return None;
            }
        };
        if !self.waiting.add(token.awaited()?, waiter) {
            return None;
        }
        match &token {
            Token::Snapshot { process, .. } => {
                let (request, mappings) = (process.borrow().snapshot_request(), process.borrow().space.current().len());
                // These go ahead of the process that has flooded the rings, which has many.
                if (1..FEW_MAPPINGS).contains(&mappings) {
                    self.queues.push_urgent(RequestQueue::Proc, request, token);
                } else {
                    self.queues.push(RequestQueue::Proc, request, token, owner);
                }
            }
            Token::ProgramName(process) => {
                let request = Request::ProgramName { pid: process.borrow().pid };
                self.queues.push(RequestQueue::Proc, request, token, owner);
            }
            Token::File { question, .. } => {
                let known = question.known.as_ref().map(|file| file.stamp);
                let request = Request::Open { locator: question.locator.clone(), known };
                self.queues.push(RequestQueue::Files, request, token, owner);
            }
            Token::Rules { file, first } if !symbols.files.is_skipped(&file.version().locator) => {
                let debug_files = symbols.debug_files(file);
                let request = Request::Rules { file: file.version(), first: *first, count: PIECE_PAGES, debug_files };
                self.queues.push(RequestQueue::Files, request, token, owner);
            }
            _ => return Some(token),
        }
        None
    }

    /// The samples that waited for an answer that has come.
    pub fn take_waiters(&mut self, awaited: Awaited) -> Vec<Waiter> {
        self.waiting.take(awaited)
    }

    /// The samples from before `time`. Their requests stay under way.
    pub fn take_waiters_before(&mut self, time: Time) -> Vec<Waiter> {
        self.waiting.take_before(time)
    }

    pub fn earliest_waiter(&self) -> Option<Time> {
        self.waiting.earliest()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.bytes()
    }

    /// Takes back the requests for files that are being skipped.
    pub fn cancel_skipped_files(&mut self, symbols: &SymbolCache) -> Vec<Token> {
        let is_skipped = |token: &Token, _| token.locator().is_some_and(|file| symbols.files.is_skipped(&file));
        [RequestQueue::Files, RequestQueue::Names]
            .into_iter()
            .flat_map(|it| self.queues.cancel(it, is_skipped))
            .collect()
    }

    pub fn ask_for_runtimes(&mut self, calls: Vec<HelperCall>) {
        for HelperCall { queue, request, process_id, on_reply } in calls {
            let reads = (queue == RequestQueue::Memory).then_some(process_id);
            self.queues.push(queue, request, Token::Runtime { on_reply, reads }, process_id);
        }
    }

    /// Has the parser keep the files open whose names are wanted.
    pub fn hold_files(&mut self, symbols: &mut SymbolCache) {
        for file in symbols.namer.files_to_hold(&symbols.files) {
            let request = Request::Open { locator: file.version().locator, known: Some(file.stamp) };
            self.queues.push(RequestQueue::Files, request, Token::Hold(file), 0);
        }
    }

    /// Has the parser close the files of rounds that are over, so that their file systems can be unmounted.
    pub fn release_files(&mut self, symbols: &SymbolCache) {
        for queue in [RequestQueue::Files, RequestQueue::Names] {
            self.queues.push(queue, Request::Release { keep: symbols.held_files() }, Token::NoReplyNeeded, 0);
        }
    }

    /// Asks for all names that are wanted, or only for those that cannot wait. Returns these batches' serial number.
    pub fn ask_for_names(&mut self, symbols: &mut SymbolCache, all: bool) -> u64 {
        for (request, batch) in symbols.name_requests(all) {
            self.queues.push(RequestQueue::Names, request, Token::Names(batch), 0);
        }
        symbols.namer.serial()
    }

    /// For the batches that follow from an answer. They go first, while the parser still has their file's data.
    pub fn ask_for_more_names(&mut self, batches: Vec<(Request, Batch)>) {
        for (request, batch) in batches {
            self.queues.push_front(RequestQueue::Names, request, Token::Names(batch));
        }
    }

    /// Whether the parser has yet to answer a batch of names up to `serial`, or any runtime's request for names.
    pub fn is_naming_up_to(&self, serial: u64) -> bool {
        self.queues.unanswered(RequestQueue::Names).any(|token| match token {
            Token::Names(batch) => batch.serial <= serial,
            other => matches!(other, Token::Runtime { .. }),
        })
    }

    /// Whether a request is unanswered, apart from reads of memory for which no sample waits.
    pub fn is_busy(&self) -> bool {
        self.waiting.bytes() > 0
            || RequestQueue::ALL.into_iter().any(|queue| queue != RequestQueue::Memory && !self.queues.is_empty(queue))
    }
}
