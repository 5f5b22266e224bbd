//! A span of time whose samples become one [`Round`]: either a regular round, or a capture that a client asked for.

use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tokio::sync::oneshot;

use super::{
    accumulator::{Accumulator, Values},
    finish::{FrameCounts, finish},
    sample_kinds::sample_kind,
};
use crate::{
    clock::Time,
    collector::stacks::Resolved,
    live::{ProfileType, Round},
    profile::{Profile, ValueType},
    symbols::SymbolCache,
};

const PAUSED: &str = "Sampling was paused, by `paused = true` in the config file.";

pub struct Window {
    pub start: Time,
    unix_start_nanos: i64,
    /// `Time::MAX` while it is not known.
    pub end: Time,
    /// Who asked for the capture. `None` for a regular round.
    pub requester: Option<oneshot::Sender<Round>>,
    /// Set once all its samples are in: the last batch of names that it waits for.
    pub awaited_batch: Option<u64>,
    pub comments: Vec<String>,
    paused_nanos: u64,
    /// Fixed at the start. Lowering it later would free nothing, and would leave no space for processes that come late.
    limit_bytes: usize,
    counted: IndexMap<ProfileType, Accumulator, RandomState>,
}

/// One of the profiles that each round has.
pub struct ProfileSpec {
    pub profile_type: ProfileType,
    /// The last is the default.
    pub value_types: Vec<ValueType>,
    /// What lies between two samples.
    pub period: (ValueType, i64),
}

impl Window {
    pub fn new(
        unix_start_nanos: i64,
        time: Range<Time>,
        requester: Option<oneshot::Sender<Round>>,
        limit_bytes: usize,
    ) -> Self {
        Self {
            start: time.start,
            unix_start_nanos,
            end: time.end,
            requester,
            awaited_batch: None,
            comments: Vec::new(),
            paused_nanos: 0,
            limit_bytes,
            counted: IndexMap::default(),
        }
    }

    pub fn is_capture(&self) -> bool {
        self.requester.is_some()
    }

    /// Counts the part of `pause` that lies in the window.
    pub fn add_pause(&mut self, pause: Range<Time>) {
        self.paused_nanos += pause.end.min(self.end).saturating_sub(pause.start.max(self.start));
    }

    /// Returns the detail that was dropped to stay within the limit, if any.
    pub fn add(
        &mut self,
        sample: &Resolved,
        parts: &[(u8, Values)],
        symbols: &mut SymbolCache,
    ) -> Option<&'static str> {
        let (profile_type, total_bytes) = (sample_kind(sample.header.kind)?.profile_type, self.heap_bytes());
        let own = self.counted.entry(profile_type).or_default();
        // Each profile may use what the others leave, and is sure of a third.
        let limit_bytes = self.limit_bytes.saturating_sub(total_bytes - own.heap_bytes()).max(self.limit_bytes / 3);
        own.add(sample, parts, symbols, limit_bytes)
    }

    pub fn want_names(&self, symbols: &mut SymbolCache) {
        self.counted.values().for_each(|counted| counted.table.want_names(symbols));
    }

    pub fn name_kernel_frames(&mut self, symbols: &mut SymbolCache) {
        self.counted.values_mut().for_each(|counted| counted.table.name_kernel_frames(&mut symbols.kernel));
    }

    pub fn heap_bytes(&self) -> usize {
        self.counted.values().map(Accumulator::heap_bytes).sum()
    }

    pub fn finish(&self, symbols: &mut SymbolCache, specs: &[ProfileSpec]) -> (Round, FrameCounts) {
        let (mut counts, empty) = (FrameCounts::default(), Accumulator::default());
        let profiles = specs.iter().map(|spec| {
            let counted = self.counted.get(&spec.profile_type);
            let duration_nanos = self.end.saturating_sub(self.start) as i64;
            let unrecorded_nanos = match (spec.profile_type.is_snapshot && self.paused_nanos > 0, counted) {
                // A snapshot is taken at the window's end, or not at all.
                (true, Some(_)) => 0,
                (true, None) => duration_nanos,
                (false, _) => self.paused_nanos as i64,
            };
            let header = Profile {
                value_types: spec.value_types.clone(),
                default_value: spec.value_types.len().saturating_sub(1),
                period: Some(spec.period.clone()),
                comments: self.comments.iter().cloned().chain((self.paused_nanos > 0).then(|| PAUSED.into())).collect(),
                start_nanos: self.unix_start_nanos,
                unrecorded_nanos,
                duration_nanos,
                ..Profile::default()
            };
            let (profile, own_counts) = finish(counted.unwrap_or(&empty), &mut symbols.kernel, header);
            // A snapshot has the same samples again in each round.
            counts.add(own_counts, (!spec.profile_type.is_snapshot).into());
            (spec.profile_type, profile)
        });
        (Round::new(profiles.collect()), counts)
    }
}
