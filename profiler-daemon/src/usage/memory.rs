//! The gauge of the memory that each service holds.

use std::collections::HashMap;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::options::OTHER;
use crate::{
    live::Round,
    profile::{Profile, ProfileType, label},
};

type Series = [(&'static str, String); 2];

/// `profilerd_service_memory_bytes`.
#[derive(Default)]
pub struct HeldMemory {
    gauges: Family<Series, Gauge>,
    series: Vec<Series>,
}

impl HeldMemory {
    pub fn register(registry: &mut Registry) -> Self {
        let held = Self::default();
        registry.register("profilerd_service_memory_bytes", "Memory held at the last round's end", held.gauges.clone());
        held
    }

    /// Of each type, the `max_services` that hold most have series of their own.
    pub fn record(&mut self, round: &Round, max_services: usize) {
        let mut values = HashMap::<Series, i64>::new();
        for profile_type in ProfileType::all().filter(|it| it.is_snapshot) {
            for (rank, (service, bytes)) in round.get(profile_type).into_iter().flat_map(largest_first).enumerate() {
                let service = if rank < max_services { service } else { OTHER };
                let total =
                    values.entry([("service", service.into()), ("type", profile_type.name.into())]).or_default();
                *total = total.saturating_add(bytes);
            }
        }
        for gone in self.series.iter().filter(|series| !values.contains_key(*series)) {
            self.gauges.remove(gone);
        }
        for (series, bytes) in &values {
            self.gauges.get_or_create(series).set(*bytes);
        }
        self.series = values.into_keys().collect();
    }
}

fn largest_first(profile: &Profile) -> Vec<(&str, i64)> {
    let mut by_service = HashMap::<&str, i64>::new();
    for sample in &profile.samples {
        let total = by_service.entry(label(profile.labels_of(sample), "service").map_or(OTHER, |it| it)).or_default();
        *total = total.saturating_add(sample.value(profile.default_value));
    }
    let mut by_service: Vec<_> = by_service.into_iter().collect();
    by_service.sort_unstable_by_key(|(service, bytes)| (std::cmp::Reverse(*bytes), *service));
    by_service
}
