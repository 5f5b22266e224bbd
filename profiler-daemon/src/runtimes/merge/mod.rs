//! Merges an interpreter's frames into a stack. Each call of its loop is replaced by the frames that it runs.
//!
//! Calls are matched to machine frames by stack pointer. An interpreter that gives none is matched by counting its
//! loop.

use std::ops::Range;

use profiler_common::{
    item::{Item, Items},
    unwind::End,
    walker::{RuntimeFrame, WalkerId},
};

use super::interface::Role;

#[derive(Clone, Copy)]
pub struct MergedFrame {
    pub sp: u64,
    /// Its index among the sample's machine frames, if it is one.
    pub machine_index: Option<usize>,
    /// Its address, if it is a machine frame in no ELF file.
    pub generated_code: Option<u64>,
    /// Set if a runtime has to name it.
    pub runtime: Option<(WalkerId, RuntimeFrame)>,
}

impl MergedFrame {
    fn interpreted(sp: u64, walker: WalkerId, frame: RuntimeFrame) -> Self {
        Self { sp, machine_index: None, generated_code: None, runtime: Some((walker, frame)) }
    }
}

/// The frames that run in one machine frame.
struct Call {
    /// Indexes into [`Merger::frames`].
    frames: Range<usize>,
    /// 0 if unknown.
    sp: u64,
    /// False if the chain was cut before this call's entry.
    is_whole: bool,
    /// The index of that machine frame, or [`BEYOND_THE_END`].
    anchor: usize,
}

const BEYOND_THE_END: usize = usize::MAX;

/// Its buffers are reused, so that a merge allocates nothing.
#[derive(Default)]
pub struct Merger {
    frames: Vec<RuntimeFrame>,
    calls: Vec<Call>,
    merged: Vec<MergedFrame>,
}

impl Merger {
    /// Merges the frames of `walker` into `stack`, which is leaf first, has `roles` and came to `end`. Returns why the
    /// merged stack ends.
    pub fn merge(
        &mut self,
        walker: WalkerId,
        items: Items,
        roles: &[Role],
        end: End,
        stack: &mut Vec<MergedFrame>,
    ) -> End {
        let chain_end = self.read_calls(walker, items);
        if self.calls.is_empty() {
            return end;
        }
        let is_matched = self.anchor_by_sp(stack, roles);
        if self.calls.iter().all(|call| call.sp == 0) || !is_matched && end == End::Complete {
            self.anchor_by_count(roles, end == End::Complete && chain_end == End::Complete);
        }
        let root = self.coroutine_root(roles).filter(|_| chain_end == End::Complete);
        let length = root.map_or(stack.len(), |root| root + 1);
        self.write(walker, &stack[..length], roles, chain_end == End::Complete);
        std::mem::swap(stack, &mut self.merged);
        if end == End::Complete || root.is_some() { chain_end } else { end }
    }

    /// What lies beyond it was the stack of the coroutine that started this one, and has been overwritten since.
    fn coroutine_root(&self, roles: &[Role]) -> Option<usize> {
        (self.calls.last()?.anchor..roles.len()).find(|index| roles[*index] == Role::CoroutineRoot)
    }

    /// Groups the walker's frames into calls, and returns why they end.
    fn read_calls(&mut self, walker: WalkerId, items: Items) -> End {
        self.frames.clear();
        self.calls.clear();
        let mut chain_end = End::TooDeep;
        for item in items.of(walker) {
            match item {
                Item::Frame { frame, sp: 0 } => self.frames.push(frame),
                Item::Entry { sp } => self.end_call(sp, true),
                Item::ChainEnd(end) => chain_end = end,
                Item::Machine { .. } | Item::Frame { .. } | Item::Data(_) => {}
            }
        }
        self.end_call(0, false);
        while self.calls.pop_if(|call| call.frames.is_empty()).is_some() {}
        chain_end
    }

    fn end_call(&mut self, sp: u64, is_whole: bool) {
        let frames = self.calls.last().map_or(0, |call| call.frames.end)..self.frames.len();
        self.calls.push(Call { frames, sp, is_whole, anchor: BEYOND_THE_END });
    }

    /// Returns whether each stack pointer lay in some frame. The calls from the first that did not are left unanchored.
    fn anchor_by_sp(&mut self, stack: &[MergedFrame], roles: &[Role]) -> bool {
        let mut previous = None;
        for index in 0..self.calls.len() {
            let (call, first_free) = (&self.calls[index], previous.map_or(0, |anchor| anchor + 1));
            let anchor = match call.sp {
                0 if !call.is_whole => (first_free..roles.len()).find(|index| roles[*index] == Role::Loop),
                // It was linked into the chain without a call of the loop, as `generator.throw` does in Python.
                0 => previous,
                sp => match frame_holding(sp, stack, roles, first_free) {
                    None => return false,
                    found => found,
                },
            };
            if let Some(anchor) = anchor {
                let first_call = if previous.replace(anchor).is_some() { index } else { 0 };
                self.calls[first_call..=index].iter_mut().for_each(|call| call.anchor = anchor);
            }
        }
        true
    }

    /// Matches calls to loops from the leaf. If both lists are whole, their lengths show two special cases.
    fn anchor_by_count(&mut self, roles: &[Role], are_both_whole: bool) {
        let mut loops = (0..roles.len()).filter(|index| roles[*index] == Role::Loop).peekable();
        let (loop_count, call_count) = (loops.clone().count(), self.calls.len());
        if are_both_whole && loop_count == call_count + 1 && is_entering_or_leaving(roles) {
            loops.next();
        }
        // Frames that were linked in without a call of the loop are the innermost.
        let surplus = if are_both_whole { call_count.saturating_sub(loop_count) } else { 0 };
        for (index, call) in self.calls.iter_mut().enumerate() {
            let anchor = if index < surplus { loops.peek().copied() } else { loops.next() };
            call.anchor = anchor.unwrap_or(BEYOND_THE_END);
        }
        // An interpreter may also call its loop again without an entry, as Perl does for an `eval` in code that C has
        // called. The outermost frames run in the outermost loop all the same.
        if let (true, Some(last), Some(outermost)) = (are_both_whole, self.calls.last_mut(), loops.last())
            && !roles[last.anchor..outermost].iter().any(|role| matches!(role, Role::Runtime | Role::CoroutineRoot))
        {
            last.anchor = outermost;
        }
    }

    fn write(&mut self, walker: WalkerId, stack: &[MergedFrame], roles: &[Role], is_chain_whole: bool) {
        let Self { frames, calls, merged } = self;
        merged.clear();
        let (mut calls, mut frames) = (calls.iter().peekable(), frames.iter());
        // The length of `merged` after the runtime's last frame, while only call helpers have followed it.
        let mut before_helpers = None;
        for (index, (frame, role)) in stack.iter().zip(roles).enumerate() {
            let count: usize =
                std::iter::from_fn(|| calls.next_if(|it| it.anchor == index)).map(|it| it.frames.len()).sum();
            if count == 0 {
                // Generated code that another library has called is not the interpreter's.
                let is_loop_part = *role == Role::LoopPart && roles.get(index + 1) != Some(&Role::Other);
                if !is_loop_part && (*role != Role::LoopEntry || before_helpers.is_none()) {
                    merged.push(*frame);
                    before_helpers = before_helpers.filter(|_| matches!(role, Role::CallHelper | Role::Loop));
                }
                continue;
            }
            merged.truncate(before_helpers.unwrap_or(usize::MAX));
            let named = |own: &RuntimeFrame| MergedFrame::interpreted(frame.sp, walker, *own);
            merged.extend(frames.by_ref().take(count).map(named));
            if calls.peek().is_none() && !is_chain_whole {
                return;
            }
            before_helpers = (*role == Role::Loop).then_some(merged.len());
            merged.extend(before_helpers.is_none().then_some(*frame));
        }
        // The machine frames ended early, but the interpreter knows who called.
        let (count, sp) = (calls.map(|call| call.frames.len()).sum(), stack.last().map_or(0, |frame| frame.sp));
        merged.extend(frames.take(count).map(|own| MergedFrame::interpreted(sp, walker, *own)));
    }
}

/// The frame, from `first` on, that runs the call whose stack pointer is `sp`.
fn frame_holding(sp: u64, stack: &[MergedFrame], roles: &[Role], first: usize) -> Option<usize> {
    let is_loop = |index: usize| index >= first && roles.get(index) == Some(&Role::Loop);
    let follows_loop = |index: usize| index > 0 && is_loop(index - 1);
    let holds = |index: &usize| match stack.get(index + 1) {
        // On arm64 a leaf may have a frame of no size.
        Some(caller) => (stack[*index].sp..caller.sp).contains(&sp) || stack[*index].sp == sp && is_loop(*index),
        None => stack[*index].sp <= sp && (is_loop(*index) || follows_loop(*index)),
    };
    // A tail-calling interpreter keeps its state in the frame that called the handler.
    (first..stack.len()).find(holds).map(|index| if !is_loop(index) && follows_loop(index) { index - 1 } else { index })
}

/// Whether the leaf is a call of the loop that has no frame yet, or none any more. The other cause of one loop too many
/// is a coroutine library such as greenlet, whose frames end where it switched stacks.
fn is_entering_or_leaving(roles: &[Role]) -> bool {
    let mut between_loops = roles.split(|role| *role == Role::Loop).rev();
    roles.iter().find(|role| **role != Role::LoopPart) == Some(&Role::Loop)
        && between_loops
            .nth(1)
            .is_none_or(|run| !run.iter().any(|role| matches!(role, Role::Other | Role::CoroutineRoot)))
}

#[cfg(test)]
mod tests;
