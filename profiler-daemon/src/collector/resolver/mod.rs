//! Turns a sample into a stack. It neither waits nor publishes: it says what it needs, and what the kernel should
//! learn.

mod labels;
mod locate;
mod stack;

use std::rc::Rc;

use foldhash::HashSet;
use profiler_common::{
    record::KIND_PREFETCH,
    unwind::{Cursor, End},
    walker::WalkerId,
};

use self::{
    labels::SampleLabeler,
    locate::{AddressLocator, WalkLookup},
    stack::UserStack,
};
pub use self::{locate::Need, stack::UserFrame};
use super::options::Options;
use crate::{
    binary::cfi::Page,
    process::Process,
    profile::Labels,
    runtimes::Runtimes,
    sampler::RawSample,
    symbols::{ProcTable, SymbolCache},
    unwind::{RuleCache, RulePage},
};

pub struct Resolver {
    labeler: SampleLabeler,
    rules: RuleCache,
    runtimes: Runtimes,
    address_mask: u64,
    stack: UserStack,
    steered: Vec<(WalkerId, Cursor)>,
    updates: KernelUpdates,
}

pub enum Outcome {
    /// Its frames are in [`Resolver::frames`].
    Stack {
        labels: Rc<Labels>,
        end: End,
    },
    Excluded,
}

/// What the kernel's tables should get, so that later samples need no stack copy.
#[derive(Default)]
pub struct KernelUpdates {
    pub rules: Vec<RulePage>,
    /// Whether the table of the sample's process should be published.
    pub process_table: bool,
}

impl Resolver {
    pub fn new(options: &Options, rules_bytes: usize, runtimes: Runtimes, address_mask: u64) -> Self {
        let (labeler, stack, steered, updates) = Default::default();
        let mut resolver =
            Self { labeler, rules: RuleCache::new(rules_bytes), runtimes, address_mask, stack, steered, updates };
        resolver.configure(options);
        resolver
    }

    pub fn configure(&mut self, options: &Options) {
        self.labeler.configure(options);
    }

    /// Unless the sample `may_wait`, this succeeds with whatever is at hand.
    pub fn resolve(
        &mut self,
        sample: &RawSample,
        table: &mut ProcTable,
        symbols: &SymbolCache,
        may_wait: bool,
    ) -> Result<Outcome, Need> {
        let (header, process) = (sample.header, table.process.clone());
        let ensure_mappings = |has_gap| match Process::snapshot_needed(&process, header.time, has_gap) {
            Some(source) if may_wait => Err(Need::Snapshot(source)),
            _ => Ok(()),
        };
        ensure_mappings(false)?;
        let Some(labels) = self.labeler.labels(header, table, symbols.round(), may_wait)? else {
            return Ok(Outcome::Excluded);
        };

        let mut walked = self.walk(sample, table, symbols, may_wait);
        // Attach even if the walk must wait for rules, so that the runtime's walker starts sooner.
        let has_new_runtime = std::mem::take(&mut table.has_unattached_runtime) && self.runtimes.detect(table);
        if has_new_runtime {
            walked = self.walk(sample, table, symbols, may_wait);
        }
        if self.runtimes.take_has_changed(&process.borrow()) || has_new_runtime {
            (table.has_unpublished_code, self.updates.process_table) = (true, true);
        }
        let mut end = walked?;
        if end == End::UnknownCode {
            ensure_mappings(true)?;
        }
        self.updates.process_table |= sample.is_unfinished();
        if header.kind != KIND_PREFETCH {
            end = self.stack.add_runtime_frames(sample, &process, &mut self.runtimes, end, may_wait)?;
        }
        Ok(Outcome::Stack { labels, end })
    }

    fn walk(
        &mut self,
        sample: &RawSample,
        table: &mut ProcTable,
        symbols: &SymbolCache,
        may_wait: bool,
    ) -> Result<End, Need> {
        let (shared, time) = (table.process.clone(), sample.header.time);
        let process = &*shared.borrow();
        let opens_small_libraries = table.is_milestone(time);
        let mut locator = AddressLocator::new(symbols, table, process, self.runtimes.claims(process), time, may_wait);
        if sample.is_unfinished() {
            for mapping in self.runtimes.likely_mappings(process).filter(|mapping| mapping.since <= time) {
                locator.code_of(mapping)?;
            }
        }
        if opens_small_libraries {
            for mapping in
                process.space.current().iter().filter(|it| it.since <= time && self.runtimes.may_be_in_unsampled(it))
            {
                locator.code_of(mapping)?;
            }
        }
        self.steered.clear();
        let lookup = WalkLookup {
            steered: &mut self.steered,
            locator: &mut locator,
            rules: &mut self.rules,
            used_rules: &mut self.updates.rules,
            runtimes: &mut self.runtimes,
            sample,
            address_mask: self.address_mask,
        };
        self.stack.walk(sample, lookup)
    }

    /// The user frames of the sample that was resolved last, leaf first.
    pub fn frames(&self) -> &[UserFrame] {
        self.stack.frames()
    }

    /// Of the same sample: the address and stack pointer of each machine frame.
    pub fn machine_frames(&self) -> impl Iterator<Item = (u64, u64)> {
        self.stack.machine_frames().iter().map(|frame| (frame.address, frame.sp))
    }

    /// Of the same sample: the innermost frame on its copy that `walker` steered through and did not identify.
    pub fn first_steered(&self, walker: WalkerId) -> Option<Cursor> {
        self.steered.iter().find(|(it, _)| *it == walker).map(|(_, cursor)| *cursor)
    }

    /// The labels of the time that our own programs take in other processes.
    pub fn own_labels(&self) -> &Rc<Labels> {
        self.labeler.own_labels()
    }

    /// What has come up since the last call.
    pub fn take_updates(&mut self) -> KernelUpdates {
        std::mem::take(&mut self.updates)
    }

    /// Stores and returns the rules of the piece at `first` of a binary.
    pub fn accept_rules(&mut self, binary: u64, first: u64, pages: Vec<Page>) -> Vec<RulePage> {
        self.rules.insert(binary, first, pages)
    }

    /// Drops the rules of the binaries that are not `in_use`, and returns the keys of their pages.
    pub fn sweep_rules(&mut self, in_use: &HashSet<u64>) -> Vec<u64> {
        self.rules.sweep(in_use)
    }

    pub fn rules_bytes(&self) -> usize {
        self.rules.heap_bytes()
    }

    pub fn runtimes(&self) -> &Runtimes {
        &self.runtimes
    }

    pub fn runtimes_mut(&mut self) -> &mut Runtimes {
        &mut self.runtimes
    }
}
