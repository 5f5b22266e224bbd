//! A profile's comments: how they merge, and the one that every format shows.

use super::Profile;

const LOWERED_RATE: &str = "The sampling rate was lowered to ";

/// The comment on a profile that was sampled less often than was asked for, at least in part.
pub fn lowered_rate(lowest_hz: u32, wanted_hz: u32) -> String {
    format!("{LOWERED_RATE}{lowest_hz} Hz from {wanted_hz} Hz, so there are fewer samples, each for a longer time.")
}

/// The rate in a comment that [`lowered_rate`] wrote.
pub fn lowered_hz(comment: &str) -> Option<u32> {
    comment.strip_prefix(LOWERED_RATE)?.split_once(" Hz")?.0.parse().ok()
}

/// Adds `comment` unless it is there already, or `comments` has `most`. Of several lowered rates the lowest stays.
pub fn add(comments: &mut Vec<String>, comment: &str, most: usize) {
    let hertz = lowered_hz(comment);
    if let Some(earlier) = comments.iter_mut().find(|earlier| hertz.is_some() && lowered_hz(earlier).is_some()) {
        if hertz < lowered_hz(earlier) {
            comment.clone_into(earlier);
        }
    } else if (hertz.is_some() || comments.len() < most) && !comments.iter().any(|earlier| earlier == comment) {
        comments.push(comment.into());
    }
}

/// The comment with the lowest rate among `profiles`. Formats that show no other comment show this one.
pub fn lowest_rate<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Option<String> {
    let comments = profiles.into_iter().flat_map(|profile| &profile.comments);
    let (_, lowest) = comments.filter_map(|comment| Some((lowered_hz(comment)?, comment))).min()?;
    Some(super::printable(lowest))
}
