//! From a raw sample's user addresses to places in files, finishing the walk if the kernel could not.

use std::rc::Rc;

use profiler_common::unwind::End;

use crate::{
    clock::Time,
    process::{Mapping, Process, Shared},
    profile::Line,
    runtimes::Woven,
    sampler::{RawSample, Shelf},
    symbols::{self, Code, File, ProcTable, Question, SymbolCache},
    unwind::{self, RuleCache, Rules},
};

/// Where a user frame is.
pub enum Place {
    /// With its ELF address.
    File(Rc<File>, u64),
    /// In code that no file describes, with its run-time address.
    Generated(u64),
    Interpreted(Line),
    Unknown,
}

/// What a sample must wait for.
pub enum Need {
    Snapshot(Shared<Process>),
    File {
        mapping_id: u64,
        question: Box<Question>,
    },
    /// For the piece at this ELF address.
    Rules(Rc<File>, u64),
}

/// The stack of the sample at hand. Its buffers are reused, so that a sample allocates nothing.
#[derive(Default)]
pub struct UserStack {
    /// Leaf first.
    pub places: Vec<Place>,
    /// The run-time address of each place.
    pub addresses: Vec<u64>,
    pub woven: Vec<Woven>,
}

/// Looks addresses up for one sample.
pub struct Locating<'a> {
    pub symbols: &'a SymbolCache,
    pub table: &'a mut ProcTable,
    pub process: &'a Process,
    pub time: Time,
    /// Without it, whatever is not at hand counts as unavailable.
    pub may_wait: bool,
    pub latest: Option<(&'a Mapping, Code)>,
}

impl<'a> Locating<'a> {
    fn locate(&mut self, address: u64) -> Result<Option<(&'a Mapping, Place)>, Need> {
        if self.latest.as_ref().is_none_or(|(mapping, _)| !mapping.range.contains(&address) || mapping.replaced_code) {
            let mapping = self.process.space.find(address, self.time).filter(|_| !self.process.is_in_doubt(self.time));
            let Some(mapping) = mapping else { return Ok(None) };
            let code = match self.symbols.code_of(self.table, mapping, self.time) {
                Ok(code) => code,
                Err(question) if self.may_wait => return Err(Need::File { mapping_id: mapping.id, question }),
                Err(question) => symbols::unreadable(question.locator),
            };
            self.latest = Some((mapping, code));
        }
        Ok(self.latest.as_ref().and_then(|(mapping, code)| match code {
            Code::Generated => Some((*mapping, Place::Generated(address))),
            Code::File(file) => Some((*mapping, Place::File(file.clone(), file.translate(mapping, address)?))),
        }))
    }

    fn rules_at(&mut self, address: u64, rules: &mut RuleCache, kernel: &mut Shelf) -> Result<Rules, Need> {
        let (file, address) = match self.locate(address)? {
            Some((_, Place::File(file, address))) => (file, address),
            Some(_) => return Ok(Rules::Generated),
            None => return Ok(Rules::Unmapped),
        };
        match file.elf.as_ref().map(|elf| rules.get(elf.key, address, kernel)) {
            Some(Some(rules)) => Ok(rules),
            Some(None) if self.may_wait => Err(Need::Rules(file, unwind::piece_of(address))),
            _ => Ok(Rules::Unavailable),
        }
    }
}

impl UserStack {
    /// Works out the places of `sample`, and returns why they end.
    pub fn resolve(
        &mut self,
        sample: &RawSample,
        mut locating: Locating,
        rules: &mut RuleCache,
        kernel: &mut Shelf,
        address_mask: u64,
    ) -> Result<End, Need> {
        self.places.clear();
        self.addresses.clear();
        self.addresses.extend(sample.user_frames);
        let mut end = End::ALL.get(usize::from(sample.header.end)).copied().unwrap_or(End::BadFrame);
        let mut walked_by_kernel = self.addresses.len();
        if let Some(copy) = sample.copy {
            let rules_at = |address| locating.rules_at(address, rules, kernel);
            (end, walked_by_kernel) = unwind::finish(&mut self.addresses, copy, address_mask, rules_at)?;
        } else if end == End::NoRoomForCopy
            && let Some(last) = self.addresses.last()
        {
            // Too late for this sample, but the next may then need no copy.
            locating.rules_at(*last, rules, kernel)?;
        }

        for (index, address) in self.addresses.iter().enumerate() {
            let Some((mapping, place)) = locating.locate(*address)? else {
                // A return address that points at no code is not a frame. Only the leaf is certain.
                self.places.extend((index == 0).then_some(Place::Unknown));
                end = End::UnknownCode;
                break;
            };
            self.places.push(place);
            let was_left_by_kernel = index + 1 < walked_by_kernel || index < walked_by_kernel && end == End::Complete;
            if was_left_by_kernel && mapping.replaced_code && mapping.since > sample.header.table_time {
                end = End::StaleRules;
                break;
            }
        }
        self.addresses.truncate(self.places.len());
        Ok(end)
    }
}
