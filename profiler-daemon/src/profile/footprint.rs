//! Estimates the memory that it takes to write, export or store a profile, and shortens the profile to fit a limit.
//!
//! A profile shares its frames and names, but most work writes them out. A profiled program can choose long names or
//! deep inlining, and the work then takes thousands of times the profile's own size.

use std::{hash::Hash, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{Builder, Detail, Format, Frame, FrameId, FrameKind, Line, Profile, SHORTENED, Sample, base_name, label};
use crate::memory::shorten::{self, CallTree, Costs, FrameCost};

/// What a name takes besides its text: marks, separators, a line number or an address.
const MARK_BYTES: usize = 16;
/// What a table takes for each line of a frame.
const LINE_BYTES: usize = 96;

const COMMENT: &str = "Memory is short, so rare and costly stacks end in [shortened]; raise memory_budget.";

/// How many bytes a piece of work takes for each part of a profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct BytesPerItem {
    /// Set for text formats, in which an inlined call is a frame, and the stacks of one `comm` merge.
    pub text: Option<Detail>,
    /// For each frame of the call tree, in which stacks share their callers.
    pub tree_frame: usize,
    /// For each frame of each stack.
    pub stack_frame: usize,
    /// For each byte of the names in each stack.
    pub stack_byte: usize,
    /// For each byte of the distinct names.
    pub name_byte: usize,
}

impl BytesPerItem {
    /// The memory that a format's writer needs, besides its output.
    pub fn of(format: Format, detail: Detail) -> Self {
        let text = Self { text: Some(detail), name_byte: 1, ..Self::default() };
        match format {
            Format::Top => text,
            Format::Folded => Self { stack_frame: 8, ..text },
            Format::Svg => Self { tree_frame: 64, stack_frame: 8, stack_byte: 1, ..text },
            Format::Html | Format::Json => Self { tree_frame: 64, ..text },
            Format::LlvmSample => Self { name_byte: 1, ..Self::default() },
            Format::Pprof => Self { stack_frame: 12, name_byte: 3, ..Self::default() },
        }
    }

    /// Whether a frame's text depends on its names alone, and not on its line or address.
    fn shows_only_names(self) -> bool {
        self.text.is_some_and(|detail| !detail.line && !detail.address)
    }
}

impl Profile {
    /// A shortened copy for which the work takes at most about `max_bytes`, or `None` if this profile fits. Every set
    /// of labels keeps its total.
    pub fn shortened_to(&self, sizes: BytesPerItem, max_bytes: usize) -> Option<Profile> {
        let cost = |frame: &Frame| {
            let frames = if sizes.text.is_some() { frame.lines.len().max(1) } else { 1 };
            let text_bytes = texts(self, frame, sizes).map(str::len).sum::<usize>() + frames * MARK_BYTES;
            FrameCost {
                in_tree: frames * sizes.tree_frame,
                in_stack: frames * sizes.stack_frame + text_bytes * sizes.stack_byte,
                // The cost of the frame if no other stack shared it or its names.
                penalty: frames * sizes.tree_frame + text_bytes * sizes.name_byte + frame.lines.len() * LINE_BYTES,
            }
        };
        let costs = Costs { frames: self.frames.iter().map(cost).collect(), ..Costs::default() };
        // Most profiles fit anyway, and then no tree is needed.
        if self.unshared_cost(&costs.frames) <= max_bytes {
            return None;
        }
        let tree = ProfileTree::new(self, sizes);
        Some(tree.cut(&shorten::cut_points(&tree, &costs, max_bytes)?))
    }

    /// An upper bound: the cost if different stacks shared no caller, and different frames no name.
    fn unshared_cost(&self, frames: &[FrameCost]) -> usize {
        let mut sample_counts = vec![0_usize; self.stacks.len()];
        for sample in &self.samples {
            sample_counts.get_mut(sample.stack as usize).into_iter().for_each(|count| *count += 1);
        }
        let in_stacks = self.stacks.iter().zip(sample_counts).flat_map(|(stack, count)| {
            let costs = stack.iter().filter_map(|id| frames.get(*id as usize));
            costs.map(move |cost| cost.in_stack.saturating_mul(count).saturating_add(cost.in_tree))
        });
        in_stacks.chain(frames.iter().map(|cost| cost.penalty)).fold(0, usize::saturating_add)
    }
}

/// The call tree of a profile. A node for each frame could take more memory than the limit allows, so a chain of calls
/// without branches is divided into nodes of 1, 4, 16, … frames.
struct ProfileTree<'a> {
    profile: &'a Profile,
    sizes: BytesPerItem,
    /// The parent, the number of frames from the root, and the node's own frames.
    nodes: Vec<(u32, u32, &'a [FrameId])>,
    /// Each sample with its leaf.
    rows: Vec<(&'a Sample, u32)>,
    /// For each frame, the first frame that looks the same in the output.
    canonical: Vec<FrameId>,
    /// For each set of labels, the first set whose samples merge with its own in the output.
    groups: Vec<u32>,
}

impl<'a> ProfileTree<'a> {
    fn new(profile: &'a Profile, sizes: BytesPerItem) -> Self {
        let (mut by_comm, mut by_names) = (HashMap::default(), HashMap::default());
        let group = |(id, labels)| sizes.text.map_or(id, |_| *by_comm.entry(label(labels, "comm")).or_insert(id));
        let canonical = |(id, frame): (FrameId, &Frame)| {
            // Equal names nearly always share one allocation, and its address is quicker to hash.
            let names: Vec<_> = frame.lines.iter().map(|line| (line.function.as_ptr(), line.file.as_ptr())).collect();
            let address = names.is_empty().then(|| frame.function_start.unwrap_or(frame.address));
            let key = (frame.kind, frame.mapping, address, names);
            if sizes.shows_only_names() { *by_names.entry(key).or_insert(id) } else { id }
        };
        let mut tree = Self {
            profile,
            sizes,
            nodes: vec![(0, 0, &[])],
            rows: profile.samples.iter().map(|sample| (sample, 0)).collect(),
            canonical: (0..).zip(&profile.frames).map(canonical).collect(),
            groups: (0..).zip(&profile.label_sets).map(group).collect(),
        };
        tree.add_nodes();
        tree
    }

    fn add_nodes(&mut self) {
        let Self { profile, nodes, rows, canonical, .. } = self;
        let path = |sample, depth| split_stack(profile, sample, depth).0.iter().rev().map(|id| canonical[*id as usize]);
        rows.sort_unstable_by(|one, other| path(one.0, 0).cmp(path(other.0, 0)));
        let mut pending = vec![(0, rows.as_mut_slice())];
        while let Some((parent, rows)) = pending.pop() {
            let ((_, depth, parent_frames), row_count) = (nodes[parent as usize], rows.len());
            rows.iter_mut().for_each(|row| row.1 = parent);
            for rows in rows.chunk_by_mut(|one, other| path(one.0, depth).next() == path(other.0, depth).next()) {
                let (first, last) = (rows[0].0, rows[rows.len() - 1].0);
                let max_length = if rows.len() == row_count { (4 * parent_frames.len()).max(1) } else { 1 };
                let length =
                    path(first, depth).zip(path(last, depth)).take(max_length).take_while(|(a, b)| a == b).count();
                if length > 0 {
                    let callees = split_stack(profile, first, depth).0;
                    pending.push((nodes.len() as u32, rows));
                    nodes.push((parent, depth + length as u32, &callees[callees.len() - length..]));
                }
            }
        }
    }

    fn cut(&self, ends: &[u32]) -> Profile {
        let (profile, mut builder) = (self.profile, Builder::default());
        let mappings: Vec<_> = profile.mappings.iter().map(|mapping| builder.mapping(mapping.clone())).collect();
        let labels: Vec<_> = profile.label_sets.iter().map(|labels| builder.labels(labels.clone())).collect();
        let marker = builder.frame(Frame::marker(SHORTENED));
        let (mut new_ids, mut stack) = (HashMap::default(), Vec::new());
        for &(sample, leaf) in &self.rows {
            let (lost, kept) = split_stack(profile, sample, self.nodes[ends[leaf as usize] as usize].1);
            stack.clear();
            stack.extend((!lost.is_empty()).then_some(marker));
            for (id, frame) in kept.iter().filter_map(|id| Some((id, profile.frames.get(*id as usize)?))) {
                let mapping = frame.mapping.and_then(|id| mappings.get(id as usize).copied());
                stack.push(*new_ids.entry(id).or_insert_with(|| builder.frame(Frame { mapping, ..frame.clone() })));
            }
            let (stack, labels) = (builder.stack(&stack), labels.get(sample.labels as usize).copied());
            builder.add(stack, labels.unwrap_or(0), &sample.values);
        }
        let mut cut = builder.finish(profile.header());
        cut.comments.push(COMMENT.into());
        cut
    }
}

impl CallTree for ProfileTree<'_> {
    fn nodes(&self) -> impl Iterator<Item = (u32, &[u32])> {
        self.nodes.iter().skip(1).map(|&(parent, _, frames)| (parent, frames))
    }

    fn samples(&self) -> impl Iterator<Item = (u32, impl Hash + Eq, i64)> {
        let group = |sample: &Sample| self.groups.get(sample.labels as usize).copied();
        self.rows.iter().map(move |(sample, leaf)| (*leaf, group(sample), sample.value(self.profile.default_value)))
    }

    fn names_cost(&self, is_used: &[bool]) -> usize {
        let used: HashSet<_> =
            self.canonical.iter().zip(is_used).filter(|(_, is_used)| **is_used).map(|(id, _)| id).collect();
        let are_shared = self.sizes.text.is_none() || self.sizes.shows_only_names();
        let mut seen = HashSet::default();
        let frame_bytes = |frame: &Frame| {
            let new = texts(self.profile, frame, self.sizes).filter(|text| !are_shared || seen.insert(text.as_ptr()));
            new.map(str::len).sum::<usize>() * self.sizes.name_byte + frame.lines.len() * LINE_BYTES
        };
        used.into_iter().map(|id| &self.profile.frames[*id as usize]).map(frame_bytes).sum()
    }
}

/// The frames of a sample's stack beyond the first `depth` from the root, and those first ones. Both are leaf first.
fn split_stack<'a>(profile: &'a Profile, sample: &Sample, depth: u32) -> (&'a [FrameId], &'a [FrameId]) {
    let stack: &[FrameId] = profile.stacks.get(sample.stack as usize).map_or(&[], |stack| stack);
    stack.split_at(stack.len() - depth as usize)
}

/// The texts of a frame that the work copies.
fn texts<'a>(profile: &'a Profile, frame: &'a Frame, sizes: BytesPerItem) -> impl Iterator<Item = &'a str> {
    let has_file = sizes.text.is_none_or(|detail| detail.file || detail.line || frame.kind == FrameKind::Interpreted);
    let of_line = move |line: &'a Line| {
        let has_system_name = sizes.text.is_none() && !Arc::ptr_eq(&line.function, &line.system_name);
        [Some(&*line.function), has_system_name.then_some(&*line.system_name), has_file.then_some(&*line.file)]
    };
    let binary = profile.mapping_of(frame).filter(|_| frame.lines.is_empty()).map(|mapping| base_name(&mapping.path));
    frame.lines.iter().flat_map(of_line).flatten().chain(binary)
}
