//! From one frame on a Lua thread's stack of values to its caller.
//!
//! Below a frame's *base* are its *link*, which says who called and where that frame is, and its function.

use bytemuck::{Pod, Zeroable};

use super::{
    c_frame::{self, POINTER_MASK},
    callee,
    layout::{ADDRESS_BITS, ADDRESS_MASK, Layout},
};
use crate::{
    runtimes::{
        interpreter::{Chain, InterpreterSteps, Next, Placement, Sampled, unnamed_step},
        jit::Thread,
        lua::Field,
        memory::Process,
        pcre,
    },
    unwind::Cursor,
    walker::{Step, Walker},
};

pub const WALKER: Walker = Walker { id: 11, name: "luajit", steers: true, has_chain: true };

const TYPE_FUNCTION: i64 = !8;
/// The low bits of a link. That of a Lua caller is its next instruction, and any other has the frame's distance.
const LINK_TYPE_MASK: u64 = 3;
const LINK_MASK: u64 = 7;
const LINK_LUA: u64 = 0;
const LINK_C: u64 = 1;
const LINK_CONTINUATION: u64 = 2;
const LINK_VARIABLE_ARGUMENTS: u64 = 3;
const CONTINUATION_CALLBACK: u64 = 1;
/// Where `pt_regs` has the interpreter's registers for the base and the next instruction.
const X86_64_REGISTERS: (usize, usize) = (12, 5);
const AARCH64_REGISTERS: (usize, usize) = (19, 21);

/// What is being done.
const FINDING_THREAD: u64 = 0;
const READING: u64 = 1;
const FINDING_NAME: u64 = 2;
const NAMELESS: u64 = 3;
const LEAVING_C_FRAME: u64 = 4;

pub struct LuaJit;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    name_search: callee::Search,
    phase: u64,
    /// Among the machine frames.
    position: u64,
    /// Of the current Lua thread. The first is 0 until one is found.
    innermost_base: u64,
    bottom_base: u64,
    c_frame: u64,
    /// Of the frame that is read next. Its next instruction may be unknown.
    base: u64,
    pc: u64,
    /// Of the frame that was read last. A function that is not written in Lua has no prototype.
    prototype: u64,
    line: u64,
    is_entry: u64,
}

impl InterpreterSteps for LuaJit {
    const WALKER: Walker = WALKER;
    type Target = Layout;
    type State = State;

    #[inline(always)]
    fn advance(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        let name = match state.phase {
            FINDING_THREAD => return find_thread(layout, state, chain),
            READING => return read_frame(layout, state, chain),
            LEAVING_C_FRAME => return leave_c_frame(layout, state, chain),
            FINDING_NAME => state.name_search.advance(layout, chain),
            _ => Some(0),
        };
        let Some(name) = name else { return Next::Continue };
        state.phase = if state.is_entry == 0 { READING } else { LEAVING_C_FRAME };
        Next::continue_if(add_frame(layout, state, chain, name))
    }

    #[inline(always)]
    fn step(layout: &Layout, binary: &Placement, thread: &mut impl Thread, cursor: &Cursor) -> Step {
        if !binary.has_code_at(cursor.address)
            && let Some(step) = pcre::step(thread, cursor)
        {
            return step;
        }
        unnamed_step(cursor, c_frame::caller(layout, binary, thread, cursor))
    }
}

/// Looks at one machine frame. The innermost C frame of each Lua thread that runs, or has resumed another, leads to it.
#[inline(always)]
fn find_thread<P: Sampled>(layout: &Layout, state: &mut State, chain: &mut Chain<P>) -> Next {
    let (_, sp) = chain.next_machine_frame(&mut state.position);
    if sp == 0 || chain.work.steered.sp == 0 {
        return if state.innermost_base == 0 { Next::Stop } else { Next::Root };
    }
    let c_frame = sp.wrapping_sub(layout.c_frame_bytes.into());
    if c_frame < chain.work.steered.sp
        || !chain.load(chain.word(c_frame, layout.c_frame_state), layout.state_bytes)
        || chain.field(layout.state_c_frame) & POINTER_MASK != c_frame
    {
        return Next::Continue;
    }
    (state.base, state.pc) = (chain.field(layout.state_base), 0);
    (state.phase, state.c_frame) = (READING, c_frame);
    state.bottom_base = chain.field(layout.state_stack).wrapping_add(16);
    if state.innermost_base == 0 && !find_running_frame(layout, state, chain) {
        return Next::Stop;
    }
    state.innermost_base = state.base | 1;
    Next::Continue
}

/// The thread that `chain` has loaded knows its base only while a C function runs. Returns whether it was found.
#[inline(always)]
fn find_running_frame<P: Sampled>(layout: &Layout, state: &mut State, chain: &mut Chain<P>) -> bool {
    let (stack_start, stack_end) = (state.bottom_base, chain.field(layout.state_stack_end));
    let is_in_stack = |base: u64| stack_start <= base && base <= stack_end && base.is_multiple_of(8);
    let (base_register, pc_register) = if P::ARCH.is_arm() { AARCH64_REGISTERS } else { X86_64_REGISTERS };
    let (steered, in_register) = (chain.work.steered, chain.registers[base_register]);
    let trace_base = trace_base(layout, chain, chain.word(state.c_frame, layout.c_frame_state));
    if is_in_stack(trace_base) {
        state.base = trace_base;
    } else if trace_base != 0 || !chain.binary.has_code_at(steered.address) {
        return false;
    } else if steered.was_interrupted() && is_in_stack(in_register) {
        (state.base, state.pc) = (in_register, chain.registers[pc_register]);
    } else {
        // The interpreter keeps it in a register that is saved across calls of helpers that cannot throw.
        let saved = if P::ARCH.is_arm() { in_register } else { steered.fp };
        if is_in_stack(saved) && is_function(chain.word(saved.wrapping_sub(16), 0)) {
            state.base = saved;
        }
    }
    true
}

/// 0 outside a trace. LuaJIT has rolling releases and forks, in which fields before this one come and go.
#[inline(never)]
fn trace_base(layout: &Layout, chain: &mut Chain<impl Sampled>, thread: u64) -> u64 {
    const WORDS_BEFORE: u16 = 4;
    const WORDS: u16 = 16;
    let start = layout.global_running_thread.wrapping_sub(WORDS_BEFORE * 8);
    chain.load(chain.field(layout.state_global).wrapping_add(start.into()), WORDS * 8);
    (0..WORDS - 1).find(|index| chain.field(index * 8) == thread).map_or(0, |index| chain.field(index * 8 + 8))
}

#[inline(always)]
fn is_function(value: u64) -> bool {
    value as i64 >> ADDRESS_BITS == TYPE_FUNCTION
}

#[inline(always)]
fn read_frame(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    let (base, pc) = (state.base, state.pc);
    if base <= state.bottom_base {
        state.phase = FINDING_THREAD;
        return Next::Continue;
    }
    if !chain.load(base.wrapping_sub(32), 32) {
        return Next::Broken;
    }
    let (continuation, continuation_pc, function, link) =
        (chain.field(0), chain.field(8), chain.field(16), chain.field(24));
    // A trace calls a built-in function that it cannot compile through a continuation.
    let return_pc = match link & LINK_MASK {
        _ if link & LINK_TYPE_MASK == LINK_LUA => link,
        LINK_CONTINUATION if continuation > CONTINUATION_CALLBACK => continuation_pc,
        _ => 0,
    };
    let call = if return_pc == 0 { 0 } else { chain.half_word(return_pc.wrapping_sub(4), 0) };
    let (distance, caller_pc) = match link & LINK_MASK {
        _ if link & LINK_TYPE_MASK == LINK_LUA => ((callee::a(call) + 2) * 8, link),
        // The function has copied itself above its arguments.
        LINK_VARIABLE_ARGUMENTS => (link & !LINK_MASK, pc),
        _ => (link & !LINK_MASK, return_pc),
    };
    if distance == 0 || distance > base - state.bottom_base {
        return Next::Broken;
    }
    (state.base, state.pc) = (base - distance, caller_pc);
    if link & LINK_MASK == LINK_VARIABLE_ARGUMENTS {
        return Next::Continue;
    }
    let is_callback = link & LINK_MASK == LINK_CONTINUATION && continuation == CONTINUATION_CALLBACK;
    state.is_entry = u64::from(link & LINK_TYPE_MASK == LINK_C || is_callback);
    if !is_function(function) {
        // A result replaces the function before it returns, and the frames of errors and metamethods may have none.
        state.phase = if state.is_entry == 0 { READING } else { LEAVING_C_FRAME };
        return Next::continue_if(base | 1 == state.innermost_base || link & LINK_TYPE_MASK != LINK_LUA);
    }
    let code = code_of(layout, chain, function);
    state.prototype = if code == 0 { 0 } else { code.wrapping_sub(layout.prototype_bytes.into()) };
    state.line = if code == 0 { 0 } else { line_at(layout, chain, code, pc).into() };
    let caller_code = if call == 0 { 0 } else { code_of(layout, chain, chain.word(state.base.wrapping_sub(16), 0)) };
    let has_name = caller_code != 0 && state.name_search.start(layout, caller_code, return_pc, call);
    state.phase = if has_name { FINDING_NAME } else { NAMELESS };
    Next::Continue
}

/// The bytecode of a Lua function, or else 0.
#[inline(never)]
fn code_of(layout: &Layout, chain: &mut Chain<impl Sampled>, function: u64) -> u64 {
    let is_lua = is_function(function)
        && chain.load(function & ADDRESS_MASK, layout.function_code + 8)
        && chain.field(layout.function_kind) as u8 == 0;
    if is_lua { chain.field(layout.function_code) } else { 0 }
}

/// The line of the instruction before `pc`, or 0. The first instruction has no entry in the list.
#[inline(never)]
fn line_at(layout: &Layout, chain: &mut Chain<impl Sampled>, code: u64, pc: u64) -> u32 {
    let index = (pc.wrapping_sub(code) / 4).wrapping_sub(2);
    if !chain.load(code.wrapping_sub(layout.prototype_bytes.into()), layout.prototype_bytes)
        || index >= u64::from((chain.field(layout.prototype_code_count) as u32).saturating_sub(1))
        || chain.field(layout.prototype_lines) == 0
    {
        return 0;
    }
    let (bytes, mask) = match chain.field(layout.prototype_line_count) as u32 {
        0..0x100 => (1, 0xff),
        0x100..0x1_0000 => (2, 0xffff),
        _ => (4, u32::MAX),
    };
    let distance = chain.half_word(chain.field(layout.prototype_lines).wrapping_add(index * bytes), 0) & mask;
    distance.wrapping_add(chain.field(layout.prototype_first_line) as u32)
}

#[inline(always)]
fn add_frame(layout: &Layout, state: &State, chain: &mut Chain<impl Sampled>, name: u64) -> bool {
    chain.start_description();
    let has_name = name != 0 && chain.add_c_string(Field::Name as u8, name);
    if state.prototype != 0 {
        let first_line = chain.half_word(state.prototype, layout.prototype_first_line);
        let source = chain.word(state.prototype, layout.prototype_source);
        let (text, bytes) =
            (source.wrapping_add(layout.string_data.into()), chain.half_word(source, layout.string_length));
        if !chain.add_text(Field::Source as u8, first_line, text, bytes as usize) {
            chain.drop_description();
            return false;
        }
    } else if !has_name {
        return true;
    }
    chain.add_described_frame(state.line as u32)
}

/// Adds the entry of the frames since the last, unless the current C frame ran none.
#[inline(always)]
fn leave_c_frame(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    let c_frame = state.c_frame;
    state.c_frame = chain.word(c_frame, layout.c_frame_previous) & POINTER_MASK;
    if (chain.half_word(c_frame, layout.c_frame_results) as i32) < 0 {
        return Next::Continue;
    }
    state.phase = READING;
    Next::continue_if(chain.add_entry(c_frame))
}
