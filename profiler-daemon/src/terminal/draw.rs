//! Draws the screen. It fits 80 by 24, and uses no colour, so it reads on any background.

use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::{Style, Stylize},
    text::Line,
    widgets::{self, Table, TableState},
};

use super::{
    rows::{Level, Row, rate, unit},
    screen::Screen,
};
use crate::profile::{Frames, Sort, printable, remarks};

const NUMBER_WIDTH: u16 = 7;

/// `table` keeps the scroll position from one call to the next.
pub fn draw(screen: &Screen, source: &str, table: &mut TableState, frame: &mut Frame) {
    let line = Constraint::Length(1);
    let [heading, place, body, status, keys] =
        Layout::vertical([line, line, Constraint::Fill(1), line, line]).areas(frame.area());
    let total = screen.profile.iter().map(|it| {
        format!(
            ": {:.2} {} in the last {:.0}s",
            rate(it, it.total(it.default_value)),
            unit(it),
            it.duration_nanos as f64 / 1e9
        )
    });
    frame.render_widget(format!("profilerd top{} ({source})", String::from_iter(total)), heading);
    let (title, numbers, name, deeper): (String, &[&str], _, _) = match &screen.level {
        Level::Services => ("Services".into(), &["share"], "service", "functions"),
        Level::Functions { service } => (format!("Functions of {service}"), &["self", "total"], "function", "callers"),
        Level::Callers { service, function } => {
            (format!("In {service}, callers of {function}"), &["share"], "caller", "callers")
        }
    };
    frame.render_widget(title.bold(), place);

    let right = |text: String| Line::from(text).right_aligned();
    let columns = [screen.profile.as_ref().map_or("cores", unit)].into_iter().chain(numbers.iter().copied());
    let header = widgets::Row::new(columns.map(|it| right(it.into())).chain([name.into()])).underlined();
    let widths = std::iter::repeat_n(Constraint::Length(NUMBER_WIDTH), numbers.len() + 1).chain([Constraint::Fill(1)]);
    let name_width = usize::from(body.width).saturating_sub(2 + (numbers.len() + 1) * usize::from(NUMBER_WIDTH + 1));
    let row = |Row { name, rate, share, total_share }: &Row| {
        let shares = [*share].into_iter().chain(*total_share).map(|it| format!("{:.1}%", 100.0 * it));
        widgets::Row::new(
            [format!("{rate:.2}")].into_iter().chain(shares).map(right).chain([fitted(name, name_width).into()]),
        )
    };
    let rows = Table::new(screen.rows.iter().map(row), widths).header(header);
    table.select(Some(screen.selected));
    frame.render_stateful_widget(rows.row_highlight_style(Style::new().reversed()).highlight_symbol("> "), body, table);

    frame.render_widget(printable(&remark(screen)).bold(), status);
    let sort = if screen.sort == Sort::Own { "total" } else { "self" };
    let frames = if screen.frames == Frames::All { "user" } else { "all" };
    frame.render_widget(
        format!("Enter {deeper}  Esc back  s by {sort}  u {frames} frames  Space pause  q quit").dim(),
        keys,
    );
}

fn remark(screen: &Screen) -> String {
    match (&screen.problem, &screen.profile) {
        (Some(problem), _) => format!("Not updated: {problem}"),
        (_, None) => "Sampling…".into(),
        _ if screen.is_paused => "Paused; Space goes on.".into(),
        _ if screen.rows.is_empty() && matches!(screen.level, Level::Callers { .. }) => "No caller was sampled.".into(),
        (_, Some(profile)) if screen.rows.is_empty() => {
            profile.comments.last().cloned().unwrap_or("Nothing has run.".into())
        }
        (_, Some(profile)) => remarks::lowest_rate([profile]).unwrap_or_default(),
    }
}

/// A long name loses its middle, since both its function and its file may be at either end.
fn fitted(name: &str, width: usize) -> String {
    let (length, half) = (name.chars().count(), width.saturating_sub(1) / 2);
    if length <= width {
        return name.into();
    }
    name.chars().take(half).chain(['…']).chain(name.chars().skip(length - half)).collect()
}
