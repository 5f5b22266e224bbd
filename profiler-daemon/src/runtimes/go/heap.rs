//! Reads the records from which Go's runtime makes its own heap profile, and scales them as it does.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Program, Stack};
use crate::runtimes::jit::Reader;

const MEMORY_RECORD: u64 = 1;
/// The runtime keeps 32 frames before Go 1.23, and then 128 unless told otherwise.
const FEWEST_FRAMES_KEPT: usize = 32;
const MAX_FRAMES: u64 = 1100;
const MAX_RECORDS: usize = 120_000;
/// Of all stacks together. Further stacks are summed under one without frames.
const MAX_ANSWER_FRAMES: usize = 300_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Heap {
    /// Whether the program takes no samples.
    pub is_off: bool,
    /// Each stack's objects and bytes that were allocated, then those in use. A stack has an address for each inlined
    /// call too.
    pub stacks: Vec<(Stack, [u64; 4])>,
}

/// The objects that were allocated and freed, then their bytes.
type Counters = [u64; 4];

/// The runtime's `bucket`, and the `memRecord` that follows its stack.
struct Record {
    next: u64,
    return_addresses: Vec<u64>,
    /// As of the last collection whose sweep has finished.
    published: Counters,
    pending: [Counters; 3],
}

/// Go's profiles leave these out at the leaf.
pub fn is_runtime_function(name: &str) -> bool {
    name.starts_with("runtime.") || name.starts_with("internal/runtime/")
}

pub fn read(program: &Program, memory: &Reader) -> Option<Heap> {
    let rate: u64 = memory.at(program.address(program.variables.sampling_bytes?), 0u64)?;
    let first_record = |candidate: &u64| Record::read(memory.pointer(program.address(*candidate), 0u64)?, memory);
    let first = program.variables.heap_records.iter().find_map(first_record);
    // Until the first collection nothing is published, and the runtime shows what is pending.
    let (mut published, mut all) = (Sums::default(), Sums::default());
    for record in std::iter::successors(first, |record| Record::read(record.next, memory)).take(MAX_RECORDS) {
        if record.published != Counters::default() {
            published.add(program, &record, record.published, rate);
        } else if published.by_stack.is_empty() {
            let total = |index: usize| record.pending.iter().fold(0, |sum: u64, it| sum.saturating_add(it[index]));
            all.add(program, &record, std::array::from_fn(total), rate);
        }
    }
    let sums = if published.by_stack.is_empty() { all } else { published };
    Some(Heap { is_off: rate == 0, stacks: sums.by_stack.into_iter().collect() })
}

impl Record {
    /// `None` unless its hash is that of its content, which proves the layout.
    fn read(address: u64, memory: &Reader) -> Option<Self> {
        let header: [u64; 6] = memory.at(address, 0u64)?;
        let [_, next, kind, hash, object_bytes, frames] = header;
        let mut words = (kind == MEMORY_RECORD && frames <= MAX_FRAMES).then(|| vec![0u64; frames as usize + 16])?;
        memory.fill(bytemuck::cast_slice_mut(&mut words), address.checked_add(size_of_val(&header) as u64)?)?;
        let (return_addresses, counters) = words.split_last_chunk::<16>()?;
        let [published, pending @ ..]: [Counters; 4] = bytemuck::cast(*counters);
        (hash_of(return_addresses, object_bytes) == hash).then(|| Self {
            next,
            return_addresses: return_addresses.to_vec(),
            published,
            pending,
        })
    }
}

/// Jenkins's one-at-a-time hash, by words and without its last step.
fn hash_of(return_addresses: &[u64], object_bytes: u64) -> u64 {
    let mix = |hash: u64, factor: u64, shift: u32| hash.wrapping_mul(factor) ^ hash.wrapping_mul(factor) >> shift;
    let words = return_addresses.iter().chain([&object_bytes]);
    mix(words.fold(0, |hash: u64, word| mix(hash.wrapping_add(*word), 1025, 6)), 9, 11)
}

#[derive(Default)]
struct Sums {
    by_stack: IndexMap<Stack, [u64; 4], RandomState>,
    frames: usize,
}

impl Sums {
    fn add(&mut self, program: &Program, record: &Record, counters: Counters, rate: u64) {
        let [objects, freed_objects, bytes, freed_bytes] = counters;
        let in_use = unsampled(objects.saturating_sub(freed_objects), bytes.saturating_sub(freed_bytes), rate);
        let values = [unsampled(objects, bytes, rate), in_use];
        let addresses: Vec<_> = record.return_addresses.iter().map(|address| program.call_before(*address)).collect();
        let has_root = addresses.last().is_some_and(|last| program.is_root(last));
        let mut stack = Stack { is_truncated: addresses.len() >= FEWEST_FRAMES_KEPT && !has_root, addresses };
        if !self.by_stack.contains_key(&stack) {
            self.frames += stack.addresses.len() + 8;
            if self.frames > MAX_ANSWER_FRAMES {
                stack = Stack { addresses: Vec::new(), is_truncated: true };
            }
        }
        let sums = self.by_stack.entry(stack).or_default().iter_mut();
        sums.zip(values.as_flattened()).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
    }
}

/// Samples are a Poisson process with a mean of `rate` bytes between two. This divides by an object's chance.
fn unsampled(objects: u64, bytes: u64, rate: u64) -> [u64; 2] {
    if objects == 0 || bytes == 0 {
        return [0; 2];
    }
    let chance = 1.0 - (-(bytes as f64 / objects as f64) / rate as f64).exp();
    [objects, bytes].map(|value| if rate <= 1 { value } else { (value as f64 * (1.0 / chance)) as u64 })
}
