//! When rounds end: at multiples of their length in Unix time, so that a range of round numbers is made of whole
//! rounds.

use std::time::Duration;

use crate::clock::{self, Time};

/// A smaller change in the distance between the two clocks comes from reading them one after the other.
const CLOCK_STEP_NANOS: u64 = 10_000_000;

pub struct Schedule {
    /// `None` for a recording, whose only round ends when it is stopped.
    pub length: Option<Duration>,
    /// It is kept between rounds, so that each starts at the very nanosecond at which the one before it ended.
    unix_offset_nanos: i64,
}

impl Schedule {
    pub fn new(length: Option<Duration>) -> Self {
        Self { length, unix_offset_nanos: read_unix_offset() }
    }

    pub fn follow_wall_clock(&mut self) {
        let offset = read_unix_offset();
        if offset.abs_diff(self.unix_offset_nanos) > CLOCK_STEP_NANOS {
            self.unix_offset_nanos = offset;
        }
    }

    pub fn to_unix(&self, time: Time) -> i64 {
        self.unix_offset_nanos.saturating_add_unsigned(time)
    }

    pub fn next_end(&self, after: Time) -> Time {
        let Some(length) = self.length.map(clock::nanos) else { return Time::MAX };
        after.saturating_add(length - self.to_unix(after).rem_euclid(length.max(1) as i64) as u64)
    }
}

/// Being preempted between the two clocks makes a reading too small.
fn read_unix_offset() -> i64 {
    clock::to_unix(0).max(clock::to_unix(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn the_first_round_is_short_and_the_others_fill_their_multiple() {
        let schedule = Schedule { length: Some(Duration::from_secs(15)), unix_offset_nanos: 1_000 * SECOND as i64 + 7 };
        let first = schedule.next_end(2 * SECOND);
        let ends = [first, schedule.next_end(first)].map(|end| schedule.to_unix(end) as u64);
        assert_eq!(ends, [1_005 * SECOND, 1_020 * SECOND]);
        assert_eq!(Schedule::new(None).next_end(5), Time::MAX);
    }

    #[test]
    fn only_a_step_of_the_wall_clock_moves_the_rounds() {
        let mut schedule = Schedule::new(None);
        let offset = schedule.unix_offset_nanos;
        schedule.follow_wall_clock();
        assert_eq!(schedule.unix_offset_nanos, offset);
        schedule.unix_offset_nanos -= SECOND as i64;
        schedule.follow_wall_clock();
        assert!(schedule.unix_offset_nanos.abs_diff(offset) < CLOCK_STEP_NANOS);
    }
}
