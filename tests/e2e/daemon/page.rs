//! The web page in headless Chromium, against a live daemon. The steps are in `profiler-daemon/web/browser/steps.js`.

use profiler_tests::{Cgroup, Daemon, Scratch, browse, measure_again_if_pages_moved, try_get, unix_seconds};
use serde_json::json;

/// A function's name, and a process's, that would run if they became markup.
const MARKUP_FUNCTION: &str = "</script><script>alert(1)</script>";
const MARKUP_COMM: &str = "<img src=x>";
const LONG_FUNCTION: &str = "acme::storage::replication::journal::TransactionCoordinator::commit_prepared";

#[test]
fn a_regression_is_found_and_names_stay_text() {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "gcc -O2 -w $PROGRAMS/shop.c -o shop; gcc -O2 -w $PROGRAMS/chain.c -o chain
         objcopy --redefine-sym 'hot={MARKUP_FUNCTION}' chain '{MARKUP_COMM}'
         gcc -O1 -w -s $PROGRAMS/chain.c -o stripped"
    ));
    // In a scope, the services are named after the programs, whichever unit runs the tests.
    let top = Cgroup::in_each_version().remove(0);
    let session = top.child("session-1.scope");
    let daemon = Daemon::builder(&scratch).config("frequency = 499\ncpu_ceiling_percent = 0").start();
    daemon.wait_rounds(2);
    let start = unix_seconds();
    daemon.sh(&session.script(&format!("./shop 0; './{MARKUP_COMM}' 300; ./stripped 200")));
    // A range takes in every round that it touches, so idle rounds lie on both sides of the release.
    daemon.wait_rounds(3);
    let release = unix_seconds();
    daemon.wait_rounds(3);
    daemon.sh(&session.script("./shop 100"));
    daemon.wait_rounds(2);

    let given = json!({
        "url": daemon.url("/"), "start": start, "release": release, "end": unix_seconds(),
        "markupFunction": MARKUP_FUNCTION, "markupComm": MARKUP_COMM,
    });
    browse(&scratch, "investigate", &given);
}

/// The history has two short runs, moved three days and five hours back, and the daemon that serves it is paused.
#[test]
fn figures_stay_true_across_downtime_and_views_show_what_was_asked() {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "gcc -O2 -w $PROGRAMS/chain.c -o chain; cp chain alpha; objcopy --redefine-sym hot={LONG_FUNCTION} chain beta
         gcc -O2 $PROGRAMS/slower/orders.c -o orders"
    ));
    let top = Cgroup::in_each_version().remove(0);
    let session = top.child("session-1.scope");
    let mut end = 0;
    for (script, hours) in [("./alpha 500", 67), ("./beta 1000; ./orders contended; sleep 4", 5)] {
        let mut daemon =
            Daemon::builder(&scratch).config("off_cpu = true\nfrequency = 499\ncpu_ceiling_percent = 0").start();
        daemon.sh(&session.script(script));
        end = unix_seconds() - hours * 3600;
        assert!(daemon.stop().success());
        let back = format!("{hours} * 3600000000000");
        let update = format!("UPDATE spans SET start_nanos = start_nanos - {back}, end_nanos = end_nanos - {back}");
        scratch.sh(&format!("sqlite3 data/history.db '{update}'"));
    }
    let daemon = Daemon::builder(&scratch).config("paused = true").start();
    // The old rounds are rolled up and removed after the first new one.
    daemon.wait_until("a roll-up", |daemon| daemon.metric("profilerd_history_rounds_stored_total") >= 2.0);
    browse(&scratch, "checkFigures", &json!({"url": daemon.url("/"), "start": end - 60, "end": end + 1}));
}

#[test]
fn a_daemon_with_a_token_and_no_history_shows_its_last_round() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -w $PROGRAMS/chain.c -o chain");
    let token_file = scratch.write("token", "open-sesame\n");
    let config = format!("access.token_file = {token_file:?}\nhistory.enabled = false");
    let daemon = Daemon::builder(&scratch).config(&config).start();
    assert_eq!(try_get(&daemon.url("/api/v1/profile"), &[]).unwrap().status, 401);
    let _program = daemon.spawn("exec ./chain 1000000");
    browse(&scratch, "signIn", &json!({"url": daemon.url("/"), "token": "open-sesame"}));
}

/// A real kill for memory is tested in a guest. Here a static label stands in for the one that it leaves.
#[test]
fn the_mark_of_a_kill_for_memory_leads_to_the_leak() {
    measure_again_if_pages_moved(|| {
        let scratch = Scratch::new();
        scratch.sh("gcc -O2 $PROGRAMS/memory/leak.c -o victim");
        let top = Cgroup::in_each_version().remove(0);
        let session = top.child("session-1.scope");
        let config = r#"memory = ["resident"]
            include = ['{comm="victim"}']"#;
        let daemon = Daemon::builder(&scratch).config(config).start();
        let _program = daemon.spawn(&session.script("exec ./victim and stay"));
        daemon.wait_until("the leak", |daemon| daemon.profile("type=resident").count("leak") > 150 << 20);
        let time = scratch.sh("date -u -d '3 seconds' +%FT%TZ");
        daemon.reload(&format!("{config}\nlabels.oom_kill = '{}'", time.trim()));
        let moment = format!("type=resident&from={0}&to={0}", time.trim());
        daemon.wait_until("the round of the mark", |daemon| daemon.profile(&moment).total() > 0);
        browse(&scratch, "findLeak", &json!({"url": daemon.url("/")}));
    });
}
