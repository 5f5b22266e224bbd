//! The CPU ceiling: lowers the rate while profiling costs too much, and raises it again when it can.
//!
//! Each sample carries its own period, so totals stay true whatever the rate.

use crate::clock::Time;

/// Long enough to absorb a burst of naming without overreacting.
const SPAN_NANOS: u64 = 5_000_000_000;
const LOWEST_HZ: u32 = 1;

#[derive(Default)]
pub struct Governor {
    /// When the span began, and the CPU time that had been spent by then.
    span: Option<(Time, u64)>,
    /// The first span includes the cost of filling the caches, which a lower rate would only prolong.
    is_warm: bool,
    /// In force while it is below the wanted rate.
    limit_hz: Option<u32>,
    /// The lowered rate that the log last gave.
    logged_hz: Option<u32>,
}

impl Governor {
    pub fn frequency_hz(&self, wanted_hz: u32) -> u32 {
        self.limit_hz.map_or(wanted_hz, |limit| limit.min(wanted_hz))
    }

    /// The rate may change with every span, so only its first fall, each halving and its return are logged.
    pub fn log_change(&mut self, wanted_hz: u32) {
        let hertz = self.frequency_hz(wanted_hz);
        if hertz < wanted_hz && self.logged_hz.is_none_or(|logged| hertz <= logged / 2) {
            tracing::warn!(
                "profiling costs more than cpu_ceiling_percent, so the rate is lowered to {hertz} Hz from \
                 {wanted_hz} Hz"
            );
            self.logged_hz = Some(hertz);
        } else if hertz == wanted_hz && self.logged_hz.take().is_some() {
            tracing::info!("the rate is back at {hertz} Hz");
        }
    }

    /// `ceiling_cores` is what may be spent; `spent_nanos` is called only at the end of a span.
    pub fn review(&mut self, now: Time, wanted_hz: u32, ceiling_cores: Option<f64>, spent_nanos: impl FnOnce() -> u64) {
        let Some(ceiling) = ceiling_cores else { return *self = Self { logged_hz: self.logged_hz, ..Self::default() } };
        if self.span.is_some_and(|(start, _)| now < start + SPAN_NANOS) {
            return;
        }
        let spent = spent_nanos();
        let Some((start, spent_before)) = self.span.replace((now, spent)) else { return };
        if !std::mem::replace(&mut self.is_warm, true) {
            return;
        }
        // A total that fell lacks a part that could not be read, and would look like an idle span.
        let Some(spent_in_span) = spent.checked_sub(spent_before) else { return };
        let load = spent_in_span as f64 / (now - start) as f64 / ceiling;
        let current = f64::from(self.frequency_hz(wanted_hz));
        // Aim below the ceiling, so that the rate does not oscillate around it.
        let next =
            if (0.6..=1.0).contains(&load) { current } else { (current * (0.8 / load).clamp(0.25, 4.0)).round() };
        self.limit_hz = Some((next as u32).max(LOWEST_HZ)).filter(|limit| *limit < wanted_hz);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settles_below_the_ceiling_and_recovers() {
        let (mut governor, mut now, mut spent) = (Governor::default(), 0, 0);
        let mut run = |governor: &mut Governor, nanos_per_sample: u64| {
            for _ in 0..60 {
                now += 1_000_000_000;
                spent += u64::from(governor.frequency_hz(1000)) * nanos_per_sample;
                governor.review(now, 1000, Some(0.02), || spent);
            }
            governor.frequency_hz(1000)
        };
        assert_eq!(run(&mut governor, 10_000), 1000);
        assert!((60..=100).contains(&run(&mut governor, 200_000)));
        assert_eq!(run(&mut governor, 10_000), 1000);
    }

    #[test]
    fn a_total_that_falls_leaves_the_rate_alone() {
        let mut governor = Governor::default();
        let rates = [(0, 0), (1, 1_000), (2, 2_000), (3, 1_500)].map(|(span, spent_millis)| {
            governor.review(span * SPAN_NANOS, 1000, Some(0.02), || spent_millis * 1_000_000);
            governor.frequency_hz(1000)
        });
        assert_eq!(rates, [1000, 1000, 250, 250]);
    }
}
