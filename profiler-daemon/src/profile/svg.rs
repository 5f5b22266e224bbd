//! Flame graphs in SVG, drawn by inferno.

use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::{self, Options, Palette, color::MultiPalette};

use super::{Profile, Style, folded::Stacks, remarks};

/// inferno refuses to draw nothing, but a profile of an idle process is no error.
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="60">
<text x="50%" y="34" text-anchor="middle" font-family="monospace">No samples</text>
</svg>"#;

pub fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> Result<()> {
    let stacks = Stacks::of([profile], style.detail);
    let total = drawable_total(stacks.counts(0))?;
    let lines = stacks.iter().map(|(stack, [count])| line(&stack, &count.to_string()));
    draw(lines.collect(), total, options(profile, style), out)
}

/// The shape is that of `new`. A frame is red where its own cost grew, and blue where it shrank.
pub fn write_diff(base: &Profile, new: &Profile, style: &Style, out: &mut dyn Write) -> Result<()> {
    let stacks = Stacks::of([base, new], style.detail);
    drawable_total(stacks.counts(0))?;
    let total = drawable_total(stacks.counts(1))?;
    let lines = stacks.iter().map(|(stack, [base, new])| line(&stack, &format!("{base} {new}")));
    let mut options = options(new, style);
    let key = String::from("red: more than in the base; blue: less");
    options.subtitle = Some([key].into_iter().chain(remarks::lowest_rate([base, new])).collect::<Vec<_>>().join(". "));
    draw(lines.collect(), total, options, out)
}

/// Allocates no spare capacity, because inferno needs all lines in memory at once.
fn line(stack: &str, counts: &str) -> String {
    [&drawable(stack), counts].join(" ")
}

fn options(profile: &Profile, style: &Style) -> Options<'static> {
    let mut options = Options::default();
    if !style.title.is_empty() {
        options.title = super::printable(&style.title);
    }
    options.subtitle = remarks::lowest_rate([profile]);
    options.count_name = super::printable(profile.count().unit);
    // This palette colours by the marks of kernel, inlined and JIT frames.
    options.colors = Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    options
}

fn draw(lines: Vec<String>, total: i64, mut options: Options, out: &mut dyn Write) -> Result<()> {
    if total == 0 {
        return Ok(writeln!(out, "{EMPTY}")?);
    }
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}

fn drawable_total(mut counts: impl Iterator<Item = i64>) -> Result<i64> {
    let total = counts.try_fold(0i64, |total, count| total.checked_add(count).filter(|_| count >= 0));
    ensure!(total.is_some(), "a flame graph cannot show negative or overflowing counts; to compare, use --base");
    Ok(total.unwrap_or_default())
}

/// inferno would take the number in a leaf like `worker 3` for a count, and XML forbids two characters.
fn drawable(stack: &str) -> String {
    let stack = stack.trim_ascii().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    match stack.rsplit_once(' ') {
        Some((start, end)) if end.chars().all(|c| c.is_ascii_digit() || c == '.') => format!("{start}\u{a0}{end}"),
        _ => stack,
    }
}
