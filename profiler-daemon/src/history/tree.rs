//! The form in which spans are summed: a call tree whose parts are all small integers, so that adding is cheap.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    sync::Arc,
};

use foldhash::{HashMap, fast::RandomState};
use smallvec::SmallVec;

use crate::profile::{Frame, FrameKind, Labels, Line, Mapping, Profile, SHORTENED, Sample, Text, Values, remarks};

pub type IndexSet<T> = indexmap::IndexSet<T, RandomState>;

/// An index into [`Tree::texts`], of which the first is empty.
pub type TextId = u32;
/// One more than an index into [`Tree::nodes`]. A parent's is lower than its children's.
pub type NodeId = u32;
/// A count of samples, and the quantity that they stand for.
pub type Sums = [i64; 2];

/// The node of the empty stack.
pub const ROOT: NodeId = 0;

const MAX_COMMENTS: usize = 16;

/// The texts of one profile by their address, which is quicker to hash than a long name that many frames share.
type SeenTexts = HashMap<usize, TextId>;

/// The labels of a sample. `pid` and `thread` are separate because they have the most values, and so are dropped first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Owner {
    /// An index into [`Tree::workloads`]: all the other labels.
    pub workload: u32,
    pub pid: TextId,
    pub thread: TextId,
}

impl Owner {
    pub fn whole_process(self) -> Self {
        Self { thread: 0, ..self }
    }

    pub fn whole_workload(self) -> Self {
        Self { pid: 0, thread: 0, ..self }
    }
}

/// A [`Frame`] with its texts interned.
#[derive(Clone, PartialEq, Eq)]
pub struct Site {
    pub kind: FrameKind,
    pub mapping: Option<u32>,
    pub address: u64,
    pub function_start: Option<u64>,
    pub lines: SmallVec<[SiteLine; 2]>,
}

/// Hashes only the few fields that tell nearly all sites apart.
impl Hash for Site {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let names =
            self.lines.iter().fold(0_u32, |names, line| names.rotate_left(13) ^ line.texts[0] ^ line.number << 20);
        (self.address, self.mapping.unwrap_or(0), names).hash(state);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SiteLine {
    /// Function, system name and file.
    pub texts: [TextId; 3],
    pub number: u32,
    pub start_line: u32,
    pub discriminator: u32,
}

pub struct Tree {
    pub texts: IndexSet<Text>,
    pub mappings: IndexSet<Mapping>,
    pub sites: IndexSet<Site>,
    /// Each node's parent and site.
    pub nodes: Vec<(NodeId, u32)>,
    /// The first child of each node and of the root, or [`ROOT`]. Most have no other, and it follows them in `nodes`.
    first_children: Vec<NodeId>,
    /// The other children, by parent and site. An [`IndexSet`] would miss the CPU's cache twice.
    later_children: HashMap<(NodeId, u32), NodeId>,
    pub workloads: IndexSet<Vec<(TextId, TextId)>>,
    /// A rare stack may be pooled under a whole process or workload here, while `totals` keeps the exact owners.
    pub samples: HashMap<(NodeId, Owner), Sums>,
    pub totals: HashMap<Owner, Sums>,
    pub request_labels: BTreeSet<Text>,
    pub comments: Vec<String>,
    /// The memory for the names of the sites that came from spans, including their lines in the resulting profile.
    pub name_bytes: usize,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            texts: [Text::from("")].into_iter().collect(),
            mappings: IndexSet::default(),
            sites: IndexSet::default(),
            nodes: Vec::new(),
            first_children: vec![ROOT],
            later_children: HashMap::default(),
            workloads: IndexSet::default(),
            samples: HashMap::default(),
            totals: HashMap::default(),
            request_labels: BTreeSet::new(),
            comments: Vec::new(),
            name_bytes: 0,
        }
    }
}

impl Tree {
    /// The number of nodes and samples, which determines the tree's size in memory and on disk.
    pub fn entries(&self) -> usize {
        self.nodes.len() + self.samples.len()
    }

    pub fn text(&mut self, text: &str) -> TextId {
        match self.texts.get_index_of(text) {
            Some(index) => index as TextId,
            None => intern(&mut self.texts, text.into()),
        }
    }

    pub fn reserve(&mut self, sites: usize, nodes: usize, samples: usize) {
        self.sites.reserve(sites);
        self.nodes.reserve(nodes);
        self.first_children.reserve(nodes);
        self.later_children.reserve(samples.min(nodes));
        self.samples.reserve(samples);
    }

    #[inline]
    pub fn child(&mut self, parent: NodeId, site: u32) -> NodeId {
        let new = self.nodes.len() as NodeId + 1;
        let child = match self.first_children.get_mut(parent as usize) {
            Some(first) if *first == ROOT => {
                *first = new;
                new
            }
            Some(first) if self.nodes[*first as usize - 1].1 == site => *first,
            _ => *self.later_children.entry((parent, site)).or_insert(new),
        };
        if child == new {
            self.nodes.push((parent, site));
            self.first_children.push(ROOT);
        }
        child
    }

    /// The parent and site of any node but the root.
    #[inline]
    pub fn link(&self, node: NodeId) -> Option<(NodeId, u32)> {
        self.nodes.get(node.checked_sub(1)? as usize).copied()
    }

    /// The nodes from `leaf` toward the root, each with its site. The root is left out.
    pub fn path(&self, leaf: NodeId) -> impl Iterator<Item = (NodeId, u32)> {
        let mut next = leaf;
        std::iter::from_fn(move || {
            let (parent, site) = self.link(next)?;
            Some((std::mem::replace(&mut next, parent), site))
        })
    }

    pub fn shortened_site(&mut self) -> u32 {
        let name = self.text(SHORTENED);
        let lines =
            [SiteLine { texts: [name, name, 0], number: 0, start_line: 0, discriminator: 0 }].into_iter().collect();
        let site = Site { kind: FrameKind::Marker, mapping: None, address: 0, function_start: None, lines };
        intern(&mut self.sites, site)
    }

    pub fn comment(&mut self, comments: &[String]) {
        comments.iter().for_each(|comment| remarks::add(&mut self.comments, comment, MAX_COMMENTS));
    }

    /// Takes the count in `first_column` of each sample, and the quantity after it.
    pub fn from_profile(profile: &Profile, first_column: usize) -> Self {
        let mut tree = Self { request_labels: profile.request_labels.clone(), ..Self::default() };
        tree.comment(&profile.comments);
        tree.reserve(profile.frames.len(), 2 * profile.frames.len(), profile.samples.len());
        let mut seen = SeenTexts::default();
        let mappings: Vec<_> = profile.mappings.iter().map(|each| intern(&mut tree.mappings, each.clone())).collect();
        let sites: Vec<_> = profile.frames.iter().map(|frame| tree.site_of(frame, &mappings, &mut seen)).collect();
        let owners: Vec<_> = profile.label_sets.iter().map(|labels| tree.owner_of(labels)).collect();
        // The processes of one program have the same stacks.
        let mut leaves = vec![None; profile.stacks.len()];
        for sample in &profile.samples {
            let index = sample.stack as usize;
            let (Some(stack), Some(&owner)) = (profile.stacks.get(index), owners.get(sample.labels as usize)) else {
                continue;
            };
            let path = stack.iter().rev().filter_map(|frame| sites.get(*frame as usize));
            let leaf = *leaves[index].get_or_insert_with(|| path.fold(ROOT, |parent, site| tree.child(parent, *site)));
            let sums = [sample.value(first_column), sample.value(first_column + 1)];
            add(&mut tree.samples, (leaf, owner), sums);
            add(&mut tree.totals, owner, sums);
        }
        tree
    }

    fn site_of(&mut self, frame: &Frame, mappings: &[u32], seen: &mut SeenTexts) -> u32 {
        let mut text = |text: &Text| {
            *seen.entry(Arc::as_ptr(text).addr()).or_insert_with(|| intern(&mut self.texts, text.clone()))
        };
        let line = |line: &Line| SiteLine {
            texts: [&line.function, &line.system_name, &line.file].map(&mut text),
            number: line.line,
            start_line: line.start_line,
            discriminator: line.discriminator,
        };
        let site = Site {
            kind: frame.kind,
            mapping: frame.mapping.and_then(|id| mappings.get(id as usize).copied()),
            address: frame.address,
            function_start: frame.function_start,
            lines: frame.lines.iter().map(line).collect(),
        };
        intern(&mut self.sites, site)
    }

    fn owner_of(&mut self, labels: &Labels) -> Owner {
        let (mut pid, mut thread, mut others) = (0, 0, Vec::new());
        for (name, value) in labels {
            match &**name {
                "pid" => pid = self.text(value),
                "thread" => thread = self.text(value),
                _ => others.push((self.text(name), self.text(value))),
            }
        }
        Owner { workload: intern(&mut self.workloads, others), pid, thread }
    }

    /// The samples as a profile with the value types, period and time of `header`. Compact a shortened tree first.
    pub fn into_profile(self, header: Profile) -> Profile {
        let text = |id: TextId| self.texts.get_index(id as usize).cloned().unwrap_or_default();
        let line = |line: &SiteLine| {
            let [function, system_name, file] = line.texts.map(text);
            Line {
                function,
                system_name,
                file,
                line: line.number,
                start_line: line.start_line,
                discriminator: line.discriminator,
            }
        };
        let frame = |site: &Site| Frame {
            runtime: Default::default(),
            kind: site.kind,
            mapping: site.mapping,
            address: site.address,
            function_start: site.function_start,
            lines: site.lines.iter().map(line).collect(),
        };
        let (pid, thread) = (Text::from("pid"), Text::from("thread"));
        let labels = |owner: &Owner| {
            let shared = self.workloads.get_index(owner.workload as usize).into_iter().flatten();
            let mut labels: Labels = shared.map(|&(name, value)| (text(name), text(value))).collect();
            let own = [(&pid, owner.pid), (&thread, owner.thread)].into_iter().filter(|(_, value)| *value != 0);
            labels.extend(own.map(|(name, value)| (name.clone(), text(value))));
            labels.sort();
            labels
        };
        let (mut leaves, mut owners) = (IndexSet::default(), IndexSet::default());
        let sample = |((leaf, owner), sums): ((NodeId, Owner), Sums)| Sample {
            stack: intern(&mut leaves, leaf),
            labels: intern(&mut owners, owner),
            values: Values::from_buf(sums),
        };
        Profile {
            samples: sorted(&self.samples).into_iter().map(sample).collect(),
            stacks: leaves.iter().map(|leaf| self.path(*leaf).map(|(_, site)| site).collect()).collect(),
            label_sets: owners.iter().map(labels).collect(),
            frames: self.sites.iter().map(frame).collect(),
            mappings: self.mappings.iter().cloned().collect(),
            request_labels: self.request_labels.clone(),
            comments: [self.comments.clone(), header.comments].concat(),
            ..header
        }
    }
}

pub fn weight(sums: &Sums) -> i64 {
    sums[0].max(sums[1])
}

#[inline]
pub fn intern<T: Hash + Eq>(set: &mut IndexSet<T>, value: T) -> u32 {
    set.insert_full(value).0 as u32
}

#[inline]
pub fn add<K: Hash + Eq>(table: &mut HashMap<K, Sums>, key: K, [count, value]: Sums) {
    let [counts, values] = table.entry(key).or_default();
    *counts = counts.saturating_add(count);
    *values = values.saturating_add(value);
}

/// The rows in the order of their keys, so that no result depends on a hash table's seed.
pub fn sorted<K: Copy + Ord>(table: &HashMap<K, Sums>) -> Vec<(K, Sums)> {
    let mut rows: Vec<_> = table.iter().map(|(key, sums)| (*key, *sums)).collect();
    rows.sort_unstable_by_key(|(key, _)| *key);
    rows
}
