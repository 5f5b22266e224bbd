//! A profile's stacks as rows of the top table.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::profile::{Detail, Frame, Origin, Profile, Role, Sample, WAIT_STATES, frame_names};

/// One entry of a stack.
#[derive(Clone, Copy)]
pub struct Call {
    pub row: usize,
    pub role: Role,
}

pub struct Functions<'a> {
    pub profile: &'a Profile,
    names: IndexSet<String, RandomState>,
    /// For each of the profile's frames, innermost first.
    calls: Vec<Vec<Call>>,
}

impl<'a> Functions<'a> {
    pub fn of(profile: &'a Profile, detail: Detail) -> Self {
        let mut names = IndexSet::default();
        let mut calls_of = |frame: &Frame| {
            let binary = profile.mapping_of(frame).map_or("", |mapping| &mapping.path);
            let innermost_first = frame_names(profile, frame, detail).into_iter().rev().enumerate();
            let calls = innermost_first.map(|(depth, name)| {
                let (function, file) = frame.lines.get(depth).map_or((&*name.text, ""), |it| (&it.function, &it.file));
                let role = Role::of(frame.kind, function, file, binary);
                Call { row: names.insert_full(name.text).0, role }
            });
            calls.collect()
        };
        let calls = profile.frames.iter().map(&mut calls_of).collect();
        Self { profile, names, calls }
    }

    pub fn row_count(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, row: usize) -> &str {
        self.names.get_index(row).map_or("", |name| name)
    }

    /// Calls `visit` with each sample, its default value, and its stack, leaf first.
    pub fn each_stack(&self, mut visit: impl FnMut(&'a Sample, i64, &[Call])) {
        let mut stack = Vec::new();
        for sample in &self.profile.samples {
            stack.clear();
            stack.extend(self.profile.along_stack(sample, &self.calls).flatten());
            // A root is an entry point too, or in folded stacks the process's name.
            if let Some(root) = stack.last_mut().filter(|root: &&mut Call| !root.role.is_managed) {
                root.role.origin = root.role.origin.min(Origin::Library);
            }
            visit(sample, sample.value(self.profile.default_value), &stack);
        }
    }

    /// For each row, the sum of `weight` over the stacks that it is in. A stack counts once, however deep the
    /// recursion.
    pub fn totals(&self, weight: impl Fn(i64) -> i64) -> Vec<i64> {
        let (mut totals, mut last_stacks, mut number) = (vec![0_i64; self.row_count()], vec![0; self.row_count()], 0);
        self.each_stack(|_, value, stack| {
            number += 1_usize;
            for call in stack.iter().filter(|call| std::mem::replace(&mut last_stacks[call.row], number) != number) {
                totals[call.row] = totals[call.row].saturating_add(weight(value));
            }
        });
        totals
    }

    pub fn is_wait(&self, stack: &[Call]) -> bool {
        stack.first().is_some_and(|leaf| WAIT_STATES.contains(&self.name(leaf.row)))
    }
}

/// The function that answers for a stack's cost, and its callers: the innermost of those nearest to the program.
pub fn responsible(stack: &[Call]) -> Option<(&Call, &[Call])> {
    let role = stack.iter().map(|call| call.role).max()?;
    stack.get(stack.iter().position(|call| call.role == role)?..)?.split_first()
}
