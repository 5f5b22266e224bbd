//! `--list`: the source of functions, with the cost of each line.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use regex::Regex;

use crate::{
    binary::LocalFiles,
    profile::{Cost, Frame, Line, Profile, Scale, costs, printable, text},
};

/// How many lines are shown on each side of a line that has a cost.
const CONTEXT_LINES: u32 = 3;
const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// The listing of the functions that match `pattern`, the costliest first.
pub fn of(profile: &Profile, pattern: &Regex, folders: &[PathBuf]) -> Result<String> {
    let mut functions =
        costs(profile, |frame| outermost_first(frame).map(|line| (&line.function, &line.file)).collect());
    // An interpreter's function is displayed with its file.
    functions.retain(|((name, file), _)| {
        pattern.is_match(name) || pattern.as_str() == regex::escape(&format!("{name} ({file})"))
    });
    ensure!(!functions.is_empty(), "no function with samples matches `{pattern}`; without --list, all are shown");
    functions.sort_by_key(|(function, cost)| (Reverse(cost.total.unsigned_abs()), *function));

    let mut lines = BTreeMap::<_, BTreeMap<u32, Cost>>::new();
    let place = |frame| outermost_first(frame).map(|line| ((&line.function, &line.file), line.line)).collect();
    for ((function, number), cost) in costs(profile, place) {
        lines.entry(function).or_default().insert(number, cost);
    }

    let scale = Scale::of(profile);
    let mut out = String::new();
    for (function @ (name, file), Cost { own, total }) in functions {
        let place = if file.is_empty() { String::new() } else { format!(" in {file}") };
        writeln!(out, "{}", printable(&format!("{name}{place}")))?;
        writeln!(
            out,
            "{:>12} {:>12}  self and total, {} of all",
            scale.value(own),
            scale.value(total),
            scale.share(total)
        )?;
        write_lines(&mut out, &lines.remove(&function).unwrap_or_default(), file, folders, &scale)?;
        writeln!(out)?;
    }
    Ok(out)
}

fn outermost_first(frame: &Frame) -> impl Iterator<Item = &Line> {
    // An unnamed leaf needs an entry too, or its cost would count as its caller's self cost.
    static UNNAMED: std::sync::LazyLock<Line> = std::sync::LazyLock::new(|| Line::named(crate::profile::UNKNOWN));
    frame.lines.iter().rev().chain(frame.lines.is_empty().then(|| &*UNNAMED))
}

fn write_lines(
    out: &mut String,
    costs: &BTreeMap<u32, Cost>,
    file: &str,
    folders: &[PathBuf],
    scale: &Scale,
) -> Result<()> {
    let source = read_source(file, folders);
    let source: Vec<_> = source.iter().flat_map(|source| source.as_str().lines()).collect();
    let known = || costs.keys().copied().filter(|number| *number > 0);
    if known().next().is_none() {
        return Ok(writeln!(out, "  The profile has no line numbers for it; build it with -g.")?);
    }
    if source.is_empty() {
        writeln!(out, "  The source file was not found; give its folder with --source-path.")?;
    }
    let around = |number: u32| number.saturating_sub(CONTEXT_LINES).max(1)..=number.saturating_add(CONTEXT_LINES);
    let context = known().flat_map(around).filter(|number| *number as usize <= source.len());
    let mut previous = None;
    for number in context.chain(costs.keys().copied()).collect::<BTreeSet<_>>() {
        if previous.replace(number).is_some_and(|previous| previous + 1 < number) && !source.is_empty() {
            writeln!(out, "{:>32}", "…")?;
        }
        let Cost { own, total } = costs.get(&number).copied().unwrap_or_default();
        let [own, total] = [own, total].map(|value| if value == 0 { ".".into() } else { scale.value(value) });
        let code = number.checked_sub(1).map_or("(line unknown)", |index| source.get(index as usize).unwrap_or(&""));
        let row = format!("{own:>12} {total:>12} {number:>6}: {}", printable(&code.replace('\t', "    ")));
        writeln!(out, "{}", row.trim_end())?;
    }
    Ok(())
}

/// The program was built elsewhere, so each folder is tried with shorter and shorter suffixes of the file's path.
fn read_source(file: &str, folders: &[PathBuf]) -> Option<text::Lines> {
    let tails = || std::iter::successors(Some(file.trim_start_matches('/')), |tail| Some(tail.split_once('/')?.1));
    let in_folders = folders.iter().flat_map(|folder| tails().map(|tail| folder.join(tail)));
    in_folders.chain([Path::new(file).into()]).find_map(|path| {
        let mut bytes = Vec::new();
        LocalFiles::open_regular(&path).ok()?.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
        text::lines(&bytes).ok()
    })
}
