//! The timeline, the page's JSON and folded stacks agree on every range, whatever the rounds, gaps and roll-ups.

use std::ops::Range;

use super::*;
use crate::{history::Store, profile::Profile};

const SERVICES: [&str; 2] = ["db", "web"];
const START: i64 = EPOCH / SECOND;

/// Runs of a daemon over two days, so that the history has spans of every level. Each run has a round length of its
/// own. Releases that did not align their rounds are simulated by a random phase.
fn rounds(random: &mut fastrand::Rng, are_aligned: bool) -> Vec<Profile> {
    let mut rounds = Vec::new();
    for hours in [0, 3, 30, 47, 50] {
        let mut time = START + hours * 3600 + random.i64(0..1800);
        for _ in 0..2 {
            let length = random.choice([5, 15, 30]).unwrap();
            let (phase, end) = (if are_aligned { 0 } else { random.i64(0..length) }, time + random.i64(1..200));
            while time < end {
                let next = (time + length - (time + phase) % length).min(end);
                let rows = SERVICES.map(|service| (service, 1, vec![0], 0, random.i64(0..100 * (next - time))));
                let unrecorded_nanos = random.i64(0..next - time) * SECOND * i64::from(random.u8(..5) == 0);
                rounds.push(Profile { unrecorded_nanos, ..profile(time * SECOND..next * SECOND, &rows) });
                time = next;
            }
            time += random.i64(0..100);
        }
    }
    rounds
}

fn serve(rounds: &[Profile]) -> TestServer {
    let (folder, mut registry) = (TempDir::new().unwrap(), Registry::default());
    let mut store = Store::open(&folder.path().join("history.db")).unwrap();
    for round in rounds {
        store.add(&[round]).unwrap();
        store.maintain(round.start_nanos + round.duration_nanos, &history::Options::default()).unwrap();
    }
    drop(store);
    let history = History::open(folder.path(), history::Options::default(), &mut registry).unwrap();
    TestServer::serve(folder, history, registry, None)
}

/// The recorded seconds, and the CPU seconds of each service.
type Figures = [f64; 3];

fn assert_same(one: Figures, other: Figures, what: &str) {
    assert!(one.iter().zip(other).all(|(a, b)| (a - b).abs() < 0.005), "{what}: {one:?} and {other:?}");
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn sum(parts: impl Iterator<Item = Figures>) -> Figures {
    parts.fold([0.0; 3], |sum, part| [0, 1, 2].map(|at| sum[at] + part[at]))
}

impl TestServer {
    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).2).unwrap()
    }

    /// Each step's range and figures.
    fn steps(&self, range: &Range<i64>, step: &str) -> Vec<(Range<i64>, Figures)> {
        let timeline = self.json(&format!("/api/v1/timeline?from={}&to={}&step={step}", range.start, range.end));
        let step = |(at, time): (usize, &Value)| {
            let (from, recorded) = (number(time) as i64, number(&timeline["recorded_seconds"][at]));
            let series = |name| timeline["series"].as_array().unwrap().iter().find(|it| it["name"] == name);
            let [db, web] = SERVICES.map(|name| series(name).map_or(0.0, |it| recorded * number(&it["values"][at])));
            (from..from + number(&timeline["step_seconds"]) as i64, [recorded, db, web])
        };
        timeline["times"].as_array().unwrap().iter().enumerate().map(step).collect()
    }

    /// The range that the graph covers, its figures, and whether it says that it was widened. Folded stacks must agree.
    fn graph(&self, range: &Range<i64>) -> (Range<i64>, Figures, bool) {
        let path = format!("/api/v1/profile?from={}&to={}", range.start, range.end);
        let graph = self.json(&format!("{path}&format=json"));
        let [db, web] = SERVICES.map(|name| {
            let samples = graph["samples"].as_array().unwrap().iter();
            let own = samples.filter(|it| graph["label_sets"][number(&it[1]) as usize]["service"] == name);
            own.map(|it| number(&it[2][1]) / 1e9).sum()
        });
        let figures = [number(&graph["recorded_seconds"]), db, web];

        let (_, head, folded) = self.get(&path);
        let after =
            |text: &str, start: &str| text.lines().find_map(|it| it.strip_prefix(start)?.parse().ok()).unwrap_or(0.0);
        let [db, web] = SERVICES.map(|name| after(&folded, &format!("{name};f0 ")) / 100.0);
        assert_same([after(&head, "x-profilerd-recorded-seconds: "), db, web], figures, "folded stacks and the graph");
        (
            number(&graph["from"]) as i64..number(&graph["to"]) as i64,
            figures,
            graph["comments"].to_string().contains("widened"),
        )
    }
}

fn model(rounds: &[Profile], range: &Range<i64>) -> Figures {
    sum(rounds.iter().filter(|round| range.contains(&(round.start_nanos / SECOND))).map(|round| {
        let of = |name| round.select(&format!("service='{name}'").parse().unwrap()).total(1) as f64 / 1e9;
        [round.recorded_nanos() as f64 / 1e9, of("db"), of("web")]
    }))
}

#[test]
fn the_timeline_the_graph_and_the_api_agree_over_any_range() {
    for seed in 0..6 {
        let (mut random, are_aligned) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let rounds = rounds(&mut random, are_aligned);
        let server = serve(&rounds);
        for _ in 0..25 {
            let (near, reach) = (random.choice(&rounds).unwrap().start_nanos / SECOND, 1 << random.u32(1..18));
            let asked = near - random.i64(0..reach)..near + random.i64(1..reach);
            let what = format!("seed {seed}, {asked:?}");

            let (covered, figures, says_widened) = server.graph(&asked);
            assert_same(figures, model(&rounds, &covered), &what);
            let excess = (asked.start - covered.start).max(0) + (covered.end - asked.end).max(0);
            assert!(says_widened || excess * 10 <= asked.end - asked.start, "{what}, {covered:?}");
            assert!(!says_widened || excess > 0, "{what}, {covered:?}");
            if covered.end - covered.start <= 2000 {
                assert_same(sum(server.steps(&covered, "1s").into_iter().map(|it| it.1)), figures, &what);
            }

            // What the page does: it drags over whole steps. A step may divide a round that is not aligned.
            let steps = server.steps(&asked, "");
            let busy = steps.iter().position(|(range, _)| range.contains(&near)).unwrap();
            for dragged in [&steps[busy..=busy], &steps[random.usize(..=busy)..=random.usize(busy..steps.len())]] {
                let range = dragged[0].0.start..dragged[dragged.len() - 1].0.end;
                let (covered, figures, _) = server.graph(&range);
                let is_exact = range.start <= covered.start && covered.end <= range.end;
                assert!(is_exact || !are_aligned, "{what}: {range:?} became {covered:?}");
                if is_exact {
                    assert_same(sum(dragged.iter().map(|it| it.1)), figures, &what);
                }
            }
        }
    }
}

#[test]
fn a_range_up_to_now_is_not_said_to_be_widened() {
    let rounds: Vec<_> =
        (0..30).map(|at| profile(EPOCH + at * 15 * SECOND..EPOCH + (at + 1) * 15 * SECOND, &[])).collect();
    assert!(!serve(&rounds).graph(&(START + 159..START + 459)).2);
}

#[test]
fn downtime_is_not_part_of_the_time_that_a_sum_is_over() {
    let rounds =
        [0, 3000].map(|at| profile(EPOCH + at * SECOND..EPOCH + (at + 3) * SECOND, &[("db", 1, vec![0], 0, 30)]));
    let top = serve(&rounds).get("/api/v1/profile?from=0&format=top").2;
    assert!(top.starts_with("Total cpu: 600.00ms in 60 samples over 6.00s\n"), "{top}");
}

#[test]
fn a_roll_up_says_how_far_it_widened_the_range_and_keeps_the_lowest_rate() {
    let round = |at: i64, hertz| Profile {
        comments: vec![crate::profile::remarks::lowered_rate(hertz, 97)],
        ..profile(EPOCH + at * SECOND..EPOCH + (at + 1) * SECOND, &[("db", 1, vec![0], 0, 1)])
    };
    let rounds: Vec<_> = (0..60).map(|at| round(at, 80 - at as u32)).chain([round(7200, 5)]).collect();
    let graph = serve(&rounds).json(&format!("/api/v1/profile?format=json&from={}&to={}.36", START + 10, START + 16));
    let comments: Vec<_> = graph["comments"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
    assert!(
        matches!(comments[..], [rate, range] if rate.contains("to 21 Hz") && range.contains("6.36s was widened by 53.64s"))
    );
}
