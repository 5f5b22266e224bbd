//! Writes a sample to the ring buffer, with a copy of the stack when the daemon has to finish the walk.
//!
//! A record with a copy is too large to put together in a map first, so it is written in place, by `modern` or
//! `legacy`.

#[cfg(feature = "legacy")]
mod legacy;
#[cfg(not(feature = "legacy"))]
mod modern;
mod ring;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated as helper,
};
use aya_log_ebpf::debug;
use profiler_common::{
    config::{Counter, ProgramSlot},
    opaque,
    record::{KIND_PREFETCH, MAX_COPY_PAGES},
    unwind::End,
};

#[cfg(feature = "legacy")]
use self::legacy as transport;
#[cfg(not(feature = "legacy"))]
use self::modern as transport;
use self::ring::{SAMPLES, frames_bytes, record_start, ring};
use crate::{
    config::config,
    counters::{self, count},
    kernel,
    maps::reload,
    scratch::Scratch,
    stack_pages,
};

/// Sends the finished sample, and counts its outcome.
#[inline(always)]
pub fn send(scratch: &mut Scratch, slot: ProgramSlot) {
    let header = &mut scratch.record.header;
    let is_prefetch = header.kind == KIND_PREFETCH;
    if is_prefetch && !stack_pages::lacked_tables(header.end) {
        return scratch.release();
    }
    header.item_words = (scratch.record.length as u16).wrapping_sub(header.kernel_frames);
    let outcome = deliver(scratch, slot);
    scratch.release();
    if reload(&scratch.record.header.kind) == KIND_PREFETCH {
        return;
    }
    count(slot, outcome);
    counters::add(slot, Counter::Nanos, kernel::now().wrapping_sub(scratch.record.header.time));
    if outcome == Counter::RingFull {
        scratch.lost_samples += 1;
        debug!((), "the ring buffer had no space for a sample of PID {}", scratch.record.header.pid);
    }
}

/// Sends a record that is not a sample.
#[inline(always)]
pub fn send_record<T>(record: &T, slot: ProgramSlot) {
    let is_urgent = SAMPLES.query(BPF_RB_AVAIL_DATA.into()) > config!(ring_bytes) / 4;
    let flags = if is_urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    if SAMPLES.output::<T>(record, flags.into()).is_err() {
        count(slot, Counter::NoticeLost);
    }
}

/// Sends up to `bytes` of `record`, unless that would take the space that is kept for samples.
#[inline(always)]
pub fn send_if_spare<T>(record: &T, bytes: usize) -> bool {
    let (start, bytes) = (core::ptr::from_ref(record).cast_mut().cast(), opaque(bytes).min(size_of::<T>()) as u64);
    let unread_bytes = SAMPLES.query(BPF_RB_AVAIL_DATA.into());
    // SAFETY: the helper reads no more than `record` has.
    unread_bytes < config!(ring_bytes) / 4 * 3
        && unsafe { helper::bpf_ringbuf_output(ring(), start, bytes, BPF_RB_NO_WAKEUP.into()) } == 0
}

/// Whether the daemon, with all registers and the latest mappings, may get further than a walk that came to `end`.
#[inline(always)]
pub fn needs_copy(end: u8) -> bool {
    const FINAL: u32 = 1 << End::Complete as u32
        | 1 << End::TooDeep as u32
        | 1 << End::NoUnwindInfo as u32
        | 1 << End::NoFramePointer as u32
        | 1 << End::Is32Bit as u32;
    FINAL >> (end % 32) & 1 == 0
}

#[inline(never)]
fn deliver(scratch: &mut Scratch, slot: ProgramSlot) -> Counter {
    let unread_bytes = SAMPLES.query(BPF_RB_AVAIL_DATA.into());
    let mut is_urgent = unread_bytes > config!(ring_bytes) / 4;
    if needs_copy(scratch.record.header.end) {
        // The last quarter of the ring is kept for samples without a copy, so that a copy never displaces a sample.
        if unread_bytes < config!(ring_bytes) / 4 * 3 && send_with_stack(scratch, slot, unread_bytes) {
            return Counter::Sent;
        }
        let header = &mut scratch.record.header;
        if header.kind == KIND_PREFETCH {
            return Counter::RingFull;
        }
        (header.end, header.copy_pages) = (End::NoSpaceForCopy as u8, 0);
        is_urgent = true;
    }
    // The daemon drains the ring on a timer, which is far cheaper than a wake-up for each sample.
    let flags = if is_urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    // SAFETY: the header and its words are contiguous, and the length is within them.
    let error =
        unsafe { helper::bpf_ringbuf_output(ring(), record_start(scratch), frames_bytes(scratch), flags.into()) };
    if error == 0 { Counter::Sent } else { Counter::RingFull }
}

/// `unread_bytes` is how much of the ring is taken.
#[inline(always)]
fn send_with_stack(scratch: &mut Scratch, slot: ProgramSlot, unread_bytes: u64) -> bool {
    // Large copies leave the last three eighths of the ring to small ones and to samples without a copy.
    let free_bytes = (config!(ring_bytes) / 8 * 5).saturating_sub(unread_bytes);
    let Some(pages) = stack_pages::choose(scratch, slot, transport::usable_bytes(free_bytes)) else { return false };
    // A record without pages has no registers either, so an unreadable stack still gets one.
    pages.count = reload(&pages.count).clamp(1, MAX_COPY_PAGES);
    scratch.record.header.copy_pages = pages.count as u16;
    transport::send_with_pages(scratch, pages)
}
