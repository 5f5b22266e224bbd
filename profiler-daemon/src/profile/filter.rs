//! Filters and scales the samples of a profile.

use super::{NamePattern, Profile, Selector};

impl Profile {
    /// The samples whose labels match.
    pub fn select(&self, selector: &Selector) -> Profile {
        let wanted: Vec<bool> = self.label_sets.iter().map(|labels| selector.matches(labels)).collect();
        self.with_samples(self.samples.iter().filter(|sample| match self.folded_comm(sample) {
            Some(comm) => selector.matches(&vec![("comm".into(), comm.clone())]),
            None => wanted.get(sample.labels as usize) == Some(&true),
        }))
    }

    /// The samples with a frame that matches.
    pub fn focus(&self, pattern: &NamePattern) -> Profile {
        self.by_frame(pattern, true)
    }

    /// The samples that [`Profile::focus`] leaves out.
    pub fn ignore(&self, pattern: &NamePattern) -> Profile {
        self.by_frame(pattern, false)
    }

    /// Every value times `factor`, to the nearest whole number.
    #[must_use]
    pub fn scale(mut self, factor: f64) -> Profile {
        for value in self.samples.iter_mut().flat_map(|sample| &mut sample.values) {
            // Nanoseconds outgrow the 53 bits that a float holds exactly.
            *value = if factor.fract() == 0.0 {
                value.saturating_mul(factor as i64)
            } else {
                (*value as f64 * factor).round() as i64
            };
        }
        self
    }

    /// Multiplies every value by `factor`, and carries each rounding error over to the next sample so that the totals
    /// stay right. With separate rounding, a small factor would turn every rare stack into zero.
    pub fn scale_keeping_totals(&mut self, factor: f64) {
        self.scale_columns_keeping_totals(|_| factor);
    }

    pub(super) fn scale_columns_keeping_totals(&mut self, factor: impl Fn(usize) -> f64) {
        let mut carried = vec![0.0; self.value_types.len()];
        for sample in &mut self.samples {
            for (column, (value, carried)) in sample.values.iter_mut().zip(&mut carried).enumerate() {
                let exact = *value as f64 * factor(column) + *carried;
                *value = exact.round().max(0.0) as i64;
                *carried = exact - *value as f64;
            }
        }
    }

    fn by_frame(&self, pattern: &NamePattern, keep_matches: bool) -> Profile {
        let hits: Vec<bool> = self.frames.iter().map(|frame| pattern.matches(self, frame)).collect();
        let kept = self.samples.iter().filter(|sample| self.along_stack(sample, &hits).any(|hit| *hit) == keep_matches);
        self.with_samples(kept)
    }
}
