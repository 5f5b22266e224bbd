//! Runs a scenario of `profiler-daemon/web/browser/steps.js` in headless Chromium.

use serde_json::Value;

use crate::{Outcome, Scratch, repository};

#[track_caller]
pub fn browse(scratch: &Scratch, scenario: &str, given: &Value) {
    let mut node = scratch.command("node");
    node.arg(repository().join("profiler-daemon/web/browser/steps.js")).arg(scenario).arg(given.to_string());
    let Outcome { status, stdout, stderr } = Outcome::of(&mut node);
    assert!(status.success(), "{scenario} ended with {status}\n{stdout}{stderr}");
}
