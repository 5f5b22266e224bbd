//! Reads the binary CPU profiles of gperftools, which early releases of Go and Google's Java agent also wrote.
//!
//! A file is machine words: a header, then `COUNT DEPTH ADDRESS…` for each stack, then `0 1 0`. Text follows, which
//! says what the addresses are.

mod trailer;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::{
    Builder, Frame, Profile, ValueType,
    pprof::{Decoded, Pruning},
};

/// The profiler's own frames.
const SIGNAL_HANDLERS: &str = "ProfileData::Add|(ProfileData|CpuProfiler)::prof_handler|__pthread_sighandler|__restore";

/// The words that are left of a file.
#[derive(Clone, Copy)]
struct Words<'a> {
    rest: &'a [u8],
    width: usize,
    is_big_endian: bool,
}

impl Iterator for Words<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let bytes = self.rest.split_off(..self.width)?.iter();
        let append = |word: u64, byte: &u8| word << 8 | u64::from(*byte);
        Some(if self.is_big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) })
    }
}

struct Stack {
    count: i64,
    /// Leaf first.
    addresses: Vec<u64>,
}

/// `None` if `bytes` are not in this format.
pub fn decode(bytes: &[u8]) -> Option<Result<Decoded>> {
    [(8, false), (4, false), (8, true), (4, true)].into_iter().find_map(|(width, is_big_endian)| {
        let mut words = Words { rest: bytes, width, is_big_endian };
        let [Some(0), Some(3), Some(version @ (0 | 1)), Some(period_micros @ 1..), Some(0)] =
            [(); 5].map(|()| words.next())
        else {
            return None;
        };
        Some(read(words, version == 1, signed(period_micros).saturating_mul(1000)))
    })
}

fn read(mut words: Words, is_java: bool, period_nanos: i64) -> Result<Decoded> {
    let mut stacks = read_stacks(&mut words).context("it is a gperftools CPU profile that is cut short")?;
    let (text, mut builder) = (String::from_utf8_lossy(words.rest), Builder::default());
    let frame_at: Box<dyn Fn(u64) -> Frame> = if is_java {
        let methods = trailer::java_methods(&text);
        Box::new(move |id| Frame { lines: methods.get(&id).cloned().into_iter().collect(), ..Frame::default() })
    } else {
        tidy_native_stacks(&mut stacks);
        let mappings = trailer::mappings(&text).into_iter();
        let mut ranges: Vec<_> = mappings.map(|it| (it.start, it.limit, builder.mapping(it))).collect();
        ranges.sort_unstable();
        Box::new(move |address| {
            let below = ranges.get(..ranges.partition_point(|(start, ..)| *start <= address)).and_then(<[_]>::last);
            Frame {
                mapping: below.filter(|(_, limit, _)| *limit == 0 || address < *limit).map(|it| it.2),
                address,
                ..Frame::default()
            }
        })
    };

    let (labels, mut frame_ids) = (builder.labels(Vec::new()), HashMap::default());
    for Stack { count, addresses } in stacks {
        let id = |address| *frame_ids.entry(address).or_insert_with(|| builder.frame(frame_at(address)));
        let frames: Vec<_> = addresses.into_iter().map(id).collect();
        let stack = builder.stack(&frames);
        builder.add(stack, labels, &[count, count.saturating_mul(period_nanos)]);
    }
    let cpu = ValueType::new("cpu", "nanoseconds");
    let value_types = vec![ValueType::new("samples", "count"), cpu.clone()];
    let header = Profile { value_types, default_value: 1, period: Some((cpu, period_nanos)), ..Profile::default() };
    Ok(Decoded { profile: builder.finish(header), pruning: Pruning::new(SIGNAL_HANDLERS, "")? })
}

/// A program that was killed leaves no end mark, so a file may also end between two stacks.
fn read_stacks(words: &mut Words) -> Option<Vec<Stack>> {
    let mut stacks = Vec::new();
    while !words.rest.is_empty() {
        let (count, depth) = (words.next()?, words.next()?);
        let addresses: Vec<_> = (0..depth).map(|_| words.next()).collect::<Option<_>>()?;
        if count == 0 && addresses == [0] {
            break;
        }
        stacks.push(Stack { count: signed(count), addresses });
    }
    Some(stacks)
}

/// Older profilers left up to two frames of their signal handler below the leaf, and some gave the leaf twice. The
/// handler's frames are known as pprof knows them: 31 of 32 stacks have the same address there.
fn tidy_native_stacks(stacks: &mut [Stack]) {
    for _ in 0..2 {
        let mut uses = HashMap::<u64, usize>::default();
        stacks.iter().filter_map(|stack| stack.addresses.get(1)).for_each(|it| *uses.entry(*it).or_default() += 1);
        let handler = uses.into_iter().find(|(_, uses)| *uses >= stacks.len() - stacks.len() / 32).map(|it| it.0);
        for stack in stacks.iter_mut().filter(|stack| handler.is_some() && stack.addresses.get(1) == handler.as_ref()) {
            stack.addresses.remove(1);
        }
    }
    for Stack { addresses, .. } in stacks {
        if matches!(addresses[..], [leaf, caller, ..] if leaf == caller) {
            addresses.remove(1);
        }
        addresses.iter_mut().skip(1).for_each(|return_address| *return_address = return_address.wrapping_sub(1));
    }
}

fn signed(word: u64) -> i64 {
    word.try_into().unwrap_or(i64::MAX)
}
