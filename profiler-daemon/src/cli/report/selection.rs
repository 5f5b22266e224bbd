//! `--match`, and why it leaves nothing.

use crate::{
    cli::warning::warn,
    profile::{Profile, Selector, ValuesByLabel},
};

/// Selects from the sources of one side of a comparison.
pub struct Selection<'a> {
    selector: Option<&'a Selector>,
    /// The labels of the sources so far, until a sample matches.
    unmatched: Option<ValuesByLabel>,
}

impl<'a> Selection<'a> {
    pub fn new(selector: Option<&'a Selector>) -> Self {
        Self { selector, unmatched: Some(ValuesByLabel::new()) }
    }

    pub fn apply(&mut self, profile: Profile) -> Profile {
        let Some(selector) = self.selector else { return profile };
        let selected = profile.select(selector);
        self.unmatched.take_if(|_| !selected.samples.is_empty());
        if let Some(unmatched) = &mut self.unmatched {
            profile
                .label_values()
                .into_iter()
                .for_each(|(name, values)| unmatched.entry(name).or_default().extend(values));
        }
        selected
    }

    pub fn warn_if_nothing_matched(&self, prefix: &str) {
        let cause = self.selector.zip(self.unmatched.as_ref()).and_then(|(it, labels)| it.why_nothing_matches(labels));
        cause.into_iter().for_each(|cause| warn(&format!("{prefix}{cause}")));
    }
}
