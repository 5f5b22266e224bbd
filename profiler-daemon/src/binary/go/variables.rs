//! Finds the variables of Go's runtime, which a stripped program does not name, by the functions that use them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Table;
use crate::binary::{Image, instructions::referenced_addresses, word_at};

const DEFAULT_SAMPLING_BYTES: u64 = 512 << 10;
/// A field of a goroutine's structure, as the type's description spells it: with its length first.
const STATUS_FIELD: &[u8] = b"\x0catomicstatus";
const MAX_CANDIDATES: usize = 64;
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// ELF addresses. Each list holds candidates, among which only the running process can decide.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variables {
    /// `mbuckets`, the list of the heap profile's records.
    pub heap_records: Vec<u64>,
    /// `MemProfileRate`.
    pub sampling_bytes: Option<u64>,
    /// `allgs`.
    pub goroutines: Vec<u64>,
    /// `waitReasonStrings`.
    pub wait_reasons: Vec<u64>,
    /// The name of the field `atomicstatus`.
    pub status_field_names: Vec<u64>,
    /// What is loaded from the file, which includes the descriptions of types.
    pub segments: Vec<Range<u64>>,
    /// The root of every goroutine's stack.
    pub exit_function: Range<u64>,
}

impl Variables {
    /// `None` unless `image` is a 64-bit Go program.
    pub fn of(image: &Image) -> Option<Self> {
        let table = Table::of(image).filter(|_| image.is_64_bit())?;
        let functions = |names: &[&str]| -> Vec<Range<u64>> {
            let named =
                table.symbols().filter(|it| it.name.strip_prefix("runtime.").is_some_and(|it| names.contains(&it)));
            named.map(|it| it.start..it.start.saturating_add(it.size.min(MAX_FUNCTION_BYTES))).take(8).collect()
        };
        let used_by = |names: &[&str]| {
            let mut addresses: Vec<_> =
                functions(names).iter().flat_map(|it| referenced_addresses(image, it)).collect();
            addresses.sort_unstable();
            addresses.dedup();
            addresses.truncate(MAX_CANDIDATES);
            addresses
        };
        let is_rate = |address: &u64| {
            image.loaded_at(*address).and_then(|bytes| word_at(&bytes, 0, 8)) == Some(DEFAULT_SAMPLING_BYTES)
        };
        let mut variables = Self {
            heap_records: used_by(&["stkbucket"]),
            sampling_bytes: used_by(&["profilealloc", "nextSample"]).into_iter().find(is_rate),
            goroutines: used_by(&["allgadd"]),
            wait_reasons: used_by(&["goroutineheader", "waitReason.String"]),
            exit_function: functions(&["goexit"]).into_iter().min_by_key(|it| it.start).unwrap_or_default(),
            ..Self::default()
        };
        for segment in image.loaded_segments().take(16) {
            // A byte of flags comes before the name.
            let names = memchr::memmem::find_iter(&segment.bytes, STATUS_FIELD).take(4);
            variables
                .status_field_names
                .extend(names.map(|at| segment.address.wrapping_add(at as u64).wrapping_sub(1)));
            variables.segments.push(segment.address..segment.address.saturating_add(segment.bytes.len() as u64));
        }
        Some(variables)
    }
}
