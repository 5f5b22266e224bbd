//! When to list the processes and threads, and whether all that followed from a listing has been done.

use std::{
    rc::{Rc, Weak},
    time::Duration,
};

use crate::clock::{self, Time};

/// Between two listings that no window needs, the daemon rests this many times as long as the last one took.
const REST_FACTOR: u64 = 16;

/// A listing is unfinished as long as any clone of its ticket exists.
pub type Ticket = Rc<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// Sampling has started, or resumed.
    Start,
    WindowEnd,
    /// It keeps up with processes that may exit before the window ends.
    Interval,
}

#[derive(Default)]
pub struct Schedule {
    has_started: bool,
    /// The time of each listing that is unfinished, oldest first, and whether it was for a window.
    unfinished: Vec<(Time, bool, Weak<()>)>,
    /// The time of the latest listing for a window.
    listed_until: Time,
    /// When the latest listing was finished, and how long it took.
    finished: (Time, u64),
}

impl Schedule {
    pub fn restart(&mut self) {
        self.has_started = false;
    }

    /// `ended` is the latest end of a window that has passed.
    pub fn due(&self, now: Time, ended: Option<Time>, interval: Option<Duration>) -> Option<Occasion> {
        if !self.has_started {
            Some(Occasion::Start)
        } else if ended.is_some_and(|end| end > self.listed_until) {
            Some(Occasion::WindowEnd)
        } else {
            self.next(interval).filter(|next| *next <= now).map(|_| Occasion::Interval)
        }
    }

    /// When the next listing is due that no window needs.
    pub fn next(&self, interval: Option<Duration>) -> Option<Time> {
        let (finished, nanos) = self.finished;
        let interval = interval.filter(|_| self.unfinished.is_empty())?;
        // The first listings are slow because everything is new, so they say little about the next.
        Some(finished + (nanos * REST_FACTOR).clamp(clock::nanos(interval), 10 * clock::nanos(interval)))
    }

    pub fn begin(&mut self, occasion: Occasion, now: Time) -> Ticket {
        let (ticket, is_for_window) = (Ticket::default(), occasion == Occasion::WindowEnd);
        self.has_started = true;
        self.listed_until = if is_for_window { now } else { self.listed_until };
        self.unfinished.push((now, is_for_window, Rc::downgrade(&ticket)));
        ticket
    }

    pub fn note_finished(&mut self, now: Time) {
        for (began, ..) in self.unfinished.extract_if(.., |(.., ticket)| ticket.strong_count() == 0) {
            self.finished = (now, now.saturating_sub(began));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Whether a window that ends at `end` has all that the listings give it.
    pub fn is_complete(&self, end: Time) -> bool {
        let waits_for = |(began, is_for_window, _): &(Time, bool, _)| *is_for_window && *began >= end;
        self.listed_until >= end && !self.unfinished.iter().any(waits_for)
    }
}
