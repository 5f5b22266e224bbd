//! Maps our labels to OpenTelemetry's semantic conventions.

use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value::Value},
    resource::v1::Resource,
};

use crate::{
    export::parts::{PROCESS_LABELS, UNKNOWN_SERVICE, link},
    profile::{Labels, Profile, TRACE_LABELS, Text, base_name, label},
};

/// Any other label keeps its name. So does `comm`, which a process can set to anything.
const CONVENTIONS: [(&str, &str); 9] = [
    ("service", "service.name"),
    ("hostname", "host.name"),
    ("container_id", "container.id"),
    ("container", "k8s.container.name"),
    ("pod", "k8s.pod.name"),
    ("namespace", "k8s.namespace.name"),
    ("pid", "process.pid"),
    ("exe", "process.executable.path"),
    ("thread", "thread.name"),
];

/// Whether a label differs within a workload. The others describe the resource.
pub fn is_of_sample(profile: &Profile, name: &str) -> bool {
    PROCESS_LABELS.contains(&name) || profile.request_labels.contains(name)
}

/// Keys and values. IDs that make a link are left to it.
pub fn of_sample<'a>(profile: &Profile, labels: &'a Labels) -> impl Iterator<Item = (&'a str, &'a str)> {
    let has_link = link(labels).is_some();
    let own = labels
        .iter()
        .filter(move |(name, _)| is_of_sample(profile, name) && !(has_link && TRACE_LABELS.contains(&&**name)));
    let own = own.map(|(name, value)| (key(name), &**value));
    own.chain(label(labels, "exe").map(|path| ("process.executable.name", base_name(path))))
}

pub fn resource(labels: &[&(Text, Text)], host_name: Option<&str>) -> Resource {
    let defaults = [("service", Some(UNKNOWN_SERVICE)), ("hostname", host_name)];
    let missing = defaults.into_iter().filter(|(default, _)| labels.iter().all(|(name, _)| &**name != *default));
    let pairs = labels.iter().map(|(name, value)| (&**name, &**value));
    let pairs = pairs.chain(missing.filter_map(|(name, value)| Some((name, value?))));
    let attribute =
        |(name, text)| KeyValue { key: key(name).into(), value: Some(value(key(name), text)), key_strindex: 0 };
    Resource { attributes: pairs.map(attribute).collect(), ..Resource::default() }
}

pub fn value(key: &str, text: &str) -> AnyValue {
    let number = text.parse().ok().filter(|_| key == "process.pid");
    AnyValue { value: Some(number.map_or_else(|| Value::StringValue(text.into()), Value::IntValue)) }
}

fn key(label: &str) -> &str {
    CONVENTIONS.iter().find(|(ours, _)| *ours == label).map_or(label, |(_, theirs)| theirs)
}
