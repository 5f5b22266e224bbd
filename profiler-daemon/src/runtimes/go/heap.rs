//! Reads the records from which Go's runtime makes its own heap profile, and scales them as it does.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use profiler_common::heap_records::{COUNTER_WORDS, HEADER_WORDS, RecordHeader};
use serde::{Deserialize, Serialize};

use super::{Program, Stack};
use crate::runtimes::jit::Reader;

const MEMORY_RECORD: u64 = 1;
/// The runtime keeps 32 frames before Go 1.23, and then 128 unless told otherwise.
const FEWEST_FRAMES_KEPT: usize = 32;
/// It can be told to keep 1,024 frames, and adds a few.
const MAX_RECORD_WORDS: usize = 1100;
const MAX_RECORDS: usize = 100_000;
/// Of all stacks together. Further stacks are summed under one without frames.
const MAX_ANSWER_FRAMES: usize = 300_000;

#[derive(Serialize, Deserialize)]
pub struct Heap {
    /// The mean between two samples. 0 if the program takes none.
    pub sampling_bytes: u64,
    /// Where the process points to its first record, once it has one.
    pub list_address: Option<u64>,
    pub stacks: Stacks,
}

/// Each stack's objects and bytes that were allocated, then those in use. A stack has an address for each inlined call.
pub type Stacks = Vec<(Stack, [u64; 4])>;

/// The objects that were allocated and freed, then their bytes.
type Counters = [u64; 4];

/// The runtime's `bucket`, and the `memRecord` that follows its stack.
struct Record {
    next: u64,
    return_addresses: Vec<u64>,
    /// The first are published: they are as of the last collection whose sweep has finished. The others are pending.
    counters: [Counters; 4],
}

/// Go's profiles leave these out at the leaf.
pub fn is_runtime_function(name: &str) -> bool {
    name.starts_with("runtime.") || name.starts_with("internal/runtime/")
}

/// `None` if the runtime is not as expected, or the process has exited.
pub fn read(program: &Program, memory: &Reader) -> Option<Heap> {
    let sampling_bytes = memory.at(program.address(program.variables.sampling_bytes?), 0u64)?;
    let candidates = program.variables.heap_records.iter().map(|candidate| program.address(*candidate));
    let first = |list: u64| Some((list, Record::read(memory.pointer(list, 0u64)?, memory)?));
    let (list_address, first) = candidates.into_iter().find_map(first).unzip();
    let (mut count, mut next) = (0, 0);
    let records = std::iter::successors(first, |record| Record::read(record.next, memory)).take(MAX_RECORDS);
    let stacks =
        sum(program, records.inspect(|record| (count, next) = (count + 1, record.next)), sampling_bytes, false);
    // Without a first record, the process may have exited just then.
    let is_alive = || memory.at::<u64>(program.address(program.variables.sampling_bytes?), 0u64);
    let is_whole = count == MAX_RECORDS || next == 0 && is_alive().is_some();
    is_whole.then_some(Heap { sampling_bytes, list_address, stacks })
}

/// The same as [`read`] gives, from records that the kernel has copied. For a process that was killed for its memory,
/// what it has allocated since the last collection counts too.
pub fn stacks_of_copy(
    program: &Program,
    records: &[Vec<u64>],
    sampling_bytes: u64,
    was_killed: bool,
) -> Option<Stacks> {
    let records: Vec<_> = records.iter().map(|words| Record::parse(words)).collect::<Option<_>>()?;
    Some(sum(program, records.into_iter(), sampling_bytes, was_killed))
}

fn sum(program: &Program, records: impl Iterator<Item = Record>, rate: u64, with_pending: bool) -> Stacks {
    // Until the first collection nothing is published, and the runtime shows what is pending.
    let (mut published, mut all) = (Sums::default(), Sums::default());
    for record in records {
        if record.counters[0] != Counters::default() && !with_pending {
            published.add(program, &record, record.counters[0], rate);
        } else if published.by_stack.is_empty() {
            let total = |index: usize| record.counters.iter().fold(0, |sum: u64, it| sum.saturating_add(it[index]));
            all.add(program, &record, std::array::from_fn(total), rate);
        }
    }
    if published.by_stack.is_empty() { all } else { published }.by_stack.into_iter().collect()
}

impl Record {
    fn read(address: u64, memory: &Reader) -> Option<Self> {
        let length = memory.at::<RecordHeader>(address, 0u64)?.words();
        let mut words = (length <= MAX_RECORD_WORDS).then(|| vec![0u64; length])?;
        memory.fill(bytemuck::cast_slice_mut(&mut words), address)?;
        Self::parse(&words)
    }

    /// `None` unless its hash is that of its content, which proves the layout.
    fn parse(words: &[u64]) -> Option<Self> {
        let (header, rest) = words.split_first_chunk::<HEADER_WORDS>()?;
        let (return_addresses, counters) = rest.split_last_chunk::<COUNTER_WORDS>()?;
        let RecordHeader { next, kind, hash, object_bytes, .. } = bytemuck::cast(*header);
        (kind == MEMORY_RECORD && hash_of(return_addresses, object_bytes) == hash).then(|| Self {
            next,
            return_addresses: return_addresses.to_vec(),
            counters: bytemuck::cast(*counters),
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
