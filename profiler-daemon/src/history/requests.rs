//! Bounds the labels of requests in a tree. Each trace has a set of its own, so they would crowd out all other detail.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::tree::{Owner, TextId, Tree, add, intern, sorted, weight};
use crate::profile::TRACE_LABELS;

/// Keeps the IDs of the `most` heaviest traces and spans, and then the other labels of twice as many of the heaviest
/// sets. Returns whether any were dropped.
pub fn bound(tree: &mut Tree, most: usize) -> bool {
    let names = |tree: &Tree, is_wanted: fn(&str) -> bool| {
        let wanted = tree.request_labels.iter().filter(|name| is_wanted(name));
        wanted.filter_map(|name| Some(tree.texts.get_index_of(name)? as TextId)).collect()
    };
    let (ids, all) = (names(tree, |name| TRACE_LABELS.contains(&name)), names(tree, |_| true));
    drop_from_lightest(tree, &ids, most) | drop_from_lightest(tree, &all, 2 * most)
}

/// Takes the labels `names` from all but the `most` heaviest workloads that have any of them.
fn drop_from_lightest(tree: &mut Tree, names: &HashSet<TextId>, most: usize) -> bool {
    if names.is_empty() {
        return false;
    }
    let labels_of =
        |tree: &Tree, workload: u32| tree.workloads.get_index(workload as usize).cloned().unwrap_or_default();
    let mut sums = HashMap::default();
    tree.totals.iter().for_each(|(owner, own)| add(&mut sums, owner.workload, *own));
    let mut holders = sorted(&sums);
    holders.retain(|(workload, _)| labels_of(tree, *workload).iter().any(|(name, _)| names.contains(name)));
    if holders.len() <= most {
        return false;
    }
    holders.sort_by_key(|(_, sums)| Reverse(weight(sums)));
    let mut wider = HashMap::default();
    for (workload, _) in holders.into_iter().skip(most) {
        let mut labels = labels_of(tree, workload);
        labels.retain(|(name, _)| !names.contains(name));
        wider.insert(workload, intern(&mut tree.workloads, labels));
    }
    let widen =
        |owner: Owner| Owner { workload: wider.get(&owner.workload).copied().unwrap_or(owner.workload), ..owner };
    for (owner, sums) in std::mem::take(&mut tree.totals) {
        add(&mut tree.totals, widen(owner), sums);
    }
    for ((leaf, owner), sums) in std::mem::take(&mut tree.samples) {
        add(&mut tree.samples, (leaf, widen(owner)), sums);
    }
    true
}
