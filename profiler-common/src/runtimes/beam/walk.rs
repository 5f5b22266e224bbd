//! Goes through the words of an Erlang process's stack. Each is a term, or a return address, whose low bits are 0.
//!
//! A frame is sent as its module and its distance from the module's start. The reader names it.

use bytemuck::{Pod, Zeroable};

use super::{
    aarch64::{is_between_frames, is_in_veneer},
    modules::{Module, TABLE_BYTES, TABLES, Target, check},
    stack_pointer::{self, Registers, registers},
};
use crate::{
    runtimes::{
        interpreter::{Chain, InterpreterSteps, Next, Placement, Sampled, unnamed_step},
        jit::Thread,
        memory::Process,
    },
    unwind::{Cursor, End},
    walker::{CodeKey, RuntimeFrame, Step, Walker},
};

pub const WALKER: Walker = Walker { id: 9, name: "beam", steers: true, has_chain: true };

const TAG_MASK: u64 = 3;
const WORDS_PER_READ: u64 = 8;
const PAGE_BYTES: u64 = 4096;
/// On x86-64 the stack pointer is the Erlang process's, except where it is this near to the scheduler's data.
const SCHEDULER_DATA_BYTES: u64 = 64 << 10;

pub struct Beam;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    search: stack_pointer::Search,
    /// The top of the stack, which is 0 until it is found, and the next word.
    top: u64,
    slot: u64,
    stack_start: u64,
    /// The address that is being looked up, or 0, and the tables that are left to search.
    address: u64,
    next_table: u64,
    tables_left: u64,
    /// That of the latest frame.
    module: Module,
    check: u64,
    /// On arm64, a return address that is not on the stack, or 0. It is that of code which modules share, unless the
    /// leaf is a function that has not saved its own.
    link: u64,
    is_link_unsaved: u64,
}

impl InterpreterSteps for Beam {
    const WALKER: Walker = WALKER;
    type Target = Target;
    type State = State;

    #[inline(always)]
    fn advance(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        if state.top == 0 {
            find_stack(target, state, chain)
        } else if state.address == 0 {
            next_return_address(target, state, chain)
        } else {
            add_frame(target, state, chain)
        }
    }

    /// A scheduler enters compiled code once, and never returns. Its own callers say nothing of the process.
    #[inline(always)]
    fn step(_target: &Target, _binary: &Placement, _thread: &mut impl Thread, cursor: &Cursor) -> Step {
        unnamed_step(cursor, Err(End::Complete))
    }
}

#[inline(always)]
fn find_stack<P: Sampled>(target: &Target, state: &mut State, chain: &mut Chain<P>) -> Next {
    let (steered, Registers { scheduler, stack, .. }) = (chain.work.steered, registers::<P>());
    let is_on_c_stack = !P::ARCH.is_arm() && chain.registers[scheduler].wrapping_sub(steered.sp) < SCHEDULER_DATA_BYTES;
    let top = match steered.sp {
        0 => Some(0),
        _ if steered.was_interrupted() && !is_on_c_stack => Some(chain.registers[stack]),
        _ => state.search.advance(chain),
    };
    let Some(top) = top else { return Next::Continue };
    if top == 0 {
        return Next::Stop;
    }
    (state.top, state.slot, state.stack_start) = (top, top, chain.variable(target.stack_start));
    if P::ARCH.is_arm() {
        // Such code makes a frame record before it calls C.
        let has_record = chain.word(steered.fp, 0) == steered.fp.wrapping_add(16);
        let link = if has_record { chain.word(steered.fp, 8) } else { steered.lr().unwrap_or(0) };
        state.is_link_unsaved = u64::from(steered.was_interrupted() && is_between_frames(chain, steered.address));
        state.link = if link == chain.word(top, 0) && state.is_link_unsaved == 0 { 0 } else { link };
        if steered.was_interrupted() && is_in_veneer(chain, steered.address) {
            // No module has this address.
            (state.address, state.tables_left) = (1, 0);
            return Next::Continue;
        }
    }
    look_up(target, state, chain, steered.address);
    Next::Continue
}

#[inline(always)]
fn look_up(target: &Target, state: &mut State, chain: &Chain<impl Sampled>, address: u64) {
    (state.address, state.tables_left) = (address, 0);
    if !state.module.contains(address) {
        let is_known = target.active_table != 0;
        let first = if is_known { u64::from(chain.variable(target.active_table) as u32) } else { 0 };
        state.next_table = chain.binary.address(target.tables).wrapping_add(first * TABLE_BYTES);
        (state.module, state.check, state.tables_left) = (Module::zeroed(), 0, if is_known { 1 } else { TABLES });
    }
}

#[inline(always)]
fn next_return_address(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    let start = state.slot;
    let count = ((PAGE_BYTES - start % PAGE_BYTES) / 8).min(WORDS_PER_READ);
    if !chain.load(start, count as u16 * 8) {
        return Next::Broken;
    }
    for index in 0..WORDS_PER_READ {
        if index >= core::hint::black_box(count) {
            break;
        }
        let (word, is_top) = (chain.field(index as u16 * 8), state.slot == state.top);
        state.slot = state.slot.wrapping_add(8);
        if word == state.stack_start {
            return if chain.add_entry(0) { Next::Root } else { Next::Broken };
        }
        // A call of shared code that cannot collect garbage does not align its return address.
        if word != 0 && (word & TAG_MASK == 0 || is_top) {
            look_up(target, state, chain, word.wrapping_sub(1));
            break;
        }
    }
    Next::Continue
}

/// Searches one table, or adds the frame if its address is in a module.
#[inline(always)]
fn add_frame(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
    if state.tables_left != 0 {
        state.module.search(target, chain, state.next_table, state.address);
        (state.next_table, state.tables_left) = (state.next_table.wrapping_add(TABLE_BYTES), state.tables_left - 1);
        return Next::Continue;
    }
    let (address, link) = (core::mem::take(&mut state.address), core::mem::take(&mut state.link));
    let is_in_module = state.module.contains(address);
    if is_in_module {
        if state.check == 0 {
            state.check = check(target, chain, state.module.header).into();
        }
        let key = CodeKey { address: state.module.header, check: state.check as u32 };
        if !chain.add_frame(RuntimeFrame { key, position: address.wrapping_sub(key.address) as u32 }) {
            return Next::Broken;
        }
    }
    if link != 0 && (!is_in_module || state.is_link_unsaved != 0) {
        look_up(target, state, chain, link.wrapping_sub(1));
    }
    Next::Continue
}
