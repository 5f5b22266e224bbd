//! How the memory budget is divided. Each part that can grow is held to its share.

/// Code, stacks, the kernel's symbols, the opener, and what serves finished profiles.
const FIXED_BYTES: u64 = 24 << 20;
/// The part of that outside the daemon's process: the opener, the parser when idle, page tables and socket buffers.
const FIXED_ELSEWHERE_BYTES: u64 = 10 << 20;
/// The daemon cannot work with less, so it exceeds the smallest budgets.
const MIN_DAEMON_BYTES: u64 = 24 << 20;

/// The rounds that wait for the history's writer may take the total budget divided by this.
pub const HISTORY_QUEUE_DIVISOR: u64 = 16;
/// Likewise for a roll-up. It is a fixed share, so that what a roll-up keeps varies only when less than that is unused.
pub const ROLL_UP_DIVISOR: u64 = 4;
/// Likewise for one HTTP answer, and for all answers together that slow clients have not yet read.
pub const HTTP_BODY_DIVISOR: u64 = 8;

/// The configured limits.
#[derive(Clone, Copy)]
pub struct BudgetSettings {
    pub total_bytes: u64,
    /// What the exporters' queues may take in addition to `total_bytes`.
    pub queues_bytes: u64,
    pub is_recording: bool,
}

#[derive(Clone, Copy)]
pub struct Budget {
    /// The limit for the daemon's own process. It never borrows from the parser, which can fill its heap in a moment.
    pub daemon_bytes: usize,
    /// The parser's heap.
    pub parser_bytes: u64,
    /// The three round caches.
    pub caches_bytes: usize,
    pub rules_bytes: usize,
    /// The processes and their mappings.
    pub processes_bytes: usize,
    /// The names and line tables of interpreted functions.
    pub runtimes_bytes: usize,
    /// Samples that wait for a file or its rules.
    pub waiting_bytes: usize,
    /// The stacks of one profile that is being gathered.
    pub profile_bytes: usize,
    /// The stacks that last from round to round: those of held memory, and as much again for waits in progress.
    pub kept_bytes: usize,
}

impl Budget {
    /// Divides what is left of the budget after the kernel's maps and rings. The part that is not assigned here is for
    /// finished profiles, and work on them uses whatever is unused at the time.
    pub fn new(settings: BudgetSettings, kernel_bytes: u64) -> Self {
        let BudgetSettings { total_bytes, queues_bytes, is_recording } = settings;
        let left = total_bytes.saturating_sub(kernel_bytes + FIXED_BYTES).max(16 << 20);
        let percent = |share: u64| left / 100 * share;
        let elsewhere_bytes = kernel_bytes + percent(40) + FIXED_ELSEWHERE_BYTES;
        let daemon_bytes = (total_bytes + queues_bytes).saturating_sub(elsewhere_bytes);
        Self {
            daemon_bytes: if is_recording { usize::MAX } else { daemon_bytes.max(MIN_DAEMON_BYTES) as usize },
            // Thread stacks count against the parser's limit, whether touched or not.
            parser_bytes: percent(40) + (8 << 20),
            caches_bytes: percent(10) as usize,
            rules_bytes: percent(2) as usize,
            processes_bytes: percent(10) as usize,
            runtimes_bytes: percent(4) as usize,
            waiting_bytes: percent(12) as usize,
            // A recording is one round of any length, and a user is there to end it, so it gets far more.
            profile_bytes: if is_recording { total_bytes.saturating_mul(2) } else { percent(10) } as usize,
            kept_bytes: if is_recording { total_bytes } else { percent(5) } as usize,
        }
    }

    /// The shares that apply while the daemon is near its limit.
    pub fn halved(self) -> Self {
        Self {
            caches_bytes: self.caches_bytes / 2,
            processes_bytes: self.processes_bytes / 2,
            waiting_bytes: self.waiting_bytes / 2,
            profile_bytes: self.profile_bytes / 2,
            ..self
        }
    }

    /// The most that compressed DWARF may inflate to, which leaves the parser enough memory to read it.
    pub fn inflate_limit_bytes(&self) -> u64 {
        self.parser_bytes / 4 * 3
    }
}
