//! Reads folded stacks, including those that other tools wrote or editors saved.

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::{COMMENT, INLINED_MARK, JIT_MARK, KERNEL_MARK};
use crate::profile::{
    Builder, Frame, FrameId, FrameKind, Line, Profile, StackId, TRUNCATED, ValueType, printable, remarks, text::Lines,
};

/// Reads folded stacks as samples. Nothing tells a process's name from another tool's root function, so the first
/// entry of a line becomes a frame like the rest.
pub fn read(lines: &Lines) -> Result<Profile> {
    let rows = || lines.iter().filter(|(_, line)| !line.starts_with(COMMENT) && *line != "#");
    if let Some((number, _)) = rows().next()
        && rows().nth(1).is_some()
        && rows().all(|(_, line)| split_count(line).and_then(|(stack, _)| split_count(stack)).is_some())
    {
        bail!("line {number}: every line ends in two counts, as in a comparison; give the two profiles with --base");
    }

    let mut reader = Reader::default();
    let labels = reader.builder.labels(Vec::new());
    let mut rounding = Rounding::default();
    for (number, line) in rows() {
        let Some((stack, count)) = split_count(line) else {
            if line.starts_with('#') {
                continue;
            }
            let shown = printable(&line.chars().take(60).collect::<String>());
            bail!("line {number}: expected a stack and a count, as in `main;work 12`, but found `{shown}`");
        };
        let stack = reader.stack(stack);
        reader.builder.add(stack, labels, &[rounding.whole(count, number)]);
    }
    let header = Profile { value_types: vec![ValueType::new("samples", "count")], ..Profile::default() };
    let mut comments = Vec::from_iter(rounding.remark()?);
    let ours = lines.iter().filter_map(|(_, line)| line.strip_prefix(COMMENT)?.strip_suffix(" 0"));
    ours.filter(|it| remarks::lowered_hz(it).is_some()).for_each(|it| remarks::add(&mut comments, it, usize::MAX));
    Ok(reader.builder.finish(Profile { comments, ..header }))
}

#[derive(Clone, Copy)]
enum Number {
    Whole(i64),
    Fractional(f64),
}

fn split_count(line: &str) -> Option<(&str, Number)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    let count = match count.parse() {
        Ok(whole) => Number::Whole(whole),
        Err(_) => Number::Fractional(count.parse().ok().filter(|count: &f64| count.abs() < i64::MAX as f64)?),
    };
    Some((stack.trim_ascii_end(), count))
}

/// Rounds counts so that the total stays right. Each rounding error is carried to the next fractional count.
#[derive(Default)]
struct Rounding {
    carry: f64,
    first_line: Option<usize>,
    any_reaches_one: bool,
}

impl Rounding {
    fn whole(&mut self, count: Number, line: usize) -> i64 {
        let count = match count {
            Number::Fractional(count) if count.fract() != 0.0 => count,
            Number::Fractional(count) => return self.whole(Number::Whole(count as i64), line),
            Number::Whole(count) => {
                self.any_reaches_one |= count != 0;
                return count;
            }
        };
        self.first_line.get_or_insert(line);
        self.any_reaches_one |= count.abs() >= 1.0;
        let whole = (count + self.carry + 0.5).floor();
        self.carry += count - whole;
        whole as i64
    }

    fn remark(&self) -> Result<Option<String>> {
        match self.first_line {
            Some(line) if !self.any_reaches_one => {
                bail!("line {line}: every count is below 1, so rounding would ruin them; multiply them by 1000")
            }
            line => Ok(line.map(|line| format!("fractional counts were rounded, the first on line {line}"))),
        }
    }
}

#[derive(Default)]
struct Reader<'a> {
    builder: Builder,
    /// By the text of a function and of those inlined into it.
    frames: HashMap<&'a str, FrameId>,
}

impl<'a> Reader<'a> {
    fn stack(&mut self, text: &'a str) -> StackId {
        let mut frames = Vec::new();
        let mut rest = text;
        for start in text.rmatch_indices(';').map(|(at, _)| at + 1).chain([0]) {
            let (outer, frame) = rest.split_at(start);
            if start == 0 || !frame.split(';').next().is_some_and(|entry| entry.ends_with(INLINED_MARK)) {
                if !frame.is_empty() {
                    frames.push(*self.frames.entry(frame).or_insert_with(|| self.builder.frame(parse_frame(frame))));
                }
                rest = outer.strip_suffix(';').unwrap_or(outer);
            }
        }
        self.builder.stack(&frames)
    }
}

fn parse_frame(text: &str) -> Frame {
    let (outer, inlined) = text.split_once(';').unwrap_or((text, ""));
    let (kind, name) = match (outer.strip_suffix(KERNEL_MARK), outer.strip_suffix(JIT_MARK)) {
        (Some(name), _) => (FrameKind::Kernel, name),
        (_, Some(name)) => (FrameKind::Jit, name),
        _ if outer == TRUNCATED => (FrameKind::Marker, outer),
        _ => (FrameKind::Native, outer),
    };
    let names = inlined.rsplit(';').filter_map(|entry| entry.strip_suffix(INLINED_MARK)).chain([name]);
    Frame { kind, lines: names.map(Line::named).collect(), ..Frame::default() }
}
