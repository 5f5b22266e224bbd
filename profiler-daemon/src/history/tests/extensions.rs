//! What the blobs' extensions hold: start lines, discriminators, and which labels are a request's.

use super::*;
use crate::profile::tests::cpu_profile;

#[test]
fn start_lines_and_discriminators_outlast_a_roll_up() {
    let mut history = TestHistory::new(Options::default());
    for start in [EPOCH, EPOCH + 2 * HOUR] {
        let mut round = profile(start..start + SECOND, &[("web", 1, vec![0, 4], 7, 3)]);
        for (line, number) in round.frames.iter_mut().flat_map(|frame| &mut frame.lines).zip(1..) {
            (line.start_line, line.discriminator) = (number, 2 * number);
        }
        history.add(round);
    }
    assert_eq!(content([&history.ask(EPOCH..EPOCH + HOUR, "")]), content(&history.rounds[..1]));
}

#[test]
fn light_traces_lose_their_ids_and_nothing_else() {
    let mut history = TestHistory::new(Options::default());
    for round in 0..3 {
        let labels = |trace| format!("service=web comm=web route=r{} trace_id={round}-{trace}", trace % 2);
        let labels: Vec<_> = (0..MAX_OWNERS + 1000).map(labels).collect();
        let rows =
            labels.iter().zip(0..).map(|(labels, trace)| (&**labels, "main;work", if trace == 9001 { 50 } else { 1 }));
        let request_labels = ["route".into(), "trace_id".into()].into();
        history.add(Profile { start_nanos: EPOCH + round * HOUR, request_labels, ..cpu_profile(rows) });
    }
    let (all, traces) = (EPOCH..EPOCH + 3 * HOUR, MAX_OWNERS as i64 + 1000);
    assert_eq!(history.ask(all.clone(), r#"{trace_id="0-9001"}"#).total(0), 50);
    let answer = history.ask(all, r#"{comm="web",route="r0"}"#);
    assert_eq!(answer.total(0), 3 * traces / 2);
    assert!(answer.label_sets.len() < MAX_OWNERS / 4 && answer.request_labels.contains("route"));
    assert!(answer.comments.iter().any(|it| it.contains("trace IDs first")), "{:?}", answer.comments);
    assert!(!answer.comments.iter().any(|it| it.contains("too many processes")), "{:?}", answer.comments);
}
