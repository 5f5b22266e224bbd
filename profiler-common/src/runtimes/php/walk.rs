//! From one `zend_execute_data` to its caller. `php.c` in `xtask/src/layouts` checks the constants against each version.

use bytemuck::{Pod, Zeroable};

use super::layout::{Field, Layout, Target};
use crate::{
    runtimes::{
        interpreter::{Chain, InterpreterSteps, Next, Placement, Sampled, Scan, unnamed_step},
        jit::Thread,
        memory::Process,
        pcre,
    },
    unwind::{self, Cursor, Kind, Rule},
    walker::{Step, Walker},
};

pub const WALKER: Walker = Walker { id: 7, name: "php", steers: true, has_chain: true };

/// The first byte of a function.
const INTERNAL_FUNCTION: u8 = 1;
const USER_FUNCTION: u8 = 2;
const EVAL_CODE: u8 = 4;
/// The type of a value, in the low bits of its flags. A string has its flags in its second half word.
const TYPE_STRING: u64 = 6;
const TYPE_OBJECT: u8 = 8;
/// Where a thread's resources have its `pthread_self()`.
const RESOURCES_THREAD: u16 = 16;

pub struct Php;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    scan: Scan,
    /// 0 until the thread's globals are found.
    innermost: u64,
    frame: u64,
    /// The frame before `frame`, or that of the generator that was added last.
    callee: u64,
    /// While `frame` stands for generators that wait in `yield from`: the next to look at, or 0 for the outermost.
    generator: u64,
    /// Whether a frame's entry waits for those generators, which run in the same call of the loop.
    has_pending_entry: u64,
}

impl InterpreterSteps for Php {
    const WALKER: Walker = WALKER;
    type Target = Target;
    type State = State;

    #[inline(always)]
    fn advance(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        let layout = &target.layout;
        if state.innermost == 0 {
            return find_globals(target, state, chain);
        }
        if state.frame != 0 && !chain.load(state.frame, layout.frame_bytes) {
            return Next::Broken;
        }
        let (previous, flags) = (chain.field(layout.frame_previous), chain.field(layout.frame_flags));
        let mut frame = state.frame;
        if frame != 0 && chain.field(layout.frame_function) == 0 {
            let waiting = if flags as u8 == TYPE_OBJECT { next_generator(layout, state, chain) } else { Some(0) };
            match waiting {
                None => return Next::Continue,
                Some(0) => {
                    state.frame = previous;
                    return Next::Continue;
                }
                Some(own) if chain.load(own, layout.frame_bytes) => frame = own,
                Some(_) => return Next::Broken,
            }
        } else {
            if core::mem::take(&mut state.has_pending_entry) != 0 && !chain.add_entry(0) {
                return Next::Broken;
            }
            if frame == 0 {
                return Next::Root;
            }
            state.frame = previous;
        }
        state.callee = frame;
        let is_innermost = frame == state.innermost;
        match add_frame(chain, layout) {
            Added::User => {
                state.has_pending_entry |= flags >> (layout.entry_bit % 32) & 1;
                Next::Continue
            }
            Added::Internal => Next::Continue,
            // A fiber starts with such a frame. Whoever resumed it is on another machine stack.
            Added::Nameless if !is_innermost => Next::Root,
            Added::Nameless | Added::Failed => Next::continue_if(is_innermost),
        }
    }

    #[inline(always)]
    fn step(target: &Target, _binary: &Placement, thread: &mut impl Thread, cursor: &Cursor) -> Step {
        pcre::step(thread, cursor).unwrap_or_else(|| leave_loop(target, thread, cursor))
    }
}

/// Compiled code runs on the loop's frame. On arm64 it moves the stack pointer, but leaves the frame record.
#[inline(always)]
fn leave_loop<T: Thread>(target: &Target, thread: &mut T, cursor: &Cursor) -> Step {
    let rule = if T::ARCH.is_arm() { Rule::of_kind(Kind::FramePointer) } else { Rule::from_row(target.loop_rule) };
    unnamed_step(cursor, unwind::step(&T::ARCH, cursor, rule, thread.address_mask(), thread.stack()))
}

#[inline(always)]
fn find_globals(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    let globals = if target.resources.words == 0 {
        // Libraries start threads too, and those run no PHP.
        let globals = chain.binary.address(target.globals);
        if !chain.is_above_leaf(chain.word(globals, target.layout.globals_bailout)) {
            return Next::Stop;
        }
        globals
    } else {
        if !state.scan.has_started() {
            state.scan.start(target.resources.address(chain), target.resources.words);
        }
        let Some(resources) = state.scan.next(chain) else { return Next::Stop };
        if resources == 0 || !chain.is_own_thread(chain.word(resources, RESOURCES_THREAD)) {
            return Next::Continue;
        }
        resources.wrapping_add(chain.variable(target.globals))
    };
    state.frame = chain.word(globals, target.layout.globals_frame);
    state.innermost = state.frame;
    if state.frame == 0 { Next::Stop } else { Next::Continue }
}

/// Looks at one of the generators that the loaded frame stands for. They are linked from the outermost inwards, so each
/// takes a search. Gives the frame of the next to add, or 0 if all have been added.
#[inline(always)]
fn next_generator(layout: &Layout, state: &mut State, chain: &Chain<impl Sampled>) -> Option<u64> {
    let generator = if state.generator == 0 { chain.field(layout.frame_this) } else { state.generator };
    let (frame, delegate) =
        (chain.word(generator, layout.generator_frame), chain.word(generator, layout.generator_delegate));
    state.generator = 0;
    if frame == state.callee || delegate == 0 {
        return Some(0);
    }
    if chain.word(delegate, layout.generator_frame) == state.callee {
        return Some(frame);
    }
    state.generator = delegate;
    None
}

enum Added {
    User,
    Internal,
    Nameless,
    Failed,
}

/// Adds the frame that `chain` has loaded.
#[inline(always)]
fn add_frame(chain: &mut Chain<impl Sampled>, layout: &Layout) -> Added {
    let (instruction, function) = (chain.field(layout.frame_instruction), chain.field(layout.frame_function));
    // An internal function is shorter, and may end its page.
    if !chain.load(function, layout.function_file + 16) && !chain.load(function, layout.function_class + 8) {
        return Added::Failed;
    }
    let (kind, name, class) =
        (chain.field(0) as u8, chain.field(layout.function_name), chain.field(layout.function_class));
    let (file, lines) = (chain.field(layout.function_file), chain.field(layout.function_file + 8));
    if kind == INTERNAL_FUNCTION && name == 0 {
        return Added::Nameless;
    }
    chain.start_description();
    let mut line = 0;
    let mut is_described = name == 0 || add_string(chain, layout, Field::Function, name);
    // A file that a method includes has that method's class.
    if name != 0 && class != 0 {
        is_described &= add_string(chain, layout, Field::Class, chain.word(class, layout.class_name));
    }
    if kind != INTERNAL_FUNCTION {
        is_described &= matches!(kind, USER_FUNCTION | EVAL_CODE) && add_string(chain, layout, Field::File, file);
        // Compiled code does not always set the instruction.
        line = chain.half_word(instruction, layout.instruction_line);
        line = if lines as u32 <= line && line <= (lines >> 32) as u32 { line } else { 0 };
    }
    if !is_described {
        chain.drop_description();
    }
    match (is_described && chain.add_described_frame(line), kind) {
        (false, _) => Added::Failed,
        (true, INTERNAL_FUNCTION) => Added::Internal,
        (true, _) => Added::User,
    }
}

/// Fails unless `string` is one.
#[inline(never)]
fn add_string(chain: &mut Chain<impl Sampled>, layout: &Layout, field: Field, string: u64) -> bool {
    chain.load(string, layout.string_data)
        && chain.field(4) & 0xf == TYPE_STRING
        && chain.add_text(
            field as u8,
            0,
            string.wrapping_add(layout.string_data.into()),
            chain.field(layout.string_length) as usize,
        )
}
