//! Finds the functions of a memory allocator in a binary, and the instructions at which to probe them.
//!
//! A function's result is taken at its return instructions. A return probe would replace the return address instead,
//! and then an exception that is thrown through `operator new` would end the program.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Identity, Image, Symbols,
    instructions::{self, Flow},
    symbols::Stubs,
};

/// Real allocators need under 200 probes and 20,000 instructions.
const MAX_POINTS: usize = 512;
const MAX_INSTRUCTIONS: usize = 200_000;

/// What a probe sees. Each entry is named after the C function whose arguments it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Malloc,
    Calloc,
    Realloc,
    Memalign,
    PosixMemalign,
    Free,
    Return,
    /// A jump to a function that fills the block and returns its first argument, as `memset` does.
    ReturnByFilling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbePoint {
    pub file_offset: u64,
    pub role: Role,
}

/// What allocators put before the standard names: none, mimalloc, tcmalloc, and jemalloc by itself and in Rust.
const PREFIXES: [&str; 5] = ["", "mi_", "tc_", "je_", "_rjem_"];
const FILLING_FUNCTIONS: [&str; 3] = ["memset", "memcpy", "memmove"];

fn role_of(name: &str) -> Option<Role> {
    // `operator new` and `delete`, in all their forms but those that are given a place.
    match name.get(..5) {
        Some("_Znwm" | "_Znam") if !name.ends_with("Pv") => return Some(Role::Malloc),
        Some("_ZdlP" | "_ZdaP") if !name.ends_with("S_") => return Some(Role::Free),
        _ => {}
    }
    let role = |name: &str| match name {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => Some(Role::Malloc),
        "calloc" => Some(Role::Calloc),
        "realloc" | "rallocx" => Some(Role::Realloc),
        "memalign" | "aligned_alloc" => Some(Role::Memalign),
        "posix_memalign" => Some(Role::PosixMemalign),
        "free" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => Some(Role::Free),
        _ => None,
    };
    let of_mimalloc = |name: &str| match name {
        "zalloc" | "malloc_small" | "malloc_aligned" | "zalloc_aligned" | "new" | "new_aligned" => Some(Role::Malloc),
        "calloc_aligned" | "mallocn" => Some(Role::Calloc),
        "realloc_aligned" => Some(Role::Realloc),
        "free_size" | "free_aligned" | "free_size_aligned" => Some(Role::Free),
        _ => None,
    };
    PREFIXES
        .iter()
        .find_map(|prefix| role(name.strip_prefix(prefix)?))
        .or(name.strip_prefix("mi_").and_then(of_mimalloc))
}

/// None unless the file has an allocator of its own. The C++ library's `operator new` only calls one.
pub fn probe_points(image: &Image) -> Vec<ProbePoint> {
    let symbols = Symbols::of(image);
    let functions: Vec<_> = symbols.iter().filter_map(|symbol| Some((role_of(&symbol.name)?, symbol))).collect();
    let has_in_c = |wanted: Role| functions.iter().any(|(role, it)| *role == wanted && !it.name.starts_with("_Z"));
    if !image.is_64_bit() || !has_in_c(Role::Malloc) || !has_in_c(Role::Free) {
        return Vec::new();
    }
    let entries: BTreeMap<u64, Role> = functions.iter().map(|(role, symbol)| (symbol.start, *role)).collect();
    let mut search = Search::new(image, &symbols);
    entries.iter().for_each(|(start, role)| search.follow(*start, *role != Role::Free));
    let entries = entries.into_iter().map(|(start, role)| (search.entry_of(start), role));
    let segments = Identity::of(image).map(|identity| identity.segments).unwrap_or_default();
    let point = |(address, role): (u64, Role)| {
        let segment = segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.file_size)?;
        Some(ProbePoint { file_offset: segment.file_offset.checked_add(address - segment.address)?, role })
    };
    let points: Option<Vec<_>> = entries.chain(search.exits.clone()).map(point).collect();
    points
        .filter(|points| points.len() <= MAX_POINTS && search.instructions_left > 0 && !search.exits.is_empty())
        .unwrap_or_default()
}

/// Follows the jumps of functions, and not their calls.
struct Search<'a> {
    image: &'a Image,
    symbols: &'a Symbols,
    stubs: Stubs,
    instructions_left: usize,
    jump_targets: BTreeSet<u64>,
    exits: BTreeSet<(u64, Role)>,
}

impl<'a> Search<'a> {
    fn new(image: &'a Image, symbols: &'a Symbols) -> Self {
        let (stubs, jump_targets, exits) = (Stubs::of(image, symbols), BTreeSet::new(), BTreeSet::new());
        Self { image, symbols, stubs, instructions_left: MAX_INSTRUCTIONS, jump_targets, exits }
    }

    fn follow(&mut self, start: u64, has_result: bool) {
        let (mut pending, mut seen) = (vec![start], BTreeSet::new());
        while let Some(address) = pending.pop().filter(|_| self.instructions_left > 0) {
            let decoded = seen.insert(address).then(|| instructions::decode(self.image, address));
            let Some(instruction) = decoded.flatten() else { continue };
            self.instructions_left -= 1;
            // What follows a call that never returns may be another function, or no code at all.
            if matches!(instruction.flow, Flow::Next | Flow::Branch(_))
                && !self.ends_function(address, instruction.next)
            {
                pending.push(instruction.next);
            }
            let exit = match instruction.flow {
                Flow::Return => Some(Role::Return),
                Flow::Jump(target) if self.is_filling(target) => Some(Role::ReturnByFilling),
                Flow::Jump(target) | Flow::Branch(target) => {
                    self.jump_targets.insert(target);
                    pending.extend(self.through_stub(target).filter(|target| !self.is_filling(*target)));
                    None
                }
                _ => None,
            };
            self.exits.extend(exit.filter(|_| has_result).map(|role| (address, role)));
        }
    }

    fn ends_function(&self, address: u64, next: u64) -> bool {
        let by_symbol = || self.symbols.covering(address).map(|symbol| symbol.start.saturating_add(symbol.size));
        let end = super::code::function_at(self.image, address).map(|function| function.end).or_else(by_symbol);
        end.is_some_and(|end| next >= end)
    }

    fn is_filling(&self, target: u64) -> bool {
        let symbol =
            self.stubs.covering(target).or_else(|| self.symbols.covering(target).filter(|it| it.start == target));
        symbol.is_some_and(|symbol| FILLING_FUNCTIONS.contains(&symbol.name.trim_end_matches("@plt")))
    }

    /// Where a jump to `target` leads in this file. A library calls its own functions through stubs too.
    fn through_stub(&self, target: u64) -> Option<u64> {
        let Some(stub) = self.stubs.covering(target) else { return Some(target) };
        let name = stub.name.trim_end_matches("@plt");
        self.symbols.iter().find(|symbol| symbol.name == name).map(|symbol| symbol.start)
    }

    /// A probe must not be where a loop comes back to.
    fn entry_of(&self, start: u64) -> u64 {
        let cheapest = instructions::cheapest_entry(self.image, start).max(start);
        if self.jump_targets.range(start..=cheapest).any(|target| *target != start) { start } else { cheapest }
    }
}
