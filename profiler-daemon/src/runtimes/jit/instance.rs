//! The daemon's side of a JIT in one process. It has one request under way at a time, and the samples that need the
//! answer wait for it.

use std::{
    cell::RefCell,
    ops::Range,
    rc::{Rc, Weak},
};

use foldhash::HashSet;
use profiler_common::{
    unwind::{Cursor, Memory},
    walker::RuntimeFrame,
};

use super::{
    About,
    messages::{BinaryFacts, Question, Resolved},
    names::Names,
    pdb_lines::{Batches, PdbLines},
    phase::{MAX_FACT_BYTES, MAX_RANGES, Phase, Startup},
    walks::{Start, Walks},
};
use crate::{
    clock::Time,
    helper::{Encoded, Failure, Reply, Request, RequestQueue},
    process::{Shared, shared},
    runtimes::interface::{Claim, Instance, MappedBinary, Naming, Services, Stepping},
    sampler::RawSample,
};

/// It keeps a request within a socket's buffer.
const MAX_FRAMES: usize = 1024;

pub struct JitInstance(Shared<State>);

struct State {
    about: About,
    services: Services,
    facts: BinaryFacts,
    /// The size and bias of the binary's largest mapping. V8 maps part of its binary a second time.
    main_mapping: (u64, u64),
    /// Where [`BinaryFacts::code`] is mapped.
    code_in_binary: Vec<Range<u64>>,
    phase: Phase,
    is_asking: bool,
    /// Set from a failed read until the next sweep. Meanwhile no sample waits.
    is_paused: bool,
    names: Names,
    pdb_lines: PdbLines,
    wanted_frames: HashSet<RuntimeFrame>,
    walks: Walks,
}

impl JitInstance {
    pub fn new(about: About, binary: &MappedBinary, services: Services) -> Option<Self> {
        let facts = Some(binary.facts).filter(|facts| facts.0.len() <= MAX_FACT_BYTES)?.decode()?;
        let mut instance = Self(shared(State {
            about,
            services,
            facts,
            main_mapping: (0, 0),
            code_in_binary: Vec::new(),
            phase: Phase::Starting(Startup::default()),
            is_asking: false,
            is_paused: false,
            names: Names::new(about.frame_kind, about.frame_type),
            pdb_lines: PdbLines::default(),
            wanted_frames: HashSet::default(),
            walks: Walks::default(),
        }));
        instance.add_mapping(binary);
        instance.discover();
        Some(instance)
    }

    fn discover(&self) {
        let state = self.0.borrow();
        let question = Question::Discover { facts: state.facts.own.clone(), bias: state.main_mapping.1 };
        let last_sample = state.phase.last_sample();
        drop(state);
        self.ask(&question, move |state, answer| state.phase.accept(answer, last_sample, state.about, &state.services));
    }

    fn ask<A: serde::de::DeserializeOwned>(
        &self,
        question: &Question,
        accept: impl FnOnce(&mut State, Result<A, Failure>) + 'static,
    ) {
        let (mut state, weak) = (self.0.borrow_mut(), Rc::downgrade(&self.0));
        state.is_asking = true;
        state.services.read_memory(question, move |answer| {
            if let Some(state) = weak.upgrade() {
                state.borrow_mut().is_asking = false;
                accept(&mut state.borrow_mut(), answer);
            }
        });
    }
}

impl State {
    fn accept_resolved(
        &mut self,
        answer: Result<Resolved, Failure>,
        starts: Vec<Start>,
        frames: Vec<RuntimeFrame>,
    ) -> Batches {
        let Resolved { walks: walked, names, sources } = answer.unwrap_or_default();
        self.is_paused = names.is_empty() && walked.first().is_none_or(Vec::is_empty);
        let mut batches = Batches::default();
        for ((frame, lines), source) in frames.into_iter().zip(names).zip(sources) {
            self.pdb_lines.add(frame, lines, source, &mut self.names, &mut batches);
        }
        self.walks.accept(starts, walked);
        batches
    }

    /// No sample waits for this, but a profile does.
    fn ask_for_lines(&self, batches: Batches, this: &Weak<RefCell<Self>>) {
        for (file, (frames, positions)) in batches {
            let (process, this) = (self.services.process(), this.clone());
            let pids = [process.pid].iter().chain(&process.ancestors).copied().collect();
            let request = Request::PdbLines { pids, file: file.clone(), positions };
            self.services.ask(RequestQueue::Names, request, move |reply| {
                let Some(this) = this.upgrade() else { return };
                let Self { pdb_lines, names, .. } = &mut *this.borrow_mut();
                let lines = if let Ok(Reply::PdbLines(lines)) = reply { Some(lines) } else { None };
                pdb_lines.accept(&file, &frames, lines, names);
            });
        }
    }

    fn may_ask(&self) -> bool {
        !self.is_paused && !self.services.process().has_ended()
    }
}

impl Instance for JitInstance {
    fn add_mapping(&mut self, binary: &MappedBinary) -> bool {
        let State { facts, main_mapping, code_in_binary, .. } = &mut *self.0.borrow_mut();
        let Range { start, end } = binary.code;
        *main_mapping = (*main_mapping).max((end.saturating_sub(start), binary.bias));
        let before = code_in_binary.len();
        for code in &facts.code {
            let mapped = code.start.wrapping_add(binary.bias).max(start)..code.end.wrapping_add(binary.bias).min(end);
            if !mapped.is_empty() && !code_in_binary.contains(&mapped) && code_in_binary.len() < MAX_RANGES {
                code_in_binary.push(mapped);
            }
        }
        code_in_binary.len() > before
    }

    fn walker_settings(&self) -> Vec<u64> {
        if let Phase::Walking(found) = &self.0.borrow().phase { found.settings.clone() } else { Vec::new() }
    }

    fn claim(&self) -> Claim {
        let state = self.0.borrow();
        let generated = match &state.phase {
            Phase::Starting(_) => &None,
            Phase::Walking(found) => &found.generated_code,
            Phase::Idle { .. } | Phase::Unsupported => return Claim::default(),
        };
        let ranges = state.code_in_binary.iter().chain(generated.iter().flatten()).cloned().collect();
        Claim { ranges, takes_generated_code: generated.is_none() }
    }

    fn step(&mut self, cursor: &Cursor, sample: &RawSample, stack: &mut dyn Memory) -> Stepping {
        let state = &mut *self.0.borrow_mut();
        if let Some(step) = state.walks.step(sample.header.time, cursor) {
            return Stepping::Done(step);
        }
        if state.phase.holds_sample(sample.header.time) {
            return Stepping::Pending;
        }
        if !matches!(state.phase, Phase::Walking(_)) || !state.may_ask() {
            return Stepping::Impossible;
        }
        // The request under way may already be for this sample.
        if !state.is_asking {
            state.walks.want(cursor, sample, stack);
        }
        Stepping::Pending
    }

    fn name(&mut self, frame: RuntimeFrame) -> Naming {
        let state = &mut *self.0.borrow_mut();
        let address = frame.key.address;
        if frame == RuntimeFrame::at(address) && state.code_in_binary.iter().any(|code| code.contains(&address)) {
            // It keeps its ELF symbol.
            return Naming::Unknown;
        }
        if let Some(name) = state.pdb_lines.pending(frame) {
            return Naming::Late(name);
        }
        match state.pdb_lines.whole_key(frame).and_then(|key| state.names.get(key)).or_else(|| state.names.get(frame)) {
            Some(names) if !names.is_empty() => Naming::Inlined(names),
            None if matches!(state.phase, Phase::Walking(_)) && state.may_ask() => {
                state.wanted_frames.extend((state.wanted_frames.len() < MAX_FRAMES).then_some(frame));
                Naming::Pending
            }
            _ => Naming::Unknown,
        }
    }

    fn ask_for_pending(&mut self) {
        let mut state = self.0.borrow_mut();
        let (layout, settings): (Encoded, _) = match &state.phase {
            _ if state.is_asking => return,
            Phase::Starting(_) => {
                drop(state);
                return self.discover();
            }
            Phase::Walking(found) => (found.layout.clone(), found.settings.clone()),
            _ => return,
        };
        let frames: Vec<_> = std::mem::take(&mut state.wanted_frames).into_iter().collect();
        let (starts, walks) = state.walks.take_wanted();
        drop(state);
        let (address_mask, packed) = (crate::sampler::address_mask(), frames.iter().map(|it| (*it).into()).collect());
        let question = Question::Resolve { layout, settings, address_mask, walks, frames: packed };
        let this = Rc::downgrade(&self.0);
        self.ask(&question, move |state, answer| {
            let batches = state.accept_resolved(answer, starts, frames);
            state.ask_for_lines(batches, &this);
        });
    }

    fn after_sample(&mut self, time: Time) {
        self.0.borrow_mut().walks.forget(time);
    }

    fn sweep(&mut self, earliest_sample: Time) -> bool {
        let mut guard = self.0.borrow_mut();
        let state = &mut *guard;
        state.is_paused = false;
        state.names.sweep();
        state.walks.forget_before(earliest_sample);
        let is_due = state.phase.sweep(&state.services) && state.may_ask() && !state.is_asking;
        let is_needed = state.pdb_lines.is_pending();
        drop(guard);
        if is_due {
            self.discover();
        }
        is_needed
    }

    fn shrink_to(&mut self, limit_bytes: usize) {
        self.0.borrow_mut().names.shrink_to(limit_bytes);
    }

    fn heap_bytes(&self) -> usize {
        let state = self.0.borrow();
        size_of::<State>()
            + state.facts.own.0.len()
            + state.names.heap_bytes()
            + state.pdb_lines.heap_bytes()
            + state.walks.heap_bytes()
    }
}
