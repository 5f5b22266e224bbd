//! What is special to a running language.
//!
//! A runtime that keeps frames of its own has a walker in eBPF and a [`Runtime`] here. One that compiles to machine
//! code has native frames, which only lack names: see [`GeneratedCode`].

mod dialect;
mod generated;
mod python;

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use prometheus_client::metrics::counter::Counter;

pub use self::generated::{GeneratedCode, JitBatch, JitFiles};
use self::python::Python;
use crate::{
    clock::Time,
    process::{Process, Shared},
    profile::Line,
    symbols::{Code, ProcTable},
};

/// The walkers repeat what is still in use about every second.
const REMEMBER_NANOS: u64 = 3_000_000_000;
const MAX_HINTS: usize = 32;

/// The daemon's end of a walker, for one process.
pub trait Runtime {
    /// What tells the walker where to look, for the runtime's words of the process's table in the kernel.
    fn table_words(&self) -> &[u64];

    /// Sees the words that the walker added to each sample, in the order of their arrival.
    fn learn(&mut self, words: &[u64], time: Time);

    /// Writes a sample's stack to `out`, leaf first as its `native` addresses are. Returns whether it reaches its root.
    fn weave(&mut self, native: &[u64], is_complete: bool, words: &[u64], out: &mut Vec<Woven>) -> bool;

    fn line(&mut self, key: u64, instruction: u32) -> Option<Line>;

    fn forget_before(&mut self, time: Time);

    fn heap_bytes(&self) -> usize;
}

/// A frame of a woven stack.
#[derive(Clone, Copy)]
pub enum Woven {
    /// With its index among the native frames.
    Native(usize),
    /// For [`Runtime::line`].
    Interpreted { key: u64, instruction: u32 },
}

/// What the user is told about runtimes. Clones share it.
#[derive(Clone, Default)]
pub struct Findings {
    walked: Counter,
    unknown_version: Counter,
    hints: Arc<Mutex<Vec<String>>>,
}

impl Findings {
    pub fn new(walked: Counter, unknown_version: Counter) -> Self {
        Self { walked, unknown_version, hints: Arc::default() }
    }

    /// What would give more frames their names.
    pub fn hints(&self) -> Vec<String> {
        self.hints.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn hint_once(&self, hint: &str) {
        let mut hints = self.hints.lock().unwrap_or_else(PoisonError::into_inner);
        if hints.len() < MAX_HINTS && !hints.iter().any(|given| given == hint) {
            tracing::info!("{hint}");
            hints.push(hint.to_owned());
        }
    }
}

/// The processes in which a runtime was found, by their IDs.
#[derive(Default)]
pub struct Runtimes(HashMap<u64, Found>);

struct Found {
    process: Shared<Process>,
    /// `None` for a version that we cannot walk.
    runtime: Option<Box<dyn Runtime>>,
}

impl Runtimes {
    pub fn of(&mut self, process: &Process) -> Option<&mut (dyn Runtime + 'static)> {
        self.0.get_mut(&process.id)?.runtime.as_deref_mut()
    }

    /// Looks for a runtime among the files that the process's samples have touched, unless one was found before.
    pub fn detect(&mut self, table: &ProcTable, findings: &Findings) {
        let process = table.process.borrow();
        if self.0.contains_key(&process.id) {
            return;
        }
        let python = process.space.current().iter().find_map(|mapping| {
            let Code::File(file) = table.code.get(&mapping.id)? else { return None };
            let binary = file.elf.as_ref()?.interpreter.clone()?;
            let inside = mapping.range.start.midpoint(mapping.range.end);
            Some(Python::new(binary, mapping.range.clone(), inside.wrapping_sub(file.translate(mapping, inside)?)))
        });
        let Some(python) = python else { return };
        if python.is_ok() { &findings.walked } else { &findings.unknown_version }.inc();
        let runtime =
            python.inspect_err(|hint| findings.hint_once(hint)).ok().map(|it| Box::new(it) as Box<dyn Runtime>);
        self.0.insert(process.id, Found { process: table.process.clone(), runtime });
    }

    /// Forgets what no sample from `earliest_sample` on can need.
    pub fn sweep(&mut self, earliest_sample: Time) {
        self.0.retain(|_, found| {
            found
                .runtime
                .iter_mut()
                .for_each(|runtime| runtime.forget_before(earliest_sample.saturating_sub(REMEMBER_NANOS)));
            found.process.borrow().lifetime().1.is_none_or(|end| end >= earliest_sample)
        });
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.values().filter_map(|found| found.runtime.as_ref()).map(|runtime| runtime.heap_bytes()).sum()
    }
}
