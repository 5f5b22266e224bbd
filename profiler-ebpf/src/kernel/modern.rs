//! What a kernel offers from Linux 6.1 on.

use core::{
    ffi::c_void,
    intrinsics::{AtomicOrdering::Relaxed, atomic_and, atomic_or},
};

use aya_ebpf::{bindings::BPF_F_NO_PREALLOC, helpers::generated as helper, maps::Array};

use super::{Labelled, TypedTask};
use crate::config::config;

/// For a hash map that is added to inside the scheduler or the page allocator.
/// Its elements take memory only while they exist.
pub const HASH_FLAGS: u32 = BPF_F_NO_PREALLOC;

/// How many native frames one iteration of the walk may take. The verifier checks each.
pub const USUAL_FRAMES: usize = 8;

#[inline(always)]
pub fn current_labelled() -> impl Labelled {
    // SAFETY: the helper takes no arguments.
    TypedTask(unsafe { helper::bpf_get_current_task_btf() }.cast())
}

/// The offsets are constants to the verifier, so it allows plain loads, which cost far less than a helper's call.
impl Labelled for TypedTask {
    #[inline(always)]
    fn word(self, offset: u32) -> u64 {
        // SAFETY: the verifier checks the offset against the task's type, and the kernel handles a fault.
        unsafe { self.0.byte_add(offset as usize).cast::<u64>().read_volatile() }
    }

    #[inline(always)]
    fn main_thread(self) -> Option<Self> {
        Some(Self(self.word(config!(offsets.task_group_leader)) as *mut c_void)).filter(|leader| leader.0 != self.0)
    }

    #[inline(always)]
    fn comm(self) -> [u8; 16] {
        let offset = config!(offsets.task_comm);
        bytemuck::cast([self.word(offset), self.word(offset + 8)])
    }
}

/// Where the current thread's user registers are saved: at the top of its kernel stack.
#[inline(always)]
pub fn user_registers_address() -> u64 {
    // SAFETY: the second helper is given the typed task that it asks for.
    unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) as u64 }
}

/// The same for the task that an iterator visits.
#[inline(always)]
pub fn user_registers_address_of(task: TypedTask) -> u64 {
    // SAFETY: the helper is given the typed task that it asks for.
    unsafe { helper::bpf_task_pt_regs(task.0.cast()) as u64 }
}

/// Writes the name of the kernel's function at `address`. Returns the length of the whole text, with its zero byte.
#[inline(always)]
pub fn describe_address(text: &mut [u8], mut address: u64) -> u32 {
    // The verifier needs it in read-only data.
    static FORMAT: [u8; 4] = *b"%pS\0";
    let (into, format) = (text.as_mut_ptr().cast(), FORMAT.as_ptr().cast());
    // SAFETY: the helper writes no more than the slice's length, and the format takes one word.
    unsafe { helper::bpf_snprintf(into, text.len() as u32, format, &raw mut address, 8) }.max(0) as u32
}

/// Sets or clears one bit of a bitmap.
#[inline(always)]
pub fn set_bit(bitmap: &'static Array<u64>, index: u32, value: bool) {
    let Some(word) = bitmap.get_ptr_mut(index / 64) else { return };
    let bit = 1u64 << (index % 64);
    // SAFETY: the pointer is to a map value, which other CPUs and the daemon change atomically too.
    unsafe {
        if value {
            atomic_or::<u64, u64, { Relaxed }>(word, bit);
        } else {
            atomic_and::<u64, u64, { Relaxed }>(word, !bit);
        }
    }
}

/// Calls `body` up to `times` times, until it returns 1.
#[inline(always)]
pub fn bpf_loop<T>(times: u32, state: &mut T, body: extern "C" fn(u64, &mut T) -> u64) {
    // SAFETY: the kernel passes `state` to `body` unchanged.
    unsafe { helper::bpf_loop(times, body as *mut c_void, core::ptr::from_mut(state).cast(), 0) };
}

/// Implements [`Repeat`](super::Repeat) with `bpf_loop`.
macro_rules! repeatable {
    ($name:expr, $loop:ty) => {
        impl $crate::kernel::Repeat for $loop {
            #[inline(always)]
            fn repeat(mut state: Self::State<'_>, _slot: profiler_common::config::ProgramSlot) {
                use $crate::kernel::Loop;
                extern "C" fn iteration(_index: u64, state: &mut <$loop as Loop>::State<'_>) -> u64 {
                    u64::from(!<$loop>::advance(state))
                }
                $crate::kernel::bpf_loop(Self::MAX_ITERATIONS, &mut state, iteration);
            }
        }
    };
}
pub(crate) use repeatable;
