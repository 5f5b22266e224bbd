//! Converts the ELF addresses of an interpreter's binary to those of one process.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

/// Where the interpreter's binary is in a process. All else is the same for each process that runs it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Placement {
    /// What to add to an ELF address to get its run-time address.
    pub bias: u64,
    /// The ELF addresses of its code.
    pub code_start: u64,
    pub code_end: u64,
}

impl Placement {
    pub fn new(bias: u64, code: &Range<u64>) -> Self {
        Self { bias, code_start: code.start.wrapping_sub(bias), code_end: code.end.wrapping_sub(bias) }
    }

    #[inline(always)]
    pub fn address(&self, elf_address: u64) -> u64 {
        elf_address.wrapping_add(self.bias)
    }

    #[inline(always)]
    pub fn has_code_at(&self, address: u64) -> bool {
        address.wrapping_sub(self.address(self.code_start)) < self.code_end.wrapping_sub(self.code_start)
    }
}
