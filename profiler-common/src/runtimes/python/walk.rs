//! From one Python frame to its caller.

use bytemuck::{Pod, Zeroable};

use super::{
    code::Code,
    description::Field,
    layout::{Layout, Target},
    thread,
    thread_name::{self, OUTERMOST_NAME_LENGTHS, POINTER_FLAGS},
    trampoline,
};
use crate::{
    runtimes::{
        interpreter::{Chain, InterpreterSteps, Next, Placement, Sampled, unnamed_step},
        jit::Thread,
        memory::Process,
    },
    unwind::Cursor,
    walker::{RuntimeFrame, Step, Walker},
};

pub const WALKER: Walker = Walker { id: 2, name: "python", steers: true, has_chain: true };

pub struct Python;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    threads: thread::Search,
    name_search: thread_name::Search,
    code: Code,
    /// The next to add, or 0 between interpreters.
    frame: u64,
    /// The last that had code.
    outermost: u64,
    /// Whether the last item was an entry.
    follows_entry: u64,
}

impl InterpreterSteps for Python {
    const WALKER: Walker = WALKER;
    type Target = Target;
    type State = State;

    #[inline(always)]
    fn advance(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        let layout = &target.layout;
        if state.frame != 0 {
            return Next::continue_if(add_frame_and_entry(layout, state, chain));
        }
        if state.name_search.key != 0 {
            let Some(name) = state.name_search.advance(layout, chain) else { return Next::Continue };
            state.code.add_text(layout, chain, Field::ThreadName, name);
            return Next::Root;
        }
        match state.threads.advance(target, chain) {
            Some(frame) => state.frame = frame,
            None if state.outermost == 0 => return Next::Stop,
            None if OUTERMOST_NAME_LENGTHS.iter().all(|length| *length != state.code.name_length) => return Next::Root,
            None => state.name_search.start(layout, chain, state.outermost),
        }
        Next::Continue
    }

    #[inline(always)]
    fn step(_target: &Target, binary: &Placement, thread: &mut impl Thread, cursor: &Cursor) -> Step {
        unnamed_step(cursor, trampoline::caller(binary, thread, cursor))
    }
}

#[inline(always)]
fn add_frame_and_entry(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) -> bool {
    let frame = state.frame;
    if !chain.load(frame, layout.frame_bytes) {
        return false;
    }
    state.frame = chain.field(layout.frame_previous);
    let mark = chain.field(layout.frame_mark) as u8;
    let is_entry = mark >= layout.entry_mark as u8;
    if is_entry && layout.entry_is_empty != 0 {
        // From 3.15 on a thread's first placeholder is no call of the loop, and follows one that is.
        let is_first = core::mem::replace(&mut state.follows_entry, 1) != 0 && state.frame == 0;
        return is_first || chain.add_entry(frame);
    }
    // `throw` links the frames of suspended generators in without a call of the loop.
    let is_linked_in = state.follows_entry != 0 && mark == layout.generator_mark as u8 && {
        let opcode = u16::from(chain.half_word(chain.field(layout.frame_instruction), 0) as u8);
        opcode == layout.suspended_opcode || opcode == layout.specialized_suspended_opcode
    };
    state.follows_entry = is_linked_in.into();
    if !add_frame(layout, state, chain, frame) {
        return false;
    }
    !(is_entry || is_linked_in) || chain.add_entry(if is_entry { leave_cframe(layout, state, chain) } else { 0 })
}

/// The address of the current `_PyCFrame`, if the next frame runs in the one before it, or else 0. In 3.11 a frame that
/// `throw` has linked in is still marked as an entry.
#[inline(always)]
fn leave_cframe(layout: &Layout, state: &mut State, process: &impl Process) -> u64 {
    if layout.has_cframe == 0 {
        return 0;
    }
    let outer = process.word(state.threads.cframe, layout.cframe_previous);
    if process.word(outer, layout.cframe_frame) == state.frame {
        core::mem::replace(&mut state.threads.cframe, outer)
    } else {
        0
    }
}

/// Adds the frame that `chain` has loaded.
#[inline(always)]
fn add_frame(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>, frame: u64) -> bool {
    let code = chain.field(layout.frame_code) & !POINTER_FLAGS;
    let mut instruction = chain.field(layout.frame_instruction);
    let copy = if layout.code_copies == 0 { 0 } else { u64::from(chain.field(layout.frame_copy_index) as u32) };
    if copy != 0 {
        instruction =
            instruction.wrapping_sub(chain.word(chain.word(code, layout.code_copies).wrapping_add(copy * 8), 8));
    } else if layout.code_instructions != 0 {
        instruction = instruction.wrapping_sub(code).wrapping_sub(layout.code_instructions.into());
    }
    chain.start_description();
    if code == 0 || code != state.code.address && !state.code.describe(layout, chain, code, frame) {
        chain.drop_description();
        return false;
    }
    if instruction < state.code.first_traceable {
        state.code.withdraw(chain);
        return true;
    }
    state.outermost = frame;
    chain.add_frame(RuntimeFrame { key: state.code.key(), position: instruction as u32 })
}
