//! From an address to the module whose code is there.
//!
//! The emulator has three sorted tables of the modules' ranges, and builds the next while it uses one. A module starts
//! with its header, which lists its functions and has the MD5 of its file.

use bytemuck::{Pod, Zeroable};

use crate::{runtimes::memory::Process, shared_table::search_in_steps};

pub const TABLES: u64 = 3;
/// A table starts with the address of its ranges and their number. A range is its start and its end.
pub const TABLE_BYTES: u64 = 32;
pub const RANGE_BYTES: u64 = 16;
/// The emulator allows 65,536 modules, each in two versions.
const SEARCH_STEPS: u32 = 17;

/// The reader finds all of these in the process, since they may have no symbols.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Target {
    /// The ELF addresses of the tables, and of the variable with the return address that starts each stack.
    pub tables: u64,
    pub stack_start: u64,
    /// The ELF address of the index of the table in use, or 0 if all have to be searched.
    pub active_table: u64,
    /// Byte offsets in a module's header.
    pub header_functions: u32,
    pub header_md5: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Module {
    pub header: u64,
    pub end: u64,
}

impl Module {
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        self.header <= address && address < self.end
    }

    /// Becomes the module that `table` has at `address`, if that is more recent.
    ///
    /// A table that is out of use may have a purged module there. The code that replaced it has either overwritten its
    /// header or starts after it.
    #[inline(always)]
    pub fn search(&mut self, target: &Target, process: &impl Process, table: u64, address: u64) {
        let (ranges, count) = (process.word(table, 0), process.half_word(table, 8));
        let range = |index: u32| ranges.wrapping_add(u64::from(index) * RANGE_BYTES);
        let found = range(search_in_steps(SEARCH_STEPS, count, address, |index| process.word(range(index), 0)));
        let module = Self { header: process.word(found, 0), end: process.word(found, 8) };
        if count > 0 && module.contains(address) && module.header > self.header {
            let first_function = process.word(module.header, target.header_functions as u16);
            if module.header < first_function && first_function <= address {
                *self = module;
            }
        }
    }
}

/// Tells the module at `header` from any other that was or will be there. It is never 0.
#[inline(always)]
pub fn check(target: &Target, process: &impl Process, header: u64) -> u32 {
    process.half_word(process.word(header, target.header_md5 as u16), 0) | 1
}
