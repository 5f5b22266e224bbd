//! Turns times as people type them into those that the API takes.

use jiff::{Timestamp, ToSpan, ZonedDateTime, civil, fmt::strtime, tz::TimeZone};

use super::error::UsageError;
use crate::{quantity, query::time::moment};

const DATE_FORMATS: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const CLOCK_FORMATS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I%P", "%I:%M%P"];

enum Typed {
    /// As the API takes it.
    Ready(String),
    Moment(Timestamp),
    /// Its day follows from the other end of the range.
    Clock(civil::Time),
}

/// The two ends of a range, each with the flag that gave it. A time of day alone is the latest that has passed, or as
/// the end of a range, the first after its start.
pub fn range(
    from: (&str, Option<&str>),
    to: (&str, Option<&str>),
    now: &ZonedDateTime,
) -> Result<[Option<String>; 2], UsageError> {
    let read = |(flag, text): (&str, Option<&str>)| {
        let advice = "write 15m, 2h ago, 03:12, yesterday 14:00, 2026-01-31 03:12, RFC 3339 or Unix seconds";
        let refuse = |text| UsageError(format!("{flag}: {text:?} is not a time; {advice}"));
        text.map(|text| parse(text, now).ok_or_else(|| refuse(text))).transpose()
    };
    let on_day = |day: &ZonedDateTime, clock, days: i64| {
        day.date().saturating_add(days.days()).to_datetime(clock).to_zoned_datetime(day.time_zone().clone()).ok()
    };
    let latest = |clock| {
        on_day(now, clock, 0).filter(|it| it <= now).or_else(|| on_day(now, clock, -1)).map(|it| it.timestamp())
    };
    let (from, to) = (read(from)?, read(to)?);
    let start = match &from {
        Some(Typed::Clock(clock)) => latest(*clock),
        Some(Typed::Moment(moment)) => Some(*moment),
        _ => None,
    };
    let end_at = |clock| match start.map(|start| start.to_zoned_datetime(now.time_zone().clone())) {
        Some(start) => on_day(&start, clock, 0)
            .filter(|it| *it >= start)
            .or_else(|| on_day(&start, clock, 1))
            .map(|it| it.timestamp()),
        None => latest(clock),
    };
    let for_api = |typed: Option<Typed>, of_clock: &dyn Fn(civil::Time) -> Option<Timestamp>| match typed? {
        Typed::Ready(text) => Some(text),
        Typed::Moment(moment) => Some(moment.to_string()),
        Typed::Clock(clock) => Some(of_clock(clock)?.to_string()),
    };
    Ok([for_api(from, &latest), for_api(to, &end_at)])
}

fn parse(text: &str, now: &ZonedDateTime) -> Option<Typed> {
    let lower = text.trim().to_ascii_lowercase();
    let text = lower.strip_prefix('@').unwrap_or(&lower);
    if moment(text, 0).is_ok() {
        // A small number is more likely minutes or a year than a moment in 1970.
        let is_too_short = text.parse::<f64>().is_ok_and(|seconds| seconds != 0.0 && seconds < 1e8);
        return (!is_too_short).then(|| Typed::Ready(text.into()));
    }
    let length = text.trim_start_matches("now").trim_start_matches([' ', '-']).trim_end_matches("ago").replace(' ', "");
    if let Some(length) = quantity::duration(&length).ok().filter(|_| length.ends_with(char::is_alphabetic)) {
        return Some(Typed::Ready(format!("now-{}ms", length.as_millis())));
    }
    let (text, zone) =
        text.strip_suffix("utc").map_or((text, now.time_zone().clone()), |rest| (rest.trim_end(), TimeZone::UTC));
    let is_separator = |it: char| it == ' ' || it == 't' && text.starts_with(|first: char| first.is_ascii_digit());
    let (day, time) = text.split_once(is_separator).unwrap_or((text, "0:00"));
    let today = now.with_time_zone(zone.clone()).date();
    let date = match day {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        _ => DATE_FORMATS
            .iter()
            .find_map(|format| civil::Date::strptime(format, day).ok())
            .filter(|it| it.year() >= 1970),
    };
    match date {
        Some(date) => Some(Typed::Moment(date.to_datetime(clock(time)?).to_zoned_datetime(zone).ok()?.timestamp())),
        None => Some(Typed::Clock(
            today
                .to_datetime(clock(text)?)
                .to_zoned_datetime(zone)
                .ok()?
                .with_time_zone(now.time_zone().clone())
                .time(),
        )),
    }
}

fn clock(text: &str) -> Option<civil::Time> {
    let text = text.replace(' ', "");
    CLOCK_FORMATS.iter().find_map(|format| strtime::parse(format, &text).and_then(|it| it.to_time()).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(from: &str, to: Option<&str>) -> Result<String, UsageError> {
        let now = "2026-01-31T00:04:00+01:00[+01:00]".parse().unwrap();
        Ok(range(("--from", Some(from)), ("--to", to), &now)?.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (texts, expected) in [
            (&["15m", "-15m", "15 min ago", "15 Minutes Ago", "now - 15m"][..], "now-900000ms"),
            (&["now-15m", " NOW-15m "], "now-15m"),
            (&["1769814000", "@1769814000"], "1769814000"),
            (
                &["00:02", "0:02:00", "12:02 AM", "today 00:02", "2026-01-31 00:02", "2026/1/31T00:02"],
                "2026-01-30T23:02:00Z",
            ),
            (&["14:00", "2pm", "Yesterday 14:00", "2026-01-30 13:00 UTC", "13:00 utc"], "2026-01-30T13:00:00Z"),
            (&["today", "2026-01-31"], "2026-01-30T23:00:00Z"),
        ] {
            texts.iter().for_each(|text| assert_eq!(read(text, None).unwrap(), expected, "{text}"));
        }
        for text in ["01/02/2026", "26-01-31", "15", "tomorrow", "25:00", "", "1769814000000"] {
            assert!(read(text, None).unwrap_err().0.starts_with("--from: "), "{text}");
        }
    }

    #[test]
    fn a_time_of_day_ends_a_range_after_its_start() {
        assert_eq!(read("00:02", Some("00:30")).unwrap(), "2026-01-30T23:02:00Z 2026-01-30T23:30:00Z");
        assert_eq!(read("2026-01-20 23:00", Some("1am")).unwrap(), "2026-01-20T22:00:00Z 2026-01-21T00:00:00Z");
    }
}
