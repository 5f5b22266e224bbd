//! Which labels a backend gets. Pyroscope stores a series for each set of labels, and by default refuses more than
//! 5,000 that are active.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use super::parts;
use crate::profile::{Labels, Profile, TRACE_LABELS, Text, label};

/// These labels get new values all the time.
pub const ID_LABELS: [&str; 2] = ["pid", "thread"];
/// A program chooses these, so a build or a test suite can make any number of them.
pub const NAME_LABELS: [&str; 2] = ["comm", "exe"];

const MAX_NAMES_PER_SERVICE: usize = 32;
const MAX_NAMES: usize = 512;
/// How long Pyroscope counts a series as active after its last profile.
const ACTIVE_NANOS: u64 = 600_000_000_000;
const OTHER: &str = "__other__";

pub struct LabelFilter {
    dropped: Vec<String>,
    /// The start of the last round in which each was sent.
    active: Mutex<BTreeMap<ProcessName, i64>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ProcessName {
    service: Option<Text>,
    values: [Option<Text>; NAME_LABELS.len()],
}

impl ProcessName {
    fn of(labels: &Labels) -> Self {
        Self {
            service: label(labels, "service").cloned(),
            values: NAME_LABELS.map(|name| label(labels, name).cloned()),
        }
    }
}

impl LabelFilter {
    pub fn new(dropped: Vec<String>) -> Self {
        Self { dropped, active: Mutex::default() }
    }

    pub fn drops(&self, label: &str) -> bool {
        label != "service" && self.dropped.iter().any(|dropped| dropped == label)
    }

    /// Drops and limits labels, and merges the samples that then no longer differ.
    pub fn apply(&self, mut profile: Profile) -> Profile {
        // A user who keeps `pid` or `thread` has a backend that accepts any number of values.
        let makes_series = ID_LABELS.iter().all(|name| self.drops(name));
        let of_requests = profile.request_labels.clone();
        let is_unbounded = |name: &str| of_requests.contains(name) && !TRACE_LABELS.contains(&name);
        parts::remove_labels(&mut profile, |name| self.drops(name) || makes_series && is_unbounded(name));
        if makes_series {
            // IDs that make no link would be sent as labels.
            for labels in profile.label_sets.iter_mut().filter(|labels| parts::link(labels).is_none()) {
                labels.retain(|(name, _)| !of_requests.contains(name));
            }
            self.limit_names(&mut profile);
        }
        profile.with_samples(&profile.samples)
    }

    /// Active names stay, and the busiest new ones fill the places that are left. The rest become [`OTHER`].
    fn limit_names(&self, profile: &mut Profile) {
        let mut active = self.active.lock().unwrap_or_else(PoisonError::into_inner);
        active.retain(|_, sent_nanos| sent_nanos.abs_diff(profile.start_nanos) <= ACTIVE_NANOS);
        let mut names = Vec::from_iter(parts::group(profile, ProcessName::of));
        names.sort_by_cached_key(|(_, samples)| Reverse(samples.iter().map(|sample| sample.value(0)).sum::<i64>()));
        for (name, _) in names {
            let of_service = active.keys().filter(|other| other.service == name.service);
            if active.contains_key(&name) || active.len() < MAX_NAMES && of_service.count() < MAX_NAMES_PER_SERVICE {
                active.insert(name, profile.start_nanos);
            }
        }
        for labels in profile.label_sets.iter_mut().filter(|labels| !active.contains_key(&ProcessName::of(labels))) {
            for (_, value) in labels.iter_mut().filter(|(name, _)| NAME_LABELS.contains(&&**name)) {
                *value = OTHER.into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::profile::tests::cpu_profile;

    /// The values of `comm` that are sent for processes of the given labels, of which the later are the busier.
    fn sent(filter: &LabelFilter, minute: i64, processes: impl Iterator<Item = String>) -> BTreeSet<String> {
        let processes: Vec<_> = processes.collect();
        let rows = processes.iter().zip(1..).map(|(labels, samples)| (labels.as_str(), "main", samples));
        let round = Profile { start_nanos: minute * 60_000_000_000, ..cpu_profile(rows) };
        let sent = filter.apply(round.clone());
        assert_eq!(sent.total(0), round.total(0));
        let names: BTreeSet<_> =
            sent.label_sets.iter().map(|labels| label(labels, "comm").unwrap().to_string()).collect();
        assert!(sent.label_sets.iter().all(|labels| label(labels, "exe").is_none_or(|exe| names.contains(&**exe))));
        names
    }

    fn jobs(numbers: impl Iterator<Item = usize>) -> impl Iterator<Item = String> {
        numbers.map(|number| format!("service=ci comm={number} exe={number} pid={number}"))
    }

    fn names(numbers: impl Iterator<Item = usize>, more: &[&str]) -> BTreeSet<String> {
        numbers.map(|number| number.to_string()).chain(more.iter().map(|name| name.to_string())).collect()
    }

    #[test]
    fn a_service_keeps_its_busiest_names_until_they_have_been_idle() {
        let filter = LabelFilter::new(ID_LABELS.map(String::from).into());
        assert_eq!(sent(&filter, 0, jobs(0..100)), names(68..100, &[OTHER]));
        let with_neighbour = jobs(99..200).chain(["service=web comm=nginx".into()]);
        assert_eq!(sent(&filter, 9, with_neighbour), names(99..100, &["nginx", OTHER]));
        assert_eq!(sent(&filter, 11, jobs(99..200)), names(169..200, &["99", OTHER]));
    }

    #[test]
    fn all_services_share_a_limit_unless_pids_are_sent() {
        let services = || (0..600).map(|number| format!("service={number} comm={number}"));
        assert_eq!(
            sent(&LabelFilter::new(ID_LABELS.map(String::from).into()), 0, services()),
            names(88..600, &[OTHER])
        );
        assert_eq!(sent(&LabelFilter::new(Vec::new()), 0, services()), names(0..600, &[]));
    }
}
