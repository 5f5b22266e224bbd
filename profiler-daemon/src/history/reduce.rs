//! Makes a tree fit by giving up detail, the least useful first. No sample is ever dropped.
//!
//! First `requests.rs` bounds the labels of requests. Then:
//!
//! 1. Rare stacks lose their addresses and line numbers. Most distinct stacks differ in nothing else. Cutting them
//!    instead would take the self time away from a hot function whose samples spread over many instructions.
//! 2. They are pooled by process, and those of light processes by workload. Each of a thousand short compiler runs is
//!    too light to keep a stack, but together they are heavy enough.
//! 3. They are cut where [`crate::memory::shorten`] says, and end in `[shortened]`.

use std::{cmp::Reverse, hash::Hash, slice};

use foldhash::{HashMap, HashSet};

use super::{
    pack::Renumbering,
    requests,
    tree::{NodeId, Owner, ROOT, Site, Sums, TextId, Tree, add, intern, sorted, weight},
};
use crate::{
    memory::shorten::{self, CallTree, Costs, FrameCost},
    profile::Line,
};

/// The label value under which groups that are too light to be listed are summed.
pub const OTHER: &str = "__other__";

/// The most sets of labels whose totals one span keeps apart.
pub const MAX_OWNERS: usize = 16_384;

/// A tree keeps one set of request labels for this many entries that it may have.
const ENTRIES_PER_REQUEST: usize = 32;

/// A process with less than this part of a span's weight shares its rare stacks with its workload.
const HEAVY_PROCESS_DIVISOR: i64 = 200;

/// Which detail a span has lost. The bits are part of the schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LostDetail(pub u8);

impl LostDetail {
    const LINES: u8 = 1;
    const OWNERS_OF_STACKS: u8 = 2;
    const FRAMES: u8 = 4;
    const OWNERS_OF_TOTALS: u8 = 8;
    const REQUESTS: u8 = 16;

    /// The comments for an answer. `shortened` says whether the answer itself holds stacks that were cut.
    pub fn comments(self, shortened: bool) -> Vec<String> {
        let bits = self.0 & !Self::FRAMES | if shortened { Self::FRAMES } else { 0 };
        let all = [
            (Self::LINES, "Rare stacks lost their addresses and line numbers."),
            (Self::OWNERS_OF_STACKS, "Rare stacks lost their thread or pid label; a selector's total is still exact."),
            (Self::FRAMES, "Rare stacks were shortened toward their root, and end in [shortened]."),
            (Self::OWNERS_OF_TOTALS, "There were too many processes, so the lightest count under their service only."),
            (Self::REQUESTS, "The lightest requests lost their labels, trace IDs first; a narrower range keeps more."),
        ];
        all.into_iter().filter(|(bit, _)| bits & bit != 0).map(|(_, comment)| comment.into()).collect()
    }
}

type Row = ((NodeId, Owner), Sums);

/// What a limit on a tree counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// See [`Tree::entries`].
    Entries,
    /// See [`Tree::name_bytes`].
    NameBytes,
    /// The frames of all stacks when they are written out one by one. Deep stacks that differ only near their leaves
    /// take few entries, and a thousand times as much space in a profile.
    StackFrames,
}

struct MeasuredTree<'a>(&'a Tree, Measure);

impl MeasuredTree<'_> {
    fn costs(&self) -> Costs {
        let Self(tree, measure) = *self;
        let (in_tree, in_stack) = ((measure == Measure::Entries).into(), (measure == Measure::StackFrames).into());
        let marker = FrameCost { in_tree, in_stack, penalty: 0 };
        let frames = tree.sites.iter().map(|site| FrameCost { penalty: self.name_bytes(site, |_| true), ..marker });
        Costs { frames: frames.collect(), stack: in_tree, marker }
    }

    fn name_bytes(&self, site: &Site, mut counts: impl FnMut(TextId) -> bool) -> usize {
        if self.1 != Measure::NameBytes {
            return 0;
        }
        let texts = site.lines.iter().flat_map(|line| line.texts).filter(|text| counts(*text));
        let lengths = texts.filter_map(|text| self.0.texts.get_index(text as usize)).map(|text| text.len());
        lengths.sum::<usize>() + site.lines.len() * size_of::<Line>()
    }
}

impl CallTree for MeasuredTree<'_> {
    fn nodes(&self) -> impl Iterator<Item = (u32, &[u32])> {
        self.0.nodes.iter().map(|(parent, site)| (*parent, slice::from_ref(site)))
    }

    fn samples(&self) -> impl Iterator<Item = (u32, impl Hash + Eq, i64)> {
        // A stack is written out once for each workload, since folded stacks begin with its `comm`.
        let group = |owner: Owner| if self.1 == Measure::StackFrames { owner.whole_workload() } else { owner };
        self.0.samples.iter().map(move |((leaf, owner), sums)| (*leaf, group(*owner), weight(sums)))
    }

    fn names_cost(&self, is_used: &[bool]) -> usize {
        let (used, mut seen) = (self.0.sites.iter().zip(is_used).filter(|(_, is_used)| **is_used), HashSet::default());
        used.map(|(site, _)| self.name_bytes(site, |text| seen.insert(text))).sum()
    }
}

impl Tree {
    /// Reduces the samples to about `max_entries`. Nodes that they no longer use stay until the tree is packed.
    pub fn shorten(&mut self, max_entries: usize) -> LostDetail {
        let max_requests = (max_entries / ENTRIES_PER_REQUEST).min(MAX_OWNERS / 4);
        let mut losses = if requests::bound(self, max_requests) { LostDetail::REQUESTS } else { 0 };
        losses |= if self.bound_owners() { LostDetail::OWNERS_OF_TOTALS } else { 0 };
        if self.entries() <= max_entries {
            return LostDetail(losses);
        }
        let (heavy, limit) = (self.merge_rare_addresses(max_entries / 4), max_entries - max_entries / 4);
        losses |= LostDetail::LINES;
        if !self.fits(Measure::Entries, limit) {
            self.pool();
            losses |= LostDetail::OWNERS_OF_STACKS | self.cut(Measure::Entries, limit);
        }
        heavy.into_iter().for_each(|(key, sums)| add(&mut self.samples, key, sums));
        LostDetail(losses)
    }

    /// Like [`Self::shorten`] for the other measures, which pooling does not reduce.
    pub fn shorten_to(&mut self, measure: Measure, limit: usize) -> LostDetail {
        if self.fits(measure, limit) {
            return LostDetail(0);
        }
        let heavy = self.merge_rare_addresses(self.entries() / 8);
        heavy.into_iter().for_each(|(key, sums)| add(&mut self.samples, key, sums));
        LostDetail(LostDetail::LINES | self.cut(measure, limit))
    }

    fn fits(&self, measure: Measure, limit: usize) -> bool {
        let tree = MeasuredTree(self, measure);
        shorten::fits(&tree, &tree.costs(), limit)
    }

    fn cut(&mut self, measure: Measure, limit: usize) -> u8 {
        let tree = MeasuredTree(self, measure);
        let Some(ends) = shorten::cut_points(&tree, &tree.costs(), limit) else { return 0 };
        let (marker, rows) = (self.shortened_site(), sorted(&std::mem::take(&mut self.samples)));
        for ((leaf, owner), sums) in rows {
            let end = ends.get(leaf as usize).filter(|end| **end != leaf);
            let leaf = end.map_or(leaf, |end| self.child(*end, marker));
            add(&mut self.samples, (leaf, owner), sums);
        }
        LostDetail::FRAMES
    }

    /// Takes out and returns the heaviest samples that fit in `heavy_entries`. The rest lose their addresses and lines.
    fn merge_rare_addresses(&mut self, heavy_entries: usize) -> Vec<Row> {
        let mut heavy = sorted(&std::mem::take(&mut self.samples));
        heavy.sort_by_key(|(_, sums)| Reverse(weight(sums)));
        let (mut seen, mut entries) = (HashSet::default(), 0);
        let fits = |((leaf, _), _): &&Row| {
            entries += 1 + self.path(*leaf).take_while(|(node, _)| seen.insert(*node)).count();
            entries <= heavy_entries
        };
        let kept = heavy.iter().take_while(fits).count();
        self.samples = self.merge_addresses(&heavy[kept..]);
        heavy.truncate(kept);
        heavy.shrink_to_fit();
        heavy
    }

    fn merge_addresses(&mut self, rows: &[Row]) -> HashMap<(NodeId, Owner), Sums> {
        let (mut nodes, mut sites) = (Renumbering::new(self.nodes.len() + 1), Renumbering::new(self.sites.len()));
        let (mut merged, mut unseen) = (HashMap::default(), Vec::new());
        for &((leaf, owner), sums) in rows {
            unseen.extend(self.path(leaf).take_while(|(node, _)| nodes.get(*node).is_none()));
            let known = unseen.last().and_then(|(node, _)| self.link(*node)).map_or(leaf, |(parent, _)| parent);
            let mut parent = nodes.get(known).unwrap_or(ROOT);
            while let Some((node, site)) = unseen.pop() {
                let site = sites.get(site).unwrap_or_else(|| sites.set(site, self.site_without_address(site)));
                parent = nodes.set(node, self.child(parent, site));
            }
            add(&mut merged, (parent, owner), sums);
        }
        merged
    }

    fn site_without_address(&mut self, id: u32) -> u32 {
        let Some(mut site) = self.sites.get_index(id as usize).cloned() else { return id };
        // An unnamed frame with no known start has nothing but its address to tell it from others.
        site.address = site.function_start.unwrap_or(if site.lines.is_empty() { site.address } else { 0 });
        site.lines.iter_mut().for_each(|line| (line.number, line.discriminator) = (0, 0));
        intern(&mut self.sites, site)
    }

    fn pool(&mut self) {
        let mut processes = HashMap::default();
        self.totals.iter().for_each(|(owner, sums)| add(&mut processes, owner.whole_process(), *sums));
        let heavy = processes.values().map(weight).fold(0, i64::saturating_add) / HEAVY_PROCESS_DIVISOR;
        for ((leaf, owner), sums) in std::mem::take(&mut self.samples) {
            let is_heavy = processes.get(&owner.whole_process()).is_some_and(|sums| weight(sums) >= heavy);
            let pool = if is_heavy { owner.whole_process() } else { owner.whole_workload() };
            add(&mut self.samples, (leaf, pool), sums);
        }
    }

    /// Keeps the totals within [`MAX_OWNERS`]. The lightest processes are merged into their workload, then the lightest
    /// workloads into their service, then the lightest services into `__other__`. Returns whether any were merged.
    fn bound_owners(&mut self) -> bool {
        let widenings: [fn(&mut Self, Owner) -> Owner; 4] = [
            |_, owner| owner.whole_process(),
            |_, owner| owner.whole_workload(),
            |tree, owner| tree.service_of(owner),
            |tree, _| {
                let labels = vec![(tree.text("service"), tree.text(OTHER))];
                Owner { workload: intern(&mut tree.workloads, labels), pid: 0, thread: 0 }
            },
        ];
        let too_many = self.totals.len() > MAX_OWNERS;
        for (group_of, widen) in widenings.iter().zip(widenings.iter().skip(1)) {
            if self.totals.len() <= MAX_OWNERS {
                break;
            }
            let totals = std::mem::take(&mut self.totals);
            let mut groups = HashMap::default();
            totals.iter().for_each(|(owner, sums)| add(&mut groups, group_of(self, *owner), [1, weight(sums)]));
            let mut groups = sorted(&groups);
            groups.sort_by_key(|(_, [_, weight])| Reverse(*weight));
            let mut free_slots = (MAX_OWNERS / 2) as i64;
            groups.retain(|(_, [members, _])| {
                *members <= free_slots && {
                    free_slots -= members;
                    true
                }
            });
            let kept: HashSet<_> = groups.into_iter().map(|(group, _)| group).collect();

            let new_owner =
                |tree: &mut Self, owner| if kept.contains(&group_of(tree, owner)) { owner } else { widen(tree, owner) };
            for (owner, sums) in totals {
                let owner = new_owner(self, owner);
                add(&mut self.totals, owner, sums);
            }
            for ((leaf, owner), sums) in std::mem::take(&mut self.samples) {
                let owner = new_owner(self, owner);
                add(&mut self.samples, (leaf, owner), sums);
            }
        }
        too_many
    }

    fn service_of(&mut self, owner: Owner) -> Owner {
        let service = self.text("service");
        let labels = self.workloads.get_index(owner.workload as usize).into_iter().flatten();
        let labels = labels.filter(|(name, _)| *name == service).copied().collect();
        Owner { workload: intern(&mut self.workloads, labels), pid: 0, thread: 0 }
    }
}
