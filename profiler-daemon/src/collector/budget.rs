//! How the memory budget is divided. Each part that can grow is held to its share.

/// Code, stacks, the kernel's symbols, the opener, and what serves finished profiles.
const FIXED_BYTES: u64 = 24 << 20;

#[derive(Clone, Copy)]
pub struct Budget {
    /// All that the kernel's maps and rings leave to the daemon and its helpers.
    pub heaps_bytes: u64,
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
}

impl Budget {
    /// Divides what is left of `total_bytes` once the kernel has its maps and rings. What is not shared out is for
    /// finished profiles. A query takes what is spare when it comes.
    pub fn new(total_bytes: u64, kernel_bytes: u64, is_recording: bool) -> Self {
        let left = total_bytes.saturating_sub(kernel_bytes + FIXED_BYTES).max(16 << 20);
        let percent = |share: u64| left / 100 * share;
        Self {
            heaps_bytes: total_bytes.saturating_sub(kernel_bytes),
            // Thread stacks count against the parser's limit, whether touched or not.
            parser_bytes: percent(40) + (8 << 20),
            caches_bytes: percent(10) as usize,
            rules_bytes: percent(2) as usize,
            processes_bytes: percent(10) as usize,
            runtimes_bytes: percent(4) as usize,
            waiting_bytes: percent(12) as usize,
            // A recording is one round, however long, and somebody is there to end it.
            profile_bytes: if is_recording { total_bytes.saturating_mul(2) } else { percent(10) } as usize,
        }
    }

    /// How much compressed DWARF may inflate to, leaving the parser room to read it.
    pub fn inflate_limit_bytes(&self) -> u64 {
        self.parser_bytes / 4 * 3
    }
}
