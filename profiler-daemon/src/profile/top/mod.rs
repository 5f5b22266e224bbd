//! The top tables: functions by their cost, the callers of some, or the values of a label.

mod blame;
mod callers;
mod functions;
mod growth;
mod order;

use std::{cmp::Reverse, io::Write, time::Duration};

use anyhow::Result;
use foldhash::HashMap;

pub use self::growth::{Growth, grown};
use self::{callers::Callee, functions::Functions};
use super::{Cost, Detail, Profile, Rows, Scale, Sort, Style, printable, remarks};

/// Stands for a label that a sample lacks.
pub const NO_VALUE: &str = "(none)";

pub fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> Result<()> {
    let scale = Scale::of(profile);
    let cells = |value: i64| format!("{:>12} {:>8}", scale.value(value), scale.share(value));
    let with_total = |(text, total): (String, i64)| format!("{}  {text}", cells(total));
    let total_column = format!("{:>12} {:>8}", "total", "total%");
    let mut write_table = |columns: String, rows: &mut dyn ExactSizeIterator<Item = String>| {
        writeln!(out, "{}\n{columns}", heading(profile, &scale))?;
        rows.take(style.max_rows.unwrap_or(usize::MAX)).try_for_each(|row| writeln!(out, "{row}"))?;
        if rows.len() > 0 {
            writeln!(out, "… and {} more; --limit 0 shows all", rows.len())?;
        }
        Ok(())
    };
    match &style.rows {
        Rows::Functions(sort) => {
            let functions = Functions::of(profile, style.detail);
            let line = |(row, Cost { own, total })| format!("{} {}  {}", cells(own), cells(total), functions.name(row));
            let mut rows = order::sorted(&functions, *sort, scale.is_difference).into_iter().map(line);
            write_table(format!("{:>12} {:>8} {total_column}  function", "self", "self%"), &mut rows)
        }
        Rows::Callers(pattern) => {
            let mut rows = Vec::new();
            for Callee { name, total, callers } in
                callers::of(&Functions::of(profile, style.detail), |it| pattern.is_match(it))
            {
                rows.push((name, total));
                rows.extend(callers.into_iter().map(|(caller, cost)| (format!("  <- {caller}"), cost)));
            }
            let mut rows = rows.into_iter().map(with_total);
            write_table(format!("{total_column}  function, and its callers"), &mut rows)
        }
        Rows::Label(name) => {
            let mut rows = by_label(profile, name).into_iter().map(with_total);
            write_table(format!("{total_column}  {}", printable(name)), &mut rows)
        }
    }
}

/// The rows of the table of functions.
pub fn functions(profile: &Profile, sort: Sort) -> Vec<(String, Cost)> {
    let functions = Functions::of(profile, Detail::default());
    order::sorted(&functions, Some(sort), false)
        .into_iter()
        .map(|(row, cost)| (functions.name(row).into(), cost))
        .collect()
}

/// Who calls the function of this name, each with the cost of its calls.
pub fn callers_of(profile: &Profile, name: &str) -> Vec<(String, i64)> {
    let callees = callers::of(&Functions::of(profile, Detail::default()), |it| it == name);
    callees.into_iter().flat_map(|callee| callee.callers).collect()
}

/// Each value of a label with its total, the largest first.
pub fn by_label(profile: &Profile, name: &str) -> Vec<(String, i64)> {
    let mut totals = HashMap::<&str, i64>::default();
    for sample in &profile.samples {
        let total = totals.entry(profile.label_of(sample, name).map_or(NO_VALUE, |value| value)).or_default();
        *total = total.saturating_add(sample.value(profile.default_value));
    }
    let mut rows: Vec<_> = totals.into_iter().filter(|(_, total)| *total != 0).collect();
    rows.sort_unstable_by_key(|(value, total)| (Reverse(total.unsigned_abs()), *value));
    rows.into_iter().map(|(value, total)| (printable(value), total)).collect()
}

/// It is one line whatever it has to say, since scripts count on the table's starting in the next.
fn heading(profile: &Profile, scale: &Scale) -> String {
    let name = printable(profile.value_types.get(profile.default_value).map_or("samples", |kind| &kind.name));
    let total = scale.value(scale.total);
    let heading = if scale.is_difference {
        let change = profile.total(profile.default_value);
        format!("Change in {name}: {} ({} of the base's {total})", scale.value(change), scale.share(change))
    } else {
        format!("Total {name}: {total}{}", extent(profile))
    };
    [heading].into_iter().chain(remarks::lowest_rate([profile])).collect::<Vec<_>>().join(". ")
}

fn extent(profile: &Profile) -> String {
    let mut text = String::new();
    let samples = profile.value_types.iter().position(|kind| kind.is("samples", "count"));
    if let Some(column) = samples.filter(|column| *column != profile.default_value) {
        text += &format!(" in {} samples", profile.total(column));
    }
    if profile.duration_nanos > 0 {
        text += &format!(" over {:.2?}", Duration::from_nanos(profile.recorded_nanos().unsigned_abs()));
    }
    text
}
