//! Resident memory, followed at the kernel's page allocator.
//!
//! Page faults would not do: they have no size, miss populated mappings, and say nothing of when a page is given back.
//! Here a page is the same page after `mremap`, and is freed in one place whatever the reason.

use core::ffi::c_void;

use aya_ebpf::{EbpfContext, macros::raw_tracepoint, programs::RawTracePointContext};
use profiler_common::{
    allocation::{UNCHECKED, page_use},
    notice,
    page_blocks::PageArray,
    record::KIND_PAGES,
};

use crate::{
    allocations::{self, Allocated},
    config::config,
    dispatch::ProgramType,
    kernel::{Task, context_word, read},
};

/// Set for a process's memory and for the page cache, and for none of the kernel's own.
const GFP_MOVABLE: u64 = 0x8;
/// In a page's `mapping`.
const MAPPING_ANONYMOUS: u64 = 1;
const PF_EXITING: u32 = 0x4;

/// For `mm_page_alloc`.
#[raw_tracepoint]
pub fn on_page_alloc(context: RawTracePointContext) -> u32 {
    let argument = |index| context_word(context.as_ptr(), index);
    let (first_page, order) = (argument(0), argument(1) as u32);
    if first_page != 0
        && argument(2) & GFP_MOVABLE != 0
        && let Some(key) = page_array().chosen_page(first_page, order)
    {
        let bytes = page_array().weight_bytes(order);
        let allocated = Allocated { key, bytes, first_page, kind: KIND_PAGES, detail: key };
        allocations::offer(context.as_ptr(), ProgramType::RawTracepoint, allocated);
    }
    0
}

/// For `mm_page_free`.
#[raw_tracepoint]
pub fn on_page_free(context: RawTracePointContext) -> u32 {
    let first_page = context_word(context.as_ptr(), 0);
    let order = context_word(context.as_ptr(), 1) as u32;
    if let Some(key) = page_array().chosen_page(first_page, order)
        && let Some(allocation) = allocations::find(key)
    {
        let is_at_exit = allocation.kernel_pid == allocations::kernel_pid()
            && Task::current().field::<u32>(config!(offsets.task_flags)) & PF_EXITING != 0
            && placement(first_page)[0] & MAPPING_ANONYMOUS != 0;
        allocations::release(key, allocation, if is_at_exit { notice::RELEASED_AT_EXIT } else { notice::RELEASED });
    }
    0
}

/// The daemon runs it by itself, with a sample's key and time, and whether this is the last time that it asks. Returns
/// one of [`page_use`].
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn check_pages(context: *mut c_void) -> u32 {
    let argument = |index| context_word(context, index);
    let Some(allocation) = allocations::find(argument(0)).filter(|found| found.time == argument(1)) else {
        return page_use::FOLLOWED;
    };
    let [mapping, index] = placement(allocation.first_page);
    let is_unchecked = allocation.page_index == UNCHECKED;
    if mapping & MAPPING_ANONYMOUS != 0 && (is_unchecked || allocation.page_index == index) {
        allocation.page_index = index;
        return page_use::FOLLOWED;
    }
    if mapping == 0 && is_unchecked && argument(2) == 0 {
        return page_use::UNDECIDED;
    }
    allocations::forget(argument(0));
    page_use::DROPPED
}

/// A page's mapping, and its index in that.
#[inline(always)]
fn placement(page: u64) -> [u64; 2] {
    read(page, config!(offsets.page_mapping))
}

#[inline(always)]
fn page_array() -> PageArray {
    PageArray { struct_bytes: config!(offsets.page_struct_bytes).into(), page_shift: config!(page_shift) }
}
