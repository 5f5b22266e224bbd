//! What the memory budget leaves unused in the daemon's own process, as the kernel counts it.
//!
//! The collector's parts have fixed shares. Work whose size follows its input, such as writing an answer, asks here
//! first. The state is global because the heap is. Until a limit is set, as in `record` and `report`, all is spare.

use std::{
    io,
    sync::{
        Condvar, LazyLock, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::heap;

/// The last part of the limit, which no [`Claim`] gets. In it the collector shrinks its shares.
const RESERVE_SHARE: usize = 8;
/// Enough for the heavy stacks of any profile.
const LEAST_CLAIM_BYTES: usize = 2 << 20;
/// Longer than a query takes, and short enough for a stop to stay quick.
const CLAIM_PATIENCE: Duration = Duration::from_millis(1500);
/// The new names of a round in one ordinary program, which are taken however little is spare.
const FEW_NAMES_BYTES: usize = 64 << 10;

static LIMIT_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);
static CLAIMS: Mutex<u32> = Mutex::new(0);
static CLAIM_ENDED: Condvar = Condvar::new();

/// `profilerd_detail_dropped_total`.
pub static DETAIL_DROPPED: LazyLock<Family<[(&str, &str); 1], Counter>> = LazyLock::new(Family::default);

pub fn count_dropped(what: &'static str) {
    DETAIL_DROPPED.get_or_create(&[("what", what)]).inc();
}

pub fn set_limit(bytes: usize) {
    LIMIT_BYTES.store(bytes, Ordering::Relaxed);
}

pub fn spare_bytes() -> usize {
    let limit = LIMIT_BYTES.load(Ordering::Relaxed);
    if limit == usize::MAX {
        return limit;
    }
    let mut used = heap::resident_bytes();
    // Nothing should give way to memory that is only waiting in the allocator.
    if used > limit / 4 * 3 {
        heap::trim();
        used = heap::resident_bytes();
    }
    limit.saturating_sub(used)
}

fn reserve_bytes() -> usize {
    LIMIT_BYTES.load(Ordering::Relaxed) / RESERVE_SHARE
}

pub fn is_near_limit() -> bool {
    spare_bytes() < reserve_bytes()
}

/// Whether one program's names may grow by `bytes` in a round; a refusal is counted. Profiles copy a part of them, and
/// other programs need theirs, so one gets a quarter of what is spare.
pub fn admits_names(bytes: usize) -> bool {
    let fits = bytes <= FEW_NAMES_BYTES || bytes <= spare_bytes() / 4;
    if !fits {
        count_dropped("names");
    }
    fits
}

/// A turn at the spare memory. Answers, the history's writer and the exporters would otherwise each count on all of it.
pub struct Claim {
    is_alone: bool,
}

impl Claim {
    /// One who has waited in vain, as behind a slow disk, goes ahead with less.
    pub fn wait() -> Self {
        let claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
        let is_limited = LIMIT_BYTES.load(Ordering::Relaxed) != usize::MAX;
        let waited = CLAIM_ENDED.wait_timeout_while(claims, CLAIM_PATIENCE, |claims| is_limited && *claims > 0);
        let (mut claims, _) = waited.unwrap_or_else(PoisonError::into_inner);
        *claims += 1;
        Self { is_alone: *claims == 1 }
    }

    /// How much more the holder may take at this moment.
    pub fn bytes(&self) -> usize {
        let bytes = spare_bytes().saturating_sub(reserve_bytes());
        if self.is_alone { bytes } else { bytes / 4 }.max(LEAST_CLAIM_BYTES)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *CLAIMS.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        CLAIM_ENDED.notify_one();
    }
}

/// A buffer that refuses to grow past a limit.
pub struct Capped {
    pub bytes: Vec<u8>,
    pub limit_bytes: usize,
    pub has_overflowed: bool,
}

impl Capped {
    pub fn new(limit_bytes: usize) -> Self {
        Self { bytes: Vec::new(), limit_bytes, has_overflowed: false }
    }
}

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.limit_bytes.saturating_sub(self.bytes.len()) {
            self.has_overflowed = true;
            return Err(io::Error::other(format!("it is over {} MiB", self.limit_bytes >> 20)));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
