//! A program is replaced by one with a slower function. The route, the command, the metric and the page each say so.

use profiler_tests::{Cgroup, Daemon, Scratch, browse, unix_seconds};
use serde_json::{Value, json};

/// `commands` run the two releases of `service`.
fn assert_found(scratch: &Scratch, commands: [&str; 2], service: &str, slower: &str) {
    // In a scope, a service is named after its program, whichever unit runs the tests.
    let top = Cgroup::in_each_version().remove(0);
    let session = top.child("session-1.scope");
    let daemon = Daemon::builder(scratch).config("frequency = 499\ncpu_ceiling_percent = 0").start();
    let old = daemon.spawn(&session.script(commands[0]));
    daemon.wait_rounds(15);
    let changes = || daemon.get(&format!(r#"/api/v1/changes?match={{service="{service}"}}"#)).ok().json();
    assert_eq!(changes()["changes"], json!([]));
    drop(old);
    let (release, _new) = (unix_seconds(), daemon.spawn(&session.script(commands[1])));
    daemon.wait_rounds(12);

    let answer = daemon.wait_for("the change", |_| Some(changes()).filter(|it| it["changes"] != json!([])));
    let [change] = &answer["changes"].as_array().unwrap()[..] else { panic!("{answer}") };
    let facts = ["service", "function", "unit", "new_build"].map(|field| &change[field]);
    assert_eq!((&answer["version"], json!(facts)), (&json!(1), json!([service, slower, "cores", true])));
    let factor = change["after"].as_f64().unwrap() / change["before"].as_f64().unwrap();
    assert!(
        change["time"].as_u64().unwrap().abs_diff(release) <= 4 && (2.5..9.0).contains(&factor),
        "{change} {release}"
    );

    let command = format!("$PROFILER changes --url {} --from '10 min ago'", daemon.address());
    let listed: Value = serde_json::from_str(&scratch.sh(&format!("{command} --format json"))).unwrap();
    assert_eq!(listed["changes"][0]["function"], slower);
    let table = scratch.sh(&command);
    assert!(table.lines().nth(1).unwrap().ends_with(&format!("new    {slower}")), "{table}");
    let comparison = scratch.sh(&table.lines().last().unwrap().replacen("profilerd", "$PROFILER", 1));
    assert!(comparison.lines().nth(2).unwrap().ends_with(slower), "{comparison}");

    browse(scratch, "openChange", &json!({"url": daemon.url("/"), "service": service, "slower": slower}));
    let series = format!(r#"profilerd_changes_total{{service="{service}"}}"#);
    assert_eq!(daemon.wait_for("the metric", |daemon| daemon.metrics().get(&series)), 1.0);
}

#[test]
fn in_c() {
    let scratch = Scratch::new();
    scratch
        .sh("for micros in 1000 5000; do cc -O2 -w -DINVOICE_MICROS=$micros $PROGRAMS/slower/paced.c -o $micros; done");
    assert_found(
        &scratch,
        ["mv 1000 orders; exec ./orders", "mv 5000 orders; exec ./orders"],
        "orders",
        "format_invoice",
    );
}

#[test]
fn in_python() {
    let scratch = Scratch::new();
    scratch.sh("mkdir blue green; cp $PROGRAMS/slower/paced.py blue; cp blue/paced.py green");
    let commands = ["exec /usr/bin/python3 $PWD/blue/paced.py 1000", "exec /usr/bin/python3 $PWD/green/paced.py 5000"];
    let slower = format!("format_invoice ({})", scratch.join("green/paced.py").display());
    assert_found(&scratch, commands, "paced.py", &slower);
}
