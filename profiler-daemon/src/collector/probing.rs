//! Decides when the probes on allocators go on and come off.

use std::{collections::VecDeque, os::unix::fs::MetadataExt, path::Path};

use profiler_common::config::Counter;

use super::{census::Census, options::ProbeOptions, pipeline::Pipeline};
use crate::{
    clock::Time,
    helper::{Helpers, Locator, Reply, Request, RequestQueue},
    sampler::{Allocator, HeapProbes, Sampler},
};

/// The rate of calls is an average over this long, so that a program may start with a burst.
const RATE_SECONDS: u64 = 5;

pub struct Probing {
    max_calls_per_second: u64,
    /// The count of calls so far, at recent times.
    counts: VecDeque<(Time, u64)>,
}

impl Probing {
    pub fn start(options: &ProbeOptions, probes: &HeapProbes, helpers: &mut Helpers, census: &mut Census) -> Self {
        probe_command(options, probes, helpers, census);
        Self { max_calls_per_second: options.max_calls_per_second, counts: VecDeque::new() }
    }

    /// Probes the allocators that have been found, or takes all probes off.
    pub fn update(&mut self, sampler: &mut Sampler, pipeline: &mut Pipeline, now: Time, is_stopping: bool) {
        let is_too_costly = self.is_above_limit(now, sampler.counted()(Counter::AllocatorCalls));
        let Some(probes) = sampler.heap_probes() else { return };
        if is_stopping {
            probes.take_off();
        } else if is_too_costly && probes.take_off() {
            let message = format!(
                "The probes on allocators were taken off, since they were called more than {} times a second. The \
                 profile has the heap as it was then. Raise --max-heap-calls, or use --memory resident.",
                self.max_calls_per_second
            );
            tracing::warn!("{message}");
            pipeline.rounds().add_comment(&message);
        }
        pipeline.census().take_allocators().into_iter().for_each(|allocator| probes.place(allocator));
    }

    fn is_above_limit(&mut self, now: Time, calls: u64) -> bool {
        self.counts.push_back((now, calls));
        while self.counts.front().is_some_and(|(time, _)| time + RATE_SECONDS * 1_000_000_000 < now) {
            self.counts.pop_front();
        }
        let recent_calls = self.counts.front().map_or(0, |(_, earlier)| calls.saturating_sub(*earlier));
        recent_calls > self.max_calls_per_second.saturating_mul(RATE_SECONDS)
    }
}

/// Probes the files that a command is about to map, so that it has them from its first call.
fn probe_command(options: &ProbeOptions, probes: &HeapProbes, helpers: &mut Helpers, census: &mut Census) {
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
