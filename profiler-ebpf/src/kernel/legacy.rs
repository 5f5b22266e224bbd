//! What stands in for `modern` on kernels from Linux 5.10 on.

use core::intrinsics::{AtomicOrdering::Relaxed, atomic_xadd};

use aya_ebpf::maps::Array;

use super::{Labelled, Task, TypedTask};
use crate::config::config;

/// For a hash map that is added to inside the scheduler or the page allocator.
/// It is allocated in advance, since `kmalloc` can deadlock there.
pub const HASH_FLAGS: u32 = 0;

/// All walkers together have to fit the verifier's limits, so they take each frame by itself.
pub const USUAL_FRAMES: usize = 0;

#[inline(always)]
pub fn current_labelled() -> impl Labelled {
    Task::current()
}

/// Where the current thread's user registers are saved: at the top of its kernel stack.
#[inline(always)]
pub fn user_registers_address() -> u64 {
    registers_address(Task::current())
}

/// The same for the task that an iterator visits.
#[inline(always)]
pub fn user_registers_address_of(task: TypedTask) -> u64 {
    registers_address(task.untyped())
}

#[inline(always)]
fn registers_address(task: Task) -> u64 {
    task.field::<u64>(config!(offsets.task_stack)).wrapping_add(config!(offsets.stack_registers).into())
}

/// Sets or clears one bit of a bitmap, by the only atomic operation that there is. Others may change the rest of the
/// word meanwhile, but not this bit.
#[inline(always)]
pub fn set_bit(bitmap: &'static Array<u64>, index: u32, value: bool) {
    let Some(word) = bitmap.get_ptr_mut(index / 64) else { return };
    let bit = 1u64 << (index % 64);
    let wanted = if value { bit } else { 0 };
    // SAFETY: the pointer is to a map value, which other CPUs and the daemon change atomically too.
    unsafe { atomic_xadd::<u64, u64, { Relaxed }>(word, wanted.wrapping_sub(word.read_volatile() & bit)) };
}

/// Calls `body` through a *global function* of that name, and gives its result as 0 or 1.
///
/// The verifier checks a global function once, by itself, however often it is called. But it can take only numbers, so
/// `body` has to look its map values up again. `$shared` are the caller's references to those.
macro_rules! call_global {
    ($name:expr, $slot:expr, $shared:expr, $body:expr) => {{
        use profiler_common::config::ProgramSlot;
        #[unsafe(export_name = $name)]
        #[inline(never)]
        extern "C" fn global(slot: u32) -> u32 {
            let body: fn(ProgramSlot) -> bool = $body;
            // Opaque, or the compiler could find that the result is constant, and leave the register for it unset.
            core::hint::black_box(u32::from(body(ProgramSlot(slot))))
        }
        // Tells the compiler that the call may write through these references.
        core::hint::black_box($shared);
        global($slot.0)
    }};
}
pub(crate) use call_global;

/// How many iterations of a loop are in one global function.
pub const BATCH: u32 = 64;

/// Implements [`Repeat`](super::Repeat) with bounded loops around global functions. The verifier follows every
/// iteration of such a loop, so there are two short ones, one inside the other.
macro_rules! repeatable {
    ($name:expr, $loop:ty) => {
        impl $crate::kernel::Repeat for $loop {
            #[inline(always)]
            fn repeat(mut state: Self::State<'_>, slot: profiler_common::config::ProgramSlot) {
                use $crate::kernel::{BATCH, Loop, call_global};
                const { assert!(<$loop>::MAX_ITERATIONS % BATCH == 0) };
                let _ = (0..Self::MAX_ITERATIONS / BATCH).all(|_| {
                    call_global!(concat!($name, "_batch"), slot, &mut state, |slot| {
                        (0..BATCH).all(|_| {
                            call_global!(concat!($name, "_iteration"), slot, (), |slot| {
                                <$loop>::find_state(slot).is_some_and(|mut state| <$loop>::advance(&mut state))
                            }) != 0
                        })
                    }) != 0
                });
            }
        }
    };
}
pub(crate) use repeatable;
