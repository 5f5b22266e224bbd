//! Shortens a profile until some work on it fits a bound on memory.
//!
//! A profile shares its frames and names, and most work writes them out. With long names or deep inlining, which a
//! profiled program chooses, that takes thousands of times the profile's own size.
//!
//! A stack is cut where it has come to cost more than the samples that pass through there are worth. So what is both
//! rare and costly goes first, and one program's stacks do not crowd out those of the others.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Builder, Detail, Format, Frame, FrameId, FrameKind, Line, Profile, SHORTENED, Sample, base_name, label};

/// What a name takes beside its text: marks, separators, a line number or an address.
const MARK_BYTES: usize = 16;
/// What a table takes for each line of a frame.
const LINE_BYTES: usize = 96;
/// The search is over allowances from 2^-32 to 2^64, and ends within a tenth of the best.
const SEARCH_STEPS: u32 = 10;

const COMMENT: &str = "Memory is short, so rare and costly stacks end in [shortened]; raise memory_budget.";

/// How many bytes a piece of work takes for each part of a profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct Price {
    /// Set for text, in which an inlined call is a frame, and the stacks of one `comm` merge.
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

impl Price {
    /// Of writing a format, without what it writes.
    pub fn of(format: Format, detail: Detail) -> Self {
        let text = Self { text: Some(detail), name_byte: 1, ..Self::default() };
        match format {
            Format::Top => text,
            Format::Folded => Self { stack_frame: 8, ..text },
            Format::Svg => Self { tree_frame: 64, stack_frame: 8, stack_byte: 1, ..text },
            Format::Html | Format::Json => Self { tree_frame: 64, ..text },
            Format::Pprof => Self { stack_frame: 12, name_byte: 3, ..Self::default() },
        }
    }
}

impl Profile {
    /// A shortened copy that costs at most about `max_bytes`, or `None` if this one does. Every set of labels keeps
    /// its total.
    pub fn shortened_to(&self, price: Price, max_bytes: usize) -> Option<Profile> {
        let mut planner = Planner::new(self, price);
        if planner.upper_bound() <= max_bytes {
            return None;
        }
        planner.sort_rows();
        if planner.plan(f64::INFINITY).bytes <= max_bytes {
            return None;
        }
        let (mut low, mut high, mut depths) = (-32.0, 64.0, vec![0; planner.rows.len()]);
        for _ in 0..SEARCH_STEPS {
            let middle = f64::midpoint(low, high);
            match planner.plan(middle.exp2()) {
                plan if plan.bytes <= max_bytes => (low, depths) = (middle, plan.depths),
                _ => high = middle,
            }
        }
        Some(planner.cut(&depths))
    }
}

/// What one frame costs.
#[derive(Clone, Copy, Default)]
struct Costs {
    in_tree: usize,
    in_stack: usize,
    /// If it were the only frame with its names.
    names: usize,
}

struct Row<'a> {
    sample: &'a Sample,
    stack: &'a [FrameId],
    weight: f64,
    /// Rows with the same stack and group are written as one.
    group: usize,
}

struct Plan {
    /// How many frames each row keeps.
    depths: Vec<usize>,
    bytes: usize,
}

/// Neighbouring rows that share their first `depth` frames, and what those cost.
#[derive(Default)]
struct Branch {
    start: usize,
    end: usize,
    depth: usize,
    in_stack: usize,
    in_all: usize,
}

struct Planner<'a> {
    profile: &'a Profile,
    price: Price,
    costs: Vec<Costs>,
    /// For each frame, the first that the work cannot tell from it.
    firsts: Vec<FrameId>,
    rows: Vec<Row<'a>>,
}

impl<'a> Planner<'a> {
    fn new(profile: &'a Profile, price: Price) -> Self {
        let costs = |frame: &Frame| {
            let frames = if price.text.is_some() { frame.lines.len().max(1) } else { 1 };
            let text_bytes = texts(profile, frame, price).map(str::len).sum::<usize>() + frames * MARK_BYTES;
            Costs {
                in_tree: frames * price.tree_frame,
                in_stack: frames * price.stack_frame + text_bytes * price.stack_byte,
                names: text_bytes * price.name_byte + frame.lines.len() * LINE_BYTES,
            }
        };
        let mut first_with_comm = HashMap::default();
        let group = |(index, labels)| match price.text {
            Some(_) => *first_with_comm.entry(label(labels, "comm")).or_insert(index),
            None => index,
        };
        let groups: Vec<usize> = profile.label_sets.iter().enumerate().map(group).collect();
        let row = |sample: &'a Sample| Row {
            sample,
            stack: profile.stacks.get(sample.stack as usize).map_or(&[], |stack| stack),
            weight: sample.value(profile.default_value).unsigned_abs().max(1) as f64,
            group: groups.get(sample.labels as usize).copied().unwrap_or(0),
        };
        let (costs, rows) = (profile.frames.iter().map(costs).collect(), profile.samples.iter().map(row).collect());
        Self { profile, price, costs, firsts: Vec::new(), rows }
    }

    fn costs_of(&self, frame: FrameId) -> Costs {
        self.costs.get(frame as usize).copied().unwrap_or_default()
    }

    /// As if nothing were shared, which settles most profiles without sorting them.
    fn upper_bound(&self) -> usize {
        let frames = self.rows.iter().flat_map(|row| row.stack).map(|frame| self.costs_of(*frame));
        let in_stacks = frames.map(|costs| costs.in_tree + costs.in_stack);
        in_stacks.chain(self.costs.iter().map(|costs| costs.names)).fold(0, usize::saturating_add)
    }

    /// Whether a frame's text follows from its names alone, and not from its line or address.
    fn shows_only_names(&self) -> bool {
        self.price.text.is_some_and(|detail| !detail.line && !detail.address)
    }

    /// Makes neighbours of the rows that share callers.
    fn sort_rows(&mut self) {
        let (mut by_names, shows_only_names) = (HashMap::default(), self.shows_only_names());
        let first = |(id, frame): (FrameId, &Frame)| {
            // Equal names are nearly always one text, whose address is quicker to hash.
            let names: Vec<_> = frame.lines.iter().map(|line| (line.function.as_ptr(), line.file.as_ptr())).collect();
            let place = names.is_empty().then(|| frame.function_start.unwrap_or(frame.address));
            if shows_only_names { *by_names.entry((frame.kind, frame.mapping, place, names)).or_insert(id) } else { id }
        };
        self.firsts = (0..).zip(&self.profile.frames).map(first).collect();
        let from_root = |row: &Row<'a>| row.stack.iter().rev().map(|frame| self.firsts.get(*frame as usize));
        self.rows.sort_unstable_by(|one, other| from_root(one).cmp(from_root(other)));
    }

    /// `depth` counts from the root.
    fn frame_at(&self, row: &Row, depth: usize) -> Option<FrameId> {
        self.firsts.get(*row.stack.iter().rev().nth(depth)? as usize).copied()
    }

    /// Keeps each frame whose path costs at most `allowance` bytes for each unit of weight under it. The rows must be
    /// sorted from the root.
    fn plan(&self, allowance: f64) -> Plan {
        let mut plan = Plan { depths: vec![0; self.rows.len()], bytes: 0 };
        let (mut is_used, mut endings) = (vec![false; self.costs.len()], Vec::new());
        let mut pending = vec![Branch { end: self.rows.len(), ..Branch::default() }];
        while let Some(Branch { mut start, end, depth, in_stack, in_all }) = pending.pop() {
            for rows in
                self.rows[start..end].chunk_by(|one, other| self.frame_at(one, depth) == self.frame_at(other, depth))
            {
                let (next, end) = (self.frame_at(&rows[0], depth), start + rows.len());
                let costs = next.map(|frame| self.costs_of(frame)).unwrap_or_default();
                let in_all = in_all + costs.in_tree + costs.in_stack + costs.names;
                let weight: f64 = rows.iter().map(|row| row.weight).sum();
                match next.and_then(|frame| is_used.get_mut(frame as usize)) {
                    Some(is_used) if in_all as f64 <= allowance * weight => {
                        *is_used = true;
                        plan.bytes = plan.bytes.saturating_add(costs.in_tree);
                        let in_stack = in_stack + costs.in_stack;
                        pending.push(Branch { start, end, depth: depth + 1, in_stack, in_all });
                    }
                    _ => {
                        plan.depths[start..end].fill(depth);
                        endings.extend(rows.iter().map(|row| (row.group, next.is_some())));
                    }
                }
                start = end;
            }
            endings.sort_unstable();
            endings.dedup();
            plan.bytes = plan.bytes.saturating_add(in_stack.saturating_mul(endings.len()));
            endings.clear();
        }
        plan.bytes = plan.bytes.saturating_add(self.names_bytes(&is_used));
        plan
    }

    fn names_bytes(&self, is_used: &[bool]) -> usize {
        let are_shared = self.price.text.is_none() || self.shows_only_names();
        let mut seen = HashSet::default();
        let frame_bytes = |(frame, _): (&Frame, _)| {
            let new = texts(self.profile, frame, self.price).filter(|text| !are_shared || seen.insert(text.as_ptr()));
            new.map(str::len).sum::<usize>() * self.price.name_byte + frame.lines.len() * LINE_BYTES
        };
        self.profile.frames.iter().zip(is_used).filter(|(_, is_used)| **is_used).map(frame_bytes).sum()
    }

    fn cut(&self, depths: &[usize]) -> Profile {
        let (profile, mut builder) = (self.profile, Builder::default());
        let mappings: Vec<_> = profile.mappings.iter().map(|mapping| builder.mapping(mapping.clone())).collect();
        let labels: Vec<_> = profile.label_sets.iter().map(|labels| builder.labels(labels.clone())).collect();
        let marker = builder.frame(Frame::marker(SHORTENED));
        let (mut new_ids, mut stack) = (HashMap::default(), Vec::new());
        for (row, depth) in self.rows.iter().zip(depths) {
            let (lost, kept) = row.stack.split_at(row.stack.len() - depth);
            stack.clear();
            stack.extend((!lost.is_empty()).then_some(marker));
            for (id, frame) in kept.iter().filter_map(|id| Some((id, profile.frames.get(*id as usize)?))) {
                let mapping = frame.mapping.and_then(|id| mappings.get(id as usize).copied());
                stack.push(*new_ids.entry(id).or_insert_with(|| builder.frame(Frame { mapping, ..frame.clone() })));
            }
            let (stack, labels) = (builder.stack(&stack), labels.get(row.sample.labels as usize).copied());
            builder.add(stack, labels.unwrap_or(0), &row.sample.values);
        }
        let mut cut = builder.finish(profile.header());
        cut.comments.push(COMMENT.into());
        cut
    }
}

/// The texts of a frame that the work copies.
fn texts<'a>(profile: &'a Profile, frame: &'a Frame, price: Price) -> impl Iterator<Item = &'a str> {
    let has_file = price.text.is_none_or(|detail| detail.file || detail.line || frame.kind == FrameKind::Interpreted);
    let of_line = move |line: &'a Line| {
        let has_system_name = price.text.is_none() && !Arc::ptr_eq(&line.function, &line.system_name);
        [Some(&*line.function), has_system_name.then_some(&*line.system_name), has_file.then_some(&*line.file)]
    };
    let binary = profile.mapping_of(frame).filter(|_| frame.lines.is_empty()).map(|mapping| base_name(&mapping.path));
    frame.lines.iter().flat_map(of_line).flatten().chain(binary)
}
