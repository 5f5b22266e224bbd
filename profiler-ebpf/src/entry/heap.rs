//! The programs for the probes on allocators: one for each shape of function, and two for the ways to leave it.
//!
//! An allocator's functions call each other, so only a thread's outermost call counts.

use aya_ebpf::{
    EbpfContext,
    helpers::bpf_get_current_pid_tgid,
    macros::{map, uprobe},
    maps::HashMap,
    programs::ProbeContext,
};
use profiler_common::{
    config::{Counter, ProgramSlot},
    notice,
    record::KIND_HEAP_BLOCK,
    scramble,
};

use crate::{
    allocations::{self, Allocated},
    counters::count,
    dispatch::ProgramType,
    kernel::{self, ARCH, context_word},
    maps::{entry, zero},
};

/// A call that seems to enclose more calls than this, or ones further down the stack, has been left unseen: by an
/// exception, or through an indirect jump.
const MAX_INNER_CALLS: u64 = 8;
const MAX_INNER_STACK_BYTES: u64 = 4096;

/// By thread.
#[map]
static CALLS: HashMap<u32, Call> = HashMap::with_max_entries(1, kernel::HASH_FLAGS);

#[repr(C)]
struct Call {
    /// The stack pointer has this value again at the return.
    sp: u64,
    bytes: u64,
    /// Where the function stores the block's address, or 0 if it returns that.
    result_address: u64,
    inner_calls: u64,
}

#[uprobe]
pub fn on_malloc(context: ProbeContext) -> u32 {
    begin_call(&context, argument(&context, 0), 0)
}

#[uprobe]
pub fn on_calloc(context: ProbeContext) -> u32 {
    begin_call(&context, argument(&context, 0).wrapping_mul(argument(&context, 1)), 0)
}

#[uprobe]
pub fn on_realloc(context: ProbeContext) -> u32 {
    // By the return, another thread may have been given the old block.
    release(argument(&context, 0));
    begin_call(&context, argument(&context, 1), 0)
}

#[uprobe]
pub fn on_memalign(context: ProbeContext) -> u32 {
    begin_call(&context, argument(&context, 1), 0)
}

#[uprobe]
pub fn on_posix_memalign(context: ProbeContext) -> u32 {
    begin_call(&context, argument(&context, 2), argument(&context, 0))
}

#[uprobe]
pub fn on_free(context: ProbeContext) -> u32 {
    count(ProgramSlot::MEMORY, Counter::AllocatorCalls);
    release(argument(&context, 0));
    0
}

#[uprobe]
pub fn on_return(context: ProbeContext) -> u32 {
    end_call(&context, context_word(context.as_ptr(), ARCH.result))
}

/// For a jump to `memset` or the like, which will return its first argument.
#[uprobe]
pub fn on_return_by_filling(context: ProbeContext) -> u32 {
    end_call(&context, argument(&context, 0))
}

#[inline(always)]
fn end_call(context: &ProbeContext, result: u64) -> u32 {
    let tid = bpf_get_current_pid_tgid() as u32;
    let Some(call) = entry(&CALLS, tid).filter(|call| call.sp == stack_pointer(context)) else { return 0 };
    let (bytes, result_address) = (call.bytes, call.result_address);
    let _ = CALLS.remove(tid);
    let mut block = [result];
    let has_failed = result_address != 0 && (result as u32 != 0 || !kernel::read_user(&mut block, result_address));
    if !has_failed && block[0] != 0 && bytes != 0 {
        let allocated = Allocated { key: key_of(block[0]), bytes, first_page: 0, kind: KIND_HEAP_BLOCK, detail: bytes };
        allocations::offer(context.as_ptr(), ProgramType::Kprobe, allocated);
    }
    0
}

#[inline(always)]
fn begin_call(context: &ProbeContext, bytes: u64, result_address: u64) -> u32 {
    count(ProgramSlot::MEMORY, Counter::AllocatorCalls);
    let (tid, sp) = (bpf_get_current_pid_tgid() as u32, stack_pointer(context));
    // With the same stack pointer, one function has jumped to another, whose return will be that of both.
    if let Some(outer) = entry(&CALLS, tid).filter(|outer| outer.sp != sp) {
        outer.inner_calls += 1;
        if outer.sp.wrapping_sub(sp) < MAX_INNER_STACK_BYTES && outer.inner_calls <= MAX_INNER_CALLS {
            return 0;
        }
        count(ProgramSlot::MEMORY, Counter::Interrupted);
    }
    if CALLS.insert(tid, Call { sp, bytes, result_address, inner_calls: zero() }, 0).is_err() {
        count(ProgramSlot::MEMORY, Counter::AllocationTableFull);
    }
    0
}

#[inline(always)]
fn release(block: u64) {
    let key = key_of(block);
    if let Some(allocation) = allocations::find(key) {
        allocations::release(key, allocation, notice::RELEASED);
    }
}

#[inline(always)]
fn key_of(block: u64) -> u64 {
    block ^ scramble(allocations::kernel_pid().into())
}

#[inline(always)]
fn argument(context: &ProbeContext, index: usize) -> u64 {
    context_word(context.as_ptr(), ARCH.arguments[index])
}

#[inline(always)]
fn stack_pointer(context: &ProbeContext) -> u64 {
    context_word(context.as_ptr(), ARCH.pt_regs.sp)
}
