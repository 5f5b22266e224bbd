//! The runtimes that were found in each process, and the only way from the collector to any of them.

use std::{cell::Cell, ops::Range, os::unix::ffi::OsStrExt, rc::Rc};

use foldhash::HashMap;
use profiler_common::{
    item::{Item, Items},
    unwind::{Cursor, End, Memory},
    walker::{RuntimeFrame, Walker, WalkerId, WalkerSet},
};
use smallvec::SmallVec;

use super::{
    interface::{Instance, MappedBinary, Naming, Role, Runtime, Stepping},
    merge::{MergedFrame, Merger},
    request_labels::RequestLabels,
    services::{HelperCall, RuntimeMetrics, Services},
};
use crate::{
    clock::Time,
    process::{Backing, Mapping, Process, Shared},
    profile::{Labels, Text},
    sampler::RawSample,
    symbols::{Code, ProcTable},
    unwind::MachineFrame,
};

/// How long, and how much, to keep of what a walker sent for a process in which its runtime has not been found yet.
const EARLY_NANOS: u64 = 3_000_000_000;
const MAX_EARLY_WORDS: usize = 24 << 10;
const NEW_CODE_NANOS: u64 = 500_000_000;

pub struct Runtimes {
    registry: &'static [&'static dyn Runtime],
    /// The walker for generated code that no instance claims.
    fallback: Option<WalkerId>,
    /// The walkers that follow a chain of frames.
    interpreters: WalkerSet,
    /// By the process's ID.
    processes: HashMap<u64, Attached>,
    /// The walkers of all runtimes that have been attached so far.
    walkers_in_use: WalkerSet,
    outbox: Shared<Vec<HelperCall>>,
    /// The instances for which samples have begun to wait, by process ID.
    pending: Vec<(u64, WalkerId)>,
    /// The time of the last sample that had to wait for an instance.
    last_pending: Time,
    metrics: RuntimeMetrics,
    bytes: usize,
    /// What has been added since [`Self::shrink_to`].
    growth_bytes: usize,
    /// These two are reused from sample to sample.
    merger: Merger,
    roles: Vec<Role>,
}

/// One process's runtimes.
struct Attached {
    process: Shared<Process>,
    instances: SmallVec<[(Walker, Box<dyn Instance>); 1]>,
    /// Includes the runtimes that were found but are not supported.
    found: WalkerSet,
    /// A walker may start before its instance, with settings from a related process. These are its items so far.
    early_items: Vec<u64>,
    early_time: Time,
    has_changed: Rc<Cell<bool>>,
}

/// Which walker steers through which code of one process.
pub struct Claims {
    /// In order of address, without overlaps.
    pub ranges: Vec<(Range<u64>, WalkerId)>,
    /// For all other generated code.
    pub fallback: Option<WalkerId>,
}

impl Claims {
    pub fn walker_at(&self, address: u64, is_generated: bool) -> Option<WalkerId> {
        let next = self.ranges.get(self.ranges.partition_point(|(range, _)| range.end <= address));
        let claimed = next.filter(|(range, _)| range.start <= address).map(|(_, walker)| *walker);
        claimed.or(self.fallback.filter(|_| is_generated))
    }
}

impl Runtimes {
    pub fn new(registry: &'static [&'static dyn Runtime], metrics: RuntimeMetrics) -> Self {
        let interpreters = registry.iter().filter(|runtime| runtime.walker().has_chain && runtime.has_frames());
        Self {
            registry,
            interpreters: WalkerSet(interpreters.fold(0, |set, runtime| set | 1 << runtime.walker().id)),
            fallback: registry.iter().find(|runtime| runtime.takes_unclaimed_code()).map(|runtime| runtime.walker().id),
            processes: HashMap::default(),
            walkers_in_use: WalkerSet::default(),
            outbox: Shared::default(),
            pending: Vec::new(),
            last_pending: 0,
            metrics,
            bytes: 0,
            growth_bytes: 0,
            merger: Merger::default(),
            roles: Vec::new(),
        }
    }

    /// The walkers that the kernel should have.
    pub fn walkers_in_use(&self) -> impl Iterator<Item = Walker> {
        let walkers = self.registry.iter().map(|runtime| runtime.walker()).chain([Walker::ALL]);
        walkers.filter(|walker| self.walkers_in_use.contains(walker.id))
    }

    pub fn may_be_in_unsampled(&self, mapping: &Mapping) -> bool {
        self.registry.iter().any(|runtime| runtime.may_be_in_unsampled(mapping))
    }

    pub fn has_interpreters(&self) -> bool {
        self.walkers_in_use.0 & self.interpreters.0 != 0
    }

    /// The requests that instances have made since the last call.
    pub fn take_helper_calls(&mut self) -> Vec<HelperCall> {
        for (process_id, walker) in self.pending.drain(..) {
            let attached = self.processes.get_mut(&process_id);
            attached.and_then(|it| it.instance(walker)).into_iter().for_each(Instance::ask_for_pending);
        }
        self.outbox.take()
    }

    /// Whether samples have lately had code that was new. It can be named only while it and its process exist.
    pub fn is_seeing_new_code(&self, now: Time) -> bool {
        now < self.last_pending + NEW_CODE_NANOS
    }

    fn note_pending(&mut self, process_id: u64, walker: WalkerId, time: Time) {
        self.last_pending = self.last_pending.max(time);
        if !self.pending.contains(&(process_id, walker)) {
            self.pending.push((process_id, walker));
        }
    }

    /// The mappings that probably contain a runtime which has not been found yet.
    pub fn likely_mappings<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Mapping> {
        let found = self.processes.get(&process.id).map_or(WalkerSet::default(), |attached| attached.found);
        process.space.current().iter().filter(move |mapping| {
            let Backing::File { path, .. } = &*mapping.backing else { return false };
            let name = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
            self.registry.iter().any(|runtime| runtime.is_likely_file(name) && !found.contains(runtime.walker().id))
        })
    }

    /// Attaches the runtimes in those of the process's files that have been opened. Returns whether there was a new
    /// one, or a new claim.
    pub fn detect(&mut self, table: &ProcTable) -> bool {
        let mut has_found = false;
        for mapping in table.process.borrow().space.current() {
            let Some(Code::File(file)) = table.code.get(&mapping.id) else { continue };
            for found in file.elf.iter().flat_map(|elf| &elf.runtimes) {
                let Some(bias) = file.bias_of(mapping) else { continue };
                let code = mapping.range.clone();
                has_found |=
                    self.attach(&table.process, found.walker, Some(MappedBinary { facts: &found.facts, code, bias }));
            }
        }
        has_found
    }

    /// Whether the settings or the claim of one of the process's instances have changed since the last call.
    pub fn take_has_changed(&self, process: &Process) -> bool {
        self.processes.get(&process.id).is_some_and(|attached| attached.has_changed.take())
    }

    /// Returns whether the runtime is new in the process, or claims more.
    fn attach(&mut self, process: &Shared<Process>, walker: WalkerId, binary: Option<MappedBinary>) -> bool {
        let Some(runtime) = self.registry.iter().find(|runtime| runtime.walker().id == walker) else { return false };
        let attached = self.processes.entry(process.borrow().id).or_insert_with(|| Attached::new(process));
        if attached.found.contains(walker) {
            return attached.instance(walker).zip(binary).is_some_and(|(known, binary)| known.add_mapping(&binary));
        }
        attached.found.insert(walker);
        let (outbox, has_changed, metrics) = (self.outbox.clone(), attached.has_changed.clone(), self.metrics.clone());
        let services = Services { process: process.clone(), walker, outbox, has_changed, metrics };
        match runtime.attach(binary, services.clone()) {
            Ok(mut instance) => {
                instance.observe(Items(&attached.early_items), attached.early_time);
                attached.instances.push((runtime.walker(), instance));
                self.walkers_in_use.insert(walker);
                if attached.instances.iter().filter(|(it, _)| Some(it.id) != self.fallback).count() > 1 {
                    self.walkers_in_use.insert(Walker::ALL.id);
                }
            }
            Err(hint) => services.count_as_unsupported(&hint),
        }
        true
    }

    /// The fallback runtime is attached here, when it is first needed.
    fn instance(&mut self, process: &Shared<Process>, walker: WalkerId) -> Option<&mut dyn Instance> {
        if Some(walker) == self.fallback {
            self.attach(process, walker, None);
        }
        self.processes.get_mut(&process.borrow().id)?.instance(walker)
    }

    /// Has the runtime of `walker` take a step on the `stack` that was copied with `sample`.
    pub fn step(
        &mut self,
        process: &Shared<Process>,
        walker: WalkerId,
        cursor: &Cursor,
        sample: &RawSample,
        stack: &mut dyn Memory,
    ) -> Stepping {
        let stepping = self.instance(process, walker).map_or(Stepping::Impossible, |it| it.step(cursor, sample, stack));
        if matches!(stepping, Stepping::Pending) {
            self.note_pending(process.borrow().id, walker, sample.header.time);
        }
        stepping
    }

    fn instances(&self, process: &Process) -> impl Iterator<Item = &(Walker, Box<dyn Instance>)> + use<'_> {
        self.processes.get(&process.id).into_iter().flat_map(|attached| &attached.instances)
    }

    /// Each of the process's walkers, with its settings.
    pub fn walker_settings(&self, process: &Process) -> impl Iterator<Item = (Walker, Vec<u64>)> + use<'_> {
        self.instances(process).map(|(walker, instance)| (*walker, instance.walker_settings()))
    }

    /// The walkers of the process that follow a chain of frames.
    pub fn chain_walkers(&self, process: &Process) -> WalkerSet {
        WalkerSet(self.instances(process).fold(0, |set, (walker, _)| set | 1 << walker.id) & self.interpreters.0)
    }

    /// For putting an [`Inquiry`](super::Inquiry) about `process` to the reader.
    pub fn services(&self, process: &Shared<Process>) -> Services {
        let (outbox, metrics) = (self.outbox.clone(), self.metrics.clone());
        Services { process: process.clone(), walker: Walker::NATIVE.id, outbox, has_changed: Rc::default(), metrics }
    }

    pub fn claims(&self, process: &Process) -> Claims {
        let (mut ranges, mut fallback) = (Vec::new(), None);
        for (walker, instance) in self.instances(process) {
            let claim = instance.claim();
            ranges.extend(claim.ranges.into_iter().map(|range| (range, walker.id)));
            // An interpreter's frames are in its chain anyway, but a JIT's are only in its code.
            if claim.takes_generated_code && (fallback.is_none() || !walker.has_chain) {
                fallback = Some(walker.id);
            }
        }
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        // The ranges come from untrusted input.
        ranges.retain(|(range, _)| !range.is_empty());
        ranges.dedup_by(|(next, _), (previous, _)| next.start < previous.end);
        Claims { ranges, fallback: fallback.or(self.fallback) }
    }

    /// Shows a sample to the instances whose walkers wrote to it, as soon as it arrives. Returns false if names had to
    /// be forgotten to stay within `limit_bytes`.
    pub fn observe(&mut self, process: &Shared<Process>, sample: &RawSample, limit_bytes: usize) -> bool {
        let (walkers, time) = (sample.header.walkers, sample.header.time);
        if walkers.is_empty() {
            return true;
        }
        // Shrinking takes a pass over all processes, so it frees enough for many samples and waits until some have
        // come.
        let is_full = self.bytes > limit_bytes && self.growth_bytes > limit_bytes / 8;
        if is_full {
            self.shrink_to(limit_bytes / 4 * 3);
        }
        let attached = self.processes.entry(process.borrow().id).or_insert_with(|| Attached::new(process));
        let before = attached.heap_bytes();
        for (_, instance) in attached.instances.iter_mut().filter(|(walker, _)| walkers.contains(walker.id)) {
            instance.observe(sample.items, time);
        }
        let is_early = walkers.iter().any(|walker| !attached.found.contains(walker) && Some(walker) != self.fallback);
        if is_early && attached.early_items.len() < MAX_EARLY_WORDS {
            // The machine frames come first, and are of no use later.
            let mut rest = sample.items;
            while matches!(rest.clone().next(), Some((_, Item::Machine { .. }))) {
                rest.next();
            }
            attached.early_items.extend(rest.0);
            attached.early_time = time;
        }
        let added_bytes = attached.heap_bytes().saturating_sub(before);
        self.bytes += added_bytes;
        self.growth_bytes += added_bytes;
        !is_full
    }

    /// Writes to `stack` the sample's `machine` frames, merged with the frames of each of the process's runtimes.
    /// Returns why the stack ends, given that the machine frames came to `end`.
    pub fn merge(
        &mut self,
        process: &Process,
        sample: &RawSample,
        machine: &[MachineFrame],
        mut end: End,
        stack: &mut Vec<MergedFrame>,
    ) -> End {
        stack.clear();
        stack.extend(machine.iter().enumerate().map(|(index, frame)| MergedFrame {
            sp: frame.sp,
            machine_index: Some(index),
            generated_code: frame.is_generated.then_some(frame.address),
            runtime: frame.runtime,
        }));
        let instances = self.processes.get(&process.id).into_iter().flat_map(|attached| &attached.instances);
        let with_chain = WalkerSet(sample.header.walkers.0 & self.interpreters.0);
        for (walker, instance) in instances.filter(|(it, _)| with_chain.contains(it.id)) {
            self.roles.clear();
            self.roles.extend(stack.iter().map(|frame| match (frame.runtime, frame.machine_index) {
                (Some(own), Some(index)) if own == (walker.id, RuntimeFrame::at(machine[index].address)) => {
                    instance.steered_role()
                }
                (None, Some(index)) => {
                    instance.role(machine[index].address, index.checked_sub(1).map(|callee| machine[callee].address))
                }
                _ => Role::Other,
            }));
            end = self.merger.merge(walker.id, sample.items, &self.roles, end, stack);
        }
        end
    }

    /// Writes to `names` one entry for each of `stack`. Returns false if one is pending and the sample `may_wait`.
    pub fn name(
        &mut self,
        process: &Shared<Process>,
        time: Time,
        stack: &[MergedFrame],
        may_wait: bool,
        names: &mut Vec<Naming>,
    ) -> bool {
        let (process_id, mut walkers, mut pending) = (process.borrow().id, WalkerSet::default(), WalkerSet::default());
        names.clear();
        let mut attached = self.processes.get_mut(&process_id);
        for frame in stack {
            let name = |(walker, frame)| {
                walkers.insert(walker);
                let naming = attached.as_mut()?.instance(walker)?.name(frame);
                matches!(naming, Naming::Pending).then(|| pending.insert(walker));
                Some(naming)
            };
            names.push(frame.runtime.and_then(name).unwrap_or(Naming::Unknown));
        }
        pending.iter().for_each(|walker| self.note_pending(process_id, walker, time));
        if may_wait && !pending.is_empty() {
            return false;
        }
        // A perf map may know what the runtime's own structures no longer say.
        for (frame, naming) in stack.iter().zip(names) {
            if let (Some(address), Naming::Unknown | Naming::Pending) = (frame.generated_code, &naming)
                && let Some(fallback) = self.fallback
                && let Some(instance) = self.instance(process, fallback)
            {
                *naming = instance.name(RuntimeFrame::at(address));
                walkers.insert(fallback);
            }
        }
        let instances = self.processes.get_mut(&process_id).into_iter().flat_map(|it| &mut it.instances);
        instances.filter(|(walker, _)| walkers.contains(walker.id)).for_each(|(_, it)| it.after_sample(time));
        true
    }

    /// The name that one of the process's runtimes has given the sampled thread.
    pub fn thread_name(&self, process: &Process, sample: &RawSample) -> Option<Text> {
        let walkers = Some(sample.header.walkers).filter(|walkers| !walkers.is_empty())?;
        self.instances(process).filter(|(it, _)| walkers.contains(it.id)).find_map(|(_, it)| it.thread_name(sample))
    }

    /// The labels that the program has set for the sampled request, if any. None has a name among `process_labels`.
    pub fn request_labels(&self, process: &Process, sample: &RawSample, process_labels: &Labels) -> Option<Rc<Labels>> {
        let walkers = Some(sample.header.walkers).filter(|walkers| !walkers.is_empty())?;
        let mut labels = RequestLabels::beside(process_labels);
        let writers = self.instances(process).filter(|(it, _)| walkers.contains(it.id));
        writers.for_each(|(_, instance)| instance.request_labels(sample.items, &mut labels));
        labels.finish().map(Rc::new)
    }

    /// For when a profile has all its samples.
    pub fn before_profile(&mut self) {
        let instances = self.processes.values_mut().flat_map(|attached| &mut attached.instances);
        instances.for_each(|(_, instance)| instance.before_profile());
    }

    /// Forgets what no sample from `earliest_sample` on can need.
    pub fn sweep(&mut self, earliest_sample: Time) {
        self.processes.retain(|_, attached| {
            if attached.early_time + EARLY_NANOS < earliest_sample {
                attached.early_items = Vec::new();
            }
            let is_needed = attached.instances.iter_mut().fold(false, |any, (_, it)| it.sweep(earliest_sample) | any);
            let is_empty = attached.found.is_empty() && attached.early_items.is_empty();
            is_needed || !is_empty && attached.process.borrow().lifetime().1.is_none_or(|end| end >= earliest_sample)
        });
        let bytes = self.processes.values().map(Attached::heap_bytes).sum::<usize>();
        // Instances also grow by the helpers' answers.
        self.growth_bytes += bytes.saturating_sub(self.bytes);
        self.bytes = bytes;
    }

    /// Takes from the processes that have most, so that one with less than an equal share loses nothing.
    fn shrink_to(&mut self, limit_bytes: usize) {
        let mut smallest_first: Vec<_> = self.processes.values_mut().collect();
        smallest_first.sort_unstable_by_key(|attached| attached.heap_bytes());
        (self.bytes, self.growth_bytes) = (0, 0);
        for (processes_left, attached) in (1..=smallest_first.len()).rev().zip(smallest_first) {
            attached.shrink_to(limit_bytes.saturating_sub(self.bytes) / processes_left);
            self.bytes += attached.heap_bytes();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

impl Attached {
    fn new(process: &Shared<Process>) -> Self {
        let (instances, found, has_changed) = Default::default();
        Self { process: process.clone(), instances, found, early_items: Vec::new(), early_time: 0, has_changed }
    }

    fn instance(&mut self, walker: WalkerId) -> Option<&mut dyn Instance> {
        Some(self.instances.iter_mut().find(|(own, _)| own.id == walker)?.1.as_mut())
    }

    fn shrink_to(&mut self, limit_bytes: usize) {
        if self.heap_bytes() > limit_bytes {
            self.early_items = Vec::new();
        }
        for index in 0..self.instances.len() {
            let Some(excess_bytes @ 1..) = self.heap_bytes().checked_sub(limit_bytes) else { return };
            let instance = &mut self.instances[index].1;
            instance.shrink_to(instance.heap_bytes().saturating_sub(excess_bytes));
        }
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.early_items) + self.instances.iter().map(|(_, it)| it.heap_bytes()).sum::<usize>()
    }
}
