//! The kernel's part of the budget: the sizes of its rings and maps.

const MIB: u64 = 1 << 20;
/// The programs' code as verified and as compiled, their BTF, and the perf events.
const PROGRAMS_BYTES: u64 = MIB / 2;

#[derive(Debug)]
pub struct KernelSizes {
    pub ring_bytes: u32,
    pub rules_bytes: u32,
    pub processes_bytes: u32,
    pub side_band_bytes_per_cpu: u32,
    /// How many threads' waits can be followed at once.
    pub waiting_threads: u32,
    /// How many sampled allocations can be followed at once.
    pub allocations: u32,
}

impl KernelSizes {
    /// The sizes grow with the samples per second, and together take at most about half of the budget.
    pub fn new(cpus: u32, frequency_hz: u32, ring_bytes: Option<u32>, budget_bytes: u64) -> Self {
        let fit = |wanted: u64, least: u64, share: u64| {
            1 << wanted.next_power_of_two().min(budget_bytes / share).clamp(least, 1024 * MIB).ilog2()
        };
        // The ring holds a second of ordinary samples, or some tens of milliseconds of stack copies.
        let per_second = u64::from(cpus) * u64::from(frequency_hz);
        Self {
            ring_bytes: match ring_bytes {
                Some(bytes) => bytes.clamp(page_bytes() as u32, 1 << 30).next_power_of_two(),
                None => fit((per_second * 2048).max(4 * MIB), MIB, 4),
            },
            rules_bytes: fit(u64::from(cpus).clamp(4, 16) * MIB, MIB, 16),
            processes_bytes: fit((per_second * 160).max(MIB), MIB / 2, 48),
            side_band_bytes_per_cpu: fit(MIB / 2, 32 << 10, 8 * u64::from(cpus)),
            waiting_threads: fit(128 << 10, 16 << 10, 2048),
            allocations: fit(1 << 20, 8 << 10, 4096),
        }
    }

    /// The least that a sample of pages stands for. On average it stands for half as much again, so that the samples of
    /// all the machine's memory fit the table. The daemon is always on, so it takes fewer than a recording.
    pub fn page_unit_bytes(&self, machine_bytes: u64, is_recording: bool) -> u64 {
        let least = if is_recording { 256 << 10 } else { 512 << 10 };
        (machine_bytes / u64::from(self.allocations) * 2 / 3).next_power_of_two().max(least)
    }

    /// Adds the programs and the side-band rings to what the maps take. Each CPU also has a ring of one page, and each
    /// ring a page for its positions.
    pub fn kernel_bytes(&self, maps_bytes: u64, online_cpus: u64) -> u64 {
        let side_band_bytes = u64::from(self.side_band_bytes_per_cpu).max(page_bytes()) + 3 * page_bytes();
        maps_bytes + PROGRAMS_BYTES + side_band_bytes * online_cpus
    }
}

pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_grow_with_the_cpus_and_stay_within_the_budget() {
        const SCRATCH_BYTES_PER_CPU: u64 = 140 << 10;
        let budget = 256 << 20;
        for (cpus, ring_mib) in [(2, 4), (32, 8), (256, 64)] {
            let sizes = KernelSizes::new(cpus, 97, None, budget);
            assert_eq!(sizes.ring_bytes >> 20, ring_mib);
            let shared = u64::from(sizes.ring_bytes + sizes.rules_bytes + sizes.processes_bytes);
            let total = sizes.kernel_bytes(shared + SCRATCH_BYTES_PER_CPU * u64::from(cpus), cpus.into());
            assert!(total < budget / 8 * 5, "{total} bytes for {sizes:?}");
        }
    }
}
