//! The time axis of a real daemon: aligned rounds, pauses, and what an empty answer says.

use profiler_tests::{Daemon, Scratch, unix_seconds};
use serde_json::Value;

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|it| it.as_f64().unwrap_or(0.0)).collect()
}

fn json(daemon: &Daemon, parameters: &str) -> Value {
    daemon.get(&format!("/api/v1/profile?format=json&{parameters}")).ok().json()
}

#[test]
fn each_step_of_the_timeline_has_what_a_profile_of_its_range_has() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -w $PROGRAMS/chain.c -o app");
    let from = unix_seconds();
    let mut daemon = Daemon::builder(&scratch).args(&["--interval", "2s"]).start();
    daemon.sh("./app 1500; sleep 1.3; ./app 700");
    daemon.wait_rounds(1);
    assert!(daemon.stop().success());
    let to = unix_seconds() + 1;

    // A second daemon answers, so that no round arrives between two questions.
    let daemon = Daemon::builder(&scratch).args(&["--interval", "1h"]).config("paused = true").start();
    let timeline =
        daemon.get(&format!(r#"/api/v1/timeline?from={from}&to={to}&step=2s&match={{comm="app"}}"#)).ok().json();
    let [times, recorded, cores] =
        [&timeline["times"], &timeline["recorded_seconds"], &timeline["series"][0]["values"]].map(numbers);
    assert!(recorded.contains(&2.0), "{timeline}");
    for ((time, recorded), cores) in times.into_iter().zip(recorded).zip(cores) {
        let profile = json(&daemon, &format!(r#"from={time}&to={}&match={{comm="app"}}"#, time + 2.0));
        let nanos: f64 = profile["samples"].as_array().unwrap().iter().map(|it| numbers(&it[2])[1]).sum();
        assert!((nanos / 1e9 - cores * recorded).abs() < 1e-4, "{nanos} ns at {time}: {timeline}");
        assert!((profile["recorded_seconds"].as_f64().unwrap() - recorded).abs() < 2e-3, "{profile}\n{timeline}");
    }
}

#[test]
fn an_empty_answer_gives_its_cause() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -w $PROGRAMS/chain.c -o app");
    let daemon = Daemon::builder(&scratch).args(&["--memory", "resident"]).start();
    let _busy = daemon.spawn("exec ./app 600000");
    daemon.wait_until("a stored sample", |daemon| daemon.profile("from=now-1h").count("hot") > 0);
    daemon.wait_rounds(2);
    for (parameters, cause) in [
        ("from=now-1h&type=off_cpu", "Off-CPU profiling is off; start the daemon with --off-cpu"),
        (r#"from=now-1h&match={servce="app"}"#, "no sample has the label servce, only comm"),
        (r#"match={comm="ap"}"#, "comm is app"),
    ] {
        let comments = json(&daemon, parameters)["comments"].to_string();
        assert!(comments.contains(cause), "{parameters}: {comments}");
    }

    daemon.reload("paused = true");
    daemon.wait_rounds(3);
    let paused = json(&daemon, "");
    assert!(paused["recorded_seconds"] == 0.0 && paused["comments"].to_string().contains("paused"), "{paused}");
    assert_eq!(json(&daemon, "type=resident")["recorded_seconds"], 0.0);
    let range = format!("from={}&to={}", paused["from"], paused["to"]);
    daemon.wait_until("the round to be stored", |daemon| json(daemon, &range)["duration_seconds"] != 0.0);
    let timeline = daemon.get(&format!("/api/v1/timeline?{range}")).ok().json();
    assert_eq!(numbers(&timeline["recorded_seconds"]), [0.0]);
}
