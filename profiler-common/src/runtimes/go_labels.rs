//! Copies the labels that `pprof.Do` has given the goroutine which a thread is running. It adds no frames.
//!
//! The names of structures and fields are those of Go's `runtime` package.

use bytemuck::{Pod, Zeroable};

use super::{
    interpreter::{Chain, InterpreterSteps, Next, Sampled, ThreadLocal},
    memory::Process,
};
use crate::walker::Walker;

pub const WALKER: Walker = Walker { id: 12, name: "go_labels", steers: false, has_chain: true };

/// The kinds of data item. A label is a key and then a value, and each item's `value` is the whole length of its text.
pub const KEY: u8 = 0;
pub const VALUE: u8 = 1;

const MAX_LABELS: u64 = 16;
const MAX_TEXT_BYTES: usize = 128;

/// `g.m`, the goroutine's thread.
const THREAD_OFFSET: u16 = 48;
/// `m.curg` lies in this range in every release. It is the only word there that points to a goroutine of the thread.
const FIRST_CURRENT_OFFSET: u64 = 176;
const CURRENT_OFFSETS_END: u16 = 216;
/// Where arm64 keeps `g` while it runs Go code.
const ARM64_GOROUTINE_REGISTER: usize = 28;

const STRING_BYTES: u64 = 16;
/// A map's bucket has a byte of state for each of its slots, then their keys, their values, and a pointer.
const SLOTS: u64 = 8;
const BUCKET_BYTES: u64 = SLOTS + 2 * SLOTS * STRING_BYTES + 8;
/// A slot whose state is below this holds nothing.
const FIRST_USED_STATE: u8 = 5;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Target {
    /// The thread's `g`.
    pub goroutine: ThreadLocal,
    /// `g.labels`.
    pub labels_offset: u32,
    /// Set up to Go 1.23. Later releases keep labels in a slice.
    pub are_in_map: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    /// 0 at the start.
    thread: u64,
    /// The slice's elements or the map's buckets. 0 until the goroutine is found.
    labels: u64,
    /// The next offset in `thread`, and then the next element or slot.
    index: u64,
    count: u64,
}

pub struct GoLabels;

impl InterpreterSteps for GoLabels {
    const WALKER: Walker = WALKER;

    type Target = Target;
    type State = State;

    #[inline(always)]
    fn advance(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> Next {
        let goes_on = if state.thread == 0 {
            (state.thread, state.index) = (find_thread(target, chain), FIRST_CURRENT_OFFSET);
            state.thread != 0 && chain.load(state.thread, CURRENT_OFFSETS_END)
        } else if state.labels == 0 {
            try_goroutine(target, state, chain)
        } else {
            state.index < state.count && add_label(target, state, chain)
        };
        if goes_on { Next::Continue } else { Next::Stop }
    }
}

/// 0 in a thread that Go does not know.
#[inline(always)]
fn find_thread<P: Sampled>(target: &Target, chain: &Chain<P>) -> u64 {
    if P::ARCH.is_arm() {
        // C code may use the register for anything, and Go saves it in the thread-local only before it calls C.
        let thread = chain.word(chain.registers[ARM64_GOROUTINE_REGISTER], THREAD_OFFSET);
        if thread != 0 && chain.word(chain.word(thread, 0), THREAD_OFFSET) == thread {
            return thread;
        }
    }
    match chain.word(target.goroutine.address(chain), 0) {
        0 => 0,
        goroutine => chain.word(goroutine, THREAD_OFFSET),
    }
}

/// Looks at one word of the thread. As in Go's own profiles, work on the system stack has its goroutine's labels.
#[inline(always)]
fn try_goroutine(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> bool {
    let goroutine = chain.field(state.index as u16);
    state.index = state.index.wrapping_add(8);
    if goroutine == 0 || chain.word(goroutine, THREAD_OFFSET) != state.thread {
        return state.index < CURRENT_OFFSETS_END.into();
    }
    let set = chain.word(goroutine, target.labels_offset as u16);
    if set == 0 {
        return false;
    }
    state.index = 0;
    if target.are_in_map == 0 {
        (state.labels, state.count) = (chain.word(set, 0), chain.word(set, 8).min(MAX_LABELS));
    } else if chain.load(chain.word(set, 0), 24) {
        // `hmap.buckets`, and `hmap.B`, the logarithm of their number.
        (state.labels, state.count) = (chain.field(16), if chain.field(9) as u8 == 0 { SLOTS } else { MAX_LABELS });
    }
    state.labels != 0
}

#[inline(always)]
fn add_label(target: &Target, state: &mut State, chain: &mut Chain<impl Sampled>) -> bool {
    let index = state.index;
    state.index = index.wrapping_add(1);
    let (key, to_value) = if target.are_in_map == 0 {
        (state.labels.wrapping_add(index.wrapping_mul(2 * STRING_BYTES)), STRING_BYTES)
    } else {
        let (bucket, slot) = (state.labels.wrapping_add((index / SLOTS).wrapping_mul(BUCKET_BYTES)), index % SLOTS);
        if ((chain.word(bucket, 0) >> (8 * slot)) as u8) < FIRST_USED_STATE {
            return true;
        }
        (bucket.wrapping_add(SLOTS + slot * STRING_BYTES), SLOTS * STRING_BYTES)
    };
    add_string(chain, KEY, key) && add_string(chain, VALUE, key.wrapping_add(to_value))
}

#[inline(always)]
fn add_string(chain: &mut Chain<impl Sampled>, kind: u8, address: u64) -> bool {
    chain.load(address, STRING_BYTES as u16) && {
        let (text, length) = (chain.field(0), chain.field(8));
        chain.add_bytes::<MAX_TEXT_BYTES>(kind, length as u32, text, length as usize)
    }
}
