//! Searches the recent history now and then, and counts each new change in `profilerd_changes_total`.

use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use rustix::time::{ClockId, clock_gettime};

use super::{report::Change, search::Search};
use crate::{
    history::{History, SECOND},
    memory::{LimitScale, headroom::Claim, heap},
    profile::{Selector, builds::stable_name, printable},
};

const WATCHED_SECONDS: i64 = 2 * 3600;
const MAX_SPANS: usize = 150;
/// A step that is this much older than the daemon was the last daemon's to count.
const GRACE_SECONDS: i64 = 600;
const MIN_ROUNDS_BETWEEN_SEARCHES: u32 = 4;
/// A search waits until the daemon has used this many times the CPU of the last one.
const CPU_RATIO: u32 = 12;
const MAX_SERVICES: usize = 200;
const OTHER: &str = "__other__";

type Counters = Family<[(&'static str, String); 1], Counter>;

/// Its thread ends with the last clone.
#[derive(Clone)]
pub struct Watcher(SyncSender<()>);

impl Watcher {
    pub fn start(history: Arc<History>, registry: &mut Registry) -> anyhow::Result<Self> {
        let tally = Tally::new(jiff::Timestamp::now().as_second());
        let help = "Functions that got slower, or whose memory keeps growing";
        registry.register("profilerd_changes", help, tally.counters.clone());
        let (sender, rounds) = mpsc::sync_channel(1);
        let thread = thread::Builder::new().name("changes".into()).spawn(move || watch(&history, &rounds, tally));
        thread.context("cannot start the thread that watches for changes")?;
        Ok(Self(sender))
    }

    pub fn count_round(&self) {
        let _ = self.0.try_send(());
    }
}

fn watch(history: &History, rounds: &Receiver<()>, mut tally: Tally) {
    let cpu = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    let (mut rounds_since, mut due) = (0, Duration::ZERO);
    for () in rounds {
        rounds_since += 1;
        if rounds_since < MIN_ROUNDS_BETWEEN_SEARCHES || cpu(ClockId::ProcessCPUTime) < due {
            continue;
        }
        let (started, now, claim) = (cpu(ClockId::ThreadCPUTime), jiff::Timestamp::now().as_second(), Claim::wait());
        let search = Search::new((now - WATCHED_SECONDS) * SECOND..now * SECOND, None, Selector::default());
        match history.read(|it| search.with_max_spans(MAX_SPANS).run(it, LimitScale::of(claim.bytes() as u64))) {
            Ok(report) => tally.count(report.changes, now),
            Err(error) => tracing::debug!("cannot search for changes: {error}"),
        }
        heap::trim();
        rounds_since = 0;
        due = cpu(ClockId::ProcessCPUTime) + CPU_RATIO * cpu(ClockId::ThreadCPUTime).saturating_sub(started);
    }
}

/// Each search finds the same changes again, with slightly different times and figures.
pub(super) struct Tally {
    pub counters: Counters,
    started: i64,
    services: HashSet<String>,
    /// By service, type and function: the latest change that was counted, and when it was last found.
    counted: HashMap<[String; 3], (Change, i64)>,
}

impl Tally {
    pub fn new(started: i64) -> Self {
        let counters = Counters::default();
        drop(counters.get_or_create(&[("service", OTHER.into())]));
        Self { counters, started, services: HashSet::default(), counted: HashMap::default() }
    }

    pub fn count(&mut self, mut changes: Vec<Change>, now: i64) {
        self.counted.retain(|_, (_, last_found)| now - *last_found < WATCHED_SECONDS);
        changes.sort_by_key(|change| change.time);
        for change in changes {
            let is_growth = change.unit == "bytes";
            let key = [change.service.clone(), change.profile_type.clone(), stable_name(&change.function).into()];
            let known = self.counted.get_mut(&key);
            // Another step starts from where the last one ended.
            let is_another = |last: &Change| {
                !is_growth && change.time > last.time && change.before > last.before.midpoint(last.after)
            };
            if let Some((_, last_found)) = known.filter(|(last, _)| !is_another(last)) {
                *last_found = now;
            } else if is_growth || change.time >= self.started - GRACE_SECONDS {
                self.announce(&change);
                self.counted.insert(key, (change, now));
            }
        }
    }

    fn announce(&mut self, change: &Change) {
        let Change { service, function, before, after, .. } = change;
        let [before, after] = [before, after].map(|value| change.in_words(*value));
        tracing::info!("{}", printable(&format!("in {service}, {function} grew from {before} to {after}")));
        self.services.extend((self.services.len() < MAX_SERVICES).then(|| service.clone()));
        let service = if self.services.contains(service) { service } else { OTHER };
        self.counters.get_or_create(&[("service", service.into())]).inc();
    }
}
