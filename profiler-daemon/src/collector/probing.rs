//! Decides when the probes on allocators go on and come off.

use std::{collections::VecDeque, os::unix::fs::MetadataExt, path::Path};

use super::{census::Census, options::ProbeOptions};
use crate::{
    clock::Time,
    helper::{Helpers, Locator, Reply, Request, RequestQueue},
    sampler::{Allocator, HeapProbes},
};

/// The rate of calls is an average over this long, so that a program may start with a burst.
const RATE_SECONDS: u64 = 5;

/// Probes the files that a command is about to map, so that it has them from its first call.
pub fn probe_command(options: &ProbeOptions, probes: &HeapProbes, helpers: &mut Helpers, census: &mut Census) {
    let Some((pid, files)) = &options.command else { return };
    let locate = |path: &Path| {
        let (path, file) = (path.canonicalize().ok()?, path.metadata().ok()?);
        Some(Locator { pids: vec![*pid], range: 0..0, device: file.dev(), inode: file.ino(), path: path.into() })
    };
    for locator in files.iter().filter_map(|path| locate(path)) {
        let reply = helpers.ask_and_wait(RequestQueue::Files, Request::ProbePoints(locator.clone()));
        if let Ok(Reply::ProbePoints(stamp, points)) = reply
            && census.note_searched(*pid, (locator.device, locator.inode))
        {
            probes.place(Allocator { locator, stamp, points });
        }
    }
    probes.wait();
}

/// The count of calls at recent times.
#[derive(Default)]
pub struct CallRate(VecDeque<(Time, u64)>);

impl CallRate {
    /// Takes the count so far, and returns whether the last seconds had more than `max_per_second` allows.
    pub fn is_above(&mut self, max_per_second: u64, now: Time, calls: u64) -> bool {
        self.0.push_back((now, calls));
        while self.0.front().is_some_and(|(time, _)| time + RATE_SECONDS * 1_000_000_000 < now) {
            self.0.pop_front();
        }
        self.0
            .front()
            .is_some_and(|(_, earlier)| calls.saturating_sub(*earlier) > max_per_second.saturating_mul(RATE_SECONDS))
    }
}
