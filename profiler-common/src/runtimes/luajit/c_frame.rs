//! A *C frame* is the machine frame of one entry into the interpreter. Traces and the helpers that are written in
//! assembly run on top of it, and move the stack pointer by amounts that no unwind rule describes.

use super::layout::{ADDRESS_MASK, Layout};
use crate::{
    runtimes::{interpreter::Placement, jit::Thread, memory::Process, perf_map},
    unwind::{Cursor, End, Memory},
};

/// The low bits of a pointer to a C frame are flags.
pub const POINTER_MASK: u64 = !3;
const OBJECT_TYPE: u16 = 9;
const TYPE_THREAD: u8 = 6;
const ALIGNMENT_BYTES: u64 = 16;
/// A trace has up to 1 KiB of spilled values, and its exit saves all registers.
const MAX_DISTANCE_STEPS: u64 = 48;

#[inline(always)]
pub fn caller<T: Thread>(layout: &Layout, binary: &Placement, thread: &mut T, cursor: &Cursor) -> Result<Cursor, End> {
    let c_frame = if T::IS_IN_KERNEL {
        find(layout, thread, cursor.sp)
    } else if binary.has_code_at(cursor.address) && !cursor.was_interrupted() {
        // Where the interpreter calls C code, it has put nothing else on the stack.
        cursor.sp
    } else {
        return Err(End::RulesUnavailable);
    };
    // The process may hold another compiler too.
    if c_frame == 0 {
        return perf_map::step(&T::ARCH, cursor, thread.address_mask(), thread.stack());
    }
    let (end, mask) = (c_frame.wrapping_add(layout.c_frame_bytes.into()), thread.address_mask());
    let fp = thread.stack().word(end.wrapping_sub(16)).ok_or(End::UnreadableStack)?;
    let address = thread.stack().word(end.wrapping_sub(8)).ok_or(End::UnreadableStack)?;
    Ok(Cursor::returned_to(address & mask, end, fp))
}

/// The first C frame from `sp` up, or 0.
#[inline(always)]
fn find(layout: &Layout, thread: &mut impl Thread, sp: u64) -> u64 {
    let start = sp.next_multiple_of(ALIGNMENT_BYTES);
    for step in 0..MAX_DISTANCE_STEPS {
        let candidate = start.wrapping_add(step * ALIGNMENT_BYTES);
        if is_live(layout, thread, candidate) {
            return candidate;
        }
    }
    0
}

/// Whether `candidate` names a Lua thread whose current C frame is that one, or one that the walk has passed.
#[inline(never)]
fn is_live(layout: &Layout, process: &impl Process, candidate: u64) -> bool {
    let state = process.word(candidate, layout.c_frame_state);
    (1 << 16..=ADDRESS_MASK).contains(&state)
        && process.half_word(state, OBJECT_TYPE) as u8 == TYPE_THREAD
        && candidate.wrapping_sub(process.word(state, layout.state_c_frame) & POINTER_MASK) < 1 << 26
}
