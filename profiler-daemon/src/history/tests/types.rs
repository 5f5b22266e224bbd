//! Several profile types in one history.

use super::*;
use crate::profile::{
    Format,
    tests::{shown, snapshot_profile, snapshot_type},
};

const ROUND: i64 = 15 * SECOND;

/// For 20 minutes, `db` grows by 100 bytes a round from zero. `web` holds 800 bytes in every other round.
fn with_snapshots() -> TestHistory {
    let mut history = TestHistory::new(Options::default());
    for number in 0..80 {
        let time = EPOCH + number * ROUND..EPOCH + (number + 1) * ROUND;
        let rows = [("db", "grow", 100 * number), ("web", "serve", 800)];
        history.store.add(&[&snapshot_profile(time.clone(), &rows[..1 + number as usize % 2])]).unwrap();
        history.add(profile(time, &[("web", 1, vec![0], 0, 1)]));
    }
    history
}

fn snapshots(time: Range<i64>, selector: &str) -> Query {
    Query { profile_type: snapshot_type(), ..query(time, selector) }
}

#[test]
fn a_range_of_snapshots_is_their_average_at_any_level() {
    let mut history = with_snapshots();
    let ask = |history: &TestHistory, rounds: Range<i64>, selector| {
        let query = snapshots(EPOCH + rounds.start * ROUND..EPOCH + rounds.end * ROUND, selector);
        history.snapshot().profile(&query, LimitScale::FULL).unwrap().profile
    };
    assert_eq!(shown(&ask(&history, 5..6, ""), Format::Folded), "grow 500\nserve 800\n");
    // This range takes two rounds, nine minutes and ten minutes, and each round must weigh the same.
    let mixed = ask(&history, 2..80, "");
    assert_eq!(shown(&mixed, Format::Folded), "grow 4050\nserve 400\n");
    assert_eq!((&mixed.value_types, mixed.duration_nanos), (&snapshot_type().value_types(), 78 * ROUND));
    assert_eq!([0, 1, 2, 3].map(|column| mixed.total(column)), [1335, 13_350, 445, 4450]);
    assert_eq!(ask(&history, 2..80, r#"{service="web"}"#).total(3), 400);

    // Two days later only the roll-ups are left.
    history.add(profile(EPOCH + 48 * HOUR..EPOCH + 49 * HOUR, &[]));
    assert_eq!(shown(&ask(&history, 5..6, ""), Format::Folded), "grow 1950\nserve 400\n");
    assert_eq!(shown(&ask(&history, 0..80, ""), Format::Folded), "grow 3950\nserve 400\n");
}

#[test]
fn a_pause_does_not_lower_an_average_of_snapshots() {
    let mut history = TestHistory::new(Options::default());
    history.add(snapshot_profile(EPOCH..EPOCH + ROUND, &[("db", "grow", 900)]));
    history.add(Profile { unrecorded_nanos: ROUND, ..snapshot_profile(EPOCH + ROUND..EPOCH + 2 * ROUND, &[]) });
    let (snapshot, query) = (history.snapshot(), snapshots(EPOCH..EPOCH + MINUTE, ""));
    assert_eq!(snapshot.profile(&query, LimitScale::FULL).unwrap().profile.total(3), 900);
    assert_eq!(snapshot.timeline(&query, "service", Some(60)).unwrap().series[0].values, [Some(900.0)]);
}

#[test]
fn the_timeline_of_snapshots_shows_levels_whatever_the_step() {
    let history = with_snapshots();
    for (step_seconds, expected) in [(5, [0.0, 0.0]), (15, [0.0, 100.0]), (60, [150.0, 550.0]), (600, [1950.0, 5950.0])]
    {
        let query = snapshots(EPOCH..EPOCH + 20 * MINUTE, "");
        let Timeline { unit, series, .. } = history.snapshot().timeline(&query, "service", Some(step_seconds)).unwrap();
        assert_eq!((unit, &*series[0].name, &series[0].values[..2]), ("bytes", "db", &expected.map(Some)[..]));
    }
}

#[test]
fn cpu_means_the_event_that_was_sampled_last_and_never_another_type() {
    let mut history = with_snapshots();
    let later = |minutes| EPOCH + minutes * MINUTE..EPOCH + minutes * MINUTE + ROUND;
    history.add(snapshot_profile(later(20), &[("db", "grow", 10)]));
    assert_eq!(history.ask(0..i64::MAX, "").total(1), 80 * PERIOD);
    assert_eq!(history.snapshot().labels(&query(0..i64::MAX, "")).unwrap().labels["service"], ["web"]);

    let mut faults = profile(later(21), &[("web", 1, vec![0], 0, 7)]);
    faults.value_types[1] = ValueType::new("page_faults", "count");
    history.add(faults);
    let answer = history.ask(0..i64::MAX, "");
    assert_eq!((&*answer.value_types[1].name, answer.total(0)), ("page_faults", 7));
    assert_eq!(history.snapshot().timeline(&query(later(21), ""), "service", None).unwrap().unit, "per_second");
}
