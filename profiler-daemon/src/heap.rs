//! The C allocator's free memory.

/// Gives it back to the kernel. glibc would keep what a burst of work used, which counts against the memory budget.
#[allow(unsafe_code)]
pub fn trim() {
    // SAFETY: it takes no pointer, and locks each arena itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
