//! pprof's `drop_frames` and `keep_frames`, with which a profiler hides its own hooks and an allocator's insides.

use anyhow::{Result, anyhow};
use regex::Regex;

use crate::profile::{Frame, Profile, regex_error_cause};

/// Hides each function that matches `drop` but not `keep`, with all that it calls.
#[derive(Clone, Debug)]
pub struct Pruning {
    drop: Regex,
    keep: Option<Regex>,
}

/// What to do with a frame.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    Keep,
    /// A function that was inlined into it is hidden, so it becomes the leaf.
    MakeLeaf,
    Drop,
}

impl Pruning {
    /// `None` when nothing is to be dropped.
    pub fn new(drop: &str, keep: &str) -> Result<Option<Self>> {
        let compile = |field: &str, pattern: &str| {
            let regex = (!pattern.is_empty()).then(|| Regex::new(&format!("^({pattern})$"))).transpose();
            regex.map_err(|error| anyhow!("its {field} pattern is bad ({})", regex_error_cause(&error)))
        };
        let Some(drop) = compile("drop_frames", drop)? else { return Ok(None) };
        Ok(Some(Self { drop, keep: compile("keep_frames", keep)? }))
    }

    pub fn apply(&self, profile: &mut Profile) {
        let actions: Vec<Action> = profile.frames.iter_mut().map(|frame| self.trim(frame)).collect();
        let action = |id: &u32| actions.get(*id as usize).copied().unwrap_or(Action::Keep);
        for stack in &mut profile.stacks {
            // Matches at the root are skipped, or the whole stack would be dropped.
            let mut from_root =
                stack.iter().map(action).enumerate().rev().skip_while(|(_, action)| *action != Action::Keep);
            if let Some((depth, action)) = from_root.find(|(_, action)| *action != Action::Keep) {
                *stack = stack.iter().copied().skip(depth + usize::from(action == Action::Drop)).collect();
            }
        }
    }

    fn trim(&self, frame: &mut Frame) -> Action {
        match frame.lines.iter().rposition(|line| self.hides(&line.function)) {
            None => Action::Keep,
            Some(index) if index + 1 == frame.lines.len() => Action::Drop,
            Some(index) => {
                frame.lines.drain(..=index);
                Action::MakeLeaf
            }
        }
    }

    fn hides(&self, function: &str) -> bool {
        let name = without_parameters(function);
        !function.is_empty() && self.drop.is_match(name) && !self.keep.as_ref().is_some_and(|keep| keep.is_match(name))
    }
}

fn without_parameters(function: &str) -> &str {
    let function = function.strip_prefix('.').unwrap_or(function);
    let mut halves = function.match_indices('(').map(|(at, _)| function.split_at(at));
    let parameters = halves.find(|(before, rest)| {
        !(rest.starts_with("(anonymous namespace)") || before.ends_with("operator") && rest.starts_with("()"))
    });
    parameters.map_or(function, |(name, _)| name)
}
