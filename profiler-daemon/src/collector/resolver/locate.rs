//! Finds the file and the unwind rules for a run-time address, at the time of one sample.

use std::rc::Rc;

use profiler_common::{
    unwind::{Cursor, Memory},
    walker::{RuntimeFrame, Step, WalkerId},
};

use crate::{
    clock::Time,
    process::{Mapping, Process, Shared},
    runtimes::{Claims, Runtimes, Stepping},
    sampler::RawSample,
    symbols::{self, Code, File, OpenQuery, ProcTable, SymbolCache},
    unwind::{self, CodeLookup, RuleCache, RulePage, Rules},
};

/// What a sample must wait for.
pub enum Need {
    Snapshot(Shared<Process>),
    ProgramName,
    File {
        mapping_id: u64,
        question: Box<OpenQuery>,
    },
    /// For the piece at this ELF address.
    Rules(Rc<File>, u64),
    /// The next answer about the process's memory, for which a runtime asks.
    Memory,
}

pub struct Location<'a> {
    pub mapping: &'a Mapping,
    /// With the ELF address. `None` in generated code.
    pub file: Option<(Rc<File>, u64)>,
    /// Set if a runtime's walker steers through this code.
    pub walker: Option<WalkerId>,
}

pub struct AddressLocator<'a> {
    symbols: &'a SymbolCache,
    table: &'a mut ProcTable,
    process: &'a Process,
    claims: Claims,
    time: Time,
    /// Without it, whatever is not at hand counts as unavailable.
    may_wait: bool,
    /// Consecutive frames are often in one mapping.
    latest: Option<(&'a Mapping, Code)>,
}

impl<'a> AddressLocator<'a> {
    pub fn new(
        symbols: &'a SymbolCache,
        table: &'a mut ProcTable,
        process: &'a Process,
        claims: Claims,
        time: Time,
        may_wait: bool,
    ) -> Self {
        Self { symbols, table, process, claims, time, may_wait, latest: None }
    }

    pub fn code_of(&mut self, mapping: &Mapping) -> Result<Code, Need> {
        match self.symbols.code_of(self.table, mapping, self.time) {
            Ok(code) => Ok(code),
            Err(question) if self.may_wait => Err(Need::File { mapping_id: mapping.id, question }),
            Err(question) => Ok(symbols::unreadable(question.locator)),
        }
    }

    /// `None` for an address that is in no code.
    pub fn locate(&mut self, address: u64) -> Result<Option<Location<'a>>, Need> {
        if self.latest.as_ref().is_none_or(|(mapping, _)| !mapping.range.contains(&address) || mapping.replaced_code) {
            let mapping = self
                .process
                .space
                .find(address, self.time)
                .filter(|_| !self.process.has_unverified_mappings(self.time));
            let Some(mapping) = mapping else { return Ok(None) };
            self.latest = Some((mapping, self.code_of(mapping)?));
        }
        Ok(self.latest.as_ref().and_then(|(mapping, code)| {
            let file = match code {
                Code::Generated => None,
                Code::File(file) => Some((file.clone(), file.translate(mapping, address)?)),
            };
            Some(Location { mapping, walker: self.claims.walker_at(address, file.is_none()), file })
        }))
    }
}

/// What a walk on a stack copy looks things up in.
pub struct WalkLookup<'a, 'b> {
    pub locator: &'b mut AddressLocator<'a>,
    pub rules: &'b mut RuleCache,
    /// Gets the pages that the walk uses, since the kernel may lack them.
    pub used_rules: &'b mut Vec<RulePage>,
    /// Gets each walker's first frame that its step does not identify.
    pub steered: &'b mut Vec<(WalkerId, Cursor)>,
    pub runtimes: &'b mut Runtimes,
    pub sample: &'b RawSample<'b>,
    pub address_mask: u64,
}

impl CodeLookup for WalkLookup<'_, '_> {
    type Pending = Need;

    fn rules_at(&mut self, address: u64) -> Result<Rules, Need> {
        let (file, address) = match self.locator.locate(address)? {
            None => return Ok(Rules::Unmapped),
            Some(Location { walker: Some(walker), .. }) => return Ok(Rules::Steered(walker)),
            Some(Location { file: Some(in_file), .. }) => in_file,
            Some(_) => return Ok(Rules::Unavailable),
        };
        match file.elf.as_ref().map(|elf| self.rules.get(elf.key, address)) {
            Some(Some(Some(rules))) => {
                if self.used_rules.last().is_none_or(|last| last.key != rules.key) {
                    self.used_rules.push(rules.clone());
                }
                Ok(Rules::Page(rules.page, address))
            }
            Some(None) if self.locator.may_wait => Err(Need::Rules(file, unwind::piece_of(address))),
            _ => Ok(Rules::Unavailable),
        }
    }

    fn steer(&mut self, walker: WalkerId, cursor: &Cursor, stack: &mut dyn Memory) -> Result<Option<Step>, Need> {
        match self.runtimes.step(&self.locator.table.process, walker, cursor, self.sample, stack) {
            Stepping::Done(step) => {
                if step.frame == RuntimeFrame::at(cursor.address) && self.steered.iter().all(|(it, _)| *it != walker) {
                    self.steered.push((walker, *cursor));
                }
                Ok(Some(step))
            }
            Stepping::Pending if self.locator.may_wait => Err(Need::Memory),
            _ => Ok(None),
        }
    }
}
