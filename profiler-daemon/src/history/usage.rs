//! Sums by label, from the totals of spans. They need no stacks.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{encoding::Totals, tree::TextId};
use crate::profile::Selector;

/// The totals of one span that a selector matches.
pub struct Usage<'a> {
    totals: &'a Totals,
    texts: Vec<&'a str>,
    /// The sum of each owner, or 0 if it does not match.
    sums: Vec<i64>,
}

impl<'a> Usage<'a> {
    pub fn of(totals: &'a Totals, selector: &Selector) -> Option<Self> {
        let matching = totals.matching(selector)?.into_iter().zip(&totals.sums);
        let sums = matching.map(|(matches, [_, sum])| if matches { *sum } else { 0 }).collect();
        Some(Self { totals, texts: totals.texts.split()?, sums })
    }

    fn text(&self, id: TextId) -> &'a str {
        self.texts.get(id as usize).copied().unwrap_or_default()
    }

    pub fn names(&self) -> Vec<&'a str> {
        let mut names: Vec<_> = self.totals.workloads.iter().flatten().map(|(name, _)| *name).collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(|name| self.text(name)).chain(["pid", "thread"]).collect()
    }

    /// The values of two of a workload's labels, for each owner that has both.
    pub fn pairs(&self, first: &str, second: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let matching = self.totals.owners.iter().zip(&self.sums).filter(|(_, sum)| **sum != 0);
        matching.filter_map(move |(owner, _)| {
            let labels = self.totals.workloads.get(owner.workload as usize)?;
            let value = |name| labels.iter().find(|pair| self.text(pair.0) == name).map(|pair| self.text(pair.1));
            value(first).zip(value(second))
        })
    }

    /// The sum for each value of a label, where a missing label is the empty value.
    pub fn by(&self, label: &str) -> impl Iterator<Item = (&'a str, i64)> {
        let value_in =
            |pairs: &Vec<(TextId, TextId)>| pairs.iter().find(|pair| self.text(pair.0) == label).map(|pair| pair.1);
        let of_workloads: Vec<_> = self.totals.workloads.iter().map(value_in).collect();
        let mut sums = vec![0_i64; self.texts.len()];
        for (owner, sum) in self.totals.owners.iter().zip(&self.sums) {
            let value = match label {
                "pid" => owner.pid,
                "thread" => owner.thread,
                _ => of_workloads.get(owner.workload as usize).copied().flatten().unwrap_or(0),
            };
            if let Some(slot) = sums.get_mut(value as usize) {
                *slot = slot.saturating_add(*sum);
            }
        }
        self.texts.iter().copied().zip(sums).filter(|(_, sum)| *sum != 0)
    }
}

/// Sums by name. When there are too many names, the lightest are dropped.
#[derive(Default)]
pub struct Ranking(HashMap<String, i64>);

impl Ranking {
    const MAX_NAMES: usize = 40_000;

    pub fn add(&mut self, name: &str, sum: i64) {
        if let Some(total) = self.0.get_mut(name) {
            *total = total.saturating_add(sum);
            return;
        }
        if self.0.len() >= Self::MAX_NAMES {
            self.0 = std::mem::take(self).top(Self::MAX_NAMES / 4).collect();
        }
        self.0.insert(name.into(), sum);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn top(self, count: usize) -> impl Iterator<Item = (String, i64)> {
        let mut all: Vec<_> = self.0.into_iter().map(|(name, sum)| (Reverse(sum), name)).collect();
        all.sort_unstable();
        all.into_iter().take(count).map(|(Reverse(sum), name)| (name, sum))
    }
}
