//! A profile as an OTLP request.

use opentelemetry_proto::tonic::{
    collector::profiles::v1development::ExportProfilesServiceRequest, common::v1::InstrumentationScope,
    profiles::v1development as wire,
};

use super::{
    attributes::{is_of_sample, resource},
    dictionary::Dictionary,
};
use crate::{
    export::{destination::type_of, parts},
    profile::{Profile, Sample, ValueType},
};

/// One resource for each workload: a service in one unit or container.
pub fn request(profile: &Profile, host_name: Option<&str>) -> ExportProfilesServiceRequest {
    let mut dictionary = Dictionary::default();
    let mappings: Vec<_> = profile.mappings.iter().map(|mapping| dictionary.mapping(mapping)).collect();
    let locations: Vec<_> = profile.frames.iter().map(|frame| dictionary.location(frame, &mappings)).collect();
    let labelled: Vec<_> = profile.label_sets.iter().map(|labels| dictionary.sample(profile, labels)).collect();

    let (column, period) = column_and_period(profile);
    let workloads = parts::group(profile, |labels| {
        labels.iter().filter(|(name, _)| !is_of_sample(profile, name)).collect::<Vec<_>>()
    });
    let resource_profiles = workloads.into_iter().map(|(labels, samples)| {
        let sample = |sample: &Sample| wire::Sample {
            stack_index: dictionary.stack(profile.along_stack(sample, &locations).copied().collect()),
            values: vec![sample.value(column)],
            ..labelled.get(sample.labels as usize).cloned().unwrap_or_default()
        };
        let message = wire::Profile {
            samples: samples.into_iter().map(sample).collect(),
            sample_type: profile.value_types.get(column).map(|kind| dictionary.value_type(kind)),
            time_unix_nano: profile.start_nanos.unsigned_abs(),
            duration_nano: profile.duration_nanos.unsigned_abs(),
            period_type: period.map(|(kind, _)| dictionary.value_type(kind)),
            period: period.map_or(0, |(_, period)| period),
            profile_id: fastrand::u128(1..).to_be_bytes().into(),
            ..Default::default()
        };
        let (name, version) = ("profilerd".into(), env!("CARGO_PKG_VERSION").into());
        let scope = Some(InstrumentationScope { name, version, ..Default::default() });
        wire::ResourceProfiles {
            resource: Some(resource(&labels, host_name)),
            scope_profiles: vec![wire::ScopeProfiles { scope, profiles: vec![message], ..Default::default() }],
            ..Default::default()
        }
    });
    ExportProfilesServiceRequest {
        resource_profiles: resource_profiles.collect(),
        dictionary: Some(dictionary.finish()),
    }
}

/// Chooses the one value that an OTLP profile has, and its period.
fn column_and_period(profile: &Profile) -> (usize, Option<(&ValueType, i64)>) {
    let last = profile.value_types.len().saturating_sub(1);
    match type_of(profile).map(|it| it.otlp_sends_counts) {
        // The mean, because the rate may have changed within the round.
        Ok(true) => (0, profile.value_types.last().zip(profile.total(last).checked_div(profile.total(0)))),
        Ok(false) => (last, None),
        Err(_) => (last, profile.period.as_ref().map(|(kind, period)| (kind, *period))),
    }
}
