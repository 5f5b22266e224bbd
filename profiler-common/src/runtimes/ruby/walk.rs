//! From one control frame to the next. They form an array that grows down from the end of a fiber's stack of values.

use bytemuck::{Pod, Zeroable};

use super::{
    jit,
    layout::{Field, Layout, Target},
    line,
    method::{self, ClassPathId, ENVIRONMENT_FLAGS, Lookup},
    object::{self, add_string},
};
use crate::{
    runtimes::{
        interpreter::{Chain, InterpreterSteps, Next, Placement, Sampled, Scan, unnamed_step},
        jit::Thread,
        memory::Process,
    },
    unwind::Cursor,
    walker::{Step, Walker},
};

pub const WALKER: Walker = Walker { id: 6, name: "ruby", steers: true, has_chain: true };

const MAGIC_MASK: u64 = 0x7fff_0001;
const MAGIC_METHOD: u64 = 0x1111_0001;
const MAGIC_CFUNC: u64 = 0x5555_0001;
const MAGIC_DUMMY: u64 = 0x7999_0001;
/// The frame is the first that a call of `vm_exec` runs.
const IS_ENTRY: u64 = 0x20;
const IS_C_FRAME: u64 = 0x80;
/// `VM_METHOD_TYPE_ISEQ` is 0 in these bits at the start of a definition.
const DEFINITION_TYPE_MASK: u64 = 0xf;

pub struct Ruby;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    scan: Scan,
    class_path: ClassPathId,
    /// 0 until the thread's execution context is found.
    frame: u64,
    /// The last frame, which is only a placeholder.
    end: u64,
    innermost: u64,
    /// These are of `frame`. The environment is the next to search for its method, or 0 before the frame is read.
    environment: u64,
    flags: u64,
    iseq: u64,
    pc: u64,
}

impl InterpreterSteps for Ruby {
    const WALKER: Walker = WALKER;
    type Target = Target;
    type State = State;

    #[inline(always)]
    fn advance(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        let layout = &target.layout;
        if state.frame == 0 {
            return find_context(target, state, chain);
        }
        if state.frame >= state.end {
            return Next::Root;
        }
        if state.class_path.search(chain, target) {
            return Next::Continue;
        }
        let is_new_frame = state.environment == 0;
        if is_new_frame {
            if !chain.load(state.frame, layout.frame_bytes) {
                return Next::Broken;
            }
            (state.pc, state.iseq) = (chain.field(layout.frame_pc), chain.field(layout.frame_iseq));
            state.environment = chain.field(layout.frame_environment);
        }
        let lookup = method::look_in(chain, layout, state.environment);
        if is_new_frame {
            state.flags = chain.field(ENVIRONMENT_FLAGS);
        }
        let entry = match lookup {
            Lookup::TryOuter(outer) if outer != 0 && is_shown(state.flags) => {
                state.environment = outer;
                return Next::Continue;
            }
            Lookup::TryOuter(_) => 0,
            Lookup::Found(entry) => entry,
        };
        // The innermost frame may be only half written.
        let is_fine =
            !is_shown(state.flags) || add_frame(target, state, chain, entry) || state.frame == state.innermost;
        (state.frame, state.environment) = (state.frame.wrapping_add(layout.frame_bytes.into()), 0);
        Next::continue_if(is_fine)
    }

    #[inline(always)]
    fn step(_target: &Target, binary: &Placement, thread: &mut impl Thread, cursor: &Cursor) -> Step {
        unnamed_step(cursor, jit::caller(binary, thread, cursor))
    }
}

/// Tries one of the thread-local words. The variable's symbol is hidden from 3.3 on, but its value is unmistakable.
#[inline(always)]
fn find_context(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    let Target { context: variables, layout, .. } = target;
    if !state.scan.has_started() {
        state.scan.start(variables.address(chain), variables.words);
    }
    let Some(context) = state.scan.next(chain) else { return Next::Stop };
    if context == 0 || !chain.load(context, layout.context_thread + 8) {
        return Next::Continue;
    }
    let (stack, frame) = (chain.field(layout.context_stack), chain.field(layout.context_frame));
    let stack_bytes = chain.field(layout.context_stack_words).wrapping_mul(8);
    let is_context = stack_bytes < 1 << 32
        && frame.wrapping_sub(stack) < stack_bytes
        && chain.word(chain.field(layout.context_thread), layout.thread_context) == context;
    if is_context {
        (state.frame, state.innermost) = (frame, frame);
        state.end = stack.wrapping_add(stack_bytes).wrapping_sub(layout.frame_bytes.into());
    }
    Next::Continue
}

/// Blocks that are written in C have frames too, which Ruby's own backtraces leave out.
#[inline(always)]
fn is_shown(flags: u64) -> bool {
    flags & MAGIC_MASK == MAGIC_CFUNC || flags & IS_C_FRAME == 0 && flags & MAGIC_MASK != MAGIC_DUMMY
}

#[inline(always)]
fn add_frame(target: &Target, state: &State, chain: &mut Chain<impl Sampled>, entry: u64) -> bool {
    let layout = &target.layout;
    let magic = state.flags & MAGIC_MASK;
    let definition = if magic == MAGIC_METHOD { 0 } else { chain.word(entry, layout.entry_definition) };
    chain.start_description();
    let line = if magic == MAGIC_CFUNC {
        let name = object::symbol_string(chain, target, chain.word(definition, layout.definition_id));
        if !add_string(chain, layout, Field::Label, 0, name) {
            // Its native frames still show.
            return true;
        }
        0
    } else if let Some(line) = describe_iseq(chain, layout, state) {
        line
    } else {
        chain.drop_description();
        return false;
    };
    // A block that `define_method` made a method has the label of the place where it was written.
    let is_in_method =
        matches!(magic, MAGIC_METHOD | MAGIC_CFUNC) || chain.word(definition, 0) & DEFINITION_TYPE_MASK == 0;
    if entry != 0 && is_in_method {
        method::add_owner(chain, target, entry, &state.class_path);
    }
    chain.add_described_frame(line) && (state.flags & (IS_ENTRY | IS_C_FRAME) != IS_ENTRY || chain.add_entry(0))
}

/// Adds the label and the file, and returns the line.
#[inline(always)]
fn describe_iseq(chain: &mut Chain<impl Sampled>, layout: &Layout, state: &State) -> Option<u32> {
    if !chain.load(chain.word(state.iseq, layout.iseq_body), layout.body_bytes) {
        return None;
    }
    let (label, path) = (chain.field(layout.body_label), chain.field(layout.body_path));
    let line = line::at(chain, layout, state.pc);
    // The path is a string, or a pair of that and the real path.
    let is_described = add_string(chain, layout, Field::Label, 0, label)
        && (add_string(chain, layout, Field::File, 0, path) || {
            let path = object::element(chain, layout, path, 0);
            add_string(chain, layout, Field::File, 0, path)
        });
    is_described.then_some(line)
}
