//! The user stack of one sample: its machine frames first, and then those merged with the runtimes' frames.

use std::rc::Rc;

use profiler_common::{item::Item, unwind::End, walker::RuntimeFrame};

use super::locate::{Need, WalkLookup};
use crate::{
    process::{Process, Shared},
    runtimes::{LateName, MergedFrame, Name, Naming, Runtimes},
    sampler::RawSample,
    symbols::File,
    unwind::{self, CodeLookup, MachineFrame},
};

#[derive(Clone)]
pub enum UserFrame {
    /// With its ELF address. It is named when the profile is finished.
    File(Rc<File>, u64),
    Named(Name),
    Late(LateName),
    Unknown,
}

/// Its buffers are reused from sample to sample.
#[derive(Default)]
pub struct UserStack {
    /// Leaf first. Until the runtimes' frames are added, there is one for each of `machine`.
    frames: Vec<UserFrame>,
    machine: Vec<MachineFrame>,
    merged: Vec<MergedFrame>,
    namings: Vec<Naming>,
}

impl UserStack {
    pub fn frames(&self) -> &[UserFrame] {
        &self.frames
    }

    pub fn machine_frames(&self) -> &[MachineFrame] {
        &self.machine
    }

    /// Finds the sample's machine frames, finishing the walk if the kernel could not. Returns why they end.
    pub fn walk(&mut self, sample: &RawSample, mut lookup: WalkLookup) -> Result<End, Need> {
        self.frames.clear();
        self.machine.clear();
        for (walker, item) in sample.items {
            match (item, self.machine.last_mut()) {
                (Item::Machine { address, sp }, _) => {
                    self.machine.push(MachineFrame { address, sp, is_generated: false, runtime: None });
                }
                (Item::Frame { frame, sp }, Some(last)) if sp == last.sp => last.runtime = Some((walker, frame)),
                // The chains follow.
                _ => break,
            }
        }
        let mut end = End::ALL.get(usize::from(sample.header.end)).copied().unwrap_or(End::BadFrame);
        let mut walked_by_kernel = self.machine.len();
        if let Some(copy) = sample.copy {
            (end, walked_by_kernel) = unwind::finish(&mut self.machine, copy, lookup.address_mask, &mut lookup)?;
        } else if end == End::NoSpaceForCopy
            && let Some(last) = self.machine.last()
        {
            // It is too late for this sample, but the next may then need no copy.
            lookup.rules_at(last.address)?;
        }

        for (index, frame) in self.machine.iter_mut().enumerate() {
            let Some(location) = lookup.locator.locate(frame.address)? else {
                // A return address that points at no code is not a frame. Only the leaf is certain.
                self.frames.extend((index == 0).then_some(UserFrame::Unknown));
                end = End::UnknownCode;
                break;
            };
            frame.is_generated = location.file.is_none();
            frame.runtime = frame.runtime.or(location.walker.map(|walker| (walker, RuntimeFrame::at(frame.address))));
            self.frames
                .push(location.file.map_or(UserFrame::Unknown, |(file, address)| UserFrame::File(file, address)));
            let was_left_by_kernel = index + 1 < walked_by_kernel || index < walked_by_kernel && end == End::Complete;
            if was_left_by_kernel && location.mapping.replaced_code && location.mapping.since > sample.header.table_time
            {
                end = End::StaleRules;
                break;
            }
        }
        self.machine.truncate(self.frames.len());
        Ok(end)
    }

    /// Merges the runtimes' frames into the machine frames, which came to `end`. Returns why the merged stack ends.
    pub fn add_runtime_frames(
        &mut self,
        sample: &RawSample,
        process: &Shared<Process>,
        runtimes: &mut Runtimes,
        end: End,
        may_wait: bool,
    ) -> Result<End, Need> {
        if sample.header.walkers.is_empty() && self.machine.iter().all(|frame| frame.runtime.is_none()) {
            return Ok(end);
        }
        let end = runtimes.merge(&process.borrow(), sample, &self.machine, end, &mut self.merged);
        if !runtimes.name(process, sample.header.time, &self.merged, may_wait, &mut self.namings) {
            return Err(Need::Memory);
        }
        for (merged, naming) in self.merged.iter().zip(self.namings.drain(..)) {
            match naming {
                Naming::Known(name) => self.frames.push(UserFrame::Named(name)),
                Naming::Inlined(names) => self.frames.extend(names.iter().cloned().map(UserFrame::Named)),
                Naming::Late(name) => self.frames.push(UserFrame::Late(name)),
                Naming::Pending | Naming::Unknown => {
                    self.frames.push(merged.machine_index.map_or(UserFrame::Unknown, |it| self.frames[it].clone()));
                }
            }
        }
        self.frames.drain(..self.machine.len());
        Ok(end)
    }
}
