//! Adds the stored form to a tree. `None` means that the span is inconsistent, so the database is damaged.

use foldhash::{HashMap, HashSet};

use super::{
    Error,
    encoding::{KINDS, LineDetails, Stacks, Texts, Totals},
    pack::Renumbering,
    tree::{NodeId, Owner, ROOT, Site, SiteLine, Sums, TextId, Tree, add, intern},
};
use crate::profile::{Line, Mapping, Selector};

struct TextReader<'a> {
    texts: Vec<&'a str>,
    numbers: Renumbering,
}

impl<'a> TextReader<'a> {
    fn new(texts: &'a Texts) -> Option<Self> {
        let texts = texts.split()?;
        Some(Self { numbers: Renumbering::new(texts.len()), texts })
    }

    fn copy(&mut self, tree: &mut Tree, old: TextId) -> Option<TextId> {
        self.numbers.get(old).or_else(|| Some(self.numbers.set(old, tree.text(self.texts.get(old as usize)?))))
    }
}

struct OwnerReader<'a> {
    totals: &'a Totals,
    texts: TextReader<'a>,
    workloads: Renumbering,
}

impl OwnerReader<'_> {
    fn copy(&mut self, tree: &mut Tree, old: Owner) -> Option<Owner> {
        let workload = self.workloads.get(old.workload).or_else(|| {
            let pair = |&(name, value)| Some((self.texts.copy(tree, name)?, self.texts.copy(tree, value)?));
            let pairs = self.totals.workloads.get(old.workload as usize)?.iter().map(pair).collect::<Option<_>>()?;
            Some(self.workloads.set(old.workload, intern(&mut tree.workloads, pairs)))
        })?;
        Some(Owner { workload, pid: self.texts.copy(tree, old.pid)?, thread: self.texts.copy(tree, old.thread)? })
    }
}

/// Copies only what it is asked for, so a narrow selector costs little more than decompression.
struct StackReader<'a> {
    stacks: &'a Stacks,
    texts: TextReader<'a>,
    line_texts: Vec<TextId>,
    first_lines: Vec<usize>,
    node_sites: Vec<u32>,
    mappings: Renumbering,
    sites: Renumbering,
    nodes: Renumbering,
    unseen: Vec<NodeId>,
}

impl<'a> StackReader<'a> {
    fn new(stacks: &'a Stacks) -> Option<Self> {
        let first_line =
            |next: &mut usize, shape: &(_, _, u32)| Some(std::mem::replace(next, *next + shape.2 as usize));
        let mut nodes = Renumbering::new(stacks.node_steps.len() + 1);
        nodes.set(ROOT, ROOT);
        Some(Self {
            stacks,
            texts: TextReader::new(&stacks.texts)?,
            line_texts: stacks.line_texts.indexes(),
            first_lines: stacks.site_shapes.iter().scan(0, first_line).collect(),
            node_sites: stacks.node_sites.indexes(),
            mappings: Renumbering::new(stacks.mappings.len()),
            sites: Renumbering::new(stacks.site_shapes.len()),
            nodes,
            unseen: Vec::new(),
        })
    }

    fn node(&mut self, tree: &mut Tree, mut old: NodeId) -> Option<NodeId> {
        while self.nodes.get(old).is_none() {
            self.unseen.push(old);
            old = old.checked_sub(*self.stacks.node_steps.get(old as usize - 1).filter(|step| **step > 0)?)?;
        }
        let mut parent = self.nodes.get(old)?;
        while let Some(old) = self.unseen.pop() {
            let site = *self.node_sites.get(old as usize - 1)?;
            let site = self.sites.get(site).or_else(|| self.site(tree, site))?;
            parent = self.nodes.set(old, tree.child(parent, site));
        }
        Some(parent)
    }

    fn site(&mut self, tree: &mut Tree, old: u32) -> Option<u32> {
        let index = old as usize;
        let (kind, mapping, line_count) = *self.stacks.site_shapes.get(index)?;
        let address = *self.stacks.site_addresses.get(index)?;
        let mut site = Site {
            kind: *KINDS.get(usize::from(kind))?,
            mapping: None,
            address,
            function_start: self.stacks.site_offsets.get(index)?.map(|offset| address.wrapping_sub(offset)),
            lines: Default::default(),
        };
        if let Some(mapping) = mapping {
            site.mapping = Some(self.mappings.get(mapping).or_else(|| self.mapping(tree, mapping))?);
        }
        let known_texts = tree.texts.len();
        for line in (*self.first_lines.get(index)?..).take(line_count as usize) {
            let texts: [TextId; 3] = *self.line_texts.as_chunks().0.get(line)?;
            let [function, system_name, file] = texts.map(|text| self.texts.copy(tree, text));
            let number = *self.stacks.line_numbers.get(line)?;
            let LineDetails { start_lines, discriminators } = &self.stacks.line_details;
            let [start_line, discriminator] =
                [start_lines, discriminators].map(|it| it.get(line).copied().unwrap_or(0));
            site.lines.push(SiteLine { texts: [function?, system_name?, file?], number, start_line, discriminator });
        }
        let (id, is_new) = tree.sites.insert_full(site);
        if is_new {
            let new_texts = tree.texts.get_range(known_texts..)?.iter().map(|text| text.len());
            tree.name_bytes += new_texts.sum::<usize>() + line_count as usize * size_of::<Line>();
        }
        Some(self.sites.set(old, id as u32))
    }

    fn mapping(&mut self, tree: &mut Tree, old: u32) -> Option<u32> {
        let (texts, [start, limit, file_offset]) = *self.stacks.mappings.get(old as usize)?;
        let [path, build_id] = texts.map(|text| self.texts.texts.get(text as usize).copied());
        let mapping = Mapping { path: path?.into(), build_id: build_id?.into(), start, limit, file_offset };
        Some(self.mappings.set(old, intern(&mut tree.mappings, mapping)))
    }
}

impl Tree {
    /// Adds the part of a span that `selector` matches.
    ///
    /// Stacks that were pooled for a process or a workload count only if the whole pool matches. The rest of the
    /// matching owners' totals goes under `[shortened]`, so the total is exact for any selector.
    pub fn add_span(&mut self, totals: &Totals, stacks: &Stacks, selector: &Selector) -> Result<(), Error> {
        self.try_add_span(totals, stacks, selector).ok_or_else(Error::damaged_span)
    }

    fn try_add_span(&mut self, totals: &Totals, stacks: &Stacks, selector: &Selector) -> Option<()> {
        let workloads = Renumbering::new(totals.workloads.len());
        let mut owners = OwnerReader { totals, texts: TextReader::new(&totals.texts)?, workloads };
        let mut reader = StackReader::new(stacks)?;
        self.comment(&stacks.comments);
        self.request_labels.extend(totals.request_labels.iter().map(|name| name.as_str().into()));
        if self.samples.is_empty() && selector.is_empty() {
            self.reserve(stacks.site_shapes.len(), stacks.node_steps.len(), stacks.sample_steps.len());
        }

        let rows = || totals.owners.iter().zip(&totals.sums).enumerate().filter(|(_, (_, sums))| **sums != [0, 0]);
        let matching = totals.matching(selector)?;
        let left_out = rows().filter(|(index, _)| matching.get(*index) != Some(&true));
        let partly_matched: HashSet<_> = left_out.flat_map(|(_, (owner, _))| widest_first(*owner)).collect();
        let pool_of = |owner: Owner| widest_first(owner).into_iter().find(|pool| !partly_matched.contains(pool));
        let pools: Vec<_> = totals.owners.iter().map(|owner| pool_of(*owner)).collect();

        let mut without_stacks: HashMap<Owner, Sums> = HashMap::default();
        for (_, (&owner, &sums)) in rows().filter(|(index, _)| matching.get(*index) == Some(&true)) {
            add(&mut without_stacks, pool_of(owner).unwrap_or(owner), sums);
            let owner = owners.copy(self, owner)?;
            add(&mut self.totals, owner, sums);
        }
        let mut node = ROOT;
        for ((step, index), sums) in stacks.sample_steps.iter().zip(&stacks.sample_owners).zip(&stacks.sample_sums) {
            node = node.checked_add(*step)?;
            let Some(pool) = *pools.get(*index as usize)? else { continue };
            add(&mut without_stacks, pool, sums.map(i64::saturating_neg));
            let key = (reader.node(self, node)?, owners.copy(self, *totals.owners.get(*index as usize)?)?);
            add(&mut self.samples, key, *sums);
        }
        for (owner, sums) in without_stacks.into_iter().filter(|(_, sums)| *sums != [0, 0]) {
            let marker = self.shortened_site();
            let key = (self.child(ROOT, marker), owners.copy(self, owner)?);
            add(&mut self.samples, key, sums);
        }
        Some(())
    }

    /// The same samples, without the parts that shortening left unused.
    pub fn compact(self) -> Result<Self, Error> {
        let (totals, stacks) = self.pack();
        drop(self);
        let mut tree = Self::default();
        tree.add_span(&totals, &stacks, &Selector::default())?;
        Ok(tree)
    }
}

fn widest_first(owner: Owner) -> [Owner; 3] {
    [owner.whole_workload(), owner.whole_process(), owner]
}
