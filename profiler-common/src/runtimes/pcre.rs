//! Steps over the regular expressions that PCRE compiles on x86-64. PHP and nginx have them among their generated code.

use super::jit::Thread;
use crate::{
    unwind::{Cursor, End, Memory},
    walker::{CodeKey, RuntimeFrame, Step},
};

/// The frame of any compiled regular expression.
pub const REGULAR_EXPRESSION: RuntimeFrame = RuntimeFrame { key: CodeKey { address: 0, check: 2 }, position: 0 };

/// More than the frame of a compiled expression, and than the text that one is matched against.
const MAX_EXPRESSION_FRAME_BYTES: u64 = 128 << 10;
const MAX_SUBJECT_BYTES: u64 = 1 << 32;
/// How far below its arguments the matcher's return address may be, in steps of the stack's alignment.
const RETURN_ADDRESS_PLACES: u64 = 4;
/// The matcher saves four registers before the frame pointer.
const SAVED_FP_BELOW_RETURN_BYTES: u64 = 40;

/// `None` unless the frame at `cursor` is one.
#[inline(always)]
pub fn step<T: Thread>(thread: &mut T, cursor: &Cursor) -> Option<Step> {
    let is_matcher = !T::ARCH.is_arm() && has_match_arguments(thread, cursor);
    let slot = if is_matcher { return_address_slot(thread, cursor) } else { return None };
    if slot == 0 {
        return (!T::IS_IN_KERNEL).then_some(Step { frame: REGULAR_EXPRESSION, caller: Err(End::RulesUnavailable) });
    }
    let address = thread.stack().word(slot)?;
    let fp = thread.stack().word(slot.wrapping_sub(SAVED_FP_BELOW_RETURN_BYTES))?;
    Some(Step { frame: REGULAR_EXPRESSION, caller: Ok(Cursor::returned_to(address, slot.wrapping_add(8), fp)) })
}

/// A matcher keeps the address of its arguments, which are in its caller's frame, in the frame pointer. Their
/// second to fourth words are the position in the subject, its start and its end.
#[inline(always)]
fn has_match_arguments(thread: &mut impl Thread, cursor: &Cursor) -> bool {
    if cursor.fp.wrapping_sub(cursor.sp) >= MAX_EXPRESSION_FRAME_BYTES {
        return false;
    }
    let mut argument = |index: u64| thread.stack().word(cursor.fp.wrapping_add(index * 8)).unwrap_or(0);
    let (position, start, end) = (argument(1), argument(2), argument(3));
    start >= 1 << 16 && start <= position && position <= end && end - start < MAX_SUBJECT_BYTES
}

/// Where the return address is, or 0: the first word below the caller's data that follows a call through a register.
#[inline(always)]
fn return_address_slot(thread: &mut impl Thread, cursor: &Cursor) -> u64 {
    // A program that gives PCRE no stack gets one in a frame of its own, and the first argument points there.
    let own_stack = thread.stack().word(cursor.fp).unwrap_or(0);
    let in_caller = if (cursor.sp..cursor.fp).contains(&own_stack) { own_stack } else { cursor.fp };
    for place in 0..RETURN_ADDRESS_PLACES {
        let slot = (in_caller & !15).wrapping_sub(8 + place * 16);
        let address = thread.stack().word(slot).unwrap_or(0);
        if thread.half_word(address.wrapping_sub(4), 0) >> 16 & 0xf8ff == 0xd0ff {
            return slot;
        }
    }
    0
}
