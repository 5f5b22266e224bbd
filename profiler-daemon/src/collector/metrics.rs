//! The collector's metrics.

use std::sync::atomic::AtomicU64;

use profiler_common::{config::Counter as KernelCounter, unwind::End};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::{memory::headroom, profile::Text, runtimes::RuntimeMetrics, symbols::CacheMetrics};

/// Metrics that differ in the value of one label.
#[derive(Clone)]
pub struct By<M> {
    label: &'static str,
    family: Family<[(&'static str, &'static str); 1], M>,
}

impl<M: Clone + Default> By<M> {
    pub fn of(&self, value: &'static str) -> M {
        self.family.get_or_create_owned(&[(self.label, value)])
    }

    /// The series of `values` exist from the start, so that a rate over them has a zero to start from.
    fn starting_with(self, values: &[&'static str]) -> Self {
        values.iter().for_each(|value| drop(self.of(value)));
        self
    }
}

#[derive(Clone)]
pub struct Metrics {
    /// In the order of [`End::ALL`].
    samples: Vec<Counter>,
    pub lost: By<Counter>,
    pub ticks: Counter,
    pub skipped: By<Counter>,
    pub excluded: Counter,
    /// The waits whose stacks the daemon has read, which the kernel does not count.
    read_waits: Counter,
    oom_kills: Family<[(&'static str, String); 1], Counter>,
    /// How many have asked for a series of that.
    killed_services: Counter,
    pub stack_copies: Counter,
    pub frames: By<Counter>,
    pub elf_errors: By<Counter>,
    pub proc_errors: By<Counter>,
    pub detail_dropped: By<Counter>,
    pub rounds: Counter,
    pub round_duration: Histogram,
    pub map_entries: By<Gauge>,
    pub memory: By<Gauge>,
    pub processes: Gauge,
    pub helper_restarts: Counter,
    pub frequency: Gauge,
    pub throttled: Gauge,
    pub bpf_seconds: Counter<f64, AtomicU64>,
    pub caches: CacheMetrics,
    pub runtimes: RuntimeMetrics,
}

struct Registrar<'a>(&'a mut Registry);

impl Registrar<'_> {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(format!("profilerd_{name}"), help, metric.clone());
        metric
    }

    fn plain<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    fn by<M: Clone + Default>(&mut self, name: &str, help: &str, label: &'static str, values: &[&'static str]) -> By<M>
    where
        Family<[(&'static str, &'static str); 1], M>: Metric,
    {
        By { label, family: self.plain(name, help) }.starting_with(values)
    }
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let caches = CacheMetrics::register(registry);
        let mut new = Registrar(registry);
        let samples: By<Counter> =
            new.by("samples", "Samples delivered: complete, or why the stack was cut", "outcome", &[]);
        let interpreters: By<Counter> =
            new.by("interpreters", "Sampled processes that hold a language runtime", "result", &[]);
        let details =
            new.add("detail_dropped", "Detail given up for the memory budget", headroom::DETAIL_DROPPED.clone());
        Self {
            runtimes: RuntimeMetrics {
                walked: interpreters.of("walked"),
                unknown_version: interpreters.of("unknown_version"),
                memory_reads: new.plain("memory_reads", "Requests to read a process's memory"),
                hints: Default::default(),
            },
            samples: End::ALL.map(|end| samples.of(outcome(end))).into(),
            lost: new.by("samples_lost", "Samples in scope that were not delivered", "reason", &[]),
            ticks: new.plain("ticks", "Ticks, events, waits and allocations that were seen"),
            skipped: new.by("ticks_skipped", "Ticks that were not meant to become samples", "reason", &[]),
            excluded: Counter::default(),
            read_waits: Counter::default(),
            oom_kills: new.plain("oom_kills", "Processes that the kernel killed for lack of memory"),
            killed_services: Counter::default(),
            stack_copies: new.plain("stack_copies", "Samples that the daemon finished from a copy of the stack"),
            frames: new.by(
                "frames",
                "Frames of delivered samples",
                "result",
                &["named", "unknown_symbol", "unknown_module"],
            ),
            elf_errors: new.by("elf_errors", "Files that could not be read", "error", &["gone"]),
            proc_errors: new.by("proc_errors", "Failures to learn about processes", "error", &["gone", "records_lost"]),
            detail_dropped: By { label: "what", family: details }.starting_with(&DETAILS),
            rounds: new.plain("rounds", "Rounds finished"),
            round_duration: new.add(
                "round_duration_seconds",
                "Time from a round's end until it is named and published",
                Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            ),
            map_entries: new.by("bpf_map_entries", "Entries that the daemon has published to the kernel", "map", &[]),
            memory: new.by("memory_bytes", "Memory that counts against the budget", "part", &[]),
            processes: new.plain("processes", "Processes whose mappings are followed"),
            helper_restarts: new.plain("helper_restarts", "Times that a helper crashed or stalled"),
            frequency: new.plain("sampling_frequency_hertz", "The rate in force on each CPU; 0 while paused"),
            throttled: new.plain("throttled", "1 while the CPU ceiling holds the rate down"),
            bpf_seconds: new.plain("bpf_seconds", "Time that the eBPF programs took to make samples"),
            caches,
        }
    }

    pub fn count_sample(&self, end: End) {
        self.samples.get(end as usize).map(Counter::inc);
    }

    pub fn count_read_wait(&self, end: End) {
        self.read_waits.inc();
        self.count_sample(end);
    }

    pub fn count_oom_kill(&self, service: Option<&Text>) {
        let series = |service: &str| [("service", service.to_owned())];
        let has_series =
            |it: &&Text| self.oom_kills.get(&series(it)).is_some() || self.killed_services.inc() < MAX_KILLED_SERVICES;
        self.oom_kills.get_or_create(&series(service.filter(has_series).map_or("__other__", |it| it))).inc();
    }

    pub fn samples_delivered(&self) -> u64 {
        self.samples.iter().map(Counter::get).sum()
    }

    /// How many stacks ended in each way.
    pub fn outcomes(&self) -> impl Iterator<Item = (End, u64)> {
        End::ALL.into_iter().zip(self.samples.iter().map(Counter::get))
    }

    pub fn samples_lost(&self) -> u64 {
        LOSSES.iter().map(|(_, reason)| self.lost.of(reason).get()).sum()
    }

    /// Takes the totals of the eBPF programs' own counters.
    pub fn follow_kernel(&self, counted: impl Fn(KernelCounter) -> u64) {
        raise_to(&self.ticks, KernelCounter::OUTCOMES.map(&counted).iter().sum::<u64>() + self.read_waits.get());
        for (counter, reason) in LOSSES {
            raise_to(&self.lost.of(reason), counted(counter));
        }
        raise_to(&self.skipped.of("idle"), counted(KernelCounter::Idle));
        raise_to(&self.skipped.of("thinned"), counted(KernelCounter::RateLimited));
        raise_to(&self.skipped.of("out_of_scope"), counted(KernelCounter::OutOfScope) + self.excluded.get());
        self.bpf_seconds.inc_by((counted(KernelCounter::Nanos) as f64 / 1e9 - self.bpf_seconds.get()).max(0.0));
    }
}

pub fn raise_to(counter: &Counter, total: u64) {
    counter.inc_by(total.saturating_sub(counter.get()));
}

const MAX_KILLED_SERVICES: u64 = 100;
const LOSSES: [(KernelCounter, &str); 6] = [
    (KernelCounter::RingFull, "ring_full"),
    (KernelCounter::WaitTableFull, "wait_table_full"),
    (KernelCounter::TailCallFailed, "tail_call_failed"),
    (KernelCounter::AllocationTableFull, "allocation_table_full"),
    (KernelCounter::Interrupted, "interrupted"),
    (KernelCounter::NoticeLost, "notice_lost"),
];
/// In the order in which they are given up.
const DETAILS: [&str; 13] = [
    "cache_entry",
    "mappings",
    "inline_frames",
    "interpreter_names",
    "stack_copy",
    "wait_for_file",
    "callers",
    "labels",
    "request_labels",
    "names",
    "answer",
    "stored_round",
    "exported_round",
];

fn outcome(end: End) -> &'static str {
    match end {
        End::Complete => "complete",
        End::NoUnwindInfo => "no_unwind_info",
        End::NoFramePointer => "no_frame_pointer",
        End::BadFrame => "bad_frame",
        End::UnreadableStack => "unreadable_stack",
        End::TooDeep => "too_deep",
        End::UnknownCode => "unknown_code",
        End::RulesUnavailable => "file_unavailable",
        End::ComplexRule => "unsupported_rule",
        End::NoSpaceForCopy => "no_room_for_copy",
        End::CopyTooShort => "copy_too_short",
        End::StaleRules => "stale_rules",
        End::Is32Bit => "32_bit",
    }
}
