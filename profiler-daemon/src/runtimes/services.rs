//! What the daemon does for a runtime's instance: it passes requests to the helpers, and hints to the user.

use std::{
    cell::Cell,
    rc::Rc,
    sync::{Arc, Mutex, PoisonError},
};

use profiler_common::walker::WalkerId;
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    clock::Time,
    helper::{Encoded, Failure, Reply, Request, RequestQueue},
    process::{Process, Shared},
};

const MAX_HINTS: usize = 32;

pub type OnReply = Box<dyn FnOnce(Result<Reply, Failure>)>;

/// A request that an instance wants sent.
pub struct HelperCall {
    pub queue: RequestQueue,
    pub request: Request,
    pub process_id: u64,
    pub on_reply: OnReply,
}

#[derive(Clone)]
pub struct Services {
    pub(super) process: Shared<Process>,
    pub(super) walker: WalkerId,
    pub(super) outbox: Shared<Vec<HelperCall>>,
    /// Set when an instance's settings or claim have changed.
    pub(super) has_changed: Rc<Cell<bool>>,
    pub(super) metrics: RuntimeMetrics,
}

impl Services {
    pub fn process(&self) -> std::cell::Ref<'_, Process> {
        self.process.borrow()
    }

    /// `on_reply` runs later, on this thread, and never during a call of one of the instance's methods.
    pub fn ask(&self, queue: RequestQueue, request: Request, on_reply: impl FnOnce(Result<Reply, Failure>) + 'static) {
        let call = HelperCall { queue, request, process_id: self.process().id, on_reply: Box::new(on_reply) };
        self.outbox.borrow_mut().push(call);
    }

    /// Has [`Runtime::read`](super::interface::Runtime::read) answer `question` in the reader. The answer is untrusted.
    pub fn read_memory<A: DeserializeOwned>(
        &self,
        question: &impl Serialize,
        on_answer: impl FnOnce(Result<A, Failure>) + 'static,
    ) {
        let request =
            Request::ReadMemory { pid: self.process().pid, walker: self.walker, question: Encoded::new(question) };
        // A request that waits in the queue must not keep an ended process's mappings in memory.
        let process = Rc::downgrade(&self.process);
        let memory_reads = self.metrics.memory_reads.clone();
        self.ask(RequestQueue::Memory, request, move |reply| {
            // The side-band records up to the reply have been applied. If they show, or may have missed, an exec or the
            // reuse of the PID, then the memory was another program's, perhaps a more privileged one's.
            let is_current = |process: &Process| !process.has_ended() && !process.has_unverified_mappings(Time::MAX);
            let is_same_program = process.upgrade().is_some_and(|process| is_current(&process.borrow()));
            let reply = reply.and_then(|reply| if is_same_program { Ok(reply) } else { Err(Failure::Gone) });
            let result = match reply {
                Ok(_) => "done",
                Err(Failure::Crashed) => "crashed",
                Err(failure) => failure.label(),
            };
            memory_reads.get_or_create(&[("result", result)]).inc();
            let decode = |reply| if let Reply::Memory(Some(answer)) = reply { answer.decode() } else { None };
            on_answer(reply.and_then(|reply| decode(reply).ok_or(Failure::Crashed)));
        });
    }

    /// Has the process's table published at its next sample, after a change to the settings or the claim.
    pub fn publish_again(&self) {
        self.has_changed.set(true);
    }

    /// For a hint from a reply. Unlike the services, it does not keep the process in memory.
    pub fn metrics(&self) -> RuntimeMetrics {
        self.metrics.clone()
    }

    pub fn count_as_walked(&self) {
        self.metrics.walked.inc();
    }

    pub fn count_as_unsupported(&self, hint: &str) {
        self.metrics.unknown_version.inc();
        self.hint(hint);
    }

    /// Tells the user, once, what would give more frames their names.
    pub fn hint(&self, hint: &str) {
        self.metrics.hint_once(hint);
    }
}

/// What the user is told about runtimes. Clones share it.
#[derive(Clone, Default)]
pub struct RuntimeMetrics {
    pub walked: Counter,
    pub unknown_version: Counter,
    pub memory_reads: Family<[(&'static str, &'static str); 1], Counter>,
    pub hints: Arc<Mutex<Vec<String>>>,
}

impl RuntimeMetrics {
    pub fn hints(&self) -> Vec<String> {
        self.hints.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn hint_once(&self, hint: &str) {
        let mut hints = self.hints.lock().unwrap_or_else(PoisonError::into_inner);
        if hints.len() < MAX_HINTS && !hints.iter().any(|given| given == hint) {
            tracing::info!("{hint}");
            hints.push(hint.to_owned());
        }
    }
}
