//! What the steps of earlier walks have looked up, by process and address.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use profiler_common::{record::Header, scramble};

use crate::maps::{local, reload};

const ENTRIES: usize = 2048;

#[map]
static RULE_CACHE: PerCpuArray<WalkCache> = PerCpuArray::with_max_entries(1, 0);

/// Direct-mapped. An entry is a value and its key XOR that value, so that one which an interrupt left half written
/// matches nothing.
#[repr(transparent)]
pub struct WalkCache([[u64; 2]; ENTRIES]);

impl WalkCache {
    #[inline(always)]
    pub fn of_this_cpu() -> Option<&'static mut Self> {
        local(&RULE_CACHE, 0)
    }

    /// The table's time makes it the key for one version of one process's table.
    #[inline(always)]
    pub fn key(header: &Header, address: u64) -> u64 {
        address ^ Self::salt(header)
    }

    #[inline(always)]
    pub fn salt(header: &Header) -> u64 {
        scramble(header.image_key ^ header.table_time)
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<u64> {
        let entry = &self.0[index(key)];
        let value = reload(&entry[0]);
        (reload(&entry[1]) == key ^ value).then_some(value)
    }

    #[inline(always)]
    pub fn put(&mut self, key: u64, value: u64) {
        self.0[index(key)] = [value, key ^ value];
    }
}

/// Each step of a walk waits for it, so it is one multiplication.
#[inline(always)]
fn index(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ENTRIES.ilog2())) as usize
}
