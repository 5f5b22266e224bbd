//! Counts the samples of one profile.

use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use profiler_common::record::Header;

use crate::{
    collector::stacks::{Resolved, StackId, StackTable},
    profile::{Labels, TRACE_LABELS, Text},
    symbols::SymbolCache,
};

const OTHER: &str = "__other__";
const LABEL_SET_BYTES: usize = 600;

/// One for each value of the profile's type, and then zeros.
pub type Values = [u64; 4];

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LabelKey {
    /// An index into [`Accumulator::process_labels`].
    pub process: u32,
    pub comm: [u8; 16],
    pub thread: [u8; 16],
    pub thread_name: Option<Text>,
    pub request: Option<Rc<Labels>>,
    pub kind: u8,
}

#[derive(Default)]
pub struct Accumulator {
    pub table: StackTable,
    /// It holds each `Rc` that it is keyed by, so that the address is not reused.
    pub process_labels: IndexMap<*const Labels, Rc<Labels>, RandomState>,
    pub labels: IndexSet<LabelKey, RandomState>,
    /// By stack and labels.
    pub samples: IndexMap<(StackId, u32), Values, RandomState>,
    bytes_by_process: foldhash::HashMap<u64, usize>,
    /// What the sets of labels that hold a request's take beyond the others.
    request_bytes: usize,
}

impl Accumulator {
    /// Counts each of `parts`, a kind of sample and its values, under the stack of `sample`. Once `limit_bytes` are
    /// used, a new stack keeps only its leaf, and later a new process or thread counts under [`OTHER`]. Returns what
    /// this sample lost.
    pub fn add(
        &mut self,
        sample: &Resolved,
        parts: &[(u8, Values)],
        symbols: &mut SymbolCache,
        limit_bytes: usize,
    ) -> Option<&'static str> {
        // A process that has used much is limited earlier, which leaves space for the others.
        let (bytes_before, process_id) = (self.heap_bytes(), sample.process_id);
        let is_heavy = bytes_before > limit_bytes / 3 * 2
            && self.bytes_by_process.get(&process_id).is_some_and(|bytes| *bytes > limit_bytes / 32);
        let limit_bytes = if is_heavy { limit_bytes / 3 * 2 } else { limit_bytes };
        // Stacks are sure of half. Cutting them would not make the samples of many processes any fewer.
        let table_limit = limit_bytes.saturating_sub(bytes_before - self.table.heap_bytes()).max(limit_bytes / 2);
        let (stack, is_whole) = self.table.add(sample.stack, symbols, table_limit, limit_bytes / 8);

        // The stacks' half never costs a process its labels.
        let sure_bytes = self.table.heap_bytes().min(limit_bytes / 2);
        let own_key = self.label_key(sample, self.heap_bytes() - sure_bytes < limit_bytes / 4 * 5);
        let key = match own_key.clone() {
            Some(key) => self.with_request(key, sample.request.as_ref(), limit_bytes),
            None => self.others_key(sample.header.kind),
        };
        for (kind, values) in parts.iter().filter(|(_, values)| *values != Values::default()) {
            let (labels, is_new) = self.labels.insert_full(LabelKey { kind: *kind, ..key.clone() });
            if let Some(request) = key.request.as_ref().filter(|_| is_new) {
                self.request_bytes +=
                    LABEL_SET_BYTES + request.iter().map(|it| 96 + it.0.len() + it.1.len()).sum::<usize>();
            }
            let totals = self.samples.entry((stack, labels as u32)).or_default();
            totals.iter_mut().zip(values).for_each(|(total, value)| *total = total.saturating_add(*value));
        }
        if own_key.is_some() && self.heap_bytes() > bytes_before {
            *self.bytes_by_process.entry(process_id).or_default() += self.heap_bytes() - bytes_before;
        }
        let lost =
            [("labels", own_key.is_none()), ("callers", !is_whole), ("request_labels", key.request != sample.request)];
        lost.into_iter().find_map(|(what, is_lost)| is_lost.then_some(what))
    }

    /// Each trace has a set of labels of its own. Once those take an eighth of the limit, a new one loses its IDs, and
    /// at a sixth, the request's other labels too.
    fn with_request(&self, key: LabelKey, request: Option<&Rc<Labels>>, limit_bytes: usize) -> LabelKey {
        let Some(request) = request else { return key };
        let fitting = |request: Rc<Labels>, divisor: usize| {
            let has_space = self.request_bytes < limit_bytes / divisor && self.heap_bytes() < limit_bytes;
            Some(LabelKey { request: Some(request), ..key.clone() }).filter(|it| has_space || self.labels.contains(it))
        };
        let without_ids = || {
            let others: Labels = request.iter().filter(|(name, _)| !TRACE_LABELS.contains(&&**name)).cloned().collect();
            fitting(Some(others).filter(|others| !others.is_empty())?.into(), 6)
        };
        fitting(request.clone(), 8).or_else(without_ids).unwrap_or(key)
    }

    fn label_key(&mut self, sample: &Resolved, may_grow: bool) -> Option<LabelKey> {
        let (Header { kind, comm, thread, .. }, address) = (*sample.header, Rc::as_ptr(sample.labels));
        let process = match self.process_labels.get_index_of(&address) {
            Some(index) => index,
            None => may_grow.then(|| self.process_labels.insert_full(address, sample.labels.clone()).0)?,
        };
        let thread_name = sample.thread_name.clone();
        Some(LabelKey { process: process as u32, comm, thread, thread_name, request: None, kind })
            .filter(|key| may_grow || self.labels.contains(key))
    }

    fn others_key(&mut self, kind: u8) -> LabelKey {
        let entry = self.process_labels.entry(std::ptr::null());
        let (process, mut name) = (entry.index() as u32, [0; 16]);
        entry.or_insert_with(|| Rc::new(vec![("service".into(), OTHER.into())]));
        name[..OTHER.len()].copy_from_slice(OTHER.as_bytes());
        LabelKey { process, comm: name, thread: name, thread_name: None, request: None, kind }
    }

    /// An estimate that includes the finished profile, which is the larger part.
    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + 120 * self.samples.len() + LABEL_SET_BYTES * self.labels.len() + self.request_bytes
    }
}
