//! Compares the history with a model: the list of all rounds, summed naively.

mod changed_files;
mod crash;
mod extensions;
mod types;

use std::{collections::BTreeMap, fs, ops::Range, time::Duration};

use tempfile::TempDir;

use super::{
    reduce::{MAX_OWNERS, Measure, OTHER},
    span::Span,
    tree::Tree,
    *,
};
use crate::{
    memory::LimitScale,
    profile::{Builder, Frame, FrameKind, Labels, Line, Mapping, Profile, ProfileType, Selector, ValueType, label},
};

const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const PERIOD: i64 = 10_000_000;
/// 2026-01-01T00:00:00Z.
pub const EPOCH: i64 = 1_767_225_600 * SECOND;

/// Service, PID, function numbers from the root, the leaf's offset in its function, and samples.
pub type Row<'a> = (&'a str, u32, Vec<u64>, u64, i64);

pub fn profile(time: Range<i64>, rows: &[Row]) -> Profile {
    let mut builder = Builder::default();
    for (service, pid, functions, offset, count) in rows {
        let path = format!("/bin/{service}").into();
        let mapping =
            builder.mapping(Mapping { path, build_id: "ab".into(), start: 4096, limit: 1 << 40, file_offset: 512 });
        let frames = functions.iter().rev().zip(0..).map(|(function, depth)| {
            let offset = if depth == 0 { *offset } else { 9 };
            let line = |name: String| Line { file: "a.c".into(), line: offset as u32 + 1, ..Line::named(&name) };
            let inlined = (function % 5 == 4).then(|| line(format!("inlined{function}")));
            let start = 4096 + function * 4096;
            builder.frame(Frame {
                runtime: Default::default(),
                kind: if function % 7 == 6 { FrameKind::Kernel } else { FrameKind::Native },
                mapping: Some(mapping),
                address: start + offset,
                function_start: Some(start),
                lines: inlined.into_iter().chain([line(format!("f{function}"))]).collect(),
            })
        });
        let frames: Vec<_> = frames.collect();
        let labels = [("comm", *service), ("service", service), ("pid", &pid.to_string()), ("thread", "worker")];
        let labels = builder.labels(labels.map(|(name, value)| (name.into(), value.into())).into());
        let stack = builder.stack(&frames);
        builder.add(stack, labels, &[*count, count * PERIOD]);
    }
    let cpu = ValueType::new("cpu", "nanoseconds");
    builder.finish(Profile {
        value_types: vec![ValueType::new("samples", "count"), cpu.clone()],
        default_value: 1,
        period: Some((cpu, PERIOD)),
        start_nanos: time.start,
        duration_nanos: time.end - time.start,
        ..Profile::default()
    })
}

/// A seeded xorshift.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % limit
    }

    fn round(&mut self, time: Range<i64>, stacks: usize, spread: u64) -> Profile {
        let row = |_| {
            let pid = self.below(spread * 2) as u32;
            let functions = (0..self.below(7)).map(|_| self.below(spread)).collect();
            (["web", "db", "cron"][pid as usize % 3], pid, functions, self.below(spread), 1 + self.below(3) as i64)
        };
        profile(time, &(0..stacks).map(row).collect::<Vec<_>>())
    }
}

/// The content of the samples, in a form that does not depend on IDs.
fn content<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> BTreeMap<(Labels, String), [i64; 2]> {
    let mut content = BTreeMap::<_, [i64; 2]>::new();
    for (profile, sample) in
        profiles.into_iter().flat_map(|profile| profile.samples.iter().map(move |it| (profile, it)))
    {
        let frames = profile
            .frames_of(sample)
            .map(|frame| (profile.mapping_of(frame), Frame { mapping: None, ..frame.clone() }));
        let sums = content
            .entry((profile.labels_of(sample).clone(), format!("{:?}", frames.collect::<Vec<_>>())))
            .or_default();
        *sums = [sums[0] + sample.value(0), sums[1] + sample.value(1)];
    }
    content
}

struct TestHistory {
    folder: TempDir,
    store: Store,
    options: Options,
    rounds: Vec<Profile>,
}

impl TestHistory {
    fn new(options: Options) -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: Store::open(&folder.path().join("db")).unwrap(), folder, options, rounds: Vec::new() }
    }

    fn add(&mut self, round: Profile) {
        self.store.add(&[&round]).unwrap();
        self.store.maintain(round.start_nanos + round.duration_nanos, &self.options).unwrap();
        self.rounds.push(round);
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot::open(&self.folder.path().join("db")).unwrap()
    }

    fn ask(&self, time: Range<i64>, selector: &str) -> Profile {
        self.snapshot().profile(&query(time, selector), LimitScale::FULL).unwrap().profile
    }

    /// The rounds within the range that `answer` says it covers.
    fn model(&self, answer: &Profile, selector: &str) -> Vec<Profile> {
        let covered = answer.start_nanos..answer.start_nanos + answer.duration_nanos;
        let rounds = self.rounds.iter().filter(|round| covered.contains(&round.start_nanos));
        rounds.map(|round| round.select(&selector.parse().unwrap())).collect()
    }
}

fn query(time: Range<i64>, selector: &str) -> Query {
    Query { time, profile_type: ProfileType::CPU, selector: selector.parse().unwrap() }
}

fn totals(profiles: &[Profile]) -> [i64; 2] {
    [0, 1].map(|column| profiles.iter().map(|profile| profile.total(column)).sum())
}

#[test]
fn any_range_of_a_quiet_host_is_exact_and_as_fine_as_promised() {
    let (mut history, mut random) = (TestHistory::new(Options::default()), Random(1));
    let (length, end) = (25 * SECOND, EPOCH + 30 * HOUR);
    // Rounds are sparse except in the last two hours, to keep the test quick.
    let starts =
        (EPOCH + 7 * SECOND..end).step_by(length as usize).filter(|at| *at > end - 2 * HOUR || at / length % 11 == 0);
    starts.for_each(|start| history.add(random.round(start..start + length, 2, 2)));

    for selector in ["", r#"{service="db"}"#, r#"{pid=~"1|2",thread="worker"}"#].into_iter().cycle().take(30) {
        let from = end - (SECOND << random.below(18)) - random.below(100) as i64 * SECOND;
        let to = from + (SECOND << random.below(18));
        let answer = history.ask(from..to, selector);
        assert_eq!(content([&answer]), content(&history.model(&answer, selector)));
        let covered = answer.start_nanos..answer.start_nanos + answer.duration_nanos;
        let overlapping =
            history.rounds.iter().filter(|round| round.start_nanos < to && round.start_nanos + length > from);
        assert!(overlapping.into_iter().all(|round| covered.contains(&round.start_nanos)));
    }
    for round in history.rounds.iter().step_by(7) {
        let (age, covered) =
            (end - round.start_nanos, history.ask(round.start_nanos..round.start_nanos + 1, "").duration_nanos);
        let promised =
            [(HOUR, 0), (24 * HOUR, MINUTE), (i64::MAX, 10 * MINUTE)].into_iter().find(|(until, _)| age <= *until);
        assert!(covered <= promised.unwrap().1 + length, "{covered} ns at the age of {age} ns");
    }
    let old_rounds = Span::select(&history.snapshot().connection, "level = 0 AND end_nanos < ?", [end - 2 * HOUR]);
    assert!(old_rounds.unwrap().is_empty());
}

#[test]
fn shortened_spans_keep_every_selectors_total_and_say_so() {
    let (mut history, mut random) = (TestHistory::new(Options { max_size: 8 << 20, ..Options::default() }), Random(2));
    for start in (EPOCH..EPOCH + 12 * MINUTE).step_by(30 * SECOND as usize) {
        history.add(random.round(start..start + 30 * SECOND, 400, 40));
    }
    history.add(random.round(EPOCH + 48 * HOUR..EPOCH + 48 * HOUR + SECOND, 1, 2));
    for selector in ["", r#"{service="db"}"#, r#"{pid="7"}"#, r#"{pid!="7"}"#, r#"{thread="worker"}"#, r#"{thread=""}"#]
    {
        let answer = history.ask(EPOCH..EPOCH + HOUR, selector);
        assert_eq!(totals(std::slice::from_ref(&answer)), totals(&history.model(&answer, selector)), "{selector}");
        assert!(answer.samples.iter().all(|sample| sample.value(0) > 0));
    }
    let Profile { comments, duration_nanos, .. } = history.ask(EPOCH..EPOCH + HOUR, "");
    assert_eq!(duration_nanos, 12 * MINUTE);
    assert!(comments.iter().any(|comment| comment.contains("shortened")), "{comments:?}");
}

#[test]
fn an_answer_with_little_memory_is_smaller_keeps_its_totals_and_says_so() {
    let (mut history, mut random) = (TestHistory::new(Options::default()), Random(9));
    for start in (EPOCH..).step_by(SECOND as usize).take(10) {
        history.add(random.round(start..start + SECOND, 1000, 100));
    }
    let ask = |scale| history.snapshot().profile(&query(0..i64::MAX, ""), scale).unwrap();
    let (full, little) = (ask(LimitScale::FULL), ask(LimitScale::of(0)));
    assert_eq!((full.was_memory_limited, content([&full.profile])), (false, content(&history.rounds)));
    assert!(
        little.was_memory_limited && little.profile.comments.iter().any(|comment| comment.contains("memory_budget"))
    );
    assert!(little.profile.table_bytes() < full.profile.table_bytes() / 2);
    assert_eq!(totals(&[little.profile]), totals(&history.rounds));
}

#[test]
fn long_names_that_differ_from_round_to_round_do_not_add_up_in_an_answer() {
    let mut history = TestHistory::new(Options::default());
    for round in 0..10 {
        let names: Vec<_> = (0..50).map(|index| format!("main;f{round}_{index:_<20000}")).collect();
        let rows = names.iter().map(|name| ("comm=hog", name.as_str(), 50)).chain([("comm=app", "main;work", 1)]);
        history.add(Profile { start_nanos: EPOCH + round * SECOND, ..crate::profile::tests::cpu_profile(rows) });
    }
    let answer = history.snapshot().profile(&query(0..i64::MAX, ""), LimitScale::of(0)).unwrap().profile;
    assert!(answer.frames.iter().map(|frame| frame.lines[0].function.len()).sum::<usize>() <= 2 << 20);
    assert_eq!((answer.total(0), self_samples(&answer, "work")), (25_010, 10));
}

#[test]
fn deep_stacks_that_differ_only_at_their_leaves_are_limited_by_their_frames() {
    let row = |leaf: u64| ("deep", 1, (0..200).chain([1000 + leaf]).collect(), 0, if leaf == 7 { 900 } else { 1 });
    let deep = profile(0..SECOND, &(0..300).map(row).collect::<Vec<_>>());
    let mut tree = Tree::from_profile(&deep, 0);
    assert_eq!(tree.shorten_to(Measure::StackFrames, 300 * 201).0, 0);
    assert_ne!(tree.shorten_to(Measure::StackFrames, 10_000).0, 0);
    let short = tree.compact().unwrap().into_profile(deep.header());
    assert!(short.stacks.iter().map(|stack| stack.len()).sum::<usize>() <= 10_000);
    assert_eq!((short.total(0), self_samples(&short, "f1007")), (deep.total(0), 900));
}

#[test]
fn rounds_that_wait_for_the_disk_are_bounded_by_their_size_and_the_rest_are_counted() {
    let (folder, mut registry) = (TempDir::new().unwrap(), Registry::default());
    let round = Round::new(vec![(ProfileType::CPU, Random(10).round(EPOCH..EPOCH + SECOND, 50, 10))]);
    // Two fit exactly, so a third may still join them.
    let memory_budget_bytes = 2 * HISTORY_QUEUE_DIVISOR * round.cpu.table_bytes() as u64;
    let history = History::open(folder.path(), Options { memory_budget_bytes, ..Options::default() }, &mut registry);
    let history = history.unwrap();

    // The writer takes this lock before each write.
    let stall = history.shared.damage.lock().unwrap();
    history.store(round.clone());
    while history.shared.queued_bytes.load(Ordering::Relaxed) > 0 {
        thread::yield_now();
    }
    (0..7).for_each(|_| history.store(round.clone()));
    drop(stall);
    history.stop();
    let stored = history.read(|snapshot| snapshot.profile(&query(0..i64::MAX, ""), LimitScale::FULL)).unwrap().profile;
    assert_eq!((stored.total(0), history.shared.metrics.dropped.get()), (4 * round.cpu.total(0), 4));
}

fn shortened(profile: &Profile, max_entries: usize) -> Profile {
    let mut tree = Tree::from_profile(profile, 0);
    tree.shorten(max_entries);
    let tree = tree.compact().unwrap();
    assert!(tree.totals.len() <= MAX_OWNERS && tree.entries() <= max_entries, "{} entries", tree.entries());
    tree.into_profile(profile.header())
}

fn self_samples(profile: &Profile, function: &str) -> i64 {
    let is_leaf =
        |sample: &&_| profile.frames_of(sample).next().is_some_and(|leaf| &*leaf.lines[0].function == function);
    profile.samples.iter().filter(is_leaf).map(|sample| sample.value(0)).sum()
}

#[test]
fn a_function_spread_over_many_addresses_and_processes_keeps_its_self_time() {
    let spread = (0..2000).map(|number| ("cc", number, vec![0, 1, 2], u64::from(number), 1));
    let rare = (0..2000).map(|number| ("cc", 1, vec![0, 3, 100 + number], 0, 1));
    let short = shortened(&profile(0..SECOND, &spread.chain(rare).collect::<Vec<_>>()), 200);
    assert_eq!((self_samples(&short, "f2"), short.total(0)), (2000, 4000));
    assert!(self_samples(&short, "[shortened]") > 1900 && self_samples(&short, "f3") == 0);
}

#[test]
fn the_labels_of_a_flood_of_processes_are_bounded_and_keep_their_service() {
    let rows = (0..MAX_OWNERS as u32 + 100).map(|pid| ("make", pid, vec![0], 0, if pid == 77 { 50 } else { 1 }));
    let flood = profile(0..SECOND, &rows.collect::<Vec<_>>());
    let short = shortened(&flood, 100_000);
    let total = |selector: &str| short.select(&selector.parse::<Selector>().unwrap()).total(0);
    assert_eq!((total(r#"{service="make"}"#), total(r#"{pid="77"}"#)), (flood.total(0), 50));
}

#[test]
fn a_clock_that_steps_back_overwrites_nothing() {
    let (mut history, mut random) = (TestHistory::new(Options::default()), Random(3));
    // Back by a few seconds, into rolled-up time, to the very same rounds, and by two days.
    for origin in [0, 19 * MINUTE + 50 * SECOND, 5 * MINUTE, 5 * MINUTE, -48 * HOUR, 3 * HOUR] {
        for start in (EPOCH + origin..).step_by(30 * SECOND as usize).take(40) {
            history.add(random.round(start..start + 30 * SECOND, 2, 3));
        }
        assert_eq!(content([&history.ask(0..i64::MAX, "")]), content(&history.rounds));
    }
}

#[test]
fn old_rounds_are_removed_and_the_rest_stays_exact() {
    for (max_age, length) in [(10 * SECOND, SECOND), (95 * MINUTE, MINUTE), (9 * HOUR, 7 * MINUTE)] {
        let options = Options { max_age: Duration::from_nanos(max_age as u64), ..Options::default() };
        let (mut history, mut random) = (TestHistory::new(options), Random(4));
        for start in (EPOCH..).step_by(length as usize).take(250) {
            history.add(random.round(start..start + length, 1, 2));
        }
        let answer = history.ask(0..i64::MAX, "");
        assert!((max_age..=max_age + max_age / 4).contains(&answer.duration_nanos), "{}", answer.duration_nanos);
        assert_eq!(content([&answer]), content(&history.model(&answer, "")));
    }
}

#[test]
fn the_size_limit_removes_the_oldest_rounds_and_shrinks_the_file() {
    let (mut history, mut random) = (TestHistory::new(Options::default()), Random(5));
    for start in (EPOCH..).step_by(SECOND as usize).take(45) {
        history.add(random.round(start..start + SECOND, 300, 1000));
    }
    let pages = |history: &TestHistory| -> i64 {
        history.snapshot().connection.pragma_query_value(None, "page_count", |row| row.get(0)).unwrap()
    };
    assert!(pages(&history) > 128);
    history.options.max_size = (6 << 20) + 64 * 4096;
    history.add(random.round(EPOCH + 45 * SECOND..EPOCH + 46 * SECOND, 1, 2));
    assert!(pages(&history) <= 64);
    let answer = history.ask(0..i64::MAX, "");
    assert!(answer.start_nanos > EPOCH && answer.start_nanos + answer.duration_nanos == EPOCH + 46 * SECOND);
    assert_eq!(totals(std::slice::from_ref(&answer)), totals(&history.model(&answer, "")));
}

#[test]
fn the_timeline_shows_rates_gaps_and_the_rest() {
    let mut history = TestHistory::new(Options::default());
    let services: Vec<_> = (1..=14).map(|number| format!("s{number}")).collect();
    // Service N uses N cores, and nothing is recorded in the third minute.
    let rows: Vec<Row> =
        services.iter().zip(1..).map(|(name, n)| (name.as_str(), n, vec![0], 0, i64::from(n) * 1500)).collect();
    for start in (EPOCH..EPOCH + 4 * MINUTE).step_by(15 * SECOND as usize).filter(|at| (at - EPOCH) / MINUTE != 2) {
        history.add(profile(start..start + 15 * SECOND, &rows));
    }
    let all = query(EPOCH + SECOND..EPOCH + 4 * MINUTE, "");
    let timeline = history.snapshot().timeline(&all, "service", Some(60)).unwrap();
    assert_eq!(timeline.times, [0, 60, 120, 180].map(|offset| EPOCH / SECOND + offset));
    let (first, last) = (&timeline.series[0], &timeline.series[12]);
    assert_eq!((&*first.name, &first.values[..]), ("s14", &[Some(14.0), Some(14.0), None, Some(14.0)][..]));
    assert_eq!((&*last.name, last.values[0]), (OTHER, Some(3.0)));

    let one = Query { selector: r#"{service="s2"}"#.parse().unwrap(), ..all };
    let timeline = history.snapshot().timeline(&one, "pid", None).unwrap();
    assert_eq!((timeline.step_seconds, timeline.series.len(), &*timeline.series[0].name), (15, 1, "2"));
    let labels = serde_json::json!({"comm": ["s2"], "pid": ["2"], "service": ["s2"], "thread": ["worker"]});
    assert_eq!(serde_json::json!(history.snapshot().labels(&one).unwrap().labels), labels);
}

#[test]
fn a_damaged_span_is_an_error_and_never_a_wrong_answer() {
    let (totals, stacks) = Tree::from_profile(&Random(6).round(0..SECOND, 20, 5), 0).pack();
    let (plain, blob) = (postcard::to_stdvec(&stacks).unwrap(), encoding::encode(stacks).unwrap());
    let flipped = |bytes: &[u8], at: usize| [&bytes[..at], &[bytes[at] ^ 0x15], &bytes[at + 1..]].concat();
    for at in 0..blob.len() {
        let decoded = encoding::decode::<encoding::Stacks>(&flipped(&blob, at)).ok();
        assert!(decoded.is_none_or(|decoded| postcard::to_stdvec(&decoded).unwrap() == plain), "byte {at}");
    }
    // Damage that the checksum misses must not cause a panic or an endless loop either.
    let decoded = (0..plain.len()).filter_map(|at| postcard::from_bytes(&flipped(&plain, at)).ok());
    assert!(
        decoded.filter(|stacks| Tree::default().add_span(&totals, stacks, &Selector::default()).is_err()).count() > 0
    );
}

fn fixture_rounds() -> Vec<Profile> {
    let mut random = Random(7);
    let starts = [0, 15 * SECOND, 11 * MINUTE, 2 * HOUR, 26 * HOUR, 26 * HOUR + 2 * MINUTE];
    starts.into_iter().map(|start| random.round(EPOCH + start..EPOCH + start + 15 * SECOND, 6, 8)).collect()
}

/// The first release wrote `version-1.db` from [`fixture_rounds`]. Never regenerate it.
#[test]
fn a_version_1_database_is_read_and_extended() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("db");
    fs::write(&path, include_bytes!("version-1.db")).unwrap();
    let mut history = TestHistory {
        store: Store::open(&path).unwrap(),
        folder,
        options: Options::default(),
        rounds: fixture_rounds(),
    };
    assert_eq!(content([&history.ask(0..i64::MAX, "")]), content(&history.rounds));
    history.add(Random(8).round(EPOCH + 60 * HOUR..EPOCH + 61 * HOUR, 3, 3));
    let answer = history.ask(0..i64::MAX, "");
    assert_eq!(content([&answer]), content(&history.rounds));
    assert!(answer.label_sets.iter().all(|labels| label(labels, "thread").is_some()));
}
