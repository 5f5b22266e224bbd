//! Steps over the trampolines of `-X perf`. Each function has its own, which only calls the evaluation loop.

use crate::{
    runtimes::{interpreter::Placement, jit::Thread},
    unwind::{Cursor, End, Memory},
};

#[inline(always)]
pub fn caller<T: Thread>(binary: &Placement, thread: &mut T, cursor: &Cursor) -> Result<Cursor, End> {
    let mask = thread.address_mask();
    let mut word = |offset: u64| thread.stack().word(cursor.sp.wrapping_add(offset)).ok_or(End::UnreadableStack);
    let first = word(0)?;
    // Its first and last instructions have no frame. At its call the link register still leads to its caller.
    let has_frame = match cursor.lr() {
        None => true,
        Some(_) if T::ARCH.is_arm() => cursor.fp == cursor.sp,
        Some(_) => !binary.has_code_at(first),
    };
    if !has_frame {
        let (address, bytes) = if T::ARCH.is_arm() { (cursor.lr().unwrap_or(0), 0) } else { (first, 8) };
        return Ok(Cursor::returned_to(address & mask, cursor.sp.wrapping_add(bytes), cursor.fp));
    }
    // The frame is one word of padding, or else a frame record.
    let fp = if cursor.fp == cursor.sp { first } else { cursor.fp };
    Ok(Cursor::returned_to(word(8)? & mask, cursor.sp.wrapping_add(16), fp))
}
