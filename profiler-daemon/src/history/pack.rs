//! Converts a tree to the stored form, without the parts that no sample uses.

use super::{
    encoding::{KINDS, Stacks, Texts, Totals},
    tree::{IndexSet, NodeId, Owner, ROOT, TextId, Tree, intern, sorted},
};
use crate::profile::Text;

/// Maps the indexes of one table to those of another.
pub struct Renumbering {
    /// One more than the new number, or 0.
    new: Vec<u32>,
    count: u32,
}

impl Renumbering {
    pub fn new(length: usize) -> Self {
        Self { new: vec![0; length], count: 0 }
    }

    #[inline]
    pub fn get(&self, old: u32) -> Option<u32> {
        self.new.get(old as usize)?.checked_sub(1)
    }

    #[inline]
    pub fn set(&mut self, old: u32, new: u32) -> u32 {
        if let Some(slot) = self.new.get_mut(old as usize) {
            *slot = new + 1;
        }
        new
    }

    /// Gives `old` the lowest number that this method has not given yet.
    fn append(&mut self, old: u32) -> u32 {
        self.count += 1;
        self.set(old, self.count - 1)
    }
}

struct TextPacker<'a> {
    tree: &'a Tree,
    numbers: Renumbering,
    packed: Texts,
}

impl<'a> TextPacker<'a> {
    fn new(tree: &'a Tree) -> Self {
        let mut packer = Self { tree, numbers: Renumbering::new(tree.texts.len()), packed: Texts::default() };
        packer.copy(0);
        packer
    }

    fn copy(&mut self, old: TextId) -> TextId {
        self.numbers.get(old).unwrap_or_else(|| {
            self.packed.push(self.tree.texts.get_index(old as usize).map_or("", |text| text));
            self.numbers.append(old)
        })
    }

    /// Adds a text that the tree has not interned.
    fn append(&mut self, text: &str) -> TextId {
        self.packed.push(text);
        self.numbers.append(u32::MAX)
    }
}

struct StackPacker<'a> {
    tree: &'a Tree,
    texts: TextPacker<'a>,
    mappings: Renumbering,
    sites: Renumbering,
    nodes: Renumbering,
    unseen: Vec<(NodeId, u32)>,
    packed: Stacks,
}

impl StackPacker<'_> {
    fn node(&mut self, leaf: NodeId) -> NodeId {
        self.unseen.extend(self.tree.path(leaf).take_while(|(node, _)| self.nodes.get(*node).is_none()));
        let known = self.unseen.last().and_then(|(node, _)| self.tree.link(*node)).map_or(leaf, |(parent, _)| parent);
        let mut parent = self.nodes.get(known).unwrap_or(ROOT);
        while let Some((node, site)) = self.unseen.pop() {
            let (node, site) = (self.nodes.append(node), self.site(site));
            self.packed.node_steps.push(node - parent);
            self.packed.node_sites.push(site);
            parent = node;
        }
        parent
    }

    fn site(&mut self, old: u32) -> u32 {
        let (None, Some(site)) = (self.sites.get(old), self.tree.sites.get_index(old as usize)) else {
            return self.sites.get(old).unwrap_or(0);
        };
        let kind = KINDS.iter().position(|kind| *kind == site.kind).unwrap_or(0) as u8;
        let mapping = site.mapping.and_then(|mapping| self.mapping(mapping));
        self.packed.site_shapes.push((kind, mapping, site.lines.len() as u32));
        self.packed.site_addresses.push(site.address);
        self.packed.site_offsets.push(site.function_start.map(|start| site.address.wrapping_sub(start)));
        for line in &site.lines {
            line.texts.into_iter().for_each(|text| self.packed.line_texts.push(self.texts.copy(text)));
            self.packed.line_numbers.push(line.number);
            self.packed.line_details.start_lines.push(line.start_line);
            self.packed.line_details.discriminators.push(line.discriminator);
        }
        self.sites.append(old)
    }

    fn mapping(&mut self, old: u32) -> Option<u32> {
        self.mappings.get(old).or_else(|| {
            let mapping = self.tree.mappings.get_index(old as usize)?;
            let texts = [&mapping.path, &mapping.build_id].map(|text| self.texts.append(text));
            self.packed.mappings.push((texts, [mapping.start, mapping.limit, mapping.file_offset]));
            Some(self.mappings.append(old))
        })
    }
}

impl Tree {
    pub fn pack(&self) -> (Totals, Stacks) {
        let mut owners: IndexSet<Owner> = sorted(&self.totals).into_iter().map(|(owner, _)| owner).collect();
        let mut packer = StackPacker {
            tree: self,
            texts: TextPacker::new(self),
            mappings: Renumbering::new(self.mappings.len()),
            sites: Renumbering::new(self.sites.len()),
            nodes: Renumbering::new(self.nodes.len() + 1),
            unseen: Vec::new(),
            packed: Stacks { comments: self.comments.clone(), ..Stacks::default() },
        };
        packer.nodes.append(ROOT);
        let samples = sorted(&self.samples).into_iter();
        let mut samples: Vec<_> = samples.map(|((leaf, owner), sums)| (packer.node(leaf), owner, sums)).collect();
        samples.sort_by_key(|(node, ..)| *node);

        let mut stacks = Stacks { texts: packer.texts.packed, ..packer.packed };
        let mut previous = ROOT;
        for (node, owner, sums) in samples {
            stacks.sample_steps.push(node - std::mem::replace(&mut previous, node));
            stacks.sample_owners.push(intern(&mut owners, owner));
            stacks.sample_sums.push(sums);
        }
        (self.pack_totals(&owners), stacks)
    }

    fn pack_totals(&self, owners: &IndexSet<Owner>) -> Totals {
        let mut totals = Totals::default();
        let mut texts = TextPacker::new(self);
        let mut workloads = Renumbering::new(self.workloads.len());
        for owner in owners {
            let workload = workloads.get(owner.workload).unwrap_or_else(|| {
                let pairs = self.workloads.get_index(owner.workload as usize).into_iter().flatten();
                totals.workloads.push(pairs.map(|&(name, value)| (texts.copy(name), texts.copy(value))).collect());
                workloads.append(owner.workload)
            });
            totals.owners.push(Owner { workload, pid: texts.copy(owner.pid), thread: texts.copy(owner.thread) });
            totals.sums.push(self.totals.get(owner).copied().unwrap_or_default());
        }
        let is_used =
            |name: &&Text| self.texts.get_index_of(*name).is_some_and(|id| texts.numbers.get(id as u32).is_some());
        let request_labels = self.request_labels.iter().filter(is_used).map(|name| name.to_string()).collect();
        Totals { texts: texts.packed, request_labels, ..totals }
    }
}
