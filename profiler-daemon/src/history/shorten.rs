//! Makes a tree fit by giving up detail, the least useful first. No sample is ever dropped.
//!
//! 1. Rare stacks lose their addresses and line numbers. Most distinct stacks differ in nothing else, and cutting
//!    them instead would take the self time from a hot function whose samples spread over many instructions.
//! 2. They are pooled by process, and those of light processes by workload: a thousand short compiler runs are each
//!    too light to keep a stack, but not together.
//! 3. They are cut where their weight runs out, and end in `[shortened]`.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::{
    pack::Renumbering,
    tree::{NodeId, Owner, ROOT, Site, Sums, TextId, Tree, add, intern, sorted},
};

/// The most sets of labels whose totals one span keeps apart.
pub const MAX_OWNERS: usize = 16_384;

/// A process with less than this part of a span's weight shares its rare stacks with its workload.
const HEAVY_PROCESS_DIVISOR: i64 = 200;

/// Which detail a span has given up. The bits are part of the schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses(pub u8);

impl Losses {
    const LINES: u8 = 1;
    const OWNERS_OF_STACKS: u8 = 2;
    const FRAMES: u8 = 4;
    const OWNERS_OF_TOTALS: u8 = 8;

    /// What to tell the reader of an answer, which shows for itself whether it holds `shortened` stacks.
    pub fn comments(self, shortened: bool) -> Vec<String> {
        let bits = self.0 & !Self::FRAMES | if shortened { Self::FRAMES } else { 0 };
        let all = [
            (Self::LINES, "Rare stacks lost their addresses and line numbers."),
            (Self::OWNERS_OF_STACKS, "Rare stacks lost their thread or pid label; a selector's total is still exact."),
            (Self::FRAMES, "Rare stacks were shortened toward their root, and end in [shortened]."),
            (Self::OWNERS_OF_TOTALS, "There were too many processes, so the lightest count under their service only."),
        ];
        all.into_iter().filter(|(bit, _)| bits & bit != 0).map(|(_, comment)| comment.into()).collect()
    }
}

type Row = ((NodeId, Owner), Sums);

fn weight(sums: &Sums) -> i64 {
    sums[0].max(sums[1])
}

/// Counts the entries that a growing set of samples needs.
struct Census {
    seen: Vec<bool>,
    entries: usize,
}

impl Census {
    fn new(tree: &Tree) -> Self {
        Self { seen: vec![false; tree.nodes.len() + 1], entries: 0 }
    }

    fn admit(&mut self, tree: &Tree, leaf: NodeId) -> usize {
        let mut is_new =
            |node: NodeId| self.seen.get_mut(node as usize).is_some_and(|seen| !std::mem::replace(seen, true));
        self.entries += 1 + tree.path(leaf).take_while(|(node, _)| is_new(*node)).count();
        self.entries
    }
}

impl Tree {
    /// Leaves samples that need about `max_entries` at most. What they no longer use stays until the tree is packed.
    pub fn shorten(&mut self, max_entries: usize) -> Losses {
        let mut losses = if self.bound_owners() { Losses::OWNERS_OF_TOTALS } else { 0 };
        if self.entries() <= max_entries {
            return Losses(losses);
        }
        let mut common = sorted(&self.samples);
        common.sort_by_key(|(_, sums)| Reverse(weight(sums)));
        let mut census = Census::new(self);
        let kept = common.iter().take_while(|((leaf, _), _)| census.admit(self, *leaf) <= max_entries / 4).count();
        let rare = common.split_off(kept);
        let room = max_entries - max_entries / 4;

        self.samples = self.blur(&rare);
        losses |= Losses::LINES;
        if self.entries_in_use() > room {
            self.pool();
            losses |= Losses::OWNERS_OF_STACKS;
        }
        let mut least_weight = self.weight_at_rank(room / 2);
        while self.entries_in_use() > room && least_weight < i64::MAX {
            least_weight = least_weight.saturating_add(least_weight / 2 + 1);
            losses |= Losses::FRAMES;
            if !self.cut(least_weight) {
                break;
            }
        }
        common.into_iter().for_each(|(key, sums)| add(&mut self.samples, key, sums));
        Losses(losses)
    }

    /// Shortens the tree until its stacks, written out one by one, have at most `max_frames`. Deep stacks that part only
    /// near their leaves take few entries here, and a thousand times as much in a profile.
    pub fn shorten_to_frames(&mut self, max_frames: usize) -> Losses {
        let (mut losses, mut max_entries) = (0, self.entries_in_use());
        while max_entries > 0 && self.frames_written_out() > max_frames {
            max_entries /= 2;
            losses |= self.shorten(max_entries).0;
        }
        Losses(losses)
    }

    /// Ends each stack before its first frame whose names take more than `max_bytes`.
    pub fn cut_at_names_over(&mut self, max_bytes: usize) -> Losses {
        let length = |text: TextId| self.texts.get_index(text as usize).map_or(0, |text| text.len());
        let bytes = |site: &Site| site.lines.iter().flat_map(|line| line.texts).map(length).sum::<usize>();
        let is_long: Vec<bool> = self.sites.iter().map(|site| bytes(site) > max_bytes).collect();
        // For each node that goes, the last one above it that stays.
        let mut ends: Vec<Option<NodeId>> = vec![None];
        for &(parent, site) in &self.nodes {
            let above = ends.get(parent as usize).copied().flatten();
            ends.push(above.or((is_long.get(site as usize) == Some(&true)).then_some(parent)));
        }
        let (marker, mut losses) = (self.shortened_site(), 0);
        for ((mut leaf, owner), sums) in std::mem::take(&mut self.samples) {
            if let Some(end) = ends.get(leaf as usize).copied().flatten() {
                (leaf, losses) = (self.child(end, marker), Losses::FRAMES);
            }
            add(&mut self.samples, (leaf, owner), sums);
        }
        Losses(losses)
    }

    /// Once for each workload, since folded stacks begin with its `comm`.
    fn frames_written_out(&self) -> usize {
        let mut depths = vec![0_u32];
        for (parent, _) in &self.nodes {
            depths.push(depths.get(*parent as usize).map_or(1, |depth| depth + 1));
        }
        let stacks: HashSet<_> = self.samples.keys().map(|(leaf, owner)| (*leaf, owner.workload)).collect();
        stacks.into_iter().filter_map(|(leaf, _)| depths.get(leaf as usize)).map(|depth| *depth as usize).sum()
    }

    fn entries_in_use(&self) -> usize {
        let mut census = Census::new(self);
        self.samples.keys().map(|(leaf, _)| census.admit(self, *leaf)).last().unwrap_or(0)
    }

    /// The weight of the sample that `rank` others outweigh, or of the lightest.
    fn weight_at_rank(&self, rank: usize) -> i64 {
        let mut weights: Vec<_> = self.samples.values().map(|sums| Reverse(weight(sums))).collect();
        weights.len().checked_sub(1).map_or(0, |last| weights.select_nth_unstable(rank.min(last)).1.0.max(0))
    }

    fn blur(&mut self, rows: &[Row]) -> HashMap<(NodeId, Owner), Sums> {
        let (mut nodes, mut sites) = (Renumbering::new(self.nodes.len() + 1), Renumbering::new(self.sites.len()));
        let (mut blurred, mut unseen) = (HashMap::default(), Vec::new());
        for &((leaf, owner), sums) in rows {
            unseen.extend(self.path(leaf).take_while(|(node, _)| nodes.get(*node).is_none()));
            let known = unseen.last().and_then(|(node, _)| self.link(*node)).map_or(leaf, |(parent, _)| parent);
            let mut parent = nodes.get(known).unwrap_or(ROOT);
            while let Some((node, site)) = unseen.pop() {
                let site = sites.get(site).unwrap_or_else(|| sites.set(site, self.blur_site(site)));
                parent = nodes.set(node, self.child(parent, site));
            }
            add(&mut blurred, (parent, owner), sums);
        }
        blurred
    }

    fn blur_site(&mut self, id: u32) -> u32 {
        let Some(mut site) = self.sites.get_index(id as usize).cloned() else { return id };
        // An unnamed frame with no known start has nothing but its address to tell it from others.
        site.address = site.function_start.unwrap_or(if site.lines.is_empty() { site.address } else { 0 });
        site.lines.iter_mut().for_each(|line| line.number = 0);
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

    /// Ends each stack at the last node under which its owner has `least_weight`. False if no such node is left.
    fn cut(&mut self, least_weight: i64) -> bool {
        let marker = self.shortened_site();
        let mut rows: Vec<Row> = self.samples.drain().collect();
        rows.sort_unstable_by_key(|((leaf, owner), _)| (*owner, *leaf));
        // Each node's weight, which is valid for the owner whose number stands beside it.
        let mut weights = vec![(usize::MAX, 0_i64); self.nodes.len() + 1];
        let mut any_left = false;
        for (number, rows) in rows.chunk_by(|((_, one), _), ((_, other), _)| one == other).enumerate() {
            for ((leaf, _), sums) in rows {
                for (node, _) in self.path(*leaf) {
                    let Some(slot) = weights.get_mut(node as usize) else { break };
                    let before = if slot.0 == number { slot.1 } else { 0 };
                    *slot = (number, before.saturating_add(weight(sums)));
                    // Then so have all above it, and by how much does not matter.
                    if before >= least_weight {
                        break;
                    }
                }
            }
            for &((leaf, owner), sums) in rows {
                let is_heavy = |node: &NodeId| weights.get(*node as usize).is_some_and(|slot| slot.1 >= least_weight);
                let last = self.path(leaf).map(|(node, _)| node).find(is_heavy).unwrap_or(ROOT);
                any_left |= last != ROOT;
                let leaf = if last == leaf { leaf } else { self.child(last, marker) };
                add(&mut self.samples, (leaf, owner), sums);
            }
        }
        any_left
    }

    /// Keeps the totals within [`MAX_OWNERS`]: the lightest processes join their workload, then the lightest workloads
    /// their service, then the lightest services `__other__`. True if any had to.
    fn bound_owners(&mut self) -> bool {
        let ladder: [fn(&mut Self, Owner) -> Owner; 4] = [
            |_, owner| owner.whole_process(),
            |_, owner| owner.whole_workload(),
            |tree, owner| tree.service_of(owner),
            |tree, _| {
                let labels = vec![(tree.text("service"), tree.text(super::OTHER))];
                Owner { workload: intern(&mut tree.workloads, labels), pid: 0, thread: 0 }
            },
        ];
        let too_many = self.totals.len() > MAX_OWNERS;
        for (group_of, widen) in ladder.iter().zip(ladder.iter().skip(1)) {
            if self.totals.len() <= MAX_OWNERS {
                break;
            }
            let totals = std::mem::take(&mut self.totals);
            let mut groups = HashMap::default();
            totals.iter().for_each(|(owner, sums)| add(&mut groups, group_of(self, *owner), [1, weight(sums)]));
            let mut groups = sorted(&groups);
            groups.sort_by_key(|(_, [_, weight])| Reverse(*weight));
            let mut room = (MAX_OWNERS / 2) as i64;
            groups.retain(|(_, [members, _])| {
                *members <= room && {
                    room -= members;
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
