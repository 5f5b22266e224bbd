//! Code without symbols is known by its address, which a new build changes. Nothing then says which function became
//! which, so all such code of that binary is compared as one.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::lines::SURELY_SEEN_SAMPLES;
use crate::profile::{Frame, FrameKind, Line, Profile, base_name};

/// A range may reach a little across the release, so the sides count as one build if this much of them is.
const SAME_BUILD_SHARE: f64 = 0.8;
/// Folded stacks name no build. There, a binary counts as rebuilt if each side has this much at addresses that the
/// other lacks, counting only those that chance would not miss.
const MOVED_SHARE: f64 = 0.2;

/// What one side has of a binary, weighed by samples.
#[derive(Default)]
struct Code {
    /// By build ID, or by size for a binary that has none.
    builds: HashMap<String, f64>,
    unnamed: HashMap<u64, f64>,
    named: HashSet<String>,
    named_weight: f64,
}

/// Returns a comment for each such binary.
pub fn merge_in_rebuilt_binaries(sides: [&mut Profile; 2]) -> Vec<String> {
    let mut binaries = BTreeMap::<String, [Code; 2]>::new();
    for (side, profile) in sides.iter().enumerate() {
        for (frame, weight) in profile.frames.iter().zip(profile.frame_weights()) {
            let Some((binary, address)) = place_of(profile, frame) else { continue };
            let code = &mut binaries.entry(binary.into()).or_default()[side];
            if let Some(mapping) = profile.mapping_of(frame) {
                let size = || mapping.limit.wrapping_sub(mapping.start).to_string();
                *code
                    .builds
                    .entry(if mapping.build_id.is_empty() { size() } else { mapping.build_id.to_string() })
                    .or_default() += weight;
            }
            match address {
                Some(address) => *code.unnamed.entry(address).or_default() += weight,
                None => code.named_weight += weight,
            }
            code.named.extend(frame.lines.last().filter(|_| address.is_none()).map(|line| line.function.to_string()));
        }
    }
    binaries.retain(|_, [base, new]| base.unnamed.len() + new.unnamed.len() > 0 && was_rebuilt(base, new));
    for (side, profile) in sides.into_iter().enumerate().filter(|_| !binaries.is_empty()) {
        merge(profile, |binary| binaries.get(binary).map(|code| &code[1 - side]));
    }
    let comment = |(binary, [base, new]): (&String, &[Code; 2])| {
        let verb = if base.builds.is_empty() || new.builds.is_empty() { "seems to have been" } else { "was" };
        format!(
            "{binary} {verb} rebuilt, so its functions without symbols cannot be matched, and count as {}.",
            merged_name(binary)
        )
    };
    binaries.iter().map(comment).collect()
}

fn merged_name(binary: &str) -> String {
    format!("{binary}+[unmatched]")
}

/// The frame's binary, without a library's version, and its function's address if it has no name.
fn place_of<'a>(profile: &'a Profile, frame: &'a Frame) -> Option<(&'a str, Option<u64>)> {
    let (binary, address) = match (profile.mapping_of(frame), &frame.lines[..]) {
        _ if frame.kind != FrameKind::Native => return None,
        (Some(mapping), []) => (base_name(&mapping.path), Some(frame.function_start.unwrap_or(frame.address))),
        (Some(mapping), _) => (base_name(&mapping.path), None),
        (None, lines) => {
            let (binary, digits) = lines.first()?.function.rsplit_once("+0x")?;
            (binary, Some(u64::from_str_radix(digits, 16).ok()?))
        }
    };
    Some((binary.find(".so.").map_or(binary, |at| &binary[..at + 3]), address)).filter(|_| !binary.is_empty())
}

fn was_rebuilt(base: &Code, new: &Code) -> bool {
    if base.builds.is_empty() || new.builds.is_empty() {
        let has_moved = |own: &Code, other: &Code| {
            let lacking = own
                .unnamed
                .iter()
                .filter(|(at, weight)| **weight >= SURELY_SEEN_SAMPLES && !other.unnamed.contains_key(at));
            lacking.map(|(_, weight)| weight).sum::<f64>() > MOVED_SHARE * own.unnamed_weight()
        };
        return has_moved(base, new) && has_moved(new, base);
    }
    let share = |code: &Code, build| code.builds.get(build).unwrap_or(&0.0) / code.builds.values().sum::<f64>();
    base.builds.keys().map(|build| share(base, build).min(share(new, build))).sum::<f64>() < SAME_BUILD_SHARE
}

impl Code {
    fn unnamed_weight(&self) -> f64 {
        self.unnamed.values().sum()
    }
}

/// `on_other_side` knows the binaries that were rebuilt.
fn merge<'a>(profile: &mut Profile, on_other_side: impl Fn(&str) -> Option<&'a Code>) {
    let name_if_merged = |frame: &Frame| {
        let (binary, address) = place_of(profile, frame)?;
        let other = on_other_side(binary)?;
        // If only one build is stripped, the names of the other have no match either.
        let is_stripped = other.unnamed_weight() > other.named_weight;
        let lacks_name = || frame.lines.last().is_some_and(|line| !other.named.contains(&*line.function));
        (address.is_some() || is_stripped && lacks_name()).then(|| merged_name(binary))
    };
    let names: Vec<_> = profile.frames.iter().map(name_if_merged).collect();
    for (frame, name) in profile.frames.iter_mut().zip(&names) {
        if let Some(name) = name {
            *frame = Frame { mapping: frame.mapping, lines: vec![Line::named(name)], ..Frame::default() };
        }
    }
    // The two builds may have inlined differently.
    let name_of = |id: &u32| names.get(*id as usize).and_then(Option::as_ref);
    for stack in &mut profile.stacks {
        let mut frames = stack.to_vec();
        frames.dedup_by(|a, b| name_of(a).is_some() && name_of(a) == name_of(b));
        *stack = frames.into();
    }
    *profile = profile.with_samples(&profile.samples);
}
