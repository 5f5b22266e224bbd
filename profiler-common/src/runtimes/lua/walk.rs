//! From one `CallInfo` to its caller. `lua.c` in `xtask/src/layouts` checks the constants against each version.

use bytemuck::{Pod, Zeroable};

use super::{
    callee,
    layout::{Field, Layout},
    line, thread,
};
use crate::{
    runtimes::{
        interpreter::{Chain, InterpreterSteps, Next, Sampled},
        memory::Process,
    },
    walker::Walker,
};

pub const WALKER: Walker = Walker { id: 10, name: "lua", steers: false, has_chain: true };

/// The type of an object is in this byte.
const OBJECT_TYPE: u16 = 8;
const SHORT_STRING: u8 = 0x04;
const LONG_STRING: u8 = 0x14;
const PROTOTYPE: u8 = 0x0a;

/// What is being done for a call.
const READING: u64 = 0;
const FINDING_LINE: u64 = 1;
const FINDING_NAME: u64 = 2;
const NAMELESS: u64 = 3;

pub struct Lua;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    threads: thread::Search,
    line_search: line::Search,
    name_search: callee::Search,
    /// The call that is read next, or 0 between threads.
    call: u64,
    /// The one that the current thread was in, or 0 until a thread is found.
    innermost: u64,
    phase: u64,
    /// These are of the call that was read last. A C function has no prototype.
    flags: u64,
    slot: u64,
    prototype: u64,
    line: u64,
}

impl InterpreterSteps for Lua {
    const WALKER: Walker = WALKER;
    type Target = Layout;
    type State = State;

    #[inline(always)]
    fn advance(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        let name = match state.phase {
            READING if state.call == 0 => return find_thread(layout, state, chain),
            READING => return read_call(layout, state, chain),
            FINDING_LINE => {
                if let Some(line) = state.line_search.advance(chain) {
                    state.line = line.into();
                    start_name_search(layout, state, chain);
                }
                return Next::Continue;
            }
            FINDING_NAME => state.name_search.advance(layout, chain),
            _ => Some(0),
        };
        let Some(name) = name else { return Next::Continue };
        state.phase = READING;
        Next::continue_if(add_frame(layout, state, chain, name))
    }
}

#[inline(always)]
fn find_thread(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    match state.threads.advance(layout, chain) {
        None if state.innermost == 0 => return Next::Stop,
        None => return Next::Root,
        Some(0) => {}
        Some(thread) => {
            state.call = chain.word(thread, layout.state_call);
            state.innermost = state.call;
        }
    }
    Next::Continue
}

#[inline(always)]
fn read_call(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    let is_innermost = state.call == state.innermost;
    if !chain.load(state.call, layout.call_bytes) {
        return Next::Broken;
    }
    (state.flags, state.slot) = (chain.field(layout.call_flags), chain.field(layout.call_function));
    state.call = chain.field(layout.call_previous);
    // A thread's first call is only a placeholder.
    if state.call == 0 {
        return Next::Continue;
    }
    (state.phase, state.prototype, state.line_search) = (FINDING_LINE, 0, Zeroable::zeroed());
    if state.flags as u16 & layout.c_flag != 0 {
        return Next::Continue;
    }
    let pc = chain.field(layout.call_pc);
    state.prototype = chain.word(chain.word(state.slot, 0), layout.closure_prototype);
    let is_prototype =
        chain.load(state.prototype, layout.prototype_bytes) && chain.field(OBJECT_TYPE) as u8 == PROTOTYPE;
    let next = pc.wrapping_sub(chain.field(layout.prototype_code)) / 4;
    if !is_prototype || next > u64::from(chain.field(layout.prototype_code_count) as u32) {
        // A call is linked in before it is filled in, and its result replaces its function before it is unlinked.
        state.phase = READING;
        return Next::continue_if(is_innermost);
    }
    state.line_search.start(layout, chain, next);
    Next::Continue
}

/// The caller's code says nothing of a function that C called, or that took the place of another in a tail call.
#[inline(always)]
fn start_name_search(layout: &Layout, state: &mut State, chain: &mut Chain<impl Sampled>) {
    // A Lua function with variable arguments has been moved from the slot in which it was called.
    let slot = (state.prototype == 0).then_some(state.slot);
    let has_name = state.flags as u16 & (layout.entry_flag | layout.tail_call_flag) == 0
        && state.name_search.start(layout, chain, state.call, slot);
    state.phase = if has_name { FINDING_NAME } else { NAMELESS };
}

#[inline(always)]
fn add_frame(layout: &Layout, state: &State, chain: &mut Chain<impl Sampled>, name: u64) -> bool {
    chain.start_description();
    let has_name = name != 0 && add_string(chain, layout, Field::Name, 0, name);
    if state.prototype != 0 {
        let first_line = chain.half_word(state.prototype, layout.prototype_first_line);
        let source = chain.word(state.prototype, layout.prototype_source);
        // Stripped code has no source.
        if !add_string(chain, layout, Field::Source, first_line, source) {
            chain.add_number(Field::Source as u8, first_line);
        }
    } else if !has_name {
        // Its native frames still show.
        return true;
    }
    chain.add_described_frame(state.line as u32) && (state.flags as u16 & layout.entry_flag == 0 || chain.add_entry(0))
}

/// Fails unless `string` is one.
#[inline(never)]
fn add_string(chain: &mut Chain<impl Sampled>, layout: &Layout, field: Field, value: u32, string: u64) -> bool {
    let bytes = match chain.load(string, layout.string_data).then(|| chain.field(OBJECT_TYPE) as u8) {
        Some(SHORT_STRING) => chain.field(layout.string_short_length) & 0xff,
        Some(LONG_STRING) => chain.field(layout.string_long_length),
        _ => return false,
    };
    chain.add_text(field as u8, value, string.wrapping_add(layout.string_data.into()), bytes as usize)
}
