//! Keeps a recording small.

use std::collections::{HashMap, HashSet};

use profiler_common::{item::Item, unwind::PAGE_BYTES};

use super::{Input, Inputs};
use crate::{
    helper::{Encoded, Opened, Reply, Request},
    sampler::RawSample,
};

const MAX_SAMPLES: usize = 100;
/// Only fuzzing needs the reader's questions.
const MAX_QUESTIONS: usize = 8;

pub fn prune(inputs: &mut Inputs) {
    thin_out(&mut inputs.events, MAX_SAMPLES, |(_, input)| matches!(input, Input::Sample(it) if !has_names(it)));
    thin_out(&mut inputs.transcript, MAX_QUESTIONS, |(it, _)| matches!(it.decode(), Some(Request::ReadMemory { .. })));
    drop_repeated_reads(inputs);
    drop_unused_rules(inputs);
}

/// Later samples rely on the descriptions that this one carries.
fn has_names(words: &[u64]) -> bool {
    RawSample::parse(words).is_some_and(|mut sample| sample.items.any(|(_, item)| matches!(item, Item::Data(_))))
}

/// Keeps up to `limit` of the items that are counted, evenly spread, and all the others.
fn thin_out<T>(items: &mut Vec<T>, limit: usize, is_counted: impl Fn(&T) -> bool) {
    let step = items.iter().filter(|item| is_counted(item)).count().div_ceil(limit);
    let mut numbers = 0..;
    items.retain(|item| !is_counted(item) || numbers.next().is_some_and(|number: usize| number.is_multiple_of(step)));
}

/// A replay uses the last read of each address.
fn drop_repeated_reads(inputs: &mut Inputs) {
    let mut seen = HashSet::new();
    inputs.events.reverse();
    inputs.events.retain(|(_, it)| {
        if let Input::Memory { address, bytes } = it { seen.insert((*address, bytes.len())) } else { true }
    });
    inputs.events.reverse();
}

fn drop_unused_rules(inputs: &mut Inputs) {
    let used = used_pages(inputs);
    for (request, reply) in &mut inputs.transcript {
        if let (Some(Request::Rules { file, first, .. }), Some(Reply::Rules(mut pages))) =
            (request.decode(), reply.decode())
        {
            for (number, page) in (first / PAGE_BYTES..).zip(&mut pages) {
                if !used.contains(&(file.locator.inode, number)) {
                    *page = Default::default();
                }
            }
            *reply = Encoded::new(&Reply::Rules(pages));
        }
    }
}

/// The inode and the page, in ELF addresses, of every word in a sample that could be a return address.
fn used_pages(inputs: &Inputs) -> HashSet<(u64, u64)> {
    let identities =
        inputs.transcript.iter().filter_map(|(request, reply)| match (request.decode()?, reply.decode()?) {
            (Request::Open { locator, .. }, Reply::Opened(Opened { identity, .. })) => Some((locator.inode, identity?)),
            _ => None,
        });
    let identities: HashMap<_, _> = identities.collect();
    let samples =
        inputs.events.iter().filter_map(|(_, it)| if let Input::Sample(words) = it { Some(words) } else { None });
    let addresses: HashSet<u64> = samples.flatten().flat_map(|word| [*word, word.wrapping_sub(1)]).collect();
    let mut used = HashSet::new();
    for (_, input) in &inputs.events {
        if let Input::Mapped { range, file_offset, inode, .. } = input
            && let Some(identity) = identities.get(inode)
        {
            let offsets = addresses.iter().filter(|it| range.contains(it)).map(|it| it - range.start + file_offset);
            used.extend(offsets.filter_map(|offset| Some((*inode, identity.elf_address(offset)? / PAGE_BYTES))));
        }
    }
    used
}
