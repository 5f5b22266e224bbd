//! One line of the doctor's report.

use std::io::{self, Write};

use anyhow::Result;

/// Prints the outcome of a check, and returns whether it passed. `verdict` is the word for a failure.
pub fn report(name: &str, verdict: &str, outcome: Result<String>) -> bool {
    let (word, text) = match &outcome {
        Ok(finding) => ("ok", finding.clone()),
        Err(error) => (verdict, format!("{error:#}")),
    };
    say(&format!("{word:<4}  {name:<14}  {text}"));
    outcome.is_ok()
}

/// The exit status still gives the verdict if nobody reads on, as in `profilerd doctor | head -1`.
pub fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}
