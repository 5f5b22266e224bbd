//! Closes windows when their time is up, waits for their names within limits, and hands them on.

use std::time::Duration;

use super::{
    pipeline::Pipeline,
    window::{Sampling, Window},
};
use crate::{
    clock::{self, Time},
    live::Round,
};

/// How long a window waits past its end for samples that are with the helpers, and in all for its names.
#[derive(Clone, Copy)]
pub struct Patience {
    pub samples: Duration,
    pub names: Duration,
}

impl Patience {
    /// A recording is made once, so it is worth the wait.
    pub const RECORDING: Self = Self { samples: Duration::from_secs(10), names: Duration::from_secs(90) };
    /// A service manager expects a daemon to stop within seconds.
    pub const STOPPING: Self = Self { samples: Duration::from_secs(1), names: Duration::from_millis(2500) };
    pub const RUNNING: Self = Self { samples: Duration::from_secs(2), names: Duration::from_secs(8) };
}

impl Pipeline {
    /// Moves each window whose end has passed toward being finished, and returns the rounds that are.
    pub fn advance_windows(&mut self, patience: Patience, sampling: &Sampling) -> Vec<Round> {
        self.windows.retain(|window| window.requester.as_ref().is_none_or(|requester| !requester.is_closed()));
        if self.symbols.kernel.has_just_read() {
            self.windows.iter_mut().for_each(|window| window.name_kernel_frames(&mut self.symbols));
        }
        let (mut rounds, mut index, mut is_behind_a_round) = (Vec::new(), 0, false);
        while let Some(window) = self.windows.get(index) {
            let is_round = window.requester.is_none();
            if window.end > self.watermark || !self.is_ready(index, patience) || is_round && is_behind_a_round {
                is_behind_a_round |= is_round;
                index += 1;
                continue;
            }
            let window = self.windows.remove(index);
            rounds.extend(self.hand_on(window, sampling));
        }
        rounds
    }

    fn is_ready(&mut self, index: usize, patience: Patience) -> bool {
        let Window { end, awaited_batch, .. } = self.windows[index];
        let is_within = |now: Time, patience: Duration| now < end + clock::nanos(patience);
        let serial = match awaited_batch {
            Some(serial) => serial,
            None if self.waiting.has_any_before(end) && is_within(self.watermark, patience.samples) => return false,
            None => {
                let overdue = self.waiting.take_before(end);
                self.retry(overdue, false);
                self.ask_for_window(index)
            }
        };
        !(self.is_naming_up_to(serial) && is_within(self.watermark, patience.names))
    }

    pub fn ask_for_window(&mut self, index: usize) -> u64 {
        self.windows[index].want_names(&mut self.symbols);
        self.ask_for_generated_names(index);
        let serial = self.ask_for_names(true);
        self.windows[index].awaited_batch = Some(serial);
        serial
    }

    fn hand_on(&mut self, window: Window, sampling: &Sampling) -> Option<Round> {
        let (round, counts) = window.finish(&mut self.symbols, sampling);
        if let Some(requester) = window.requester {
            let _ = requester.send(round);
            return None;
        }
        self.metrics.frames.of("named").inc_by(counts.named);
        self.metrics.frames.of("unknown_symbol").inc_by(counts.unknown_symbol);
        self.metrics.frames.of("unknown_module").inc_by(counts.unknown_module);
        self.metrics.rounds.inc();
        self.metrics.round_duration.observe(clock::now().saturating_sub(window.end) as f64 / 1e9);
        Some(round)
    }

    /// Starts the caches' next round.
    pub fn clean_caches(&mut self) {
        self.rules.sweep(&self.symbols.next_round(), &mut self.shelves.rules);
        self.review_exclusions();
        self.shrink_caches();
    }
}
