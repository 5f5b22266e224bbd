//! Comparing two profiles by shares, and not by amounts.

use super::Profile;

/// Totals that differ by more than this part of the base's may well stand for different amounts of work.
const NOTABLE_DIFFERENCE: f64 = 0.2;

impl Profile {
    /// Scales each column of this base to its total in `new`. Returns a comment, unless either is empty.
    pub fn normalize_to(&mut self, new: &Profile) -> Option<String> {
        let factor = self.ratio_to(new)?;
        let factors: Vec<_> = (0..self.value_types.len()).map(|column| self.column_ratio(new, column)).collect();
        self.scale_columns_keeping_totals(|column| factors[column].unwrap_or(factor));
        Some(format!("The base is scaled by {factor:.4} to the same total, so a change is one of share."))
    }

    /// Says so if the totals differ too much for amounts to be compared. `switch` is how the reader asks for shares.
    pub fn advice_on_totals(&self, base: &Profile, switch: &str) -> Option<String> {
        // How much memory is held does not follow from how much work was done.
        let is_memory = self.value_types.iter().any(|kind| &*kind.unit == "bytes");
        let change =
            base.ratio_to(self).map(|ratio| ratio - 1.0).filter(|it| !is_memory && it.abs() > NOTABLE_DIFFERENCE)?;
        Some(format!(
            "The total changed by {:+.0}%. If the two sides did different amounts of work, {switch} is the fair \
             view: it compares shares.",
            100.0 * change
        ))
    }

    /// Folded stacks have only the first of a CPU profile's columns.
    fn ratio_to(&self, other: &Profile) -> Option<f64> {
        self.column_ratio(other, self.default_value).or_else(|| self.column_ratio(other, 0))
    }

    fn column_ratio(&self, other: &Profile, column: usize) -> Option<f64> {
        let (ours, theirs) = (self.total(column), other.total(column));
        (ours > 0 && theirs > 0).then(|| theirs as f64 / ours as f64)
    }
}
