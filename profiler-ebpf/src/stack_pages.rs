//! Chooses the pages of a stack copy, without the unwind rules that would say which of them matter.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use profiler_common::{
    config::{PROGRAM_SLOTS, ProgramSlot},
    record::{COPY_PAGE_BYTES, KIND_PREFETCH, MAX_COPY_PAGES, NO_PAGE, PageRange},
    unwind::End,
};

use crate::{
    config::config,
    kernel::{self, ARCH, Loop, Repeat, Task, read, repeatable},
    maps::{local, reload},
    scratch::Scratch,
};

/// Epilogues leave saved registers below the stack pointer, where call frame information still finds them.
const RED_ZONE_BYTES: u64 = 128;
/// How much to copy of a stack whose top is unknown: a fiber's or a goroutine's.
const UNKNOWN_STACK_BYTES: u64 = 32 << 10;
/// How much to add of a second stack: from the top of the thread's own, or from the leaf on another.
const OTHER_STACK_PAGES: u64 = 16;
/// Further below a known top than this, a stack pointer is on some other stack.
const MAX_STACK_BYTES: u64 = 16 << 20;
/// The reach of a copy that may be needed again with every sample.
const NEAR_PAGES: u64 = 64;
/// The reach of a copy that is needed only until the daemon has published what the walk lacked: a stack of 8 MiB.
const FAR_PAGES: u64 = 2048;

#[map]
static COPY_PAGES: PerCpuArray<PageList> = PerCpuArray::with_max_entries(PROGRAM_SLOTS, 0);

/// The pages to copy. As with a walk, the loops keep their state here so that the verifier sees each iteration as the
/// same.
#[repr(C)]
pub struct PageList {
    pub addresses: [u64; MAX_COPY_PAGES as usize],
    pub count: u64,
    /// Where the first page goes in the record.
    pub record_offset: u64,
    limit: u64,
    next: u64,
    end: u64,
}

/// Whether a walk that came to `end` would get further once the daemon has published more.
#[inline(always)]
pub fn lacked_tables(end: u8) -> bool {
    end == End::UnknownCode as u8 || end == End::RulesUnavailable as u8
}

/// Lists the pages to copy. Beyond the nearest ones, they take no more than `free_bytes`.
#[inline(always)]
pub fn choose(scratch: &mut Scratch, slot: ProgramSlot, free_bytes: u64) -> Option<&'static mut PageList> {
    let pages = local(&COPY_PAGES, slot.0)?;
    choose_ranges(scratch, Task::current());
    pages.limit = (free_bytes / COPY_PAGE_BYTES).clamp(NEAR_PAGES + OTHER_STACK_PAGES, MAX_COPY_PAGES);
    (pages.count, pages.addresses[0]) = (0, NO_PAGE);
    let [stopped, other] = &mut scratch.copy.ranges;
    add_readable(pages, stopped, slot);
    add_readable(pages, other, slot);
    Some(pages)
}

/// Lists the readable pages of `range`, and shortens it to what the list has space for.
#[inline(always)]
fn add_readable(pages: &mut PageList, range: &mut PageRange, slot: ProgramSlot) {
    (pages.next, pages.end) = (range.start, range.start.wrapping_add(range.pages.wrapping_mul(COPY_PAGE_BYTES)));
    PageProbe::repeat(pages, slot);
    range.pages = reload(&pages.next).wrapping_sub(range.start) / COPY_PAGE_BYTES;
}

/// A large frame has pages that were never touched, so an absent page does not end the stack.
struct PageProbe;
repeatable!("stack_pages", PageProbe);

impl Loop for PageProbe {
    type State<'a> = &'a mut PageList;
    const MAX_ITERATIONS: u32 = FAR_PAGES as u32;

    #[inline(always)]
    fn find_state(slot: ProgramSlot) -> Option<&'static mut PageList> {
        local(&COPY_PAGES, slot.0)
    }

    #[inline(always)]
    fn advance(pages: &mut &mut PageList) -> bool {
        if pages.next == pages.end || pages.count >= pages.limit {
            return false;
        }
        if kernel::read_user(&mut [0u8], pages.next) {
            pages.addresses[(reload(&pages.count) % MAX_COPY_PAGES) as usize] = pages.next;
            pages.count += 1;
        }
        pages.next = pages.next.wrapping_add(COPY_PAGE_BYTES);
        true
    }
}

/// The first range is on the stack where the walk stopped. A signal handler, or Go that C called, runs on another stack
/// than the thread's own, and the walk may go from either to the other: that is the second range.
#[inline(never)]
fn choose_ranges(scratch: &mut Scratch, task: Task) {
    let (leaf, stopped) = (scratch.copy.registers[ARCH.pt_regs.sp], scratch.copy.cursor.sp);
    let main_top = read::<u64>(task.field(config!(offsets.task_mm)), config!(offsets.mm_start_stack));
    // C libraries put a thread's control block at the top of its stack.
    let thread_top = task.field::<u64>(config!(offsets.task_thread_pointer));
    let own_top = if task.leader().0 == task.0 { main_top } else { control_block(thread_top) };
    let signal_stack = task.field::<u64>(config!(offsets.task_signal_stack));
    let signal_stack_bytes = task.field::<u64>(config!(offsets.task_signal_stack_bytes));

    let (bytes_above, is_on_own_stack) = if stopped.wrapping_sub(signal_stack) < signal_stack_bytes {
        (signal_stack.wrapping_add(signal_stack_bytes).wrapping_sub(stopped), false)
    } else {
        // Either top may be the right one: a thread that forks becomes its child's main thread.
        let distance = main_top.wrapping_sub(stopped).min(thread_top.wrapping_sub(stopped));
        let bytes = if distance < MAX_STACK_BYTES { distance + 8 } else { UNKNOWN_STACK_BYTES };
        (bytes, own_top.wrapping_sub(stopped) < MAX_STACK_BYTES)
    };
    // From the leaf where that is near, so that the daemon can start again with all registers.
    let page_of = |sp: u64| sp.wrapping_sub(RED_ZONE_BYTES) & !(COPY_PAGE_BYTES - 1);
    let start = page_of(if stopped.wrapping_sub(leaf) < NEAR_PAGES / 2 * COPY_PAGE_BYTES { leaf } else { stopped });
    let wanted_pages = stopped.wrapping_add(bytes_above).wrapping_sub(start).div_ceil(COPY_PAGE_BYTES);
    // A prefetch runs while the scheduler holds its lock, and is not a sample, so its copy stays small.
    let header = &scratch.record.header;
    let reaches_far = is_on_own_stack && lacked_tables(header.end) && header.kind != KIND_PREFETCH;
    let (other_start, has_other) = if is_on_own_stack {
        (page_of(leaf), stopped.wrapping_sub(leaf) >= MAX_STACK_BYTES)
    } else {
        ((own_top / COPY_PAGE_BYTES).wrapping_sub(OTHER_STACK_PAGES - 1).wrapping_mul(COPY_PAGE_BYTES), own_top != 0)
    };
    scratch.copy.ranges = [
        PageRange { start, pages: wanted_pages.min(if reaches_far { FAR_PAGES } else { NEAR_PAGES }) },
        PageRange { start: other_start, pages: if has_other { OTHER_STACK_PAGES } else { 0 } },
    ];
}

/// `thread_pointer` if a C library made it, else 0. On x86-64 those point to themselves, and Go's point into its heap.
#[inline(always)]
fn control_block(thread_pointer: u64) -> u64 {
    if cfg!(bpf_target_arch = "aarch64") {
        return thread_pointer;
    }
    let mut first_word = [0u64];
    kernel::read_user(&mut first_word, thread_pointer);
    if first_word[0] == thread_pointer { thread_pointer } else { 0 }
}
