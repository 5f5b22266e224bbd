//! Safe wrappers of the kernel's helpers and structures. What old kernels lack is in `modern`, and what stands in for
//! it is in `legacy`.

#[cfg(feature = "legacy")]
mod legacy;
#[cfg(not(feature = "legacy"))]
mod modern;

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helper;
use profiler_common::{
    arch::{Arch, Registers},
    config::ProgramSlot,
};

#[cfg(feature = "legacy")]
pub use self::legacy::*;
#[cfg(not(feature = "legacy"))]
pub use self::modern::*;
use crate::config::config;

#[cfg(bpf_target_arch = "x86_64")]
pub const ARCH: Arch = Arch::X86_64;
#[cfg(bpf_target_arch = "aarch64")]
pub const ARCH: Arch = Arch::AARCH64;

/// The value at `base + offset` in kernel memory, or zeros.
#[inline(always)]
pub fn read<T: Copy>(base: u64, offset: u32) -> T {
    let mut value = core::mem::MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros on a fault, and only integers are read.
    unsafe {
        let source = base.wrapping_add(offset.into()) as *const c_void;
        helper::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source);
        value.assume_init()
    }
}

/// Fills `into` from the current process's memory, without waiting for a page.
#[inline(always)]
pub fn read_user<T: Copy>(into: &mut [T], address: u64) -> bool {
    // SAFETY: the helper writes no more than the slice's length, and only integers are read.
    unsafe { helper::bpf_probe_read_user(into.as_mut_ptr().cast(), size_of_val(into) as u32, address as *const _) == 0 }
}

/// Copies the text at `address` with its zero byte, as far as it fits. Returns how many bytes that was, or 0.
#[inline(always)]
pub fn read_user_text(into: &mut [u8], address: u64) -> usize {
    // SAFETY: the helper writes no more than the slice's length.
    let bytes =
        unsafe { helper::bpf_probe_read_user_str(into.as_mut_ptr().cast(), into.len() as u32, address as *const _) };
    bytes.max(0) as usize
}

/// A `struct task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { helper::bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn field<T: Copy>(self, offset: u32) -> T {
        read(self.0, offset)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.field(config!(offsets.task_group_leader)))
    }

    /// Its ID in the initial PID namespace.
    #[inline(always)]
    pub fn kernel_tid(self) -> u32 {
        self.field(config!(offsets.task_pid))
    }

    /// In the unified hierarchy.
    #[inline(always)]
    pub fn cgroup_id(self) -> u64 {
        let cgroup = read(self.field(config!(offsets.task_cgroups)), config!(offsets.unified_cgroup));
        read(read(cgroup, config!(offsets.cgroup_node)), config!(offsets.node_id))
    }
}

/// The fields of a task that every sample has.
pub trait Labelled: Copy {
    fn word(self, offset: u32) -> u64;
    /// `None` for the main thread itself.
    fn main_thread(self) -> Option<Self>;
    fn comm(self) -> [u8; 16];
}

impl Labelled for Task {
    #[inline(always)]
    fn word(self, offset: u32) -> u64 {
        self.field(offset)
    }

    #[inline(always)]
    fn main_thread(self) -> Option<Self> {
        Some(self.leader()).filter(|leader| leader.0 != self.0)
    }

    #[inline(always)]
    fn comm(self) -> [u8; 16] {
        self.field(config!(offsets.task_comm))
    }
}

/// A `struct task_struct` whose type the verifier knows, as some helpers need.
#[derive(Clone, Copy)]
pub struct TypedTask(*mut c_void);

impl TypedTask {
    /// The verifier limits arithmetic on a typed pointer, so it is read back as a number.
    #[inline(always)]
    pub fn untyped(self) -> Task {
        Task(read(core::hint::black_box(&raw const self.0) as u64, 0))
    }

    /// As [`kernel_stack`], for a task that is on no CPU.
    #[inline(always)]
    pub fn kernel_stack(self, frames: &mut [u64]) -> u16 {
        let (into, size) = (frames.as_mut_ptr().cast(), size_of_val(frames) as u32);
        // SAFETY: the helper writes no more than the slice's length.
        (unsafe { helper::bpf_get_task_stack(self.0.cast(), into, size, 0) }.max(0) / 8) as u16
    }
}

/// The context of a program that iterates over tasks.
pub struct TaskIterator(pub *mut c_void);

impl TaskIterator {
    /// `None` after the last.
    #[inline(always)]
    pub fn task(&self) -> Option<TypedTask> {
        Some(TypedTask(context_word(self.0, 1) as *mut c_void)).filter(|task| !task.0.is_null())
    }

    /// Appends up to `bytes` of `value` to what the daemon reads.
    #[inline(always)]
    pub fn write<T>(&self, value: &T, bytes: usize) {
        let file = context_word(context_word(self.0, 0) as *mut c_void, 0);
        let bytes = profiler_common::opaque(bytes).min(size_of::<T>());
        // SAFETY: the helper reads no more than `value` has.
        unsafe { helper::bpf_seq_write(file as _, core::ptr::from_ref(value).cast(), bytes as u32) };
    }
}

#[inline(always)]
pub fn read_registers(into: &mut Registers, address: u64) {
    let bytes = ARCH.register_words as u32 * 8;
    // SAFETY: `Registers` has space for the words of either architecture.
    unsafe { helper::bpf_probe_read_kernel(into.as_mut_ptr().cast(), bytes, address as *const _) };
}

/// Fills `frames` with the kernel's stack and returns their number.
#[inline(always)]
pub fn kernel_stack(context: *mut c_void, frames: &mut [u64]) -> u16 {
    // SAFETY: the helper writes no more than the slice's length.
    let bytes = unsafe { helper::bpf_get_stack(context, frames.as_mut_ptr().cast(), size_of_val(frames) as u32, 0) };
    (bytes.max(0) / 8) as u16
}

/// The word at `index` of a program's context: a saved register or a tracepoint's argument.
#[inline(always)]
pub fn context_word(context: *mut c_void, index: usize) -> u64 {
    // SAFETY: the verifier checks each access to the context against the program's type.
    unsafe { context.cast::<u64>().add(index).read_volatile() }
}

/// `CLOCK_MONOTONIC`.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_get_prandom_u32() }
}

#[inline(always)]
pub fn cgroup_id() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_get_current_cgroup_id() }
}

/// A long loop, whose body the verifier checks once and not for each iteration. [`repeatable`] gives it [`Repeat`].
pub trait Loop {
    /// References to map values, which hold all that changes from one iteration to the next.
    type State<'a>;
    const MAX_ITERATIONS: u32;

    /// The state that the program in `slot` has passed to [`Repeat::repeat`].
    #[cfg_attr(not(feature = "legacy"), expect(dead_code, reason = "`bpf_loop` passes the state on"))]
    fn find_state(slot: ProgramSlot) -> Option<Self::State<'static>>;

    /// One iteration. Returns whether to go on.
    fn advance(state: &mut Self::State<'_>) -> bool;
}

pub trait Repeat: Loop {
    fn repeat(state: Self::State<'_>, slot: ProgramSlot);
}
