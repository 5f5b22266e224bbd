//! The rows of each level, from one profile.

use crate::profile::{Frames, Profile, Sort, label, printable, top};

/// What is listed.
#[derive(Clone)]
pub enum Level {
    Services,
    Functions { service: String },
    Callers { service: String, function: String },
}

pub struct Row {
    pub name: String,
    /// In [`unit`].
    pub rate: f64,
    /// Of the machine's samples for a service, of the service's for a function, and of the function's for a caller.
    pub share: f64,
    /// With all that it calls. Only functions have it.
    pub total_share: Option<f64>,
}

fn is_time(profile: &Profile) -> bool {
    profile.value_types.get(profile.default_value).is_none_or(|kind| &*kind.unit == "nanoseconds")
}

/// A daemon may sample another event than CPU time.
pub fn unit(profile: &Profile) -> &'static str {
    if is_time(profile) { "cores" } else { "per s" }
}

pub fn rate(profile: &Profile, value: i64) -> f64 {
    value as f64 / profile.recorded_nanos().max(1) as f64 * if is_time(profile) { 1.0 } else { 1e9 }
}

pub fn rows(profile: &Profile, level: &Level, frames: Frames, sort: Sort) -> Vec<Row> {
    let of_service = |service: &str| {
        let is_its = |labels| label(labels, "service").map_or(top::NO_VALUE.into(), |name| printable(name)) == service;
        let wanted: Vec<_> = profile.label_sets.iter().map(is_its).collect();
        profile
            .with_samples(profile.samples.iter().filter(|it| wanted.get(it.labels as usize) == Some(&true)))
            .with_frames(frames)
    };
    let row = |name, value: i64, whole: i64| Row {
        name,
        rate: rate(profile, value),
        share: value as f64 / whole.max(1) as f64,
        total_share: None,
    };
    let parts = |parts: Vec<(String, i64)>| {
        let whole = parts.iter().map(|(_, value)| value).sum();
        parts.into_iter().map(|(name, value)| row(name, value, whole)).collect()
    };
    match level {
        Level::Services => parts(top::by_label(profile, "service")),
        Level::Callers { service, function } => parts(top::callers_of(&of_service(service), function)),
        Level::Functions { service } => {
            let own = of_service(service);
            let whole = own.total(own.default_value);
            let functions = top::functions(&own, sort).into_iter();
            functions
                .map(|(name, cost)| Row {
                    total_share: Some(cost.total as f64 / whole.max(1) as f64),
                    ..row(name, cost.own, whole)
                })
                .collect()
        }
    }
}
