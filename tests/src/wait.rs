//! Waits for a condition. Unlike a fixed sleep, this also works on a loaded machine.

use std::thread;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls `probe` until it returns a value or the timeout expires.
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let value = probe();
        if value.is_some() || Instant::now() > deadline {
            return value;
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Calls `probe` until it returns a value. On timeout it panics with "gave up waiting for `what`".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(probe).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

/// Calls `condition` until it is true.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

pub fn unix_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_secs()
}
