//! Searches of simulated histories in a real store. `examples/bench_changes.rs` does the same with real profiles.

use fastrand::Rng;
use tempfile::TempDir;

use super::{
    steps::{self, Point},
    watcher::Tally,
    *,
};
use crate::{
    history::{Options, SECOND, Snapshot, Store, tests::EPOCH},
    memory::LimitScale,
    profile::{
        Profile, Selector,
        tests::{program_profile, snapshot_profile},
    },
};

const MINUTE: i64 = 60 * SECOND;
/// Of one core in a minute.
const SAMPLES: f64 = 6000.0;
const LIBC: &str = "@/usr/lib/libc.so.6";

fn normal(random: &mut Rng) -> f64 {
    (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
}

fn noisy(mean: f64, random: &mut Rng) -> f64 {
    (mean + mean.sqrt() * normal(random)).round().max(0.0)
}

fn search(minutes: i64, mut round_of: impl FnMut(i64) -> Profile) -> Report {
    let folder = TempDir::new().unwrap();
    let mut store = Store::open(&folder.path().join("db")).unwrap();
    for minute in 0..minutes {
        let start_nanos = EPOCH + minute * MINUTE;
        store.add(&[&Profile { start_nanos, duration_nanos: MINUTE, ..round_of(minute) }]).unwrap();
        store.maintain(start_nanos + MINUTE, &Options::default()).unwrap();
    }
    let search = Search::new(EPOCH..EPOCH + minutes * MINUTE, None, Selector::default()).with_max_spans(150);
    search.run(&Snapshot::open(&folder.path().join("db")).unwrap(), LimitScale::FULL).unwrap()
}

type Cores = Vec<(String, f64)>;

/// `cores_of` gives the stacks of a minute. The program is rebuilt at `release`.
fn search_cpu(minutes: i64, release: i64, cores_of: impl Fn(i64) -> Cores) -> Report {
    let mut random = Rng::with_seed(1);
    search(minutes, |minute| {
        let rows =
            cores_of(minute).into_iter().map(|(stack, cores)| (stack, noisy(cores * SAMPLES, &mut random) as i64));
        program_profile(if minute < release { "aa" } else { "bb" }, rows)
    })
}

/// Five functions under `serve`, each with its usual share of a core times `factor` of its name.
fn shop(factor: impl Fn(&str) -> f64) -> Cores {
    let usual = [("parse", 0.4), ("price", 0.25), ("format", 0.2), ("log", 0.1), ("audit", 0.05)];
    usual.map(|(name, cores)| (format!("main;serve;{name}"), cores * factor(name))).into()
}

fn only(wanted: &str, factor: f64) -> impl Fn(&str) -> f64 {
    move |name| if name == wanted { factor } else { 1.0 }
}

/// The function, the minute, and whether the build was new.
fn found(report: &Report) -> Vec<(&str, i64, bool)> {
    report.changes.iter().map(|it| (&*it.function, (it.time * SECOND - EPOCH) / MINUTE, it.new_build)).collect()
}

#[test]
fn a_step_is_timed_to_the_minute_in_coarse_spans_and_its_callers_are_not_blamed() {
    let cores = |minute| shop(only("log", if minute < 127 { 1.0 } else { 1.5 }));
    let report = search_cpu(300, 127, cores);
    assert_eq!(found(&report), [("log", 127, true)]);
    let Change { service, before, after, unit, base_to, from, .. } = &report.changes[0];
    assert_eq!([service, unit], ["shop", "cores"]);
    assert!((before - 0.1).abs() < 0.005 && (after - 0.15).abs() < 0.005 && base_to <= from, "{:?}", report.changes);
    assert_eq!(found(&search_cpu(300, 60, cores)), [("log", 127, false)]);
}

#[test]
fn slower_code_is_found_beside_more_traffic_in_a_busy_loop_and_after_its_rollback() {
    let with_traffic = |minute| shop(|name| if minute < 40 { 1.0 } else { 2.0 * only("audit", 1.6)(name) });
    assert_eq!(found(&search_cpu(80, 40, with_traffic)), [("audit", 40, true)]);
    let busy = |minute| shop(|name| if (30..60).contains(&minute) { only("format", 3.0)(name) / 1.4 } else { 1.0 });
    assert_eq!(found(&search_cpu(90, 30, busy)), [("format", 30, true)]);
}

#[test]
fn what_only_looks_like_slower_code_is_not_reported() {
    let change = |after: Cores| move |minute| if minute < 60 { shop(|_| 1.0) } else { after.clone() };
    let renamed = shop(|_| 1.0).into_iter().map(|(stack, cores)| (stack.replace("price", "quote"), cores)).collect();
    let split = [shop(only("parse", 0.5)), vec![("main;serve;parse;lex".into(), 0.2)]].concat();
    let cases: [(&str, &dyn Fn(i64) -> Cores); 9] = [
        ("more traffic", &change(shop(|_| 3.0))),
        ("less traffic beside a fixed cost", &change(shop(|name| 0.4 * only("audit", 2.5)(name)))),
        ("a faster function in a busy loop", &change(shop(|name| only("parse", 0.25)(name) / 0.7))),
        ("a renamed function", &change(renamed)),
        ("a function that was split", &change(split)),
        ("an inlined function", &change(shop(|name| only("log", 1.5)(name) * only("audit", 0.0)(name)))),
        ("a periodic job", &|minute| shop(only("audit", if minute % 35 < 20 { 1.0 } else { 4.0 }))),
        ("a short burst", &|minute| shop(only("audit", if (70..73).contains(&minute) { 5.0 } else { 1.0 }))),
        ("a drifting mix", &|minute| shop(only("log", 1.0 + minute as f64 / 120.0))),
    ];
    for (case, cores) in cases {
        assert_eq!(found(&search_cpu(120, 60, cores)), [], "{case}");
    }
}

#[test]
fn a_new_function_is_found_among_rare_ones_that_come_and_go() {
    let cores = |minute: i64| {
        let rare = (0..40).map(|number| (format!("main;rare_{minute}_{number}"), 0.0007));
        shop(|_| 1.0).into_iter().chain(rare).chain((minute >= 30).then(|| ("main;check".into(), 0.025))).collect()
    };
    assert_eq!(found(&search_cpu(60, 60, cores)), [("check", 30, false)]);
}

#[test]
fn a_history_that_is_too_short_is_said_to_be() {
    assert!(search_cpu(7, 7, |_| shop(|_| 1.0)).comments[0].starts_with("Too little was recorded"));
    assert_eq!(search_cpu(8, 8, |_| shop(|_| 1.0)).comments, [""; 0]);
}

#[test]
fn stacks_that_are_no_longer_shortened_are_no_growth() {
    let cut = [shop(only("audit", 0.0)), vec![("main;serve;[shortened]".into(), 0.05)]].concat();
    assert_eq!(found(&search_cpu(60, 60, |minute| if minute < 30 { cut.clone() } else { shop(|_| 1.0) })), []);
}

#[test]
fn a_library_is_blamed_only_if_it_grew_under_several_callers() {
    let calling = |factor: &dyn Fn(&str) -> f64| {
        let calls =
            shop(|name| factor(name) / 10.0).into_iter().map(|(stack, cores)| (format!("{stack};memcpy{LIBC}"), cores));
        shop(|_| 1.0).into_iter().chain(calls).collect()
    };
    let everywhere = search_cpu(80, 80, |minute| calling(&|_| if minute < 40 { 1.0 } else { 2.0 }));
    assert_eq!(found(&everywhere), [("memcpy", 40, false)]);
    let in_one = search_cpu(80, 80, |minute| calling(&only("log", if minute < 40 { 1.0 } else { 9.0 })));
    assert_eq!(found(&in_one), [("log", 40, false)]);
}

#[test]
fn functions_are_followed_into_a_new_folder_and_past_a_compilers_suffix() {
    for (suffix, expected) in [(" (/srv/RELEASE/app.py)", "log (/srv/1/app.py)"), (".llvm.RELEASE", "log.llvm.1")] {
        let cores = |minute: i64| {
            let suffix = suffix.replace("RELEASE", &(minute / 40).to_string());
            shop(only("log", 1.0 + (minute / 40) as f64))
                .into_iter()
                .map(|(stack, cores)| (stack + &suffix, cores))
                .collect()
        };
        let release = if suffix.contains("py") { 80 } else { 40 };
        assert_eq!(found(&search_cpu(80, release, cores)), [(expected, 40, true)]);
    }
}

#[test]
fn a_stripped_program_is_judged_within_a_build_but_not_across_two() {
    let cores = |minute| {
        let stacks = shop(only("log", if minute < 40 { 1.0 } else { 3.0 })).into_iter().zip(1..);
        stacks.map(|((_, cores), number)| (format!("0x{number}0"), cores)).collect()
    };
    assert_eq!(found(&search_cpu(80, 80, cores)), [("shop+0x40", 40, false)]);
    let rebuilt = search_cpu(80, 40, cores);
    assert_eq!(found(&rebuilt), []);
    assert!(rebuilt.comments[0].starts_with("In shop, shop was rebuilt"), "{:?}", rebuilt.comments);
}

#[test]
fn only_memory_that_keeps_growing_is_reported() {
    let report = search(120, |minute| {
        let mebibytes = [
            ("leak", 10 + 2 * (minute - 30).max(0)),
            ("filled_cache", 5 * minute.min(40)),
            ("one_jump", if minute < 90 { 20 } else { 200 }),
            ("job", 8 * (minute % 38)),
            ("trickle", minute / 10),
        ];
        snapshot_profile(0..0, &mebibytes.map(|(function, held)| ("shop", function, held << 20)))
    });
    assert_eq!(found(&report), [("leak", 32, false)]);
    let Change { before, after, unit, profile_type, .. } = &report.changes[0];
    assert_eq!((*before as i64 >> 20, *after as i64 >> 20, &**unit, &**profile_type), (12, 186, "bytes", "heap"));
}

/// In how many of 100 hours-long series a step is found, and in how many of those within five minutes of the middle.
fn steps_found(share: f64, growth: f64, wander: f64) -> [usize; 2] {
    let steps_of = |seed| {
        let (mut random, mut mix) = (Rng::with_seed(seed), 0.0);
        let point = |minute| {
            mix = 0.7 * mix + wander * normal(&mut random);
            let function = noisy(SAMPLES * (share * (1.0 + mix) + if minute < 60 { 0.0 } else { growth }), &mut random);
            Point { function, service: function + noisy(SAMPLES * (1.0 - share), &mut random) }
        };
        steps::find(&Vec::from_iter((0..120).map(point)), steps::threshold(100 * 120, 0.001))
    };
    let all: Vec<_> = (0..100).map(steps_of).filter(|steps| !steps.is_empty()).collect();
    [all.len(), all.iter().filter(|steps| steps[0].at.abs_diff(60) <= 5).count()]
}

#[test]
fn two_percent_stand_out_from_sampling_noise_and_a_wandering_mix_does_not() {
    for share in [0.0005, 0.03, 0.3] {
        assert!(steps_found(share, 0.02, 0.0)[1] >= 90, "{share}: {:?}", steps_found(share, 0.02, 0.0));
        assert_eq!(steps_found(share, 0.0, 0.0), [0, 0], "{share}");
        assert!(steps_found(share, 0.0, 0.1)[0] <= 2, "{share}: {:?}", steps_found(share, 0.0, 0.1));
    }
}

#[test]
fn a_change_is_counted_once_however_often_it_is_found() {
    let report = search_cpu(60, 30, |minute| shop(only("log", if minute < 30 { 1.0 } else { 2.0 })));
    let (first, start) = (report.changes[0].clone(), EPOCH / SECOND);
    let moved = Change { time: first.time + 60, ..first.clone() };
    let second = Change { time: first.time + 1800, before: first.after, after: 2.0 * first.after, ..first.clone() };
    let count = |started, searches: &[Vec<Change>]| {
        let mut tally = Tally::new(started);
        searches.iter().for_each(|changes| tally.count(changes.clone(), start + 3600));
        tally.counters.get_or_create(&[("service", "shop".into())]).get()
    };
    assert_eq!(count(start, &[vec![first.clone()], vec![], vec![moved]]), 1);
    assert_eq!(
        count(start, &[vec![first.clone()], vec![second.clone(), first.clone()], vec![first.clone(), second]]),
        2
    );
    assert_eq!(count(start + 3000, &[vec![first]]), 0);
}
