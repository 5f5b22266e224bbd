//! LLVM's sample profile as text, for `clang -fprofile-sample-use` and rustc.
//!
//! The format expects how often each line ran, which takes a CPU's record of branches. Samples of time stand in for
//! that. A call runs far more often than it is sampled, so it also gets the samples of the function that it calls.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Context, Result, ensure};

use super::{Frame, Line, Mapping, Profile, base_name, builds::without_suffix, printable};

/// The writer recurses once for each inlined call.
const MAX_INLINE_DEPTH: usize = 256;
const MAX_LISTED: usize = 8;

/// A line's distance from its function's start line, and its discriminator.
type Place = (u32, u32);

#[derive(Default)]
struct Function<'a> {
    lines: BTreeMap<Place, Counts<'a>>,
    inlined: BTreeMap<(Place, &'a str), Self>,
    /// How often it was called, as far as that is known.
    head: i64,
}

#[derive(Default)]
struct Counts<'a> {
    samples: i64,
    by_callee: BTreeMap<&'a str, i64>,
}

/// `binary` is a name, a path or a build ID.
pub fn write(profile: &Profile, binary: Option<&str>, out: &mut dyn Write) -> Result<()> {
    let chosen = choose(profile, binary)?;
    let is_wanted =
        |frame: &Frame| profile.mapping_of(frame).is_some_and(|it| identity(it) == chosen) && is_usable(frame);
    let wanted: Vec<_> = profile.frames.iter().map(|frame| Some(frame).filter(|it| is_wanted(it))).collect();
    let (mut functions, column) = (BTreeMap::<&str, Function>::new(), profile.count().column);
    for sample in profile.samples.iter().filter(|sample| sample.value(column) > 0) {
        let (samples, mut leaf) = (sample.value(column), None);
        for (depth, frame) in profile.along_stack(sample, &wanted).enumerate() {
            let Some((name, counts)) = frame.and_then(|frame| counts_at(&mut functions, frame)) else { continue };
            match (depth, leaf) {
                (0, _) => (counts.samples, leaf) = (counts.samples.saturating_add(samples), Some(name)),
                (1, Some(callee)) => {
                    add(&mut counts.samples, samples);
                    add(counts.by_callee.entry(callee).or_default(), samples);
                    add(&mut functions.entry(callee).or_default().head, samples);
                }
                // LLVM takes a line without samples for one that never runs.
                _ => counts.samples = counts.samples.max(1),
            }
        }
    }
    let (path, build_id) = chosen;
    writeln!(out, "# {}", printable(&format!("{path} {build_id}")).trim_end())?;
    for (name, function) in &functions {
        writeln!(out, "{name}:{}:{}", function.total(), function.head)?;
        function.write_body(1, out)?;
    }
    Ok(())
}

fn add(sum: &mut i64, samples: i64) {
    *sum = sum.saturating_add(samples);
}

fn identity(mapping: &Mapping) -> (&str, &str) {
    (&mapping.path, &mapping.build_id)
}

/// The path and build ID of the binary. Of several builds it is the one with most samples.
fn choose<'a>(profile: &'a Profile, binary: Option<&str>) -> Result<(&'a str, &'a str)> {
    let mut weights = BTreeMap::<_, f64>::new();
    for (frame, weight) in profile.frames.iter().zip(profile.frame_weights()).filter(|(frame, _)| is_usable(frame)) {
        profile.mapping_of(frame).into_iter().for_each(|it| *weights.entry(identity(it)).or_default() += weight);
    }
    ensure!(!profile.samples.is_empty(), "llvm-sample has nothing to write: the profile has no samples");
    let main = profile.mappings.get(profile.main_mapping()).map(|mapping| &*mapping.path);
    let name = binary.or(main).context("llvm-sample needs a profile that names its binaries")?;
    let is_named =
        |(path, build_id): (&str, &str)| [path, base_name(path)].contains(&name) || build_id.eq_ignore_ascii_case(name);
    let best = weights.iter().filter(|(it, _)| is_named(**it)).max_by(|a, b| a.1.total_cmp(b.1));
    best.map(|(it, _)| *it).with_context(|| {
        let cause = match profile.mappings.iter().map(identity).any(is_named) {
            true => "has no source lines; build it with -g, or with -gline-tables-only -fdebug-info-for-profiling",
            false => "has no samples; check the name and the range",
        };
        let others = Vec::from_iter(weights.keys().take(MAX_LISTED).map(|(path, _)| base_name(path))).join(", ");
        let choice = if others.is_empty() { others } else { format!(", or choose another binary: {others}") };
        printable(&format!("{name} {cause}{choice}"))
    })
}

fn is_usable(frame: &Frame) -> bool {
    let is_symbol = |name: &str| {
        name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
            && name.bytes().all(|it| it.is_ascii_graphic())
    };
    (1..=MAX_INLINE_DEPTH).contains(&frame.lines.len())
        && frame.lines.iter().all(|line| line.line != 0 && line.start_line != 0 && is_symbol(&line.system_name))
}

/// The name of the frame's function, and the counts of its innermost line.
fn counts_at<'a, 'f>(
    functions: &'f mut BTreeMap<&'a str, Function<'a>>,
    frame: &'a Frame,
) -> Option<(&'a str, &'f mut Counts<'a>)> {
    let name_of = |line: &'a Line| without_suffix(&line.system_name);
    let (mut caller, inlined) = frame.lines.split_last()?;
    let name = name_of(caller);
    let mut function = functions.entry(name).or_default();
    for line in inlined.iter().rev() {
        function = function.inlined.entry((place_of(caller), name_of(line))).or_default();
        caller = line;
    }
    Some((name, function.lines.entry(place_of(caller)).or_default()))
}

/// LLVM packs three numbers into a discriminator, and a profile has only the first. That is 0 if the lowest bit is set.
/// Otherwise its low five bits follow, then a bit that says whether seven more do.
fn place_of(line: &Line) -> Place {
    let packed = line.discriminator;
    let high_bits = if packed & 0x40 == 0 { 0 } else { packed >> 7 & 0x7f };
    let base = if packed & 1 == 1 { 0 } else { high_bits << 5 | packed >> 1 & 0x1f };
    (line.line.wrapping_sub(line.start_line) & 0xffff, base)
}

impl Function<'_> {
    fn total(&self) -> i64 {
        let own = self.lines.values().map(|counts| counts.samples);
        own.chain(self.inlined.values().map(Self::total)).fold(0, i64::saturating_add)
    }

    fn write_body(&self, depth: usize, out: &mut dyn Write) -> Result<()> {
        let start = |(offset, discriminator): Place| match discriminator {
            0 => format!("{:depth$}{offset}:", ""),
            _ => format!("{:depth$}{offset}.{discriminator}:", ""),
        };
        for (place, Counts { samples, by_callee }) in &self.lines {
            write!(out, "{} {samples}", start(*place))?;
            by_callee.iter().try_for_each(|(callee, samples)| write!(out, " {callee}:{samples}"))?;
            writeln!(out)?;
        }
        for ((place, name), function) in &self.inlined {
            writeln!(out, "{} {name}:{}", start(*place), function.total())?;
            function.write_body(depth + 1, out)?;
        }
        Ok(())
    }
}
