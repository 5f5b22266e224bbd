//! Safe access to the values of BPF maps. Each map is declared in the module that owns it, and the daemon sets its
//! size.

use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use bytemuck::Pod;
use profiler_common::shared_table::Words;

/// Reads `value` from memory, even where the compiler believes that it knows it.
#[inline(always)]
pub fn reload<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

/// A zero that the compiler does not join with its neighbours into a call of `memset`. A legacy entry program can have
/// no function, and the verifier checks that one byte by byte.
#[inline(always)]
pub fn zero() -> u64 {
    core::hint::black_box(0)
}

/// The start of `words` as a `T`. bytemuck would test the pointer's alignment, which the verifier does not allow.
#[inline(always)]
pub fn view<T: Pod>(words: &[u64]) -> Option<&T> {
    // SAFETY: the words are large and aligned enough, and any bytes are a `T`.
    (size_of::<T>() <= size_of_val(words) && align_of::<T>() <= 8).then(|| unsafe { &*words.as_ptr().cast() })
}

#[inline(always)]
pub fn view_mut<T: Pod>(words: &mut [u64]) -> Option<&mut T> {
    // SAFETY: as for `view`.
    (size_of::<T>() <= size_of_val(words) && align_of::<T>() <= 8).then(|| unsafe { &mut *words.as_mut_ptr().cast() })
}

/// This CPU's value at `index`.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the value lies in the kernel, and `map` only names it")]
pub fn local<T>(map: &'static PerCpuArray<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: a program stays on its CPU, and programs that may interrupt each other use different indexes.
    map.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

/// A value that all CPUs can reach.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "as for `local`")]
pub fn global<T>(map: &'static Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: the value is plain integers. Either only one CPU uses it, or its readers check it against a digest.
    map.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

/// The value under `key`.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "as for `local`")]
pub fn entry<K, T>(map: &'static HashMap<K, T>, key: K) -> Option<&'static mut T> {
    // SAFETY: the value is plain integers, and its memory stays valid while the program runs.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// An array that the daemon writes through a shared mapping.
pub struct Shared(pub &'static Array<u64>);

impl Words for Shared {
    #[inline(always)]
    fn word(&self, index: u32) -> u64 {
        self.0.get(index).map_or(0, reload)
    }
}
