//! From one context to the next. Each block has one; those of subs, formats, `require` and `eval STRING` are frames.
//!
//! Code that C calls, such as a `sort` block or a `DESTROY` method, gets a new stack of contexts, linked to the old.

use bytemuck::{Pod, Zeroable};

use super::{layout::Target, names};
use crate::{
    runtimes::{
        interpreter::{Chain, InterpreterSteps, Next, Sampled, Scan},
        memory::Process,
    },
    walker::Walker,
};

pub const WALKER: Walker = Walker { id: 8, name: "perl", steers: false, has_chain: true };

const TYPE_MASK: u16 = 0xf;
/// Under it, the distance from the thread pointer at which threads have their interpreter.
const PLACE_HINT: u64 = 1;

pub struct Perl;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    scan: Scan,
    /// The one that the next frame is running. 0 until the interpreter is found.
    statement: u64,
    next_stack_info: u64,
    /// The contexts that are left in the current stack.
    contexts: u64,
    count: u64,
    has_seen_a_context: u64,
    is_main_interpreter: u64,
}

impl InterpreterSteps for Perl {
    const WALKER: Walker = WALKER;
    type Target = Target;
    type State = State;

    #[inline(always)]
    fn advance(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        let layout = &target.layout;
        if state.statement == 0 {
            return find_interpreter(target, state, chain);
        }
        let (statement, mut code, mut is_entry) = (state.statement, 0, true);
        let is_main_program = state.count == 0 && state.next_stack_info == 0;
        if is_main_program {
            // While the main program is compiled, the statement is a placeholder.
            if state.is_main_interpreter == 0 || chain.word(statement, layout.statement_function) == 0 {
                return Next::Root;
            }
        } else if state.count == 0 {
            let is_read = chain.load(state.next_stack_info, layout.info_top + 4);
            state.count = (chain.field(layout.info_top) as u32).wrapping_add(1).into();
            (state.contexts, state.next_stack_info) =
                (chain.field(layout.info_contexts), chain.field(layout.info_previous));
            return Next::continue_if(is_read);
        } else {
            state.count -= 1;
            let context = state.contexts.wrapping_add(state.count.wrapping_mul(layout.context_bytes.into()));
            if !chain.load(context, layout.context_code + 8) {
                return Next::Broken;
            }
            let flags = u16::from(chain.field(0) as u8);
            let kind = flags & TYPE_MASK;
            if kind == layout.sub_type && flags & layout.fake_sub_flags == 0 || kind == layout.format_type {
                // It is null for a moment on the way in and out.
                code = chain.field(layout.context_code).max(1);
            } else if kind != layout.eval_type || flags & layout.eval_block_flags != 0 {
                state.has_seen_a_context = 1;
                return Next::Continue;
            }
            is_entry = chain.field(layout.context_return) == 0;
            state.statement = chain.field(layout.context_statement).max(1);
        }
        let is_innermost = core::mem::replace(&mut state.has_seen_a_context, 1) == 0;
        chain.start_description();
        let is_described = if code == 0 {
            names::describe_file(chain, target, statement)
        } else {
            names::describe_sub(chain, layout, code)
        };
        if !is_described {
            chain.drop_description();
            state.statement = statement;
            return Next::continue_if(is_innermost && !is_main_program);
        }
        let is_added = chain.add_described_frame(chain.half_word(statement, layout.statement_line))
            && (!is_entry || chain.add_entry(0));
        if is_added && is_main_program { Next::Root } else { Next::continue_if(is_added) }
    }
}

/// Tries one place for the thread's interpreter.
#[inline(always)]
fn find_interpreter(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    let is_threaded = target.interpreter.words != 0;
    let main = if is_threaded { chain.variable(target.main_interpreter) } else { chain.binary.bias };
    let interpreter = if state.scan.has_started() {
        let Some(interpreter) = state.scan.next(chain) else { return Next::Stop };
        interpreter
    } else {
        match chain.recall(PLACE_HINT) {
            0 => state.scan.start(target.interpreter.address(chain), target.interpreter.words),
            distance => state.scan.start(chain.work.thread_pointer.wrapping_add(distance), 1),
        }
        if target.interpreter.words == 1 {
            return Next::Continue;
        }
        // Libraries start threads too, and those run no Perl.
        if !chain.is_above_leaf(chain.word(main.wrapping_add(target.jump_buffer), 0)) {
            return Next::Continue;
        }
        main
    };
    if is_threaded && interpreter == 0 {
        return Next::Continue;
    }
    let variable = |offset: u64| chain.word(interpreter.wrapping_add(offset), 0);
    let (info, stack) = (variable(target.stack_info), variable(target.stack));
    if stack != 0 && chain.word(info, target.layout.info_stack) == stack {
        (state.next_stack_info, state.statement) = (info, variable(target.statement));
        state.is_main_interpreter = u64::from(interpreter == main);
        let place = state.scan.last_address();
        if target.interpreter.words > 1 && chain.word(place, 0) == interpreter {
            chain.remember(PLACE_HINT, place.wrapping_sub(chain.work.thread_pointer));
        }
    }
    Next::Continue
}
