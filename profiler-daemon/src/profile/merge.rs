//! Adds and subtracts profiles.

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::{BASE_LABEL, Builder, Frame, FrameId, Mapping, MappingId, Profile, Sample, ValueType, remarks};

const MAX_COMMENTS: usize = 64;

/// Sums profiles one at a time. Its memory grows with the distinct stacks, not with the number of profiles.
#[derive(Default)]
pub struct Merger {
    builder: Builder,
    header: Profile,
    /// The first start address seen for each binary, keyed by its mapping moved to address 0. Other profilers write
    /// run-time addresses, which differ from run to run.
    starts: HashMap<Mapping, u64>,
}

impl Merger {
    /// Fails, adding nothing, when `profile` measures something else than those before it.
    pub fn add(&mut self, profile: &Profile) -> Result<()> {
        self.add_header(profile)?;
        self.add_samples(profile, &profile.samples.iter().collect::<Vec<_>>());
        Ok(())
    }

    /// The sum starts with the earliest profile, and lasts as long as all of them together.
    pub fn finish(self) -> Profile {
        let mut profile = self.builder.finish(self.header);
        for sample in &mut profile.samples {
            sample.values.resize(profile.value_types.len(), 0);
        }
        profile
    }

    fn add_header(&mut self, profile: &Profile) -> Result<()> {
        let header = &mut self.header;
        let (ours, theirs) = (&header.value_types, &profile.value_types);
        if ours.is_empty() || counts_samples_of(theirs, ours) {
            header.value_types.clone_from(theirs);
            header.default_value = profile.default_value;
        } else if ours != theirs && !theirs.is_empty() && !counts_samples_of(ours, theirs) {
            bail!("its sample types ({}) are unlike those of the other profiles ({})", list(theirs), list(ours));
        }
        if profile.period.as_ref().map(|period| period.1) > header.period.as_ref().map(|period| period.1) {
            header.period.clone_from(&profile.period);
        }
        if profile.start_nanos != 0 && (header.start_nanos == 0 || profile.start_nanos < header.start_nanos) {
            header.start_nanos = profile.start_nanos;
        }
        header.duration_nanos = header.duration_nanos.saturating_add(profile.duration_nanos);
        header.unrecorded_nanos = header.unrecorded_nanos.saturating_add(profile.unrecorded_nanos);
        header.request_labels.extend(profile.request_labels.iter().cloned());
        profile.comments.iter().for_each(|comment| remarks::add(&mut header.comments, comment, MAX_COMMENTS));
        Ok(())
    }

    /// Copies `samples` and only those parts of `profile` that they use, in their order there.
    fn add_samples(&mut self, profile: &Profile, samples: &[&Sample]) {
        let used_stacks = used(&profile.stacks, samples.iter().map(|sample| sample.stack));
        let used_frames = used(&profile.frames, used_stacks.iter().flatten().flat_map(|ids| ids.iter().copied()));
        let used_mappings = used(&profile.mappings, used_frames.iter().flatten().filter_map(|frame| frame.mapping));
        let used_labels = used(&profile.label_sets, samples.iter().map(|sample| sample.labels));

        let mappings = copy(used_mappings, |mapping| self.add_mapping(mapping));
        let frames = copy(used_frames, |frame| self.add_frame(frame, &mappings));
        let mut buffer = Vec::new();
        let stacks = copy(used_stacks, |stack| {
            buffer.clear();
            buffer.extend(stack.iter().filter_map(|id| copied(&frames, *id)));
            self.builder.stack(&buffer)
        });
        let labels = copy(used_labels, |labels| self.builder.labels(labels.clone()));
        for sample in samples {
            if let (Some(stack), Some(labels)) = (copied(&stacks, sample.stack), copied(&labels, sample.labels)) {
                self.builder.add(stack, labels, &sample.values);
            }
        }
    }

    /// The mapping's new ID, and what to add to its addresses.
    fn add_mapping(&mut self, mapping: &Mapping) -> (MappingId, u64) {
        let size = mapping.limit.wrapping_sub(mapping.start);
        let start = *self.starts.entry(Mapping { start: 0, limit: size, ..mapping.clone() }).or_insert(mapping.start);
        let id = self.builder.mapping(Mapping { start, limit: start.wrapping_add(size), ..mapping.clone() });
        (id, start.wrapping_sub(mapping.start))
    }

    fn add_frame(&mut self, frame: &Frame, mappings: &[Option<(MappingId, u64)>]) -> FrameId {
        let (mapping, shift) = frame.mapping.and_then(|id| copied(mappings, id)).unzip();
        let moved = |address: u64| address.wrapping_add(shift.unwrap_or(0));
        let (address, function_start) = (moved(frame.address), frame.function_start.map(moved));
        let unnamed = Frame { mapping, address, function_start, lines: Vec::new(), ..*frame };
        self.builder.frame_with_lines(unnamed, &frame.lines)
    }
}

impl Profile {
    /// The value types, period, time and comments, without any sample.
    pub fn header(&self) -> Profile {
        Profile {
            value_types: self.value_types.clone(),
            default_value: self.default_value,
            period: self.period.clone(),
            start_nanos: self.start_nanos,
            duration_nanos: self.duration_nanos,
            unrecorded_nanos: self.unrecorded_nanos,
            request_labels: self.request_labels.clone(),
            comments: self.comments.clone(),
            ..Profile::default()
        }
    }

    /// A profile of some of this one's samples, without duplicate or unused parts.
    pub fn with_samples<'a>(&'a self, samples: impl IntoIterator<Item = &'a Sample>) -> Profile {
        let mut merger = Merger { header: self.header(), ..Merger::default() };
        merger.add_samples(self, &samples.into_iter().collect::<Vec<_>>());
        merger.finish()
    }
}

/// `new` minus `base` as pprof's `-diff_base` makes it: the base's samples are negative and carry [`BASE_LABEL`].
pub fn difference(base: &Profile, new: &Profile) -> Result<Profile> {
    let mut negative = base.clone().scale(-1.0);
    for labels in &mut negative.label_sets {
        labels.retain(|(name, _)| &**name != BASE_LABEL);
        labels.push((BASE_LABEL.into(), "true".into()));
    }
    let mut merger = Merger::default();
    merger.add(new)?;
    merger.add(&negative)?;
    Ok(merger.finish())
}

/// Folded stacks hold samples alone. They can join a CPU profile, which then loses its nanoseconds.
fn counts_samples_of(narrow: &[ValueType], wide: &[ValueType]) -> bool {
    matches!((narrow, wide), ([only], [first, second]) if only == first && second.is("cpu", "nanoseconds"))
}

fn list(types: &[ValueType]) -> String {
    types.iter().map(|kind| format!("{}/{}", kind.name, kind.unit)).collect::<Vec<_>>().join(", ")
}

/// `table` with `None` for each entry that is not among `ids`.
fn used<T>(table: &[T], ids: impl Iterator<Item = u32>) -> Vec<Option<&T>> {
    let mut entries = vec![None; table.len()];
    for id in ids {
        if let Some(entry) = entries.get_mut(id as usize) {
            *entry = table.get(id as usize);
        }
    }
    entries
}

fn copy<T, Id>(entries: Vec<Option<&T>>, mut add: impl FnMut(&T) -> Id) -> Vec<Option<Id>> {
    entries.into_iter().map(|entry| entry.map(&mut add)).collect()
}

fn copied<Id: Copy>(ids: &[Option<Id>], old: u32) -> Option<Id> {
    *ids.get(old as usize)?
}
