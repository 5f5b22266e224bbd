//! Sums each round into the counters, and bounds their series.

use std::{
    collections::HashMap,
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use super::{
    Options,
    memory::HeldMemory,
    options::{OTHER, Watch},
};
use crate::{
    live::Round,
    profile::{Profile, label},
};

/// A service that is not seen for this long loses its series. Otherwise commands that ran once would fill the limit.
const IDLE_LIMIT: Duration = Duration::from_secs(15 * 60);

type Seconds<const LABELS: usize> = Family<[(&'static str, String); LABELS], Counter<f64, AtomicU64>>;

/// `profilerd_service_cpu_seconds_total`, `profilerd_function_cpu_seconds_total` and the gauge of memory.
pub struct Usage {
    options: Options,
    /// The services that have series of their own.
    last_seen: HashMap<String, Instant>,
    by_service: Seconds<1>,
    by_watch: Seconds<2>,
    memory: HeldMemory,
}

/// One service's share of a round.
struct Cost {
    nanos: f64,
    nanos_by_watch: Vec<f64>,
}

impl Usage {
    pub fn register(options: &Options, registry: &mut Registry) -> Self {
        let (by_service, by_watch) = (Seconds::default(), Seconds::default());
        registry.register("profilerd_service_cpu_seconds", "Sampled CPU time by service", by_service.clone());
        let help = "Sampled CPU time in and below the functions that a watch matches";
        registry.register("profilerd_function_cpu_seconds", help, by_watch.clone());
        Self {
            options: options.clone(),
            last_seen: HashMap::new(),
            by_service,
            by_watch,
            memory: HeldMemory::register(registry),
        }
    }

    /// Rounds that sample another event than CPU time are ignored.
    pub fn record(&mut self, round: &Round) {
        self.record_at(&round.cpu, Instant::now());
        self.memory.record(round, self.options.max_services);
    }

    /// Series that the new options still allow keep their values.
    pub fn reconfigure(&mut self, options: &Options) {
        let mut latest_first: Vec<_> = self.last_seen.clone().into_iter().collect();
        latest_first.sort_by_key(|&(_, seen)| std::cmp::Reverse(seen));
        for (service, _) in latest_first.iter().skip(options.max_services) {
            self.forget(service);
        }
        for watch in self.options.watches.iter().filter(|watch| !options.watches.contains(watch)) {
            for service in self.last_seen.keys().map(String::as_str).chain([OTHER]) {
                self.by_watch.remove(&watch_labels(service, watch));
            }
        }
        self.options = options.clone();
    }

    fn record_at(&mut self, profile: &Profile, now: Instant) {
        let idle: Vec<_> = self.last_seen.extract_if(|_, seen| now.duration_since(*seen) > IDLE_LIMIT).collect();
        for (service, _) in idle {
            self.forget(&service);
        }
        let mut busiest_first: Vec<_> = costs(profile, &self.options.watches).into_iter().collect();
        busiest_first.sort_by(|(_, a), (_, b)| b.nanos.total_cmp(&a.nanos));
        for (service, cost) in busiest_first {
            let service = self.admit(service, now);
            self.by_service.get_or_create(&[("service", service.to_owned())]).inc_by(cost.nanos / 1e9);
            // Most watches are for one runtime, and would be zero for every other service.
            for (watch, nanos) in self.options.watches.iter().zip(cost.nanos_by_watch).filter(|(_, it)| *it > 0.0) {
                self.by_watch.get_or_create(&watch_labels(service, watch)).inc_by(nanos / 1e9);
            }
        }
    }

    /// The name under which `service` is counted.
    fn admit<'a>(&mut self, service: &'a str, now: Instant) -> &'a str {
        let has_slot = self.last_seen.len() < self.options.max_services || self.last_seen.contains_key(service);
        if service == OTHER || !has_slot {
            return OTHER;
        }
        self.last_seen.insert(service.to_owned(), now);
        service
    }

    fn forget(&mut self, service: &str) {
        self.last_seen.remove(service);
        self.by_service.remove(&[("service", service.to_owned())]);
        for watch in &self.options.watches {
            self.by_watch.remove(&watch_labels(service, watch));
        }
    }
}

fn watch_labels(service: &str, watch: &Watch) -> [(&'static str, String); 2] {
    [("service", service.to_owned()), ("watch", watch.name.clone())]
}

fn costs<'a>(profile: &'a Profile, watches: &[Watch]) -> HashMap<&'a str, Cost> {
    let mut costs = HashMap::new();
    let Some(column) = profile.value_types.iter().position(|it| (&*it.name, &*it.unit) == ("cpu", "nanoseconds"))
    else {
        return costs;
    };
    let watched: Vec<_> = watches.iter().map(|watch| watched_stacks(profile, watch)).collect();
    for sample in &profile.samples {
        let service = profile.label_sets.get(sample.labels as usize).and_then(|labels| label(labels, "service"));
        let nanos = sample.values.get(column).map_or(0.0, |&nanos| nanos.max(0) as f64);
        let cost = costs
            .entry(service.map_or(OTHER, |service| &**service))
            .or_insert_with(|| Cost { nanos: 0.0, nanos_by_watch: vec![0.0; watches.len()] });
        cost.nanos += nanos;
        for (sum, stacks) in cost.nanos_by_watch.iter_mut().zip(&watched) {
            if stacks.get(sample.stack as usize) == Some(&true) {
                *sum += nanos;
            }
        }
    }
    costs
}

/// For each stack, whether it holds a function that `watch` matches, inlined or not.
fn watched_stacks(profile: &Profile, watch: &Watch) -> Vec<bool> {
    let frames = profile.frames.iter();
    let watched: Vec<_> = frames.map(|it| it.lines.iter().any(|line| watch.pattern.is_match(&line.function))).collect();
    profile.stacks.iter().map(|stack| stack.iter().any(|&frame| watched.get(frame as usize) == Some(&true))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Builder, Frame, Line, ValueType};

    /// Samples are a service, a stack with `+` between inlined functions, and seconds.
    fn profile(samples: &[(&str, &str, i64)]) -> Profile {
        let mut builder = Builder::default();
        for &(service, stack, seconds) in samples {
            let frame = |names: &str| Frame { lines: names.split('+').map(Line::named).collect(), ..Frame::default() };
            let frames: Vec<_> = stack.split(';').map(|names| builder.frame(frame(names))).collect();
            let (stack, labels) = (builder.stack(&frames), builder.labels(vec![("service".into(), service.into())]));
            builder.add(stack, labels, &[1, seconds * 1_000_000_000]);
        }
        let value_types = vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")];
        builder.finish(Profile { value_types, ..Profile::default() })
    }

    fn start(options: &str) -> (Usage, Registry) {
        let mut registry = Registry::default();
        (Usage::register(&toml::from_str(options).unwrap(), &mut registry), registry)
    }

    fn series(registry: &Registry) -> Vec<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, registry).unwrap();
        let lines = text.lines().filter_map(|line| Some(line.split_once("_cpu_seconds_total")?.1.to_owned()));
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        lines
    }

    #[test]
    fn a_stack_counts_once_however_many_of_its_frames_match() {
        let (mut usage, registry) = start("watch = [{name = 'gc', pattern = '^gc'}]");
        let round = profile(&[("a", "gc1;gc2;main", 1), ("a", "gc3+work", 2), ("a", "no_gc", 4), ("b\"\n", "main", 8)]);
        usage.record_at(&round, Instant::now());
        usage.record_at(&round, Instant::now());
        let expected = [r#"{service="a",watch="gc"} 6.0"#, r#"{service="a"} 14.0"#, r#"{service="b\"\n"} 16.0"#];
        assert_eq!(series(&registry), expected);
    }

    #[test]
    fn services_beyond_the_bound_are_summed_until_another_falls_idle() {
        let (mut usage, registry) = start("max_services = 1");
        let now = Instant::now();
        usage.record_at(&profile(&[("small", "f", 1), ("big", "f", 4), ("middle", "f", 2)]), now);
        assert_eq!(series(&registry), [r#"{service="__other__"} 3.0"#, r#"{service="big"} 4.0"#]);
        usage.record_at(&profile(&[("small", "f", 1)]), now + IDLE_LIMIT * 2);
        assert_eq!(series(&registry), [r#"{service="__other__"} 3.0"#, r#"{service="small"} 1.0"#]);
    }

    #[test]
    fn new_options_drop_only_what_they_no_longer_allow() {
        let (mut usage, registry) = start("watch = [{name = 'kept', pattern = 'f'}, {name = 'gone', pattern = 'f'}]");
        let now = Instant::now();
        usage.record_at(&profile(&[("old", "f", 1)]), now);
        usage.record_at(&profile(&[("new", "f", 2)]), now + Duration::from_secs(1));
        usage.reconfigure(&toml::from_str("max_services = 1\nwatch = [{name = 'kept', pattern = 'f'}]").unwrap());
        assert_eq!(series(&registry), [r#"{service="new",watch="kept"} 2.0"#, r#"{service="new"} 2.0"#]);
    }

    #[test]
    fn another_event_is_not_cpu_time() {
        let (mut usage, registry) = start("");
        let mut faults = profile(&[("a", "f", 1)]);
        faults.value_types[1] = ValueType::new("page_faults", "count");
        usage.record_at(&faults, Instant::now());
        assert!(series(&registry).is_empty());
    }
}
