//! Why an answer from the history lacks samples.

use super::{Error, RangeQuery};
use crate::{
    history::History,
    profile::{Profile, ProfileType, Selector},
};

pub fn type_is_off(profile_type: ProfileType) -> String {
    format!("{} profiling is off; start the daemon with {}", profile_type.title, profile_type.flag)
}

/// The comments for `profile`, which answers `query`.
pub fn of_missing_samples(
    history: &History,
    query: &RangeQuery,
    profile: &Profile,
    is_type_off: bool,
) -> Result<Vec<String>, Error> {
    let mut causes = Vec::new();
    let has_rounds = profile.duration_nanos > 0;
    if is_type_off && !has_rounds {
        causes.push(type_is_off(query.profile_type) + ".");
    }
    if profile.start_nanos.saturating_add(profile.duration_nanos) < query.time.end {
        causes.extend(history.write_error().map(|cause| format!("New rounds are not being stored: {cause}.")));
    }
    if has_rounds && profile.samples.is_empty() && !query.selector.is_empty() {
        let everything = RangeQuery { selector: Selector::default(), ..query.clone() };
        let listed = history.read(|snapshot| snapshot.labels(&everything))?;
        let values = listed.labels.into_iter().map(|(name, values)| (name, values.into_iter().collect()));
        causes.extend(query.selector.why_nothing_matches(&values.collect()));
    }
    Ok(causes)
}
