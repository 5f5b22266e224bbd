//! Steps over the code of YJIT and ZJIT. It has one machine frame for all the methods that it runs.

use crate::{
    runtimes::{interpreter::Placement, jit::Thread},
    unwind::{Cursor, End, Memory},
};

/// YJIT's entry saves three registers. Around a call it may push those that hold temporary values.
const SAVED_WORDS: u64 = 3;
const MAX_PUSHED_WORDS: u64 = 24;

#[inline(always)]
pub fn caller<T: Thread>(binary: &Placement, thread: &mut T, cursor: &Cursor) -> Result<Cursor, End> {
    // The code keeps frame records on arm64, and on x86-64 for ZJIT or with `--yjit-perf`.
    if !T::ARCH.is_arm() {
        for index in 0..MAX_PUSHED_WORDS {
            let slot = cursor.sp.wrapping_add(index * 8);
            if slot == cursor.fp {
                break;
            }
            let word = thread.stack().word(slot).ok_or(End::UnreadableStack)?;
            // A saved register may hold any address, and only the entry and the exit have fewer of them on the stack.
            let is_candidate =
                index >= SAVED_WORDS || cursor.was_interrupted() && !is_entry_frame(binary, thread, cursor);
            if is_candidate && binary.has_code_at(word) {
                return Ok(Cursor::returned_to(word, slot.wrapping_add(8), cursor.fp));
            }
        }
    }
    if cursor.fp < cursor.sp {
        return Err(End::NoFramePointer);
    }
    let mask = thread.address_mask();
    let fp = thread.stack().word(cursor.fp).ok_or(End::NoFramePointer)?;
    let address = thread.stack().word(cursor.fp.wrapping_add(8)).ok_or(End::NoFramePointer)? & mask;
    let caller = if T::ARCH.is_arm() { Cursor::chained_to } else { Cursor::returned_to };
    Ok(caller(address, cursor.fp.wrapping_add(16), fp))
}

/// Whether the saved registers are all that is on the stack.
#[inline(always)]
fn is_entry_frame(binary: &Placement, thread: &mut impl Thread, cursor: &Cursor) -> bool {
    thread.stack().word(cursor.sp.wrapping_add(SAVED_WORDS * 8)).is_some_and(|word| binary.has_code_at(word))
}
