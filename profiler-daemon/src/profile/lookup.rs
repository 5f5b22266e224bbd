//! Looking things up in a [`Profile`].

use std::collections::{BTreeMap, BTreeSet};

use super::{BASE_LABEL, Frame, Labels, Mapping, Profile, Sample, Text, ValueType, base_name, label};

static NO_LABELS: Labels = Labels::new();

pub type ValuesByLabel = BTreeMap<String, BTreeSet<String>>;

/// The value shown by formats with one number for each stack: samples for CPU time, microseconds for other time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count<'a> {
    /// An index into [`Profile::value_types`].
    pub column: usize,
    divisor: i64,
    /// In the plural, such as `samples`.
    pub unit: &'a str,
}

impl Count<'_> {
    /// The count for a sum of the column's values.
    pub fn of(self, sum: i64) -> i64 {
        sum.saturating_add(sum.signum() * (self.divisor / 2)) / self.divisor
    }
}

impl Sample {
    pub fn value(&self, column: usize) -> i64 {
        self.values.get(column).copied().unwrap_or(0)
    }
}

impl ValueType {
    pub fn is(&self, name: &str, unit: &str) -> bool {
        &*self.name == name && &*self.unit == unit
    }
}

impl Profile {
    /// Leaf first.
    pub fn frames_of(&self, sample: &Sample) -> impl DoubleEndedIterator<Item = &Frame> {
        self.along_stack(sample, &self.frames)
    }

    /// The entries of `per_frame`, which runs parallel to [`Profile::frames`], for a sample's stack, leaf first.
    pub fn along_stack<'a, T>(&'a self, sample: &Sample, per_frame: &'a [T]) -> impl DoubleEndedIterator<Item = &'a T> {
        self.stacks.get(sample.stack as usize).into_iter().flatten().filter_map(|id| per_frame.get(*id as usize))
    }

    pub fn labels_of(&self, sample: &Sample) -> &Labels {
        self.label_sets.get(sample.labels as usize).unwrap_or(&NO_LABELS)
    }

    /// Folded stacks have no labels, so their first entry stands in for `comm`.
    pub fn label_of(&self, sample: &Sample, name: &str) -> Option<&Text> {
        label(self.labels_of(sample), name).or_else(|| self.folded_comm(sample).filter(|_| name == "comm"))
    }

    /// A root that was read from folded stacks is a name and nothing else.
    pub(super) fn folded_comm(&self, sample: &Sample) -> Option<&Text> {
        if self.labels_of(sample).iter().any(|(name, _)| &**name != BASE_LABEL) {
            return None;
        }
        let root = self.frames_of(sample).next_back().filter(|root| root.mapping.is_none() && root.address == 0)?;
        root.lines.last().filter(|line| line.file.is_empty()).map(|line| &line.function)
    }

    pub fn label_values(&self) -> ValuesByLabel {
        let mut values = ValuesByLabel::new();
        let comms = self.samples.iter().filter_map(|sample| self.folded_comm(sample));
        let labels = self.label_sets.iter().flatten().map(|(name, value)| (&**name, value));
        for (name, value) in labels.chain(comms.map(|comm| ("comm", comm))) {
            values.entry(name.into()).or_default().insert(value.to_string());
        }
        values
    }

    pub fn mapping_of(&self, frame: &Frame) -> Option<&Mapping> {
        self.mappings.get(frame.mapping? as usize)
    }

    pub fn recorded_nanos(&self) -> i64 {
        self.duration_nanos.saturating_sub(self.unrecorded_nanos)
    }

    /// Makes the value of this name the default. The error says which there are.
    pub fn choose_value(&mut self, wanted: &str) -> Result<(), String> {
        let names: Vec<_> = self.value_types.iter().map(|kind| &*kind.name).collect();
        let column = names.iter().position(|name| *name == wanted);
        self.default_value = column.ok_or_else(|| format!("the profile has only {}", names.join(", ")))?;
        Ok(())
    }

    /// The sum of one column.
    pub fn total(&self, column: usize) -> i64 {
        self.samples.iter().fold(0, |sum, sample| sum.saturating_add(sample.value(column)))
    }

    /// The memory of its tables. Texts are left out, since profiles share them.
    pub fn table_bytes(&self) -> usize {
        let frames = self.frames.iter().map(|frame| size_of_val(frame) + size_of_val(&*frame.lines));
        let stacks = self.stacks.iter().map(|stack| size_of_val(stack) + size_of_val(&**stack));
        let labels = self.label_sets.iter().map(|labels| size_of_val(labels) + size_of_val(&**labels));
        frames.chain(stacks).chain(labels).sum::<usize>() + size_of_val(&*self.samples)
    }

    pub fn count(&self) -> Count<'_> {
        let column = self.default_value;
        let samples = self.value_types.iter().position(|kind| kind.is("samples", "count"));
        match (self.value_types.get(column), samples) {
            (Some(kind), Some(column)) if &*kind.name == "cpu" => Count { column, divisor: 1, unit: "samples" },
            (Some(kind), _) => match &*kind.unit {
                "nanoseconds" => Count { column, divisor: 1000, unit: "microseconds" },
                "count" => Count { column, divisor: 1, unit: &kind.name },
                unit => Count { column, divisor: 1, unit },
            },
            (None, _) => Count { column, divisor: 1, unit: "samples" },
        }
    }

    /// For each frame, how much was counted in the stacks that hold it.
    pub fn frame_weights(&self) -> Vec<f64> {
        let (mut weights, column) = (vec![0.0; self.frames.len()], self.count().column);
        for sample in &self.samples {
            for id in self.stacks.get(sample.stack as usize).into_iter().flatten() {
                weights.get_mut(*id as usize).into_iter().for_each(|weight| *weight += sample.value(column) as f64);
            }
        }
        weights
    }

    /// The index of the main binary's mapping: that of the `exe` with the most samples, or else the first.
    pub fn main_mapping(&self) -> usize {
        let mut weights = indexmap::IndexMap::<&str, i64>::new();
        for sample in &self.samples {
            if let Some(exe) = label(self.labels_of(sample), "exe") {
                let weight = weights.entry(exe).or_default();
                *weight = weight.saturating_add(sample.value(0));
            }
        }
        let busiest = weights.into_iter().max_by_key(|(_, weight)| *weight);
        let is_exe = |mapping: &Mapping, exe| &*mapping.path == exe || base_name(&mapping.path) == exe;
        busiest.and_then(|(exe, _)| self.mappings.iter().position(|mapping| is_exe(mapping, exe))).unwrap_or(0)
    }
}
