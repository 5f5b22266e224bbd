//! Writes a sample to the ring buffer, with a copy of the stack when the daemon has to finish the walk.

use core::{ffi::c_void, mem::MaybeUninit, ptr::from_ref};

use aya_ebpf::{
    bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, bpf_dynptr},
    helpers::generated as helper,
};
use profiler_common::record::{COPY_PAGE_BYTES, Header, MAX_COPY_PAGES, MAX_WORDS, StackCopy};

use crate::{
    kernel::{ARCH, Task, read},
    maps::{SAMPLES, Scratch, config, reload},
};

/// Epilogues leave saved registers below the stack pointer, where call frame information still finds them.
const RED_ZONE_BYTES: u64 = 128;
/// How much to copy of a stack whose top is unknown: a fiber's or a goroutine's.
const UNKNOWN_STACK_BYTES: u64 = 32 << 10;
const INTERRUPTED_PAGES: u64 = 16;
/// Further below a known top than this, a stack pointer is on some other stack.
const MAX_STACK_BYTES: u64 = 16 << 20;
const MAX_COPY_BYTES: u64 = MAX_COPY_PAGES * COPY_PAGE_BYTES;

#[inline(always)]
pub fn send_alone(scratch: &Scratch, flags: u64) -> bool {
    // SAFETY: the header and its words are contiguous, and the length is within them.
    unsafe { helper::bpf_ringbuf_output(ring(), record_start(scratch), frames_bytes(scratch), flags) == 0 }
}

#[inline(always)]
pub fn send_with_stack(scratch: &mut Scratch, task: Task) -> bool {
    choose_pages(scratch, task);
    let frames_bytes = frames_bytes(scratch);
    let pages_at = frames_bytes + size_of::<StackCopy>() as u64;
    let pages = u64::from(reload(&scratch.header.copy_pages));
    let mut record = MaybeUninit::<bpf_dynptr>::uninit();
    let record = record.as_mut_ptr();
    // SAFETY: the helpers check each offset and length against the reservation, which is released on both paths.
    unsafe {
        if helper::bpf_ringbuf_reserve_dynptr(ring(), (pages_at + pages * COPY_PAGE_BYTES) as _, 0, record) != 0 {
            helper::bpf_ringbuf_discard_dynptr(record, BPF_RB_NO_WAKEUP.into());
            return false;
        }
        helper::bpf_dynptr_write(record, 0, record_start(scratch), frames_bytes as _, 0);
        scratch.copy.absent_pages = 0;
        for index in 0..MAX_COPY_PAGES {
            let offset = index * COPY_PAGE_BYTES;
            let page = helper::bpf_dynptr_data(record, (pages_at + offset) as _, COPY_PAGE_BYTES as _);
            if page.is_null() {
                break;
            }
            // A large frame has pages that were never touched, so a failure must not end the copy. A branch on it
            // would double the verifier's work with every page.
            let is_past_gap = (reload(&scratch.copy.pages_before_gap).wrapping_sub(index + 1) as i64 >> 63) as u64;
            let gap = reload(&scratch.copy.gap_bytes) & reload(&is_past_gap);
            let source = scratch.copy.base.wrapping_add(offset).wrapping_add(gap);
            let failure = helper::bpf_probe_read_user(page, COPY_PAGE_BYTES as u32, source as _);
            scratch.copy.absent_pages = reload(&scratch.copy.absent_pages) | (failure as u64 >> 63) << index;
        }
        let copy = from_ref(&scratch.copy).cast_mut().cast();
        helper::bpf_dynptr_write(record, frames_bytes as _, copy, size_of::<StackCopy>() as _, 0);
        helper::bpf_ringbuf_submit_dynptr(record, BPF_RB_FORCE_WAKEUP.into());
    }
    true
}

/// From the leaf where that fits, so that the daemon can start afresh with all registers; else from where the walk
/// stopped.
#[inline(always)]
fn choose_pages(scratch: &mut Scratch, task: Task) {
    let (leaf, stopped) = (scratch.copy.registers[ARCH.pt_regs.sp], scratch.copy.cursor.sp);
    let main_top = read::<u64>(task.field(config!(offsets.task_mm)), config!(offsets.mm_start_stack));
    // C libraries put a thread's control block at the top of its stack.
    let thread_top = task.field::<u64>(config!(offsets.task_thread_pointer));
    let distance = main_top.wrapping_sub(stopped).min(thread_top.wrapping_sub(stopped));
    let top = stopped.wrapping_add(if distance < MAX_STACK_BYTES { distance + 8 } else { UNKNOWN_STACK_BYTES });

    let page_of = |sp: u64| sp.wrapping_sub(RED_ZONE_BYTES) & !(COPY_PAGE_BYTES - 1);
    let fits = leaf <= stopped && top.wrapping_sub(page_of(leaf)) <= MAX_COPY_BYTES;
    scratch.copy.base = page_of(if fits { leaf } else { stopped });
    let bytes = top.wrapping_sub(scratch.copy.base).min(MAX_COPY_BYTES);
    scratch.header.copy_pages = bytes.div_ceil(COPY_PAGE_BYTES) as u8;
    (scratch.copy.pages_before_gap, scratch.copy.gap_bytes) = (MAX_COPY_PAGES, 0);
    add_interrupted_stack(scratch, task, if task.leader().0 == task.0 { main_top } else { thread_top });
}

/// A walk that stopped on a signal stack goes on where the signal came: most likely near the `top` of the thread's own.
#[inline(always)]
fn add_interrupted_stack(scratch: &mut Scratch, task: Task, top: u64) {
    let start = task.field::<u64>(config!(offsets.task_signal_stack));
    let bytes = task.field::<u64>(config!(offsets.task_signal_stack_bytes));
    let pages = start.wrapping_add(bytes).wrapping_sub(scratch.copy.base).wrapping_sub(1) / COPY_PAGE_BYTES + 1;
    if scratch.copy.cursor.sp.wrapping_sub(start) < bytes && pages <= MAX_COPY_PAGES - INTERRUPTED_PAGES {
        let resumes_at = (top / COPY_PAGE_BYTES).wrapping_sub(INTERRUPTED_PAGES - 1).wrapping_mul(COPY_PAGE_BYTES);
        scratch.copy.pages_before_gap = pages;
        scratch.copy.gap_bytes = resumes_at.wrapping_sub(scratch.copy.base).wrapping_sub(pages * COPY_PAGE_BYTES);
        scratch.header.copy_pages = (pages + INTERRUPTED_PAGES) as u8;
    }
}

#[inline(always)]
fn frames_bytes(scratch: &Scratch) -> u64 {
    let header = &scratch.header;
    let words = u64::from(header.kernel_frames) + u64::from(header.user_frames) + u64::from(header.runtime_words);
    size_of::<Header>() as u64 + reload(&words).min(MAX_WORDS as u64) * 8
}

#[inline(always)]
fn record_start(scratch: &Scratch) -> *mut c_void {
    from_ref(scratch).wrapping_byte_add(core::mem::offset_of!(Scratch, header)).cast_mut().cast()
}

#[inline(always)]
fn ring() -> *mut c_void {
    from_ref(&SAMPLES).cast_mut().cast()
}
