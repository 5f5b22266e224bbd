//! Encodes a process's table, in the layout of `profiler_common::process_table`.

use std::{cmp::Reverse, ops::Range};

use profiler_common::{
    process_table::{
        self as layout, CHAIN_WALKERS, EXCLUDED, FIRST_WALKER, FIXED_WORDS, MAPPING_WORDS, MAPPINGS_START,
        SETTINGS_STARTS, TIME, WALKERS,
    },
    shared_table::{MAX_ENTRY_WORDS, POSITION_LIMIT},
};

use crate::{
    clock::Time,
    process::{Backing, Mapping},
    runtimes::{Claims, Runtimes},
    symbols::{Code, ProcTable},
};

/// Code that replaced other code may soon be replaced in turn, and the kernel would not know until we tell it. So its
/// samples come with stack copies until it has stayed this long.
const SETTLING_NANOS: u64 = 1_000_000_000;

type Part = (Range<u64>, layout::Code);

/// The words of a process's table as of `watermark`, and whether a mapping was held back for later.
pub fn encode(table: &ProcTable, runtimes: &Runtimes, watermark: Time) -> (Vec<u64>, bool) {
    let process = table.process.borrow();
    let mut words = vec![0; FIXED_WORDS as usize];
    words[TIME as usize] = watermark;
    for (walker, settings) in runtimes.walker_settings(&process) {
        words[CHAIN_WALKERS as usize] |= u64::from(walker.has_chain) << walker.id;
        words[WALKERS as usize] |= 1 << walker.id;
        if !settings.is_empty() {
            words[SETTINGS_STARTS as usize + usize::from(walker.id)] = words.len() as u64;
            words.extend(settings);
        }
    }
    words[MAPPINGS_START as usize] = words.len() as u64;

    let (claims, mut entries, mut is_partial) = (runtimes.claims(&process), Vec::new(), false);
    let mut last_steered = 0;
    // /proc also lists `[vsyscall]`, at a kernel address.
    for mapping in process.space.current().iter().filter(|mapping| mapping.range.start < POSITION_LIMIT) {
        if mapping.replaced_code && watermark < mapping.since + SETTLING_NANOS {
            is_partial = true;
            continue;
        }
        let rank = Reverse(mapping.last_sampled.get());
        for part in parts_of(mapping, table.code.get(&mapping.id), &claims) {
            split_by_claims(part, &claims, |(range, code)| {
                if let (layout::Code::Steered(walker), true) = (code, rank.0 > last_steered) {
                    (words[FIRST_WALKER as usize], last_steered) = (walker.into(), rank.0);
                }
                entries.push((rank, [range.start, range.end, code.to_word()]))
            });
        }
    }
    // Those that were sampled last stay. Samples in the others come with copies, which costs more but is correct.
    let max_entries = (MAX_ENTRY_WORDS as usize).saturating_sub(words.len()) / MAPPING_WORDS as usize;
    if entries.len() > max_entries {
        entries.select_nth_unstable(max_entries);
        entries.truncate(max_entries);
        entries.sort_unstable_by_key(|(_, entry)| *entry);
    }
    words.extend(entries.into_iter().flat_map(|(_, entry)| entry));
    (words, is_partial)
}

/// The table of a process whose samples the kernel is to drop.
pub fn excluded() -> Vec<u64> {
    (0..FIXED_WORDS).map(|index| u64::from(index == EXCLUDED)).collect()
}

/// One part for each of the file's code segments in `mapping`. None for a file that has not been opened.
fn parts_of(mapping: &Mapping, code: Option<&Code>, claims: &Claims) -> Vec<Part> {
    let Range { start, end } = mapping.range;
    let elf = match code {
        Some(Code::File(file)) => file.elf.as_ref(),
        None if *mapping.backing != Backing::Anonymous => None,
        _ => return claims.fallback.map(|walker| (start..end, layout::Code::Steered(walker))).into_iter().collect(),
    };
    let segments = elf.iter().flat_map(|elf| elf.identity.segments.iter().map(|segment| (elf.key, segment)));
    let first_address = elf.and_then(|elf| elf.identity.segments.first()).map_or(0, |first| first.address);
    let parts = segments.map(|(key, segment)| {
        let offset =
            if mapping.is_moved_text { segment.address.wrapping_sub(first_address) } else { segment.file_offset };
        // The segment may begin below the mapping, and even below address 0.
        let loaded_at = i128::from(offset.wrapping_sub(mapping.to_offset) as i64);
        let clamp = |address: i128| address.clamp(start.into(), end.into()) as u64;
        let bias = key.wrapping_add(segment.address).wrapping_sub(loaded_at as u64);
        (clamp(loaded_at)..clamp(loaded_at + i128::from(segment.file_size)), layout::Code::Native { bias })
    });
    parts.collect()
}

/// Gives the claimed pieces of `part` to their walkers. The pieces come in order, and none is empty.
fn split_by_claims((mut rest, code): Part, claims: &Claims, mut take: impl FnMut(Part)) {
    let mut take = |range: Range<u64>, code| (!range.is_empty()).then(|| take((range, code)));
    let (first, end) = (claims.ranges.partition_point(|(claimed, _)| claimed.end <= rest.start), rest.end);
    for (claimed, walker) in claims.ranges[first..].iter().take_while(|(claimed, _)| claimed.start < end) {
        take(rest.start..claimed.start, code);
        take(rest.start.max(claimed.start)..end.min(claimed.end), layout::Code::Steered(*walker));
        rest.start = claimed.end;
    }
    take(rest, code);
}

#[cfg(test)]
mod tests {
    use layout::Code::{Native, Steered};

    use super::*;

    #[test]
    fn claims_take_their_pieces_of_a_mapping() {
        let claims =
            Claims { ranges: vec![(0..5, 2), (8..12, 3), (14..16, 4), (16..30, 5), (40..50, 6)], fallback: None };
        let (native, mut parts) = (Native { bias: 1 << 20 }, Vec::new());
        split_by_claims((10..20, native), &claims, |part| parts.push(part));
        split_by_claims((30..40, native), &claims, |part| parts.push(part));
        let expected =
            [(10..12, Steered(3)), (12..14, native), (14..16, Steered(4)), (16..20, Steered(5)), (30..40, native)];
        assert_eq!(parts, expected);
    }
}
