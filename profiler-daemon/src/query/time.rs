//! Times and ranges as users write them. All results are nanoseconds since the Unix epoch.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;

use super::Error;
use crate::{history::SECOND, profile::Profile, quantity};

/// The length of a range whose start is not given.
pub const DEFAULT_RANGE_NANOS: i64 = 3600 * SECOND;

pub fn now_nanos() -> i64 {
    clamp(Timestamp::now().as_nanosecond())
}

pub fn moment(text: &str, now_nanos: i64) -> Result<i64, String> {
    parse(text.trim(), now_nanos)
        .ok_or_else(|| format!("{text:?} is not a time; use 2026-01-31T03:12:00Z, Unix seconds, now or now-15m"))
}

/// `to` defaults to now, and `from` to `default_nanos` before `to`.
pub fn range(from: Option<i64>, to: Option<i64>, now_nanos: i64, default_nanos: i64) -> Result<Range<i64>, Error> {
    let to = to.unwrap_or(now_nanos);
    checked("from", from.unwrap_or(to.saturating_sub(default_nanos))..to)
}

/// Refuses a range that runs backward, and widens an empty one so that it holds its moment.
pub(super) fn checked(parameter: &'static str, range: Range<i64>) -> Result<Range<i64>, Error> {
    if range.start > range.end {
        return Err(Error::invalid(parameter, format!("it is later than the range's end, {}", rfc3339(range.end))));
    }
    Ok(range.start..range.end.max(range.start.saturating_add(1)))
}

/// The start and the end of a profile, in RFC 3339.
pub fn ends(profile: &Profile) -> [String; 2] {
    [profile.start_nanos, profile.start_nanos.saturating_add(profile.duration_nanos)].map(rfc3339)
}

fn rfc3339(nanos: i64) -> String {
    format!("{:.3}", Timestamp::from_nanosecond(nanos.into()).unwrap_or_default())
}

/// Limits a time to the years 1970 to 2255, so that adding to it does not overflow.
fn clamp(nanos: i128) -> i64 {
    nanos.clamp(0, 9_000_000_000 * i128::from(SECOND)) as i64
}

fn parse(text: &str, now_nanos: i64) -> Option<i64> {
    let length = |text: &str| match text.trim_end_matches(['s', 'm', 'h', 'd']) {
        "0" => Some(Duration::ZERO),
        _ => quantity::duration(text).ok(),
    };
    let nanos = |text: &str| i128::try_from(length(text)?.as_nanos()).ok();
    // A `+` that was not percent-encoded arrives as a space.
    let moment = if let Some(offset) = text.strip_prefix("now") {
        let offset = match offset.split_at_checked(1) {
            None if offset.is_empty() => 0,
            Some(("-", length)) => -nanos(length)?,
            Some(("+" | " ", length)) => nanos(length)?,
            _ => return None,
        };
        i128::from(now_nanos) + offset
    } else if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        // Twelve digits and more are milliseconds, which would silently name an empty range.
        let seconds = seconds.parse::<i128>().ok().filter(|seconds| *seconds < 100_000_000_000)?;
        seconds * i128::from(SECOND) + format!("{fraction:0<9.9}").parse::<i128>().ok()?
    } else {
        let with_plus = || text.rsplit_once(' ').and_then(|(time, offset)| format!("{time}+{offset}").parse().ok());
        text.parse::<Timestamp>().ok().or_else(with_plus)?.as_nanosecond()
    };
    Some(clamp(moment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_every_documented_form() {
        // `date -u -d 2026-01-31T03:12:00Z +%s`
        let moment = 1_769_829_120 * SECOND;
        for (text, expected) in [
            ("now", moment),
            ("now-0s", moment),
            ("now-15m", moment - 900 * SECOND),
            ("now-1h30m", moment - 5400 * SECOND),
            ("now 1d", moment + 86_400 * SECOND),
            ("now-100y", 0),
            ("1769829120", moment),
            ("1769829120.25", moment + SECOND / 4),
            ("1769829120.0000000019", moment + 1),
            ("2026-01-31T03:12:00Z", moment),
            ("2026-01-31T04:12:00+01:00", moment),
            ("2026-01-31T04:12:00 01:00", moment),
            ("2026-01-30t22:12:00.5-05:00", moment + SECOND / 2),
        ] {
            assert_eq!(parse(text, moment), Some(expected), "{text}");
        }
        for text in
            ["yesterday", "now-", "nowé", "now-1x", "-5", "1.2.3", "1769829120000", "2026-01-31T03:12:00", "nan"]
        {
            assert_eq!(parse(text, moment), None, "{text}");
        }
    }
}
