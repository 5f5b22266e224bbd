//! The limits and the queue. `tests/e2e/daemon/export.rs` checks the protocols against their own decoders.

use std::{
    fs,
    sync::{Mutex, mpsc::Sender},
};

use super::{
    destination::{Failure, Payload},
    *,
};
use crate::profile::{
    Profile, ProfileType, pprof,
    tests::{cpu_profile, snapshot_profile, with_long_names},
};

const TIMEOUT: Duration = Duration::from_secs(120);

fn options(toml: &str) -> Options {
    toml::from_str(toml).unwrap()
}

fn round(profile: Profile) -> Round {
    Round::new(vec![(ProfileType::CPU, profile)])
}

/// Reports each delivery, and ends it as the test says.
struct Scripted {
    attempts: Sender<i64>,
    outcomes: Mutex<Receiver<Result<(), Failure>>>,
}

impl Destination for Scripted {
    fn pack(&self, profile: &Profile, _: usize) -> Result<Vec<Payload>> {
        Ok(vec![Payload { body: [0; 1000].into(), samples: profile.total(0), ..Payload::default() }])
    }

    fn deliver(&self, payload: &Payload) -> Result<(), Failure> {
        self.attempts.send(payload.samples).unwrap();
        self.outcomes.lock().unwrap().recv().unwrap_or(Ok(()))
    }
}

struct Harness {
    outbox: Arc<Outbox>,
    registry: Registry,
    attempts: Receiver<i64>,
    outcomes: Sender<Result<(), Failure>>,
}

impl Harness {
    /// With a payload of 1 sample in flight, and one for each of `queued` behind it.
    fn new(queue_bytes: u64, queued: &[i64]) -> Self {
        let mut registry = Registry::default();
        let outbox = Arc::new(Outbox::new("test", Metrics::register(&mut registry)));
        let (attempts, outcomes) = Self::connect(&outbox, queue_bytes);
        outbox.pack(&cpu_profile([("", "a", 1)]), &Claim::wait());
        assert_eq!(attempts.recv_timeout(TIMEOUT), Ok(1));
        queued.iter().for_each(|samples| outbox.pack(&cpu_profile([("", "a", *samples)]), &Claim::wait()));
        Self { outbox, registry, attempts, outcomes }
    }

    fn connect(outbox: &Arc<Outbox>, queue_bytes: u64) -> (Receiver<i64>, Sender<Result<(), Failure>>) {
        let ((attempted, attempts), (outcomes, script)) = (mpsc::channel(), mpsc::channel());
        let destination = Scripted { attempts: attempted, outcomes: Mutex::new(script) };
        outbox.set_route(route(destination, queue_bytes, 0.0).ok()).unwrap();
        (attempts, outcomes)
    }

    /// Ends the next deliveries with `outcomes`, and lets the rest succeed. Returns the later attempts and the metrics.
    fn flush(self, outcomes: impl IntoIterator<Item = Result<(), Failure>>) -> (Vec<i64>, String) {
        let deadline = Instant::now() + TIMEOUT;
        self.outbox.begin_flush(deadline);
        outcomes.into_iter().for_each(|outcome| self.outcomes.send(outcome).unwrap());
        drop(self.outcomes);
        self.outbox.close(deadline);
        let mut metrics = String::new();
        prometheus_client::encoding::text::encode(&mut metrics, &self.registry).unwrap();
        (self.attempts.try_iter().collect(), metrics)
    }
}

fn transient(retry_after: Option<Duration>) -> Result<(), Failure> {
    Err(Failure::Transient { reason: "down".into(), retry_after })
}

#[test]
fn a_full_queue_drops_its_oldest_and_counts_them() {
    let (attempts, metrics) = Harness::new(3500, &[2, 4, 8, 16]).flush([]);
    assert_eq!(attempts, [8, 16]);
    assert!(metrics.contains("reason=\"queue_full\"} 6\n"), "{metrics}");
    assert!(metrics.contains("sent_samples_total{exporter=\"test\"} 25\n"), "{metrics}");
    assert!(metrics.contains("queue_bytes{exporter=\"test\"} 0\n"), "{metrics}");
}

#[test]
fn a_failure_is_tried_again_in_order_and_a_rejection_is_not() {
    let (attempts, metrics) =
        Harness::new(1 << 20, &[2, 4]).flush([transient(None), Ok(()), Err(Failure::Rejected("no".into()))]);
    assert_eq!(attempts, [1, 2, 4]);
    assert!(metrics.contains("reason=\"rejected\"} 2\n"), "{metrics}");
}

#[test]
fn a_flush_does_not_wait_for_a_pause_that_outlasts_it() {
    let (attempts, metrics) = Harness::new(1 << 20, &[2]).flush([transient(Some(TIMEOUT * 2))]);
    assert_eq!(attempts, [0; 0]);
    assert!(metrics.contains("reason=\"stopped\"} 3\n"), "{metrics}");
}

#[test]
fn what_is_queued_goes_to_a_new_destination() {
    let mut harness = Harness::new(1 << 20, &[2, 4]);
    (harness.attempts, harness.outcomes) = Harness::connect(&harness.outbox, 1 << 20);
    assert_eq!(harness.flush([]).0, [2, 4]);
}

#[test]
fn large_profiles_are_split_within_both_limits() {
    for (stacks, name_length) in [(40_000, 1), (3_000, 2_000)] {
        let names: Vec<_> = (0..stacks).map(|index| format!("main;{index:name_length$}")).collect();
        let profile = cpu_profile(names.iter().map(|name| ("", name.as_str(), 2)));
        let parts = parts::split(&profile, &pprof::encode, &mut (64 << 20)).unwrap();
        let decoded: Vec<_> = parts.iter().map(|part| pprof::decode(&part.bytes).unwrap().profile).collect();
        assert!(parts.iter().all(|part| part.bytes.len() <= 1 << 20));
        assert!(decoded.iter().all(|profile| profile.samples.len() <= 16_000));
        assert_eq!(decoded.iter().map(|profile| profile.total(0)).sum::<i64>(), 2 * stacks);
        let offsets_nanos = decoded.iter().map(|part| part.start_nanos - profile.start_nanos);
        assert!(offsets_nanos.eq((0..parts.len() as i64).map(|index| index * 1_000_000)));

        let scraped = for_pyroscope(profile);
        assert!(scraped.samples.len() <= 16_000 && pprof::encode(&scraped).len() <= 1 << 20);
        assert_eq!(scraped.total(0), 2 * stacks);
    }
}

#[test]
fn a_round_with_long_names_is_shortened_to_the_limit_and_loses_no_sample() {
    let (profile, limit) = (with_long_names(), 4 << 20);
    let folder = tempfile::tempdir().unwrap();
    let backends = "[pyroscope]\nurl = 'http://127.0.0.1:1'\n[otlp]\nurl = 'http://127.0.0.1:1'";
    let options = options(&format!("{backends}\n[directory]\npath = {:?}\nformat = 'folded'", folder.path()));
    let directory = Directory::new(&options.directory.unwrap()).unwrap();
    let (pyroscope, otlp) = (Pyroscope::new(&options.pyroscope.unwrap()), Otlp::new(&options.otlp.unwrap()));
    for destination in [&directory as &dyn Destination, &pyroscope.unwrap(), &otlp.unwrap()] {
        let payloads = outbox::pack_within(destination, &profile, limit).unwrap();
        assert!(payloads.iter().map(|payload| payload.body.len()).sum::<usize>() <= limit / 2);
        for payloads in [payloads, outbox::pack_within(destination, &profile, 0).unwrap()] {
            assert_eq!(payloads.iter().map(|payload| payload.samples).sum::<i64>(), profile.total(0));
        }
    }
}

#[test]
fn a_directory_removes_our_old_and_excess_files_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["cpu-20010101T000000.000Z.folded", "cpu-mine.folded", "notes"] {
        fs::write(folder.path().join(name), "x").unwrap();
    }
    let toml = format!("[directory]\npath = {:?}\nformat = 'folded'\nmax_size = 9", folder.path());
    let exporters = Exporters::start(&options(&toml), &mut Registry::default()).unwrap();
    let now_nanos = jiff::Timestamp::now().as_second() * 1_000_000_000;
    for count in 1..=3 {
        let start_nanos = now_nanos + count * 1_000_000;
        exporters.submit(&round(Profile { start_nanos, ..cpu_profile([("", "a", count)]) }));
    }
    exporters.shutdown(TIMEOUT);
    let mut files: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let contents: Vec<_> = files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    assert_eq!(contents, ["a 2\n", "a 3\n", "x", "x"], "{files:?}");
}

#[test]
fn settings_that_cannot_work_are_refused_at_the_start() {
    for (keys, cause) in [
        ("username = 'me'", "[export.otlp]: give either username with password_file"),
        ("bearer_token_file = '/dev/null'", "[export.otlp]: cannot use /dev/null: it must hold one line"),
        ("headers = { 'a b' = 'c' }", "[export.otlp]: the header \"a b\""),
    ] {
        let options = options(&format!("[otlp]\nurl = 'http://127.0.0.1'\n{keys}"));
        let message = format!("{:#}", Exporters::start(&options, &mut Registry::default()).err().unwrap());
        assert!(message.starts_with(cause), "{message}");
    }
}

#[test]
fn a_type_is_exported_under_the_names_in_its_definition() {
    let (folder, profile) = (tempfile::tempdir().unwrap(), snapshot_profile(0..1, &[("db", "grow", 100)]));
    let options = options(&format!("[pyroscope]\nurl = 'http://127.0.0.1:1'\n[directory]\npath = {:?}", folder.path()));
    let files = Directory::new(&options.directory.unwrap()).unwrap().pack(&profile, usize::MAX).unwrap();
    assert_eq!(files[0].file_name, "heap-19700101T000000.000Z.pb.gz");
    let pushes = Pyroscope::new(&options.pyroscope.unwrap()).unwrap().pack(&profile, usize::MAX).unwrap();
    assert!(String::from_utf8_lossy(&pushes[0].body).contains("__name__\x12\x06memory"));
}
