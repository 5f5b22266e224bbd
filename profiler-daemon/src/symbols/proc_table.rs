//! An entry of the PID cache: what has been worked out about one sampled process.

use std::rc::Rc;

use foldhash::HashMap;

use super::file::Code;
use crate::{
    clock::Time,
    process::{Process, Shared},
    profile::Labels,
    workload::Workload,
};

/// Milestones are the powers of two from the first on, and the multiples of the stride.
const FIRST_MILESTONE: u64 = 16;
const MILESTONE_STRIDE: u64 = 1024;

pub struct ProcTable {
    pub process: Shared<Process>,
    /// What each mapping that a sample has touched holds, by the mapping's ID.
    pub code: HashMap<u64, Code>,
    pub labels: Option<ProcessLabels>,
    /// Whether the kernel's table lacks something that is known here.
    pub has_unpublished_code: bool,
    /// Whether `code` has gained a file with a runtime since runtimes were last attached.
    pub has_unattached_runtime: bool,
    samples: u64,
    /// The time of the latest sample that is a milestone.
    milestone: Option<Time>,
}

/// A process's labels, and what they were worked out from.
pub struct ProcessLabels {
    pub labels: Rc<Labels>,
    pub workload: Workload,
    pub is_excluded: bool,
    pub comm: [u8; 16],
    pub cgroup_id: u64,
    pub had_exe: bool,
    /// Whether `service` is a guess, because the program's name could not be read.
    pub lacks_program_name: bool,
    pub round: u64,
}

impl ProcTable {
    pub(super) fn new(process: Shared<Process>) -> Self {
        Self {
            process,
            code: HashMap::default(),
            labels: None,
            has_unpublished_code: true,
            has_unattached_runtime: false,
            samples: 0,
            milestone: None,
        }
    }

    pub fn count_sample(&mut self, time: Time) {
        self.samples += 1;
        if self.samples >= FIRST_MILESTONE && self.samples.is_power_of_two()
            || self.samples.is_multiple_of(MILESTONE_STRIDE)
        {
            self.milestone = Some(time);
        }
    }

    /// Whether the sample at `time` is one of the few that may cause work which a brief process is not worth.
    pub fn is_milestone(&self, time: Time) -> bool {
        self.milestone == Some(time)
    }

    pub(super) fn insert(&mut self, mapping_id: u64, code: Code) {
        let has_runtime =
            matches!(&code, Code::File(file) if file.elf.as_ref().is_some_and(|elf| !elf.runtimes.is_empty()));
        self.has_unattached_runtime |= has_runtime;
        self.has_unpublished_code = true;
        self.code.insert(mapping_id, code);
    }

    /// Drops the mappings that have gone, and lets those whose file could not be read try again.
    pub(super) fn refresh(&mut self) {
        let process = self.process.borrow();
        let current: foldhash::HashSet<u64> = process.space.current().iter().map(|mapping| mapping.id).collect();
        self.code.retain(|id, code| current.contains(id) && !matches!(code, Code::File(file) if file.elf.is_none()));
    }

    pub(super) fn heap_bytes(&self) -> usize {
        const LABELS_BYTES: usize = 512;
        // Once it has ended, this is what keeps its mappings.
        let process = self.process.borrow();
        let mappings_bytes = if process.has_ended() { process.space.heap_bytes() } else { 0 };
        size_of::<Self>() + mappings_bytes + LABELS_BYTES + self.code.capacity() * size_of::<(u64, Code)>()
    }
}
