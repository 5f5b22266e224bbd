//! Chooses between the two builds of the eBPF programs, by the kernel's features and never by its version.

use std::{env, fmt};

use anyhow::{Result, bail, ensure};
use aya::{
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
};

use super::btf::Btf;

const VARIABLE: &str = "PROFILERD_BPF";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Modern,
    Legacy,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub variant: Variant,
    is_forced: bool,
    reason: String,
}

impl Choice {
    pub fn probe(btf: &Btf) -> Result<Self> {
        let lacks = |helper| matches!(is_helper_supported(ProgramType::PerfEvent, helper), Ok(false));
        let wanted = env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
        let forced = |variant| Ok(Self { variant, is_forced: true, reason: format!("{VARIABLE} says so") });
        match wanted.trim().to_lowercase().as_str() {
            "legacy" => return forced(Variant::Legacy),
            "modern" => return forced(Variant::Modern),
            "auto" | "" => {}
            _ => bail!("{VARIABLE} is {wanted:?}; use auto, modern or legacy"),
        }
        let features = [
            ("bpf_task_pt_regs", lacks(BpfHelper::BPF_FUNC_task_pt_regs)),
            ("bpf_loop", lacks(BpfHelper::BPF_FUNC_loop)),
            ("dynamic pointers", lacks(BpfHelper::BPF_FUNC_ringbuf_reserve_dynptr)),
            // Without it, a hash map that grows in the scheduler can deadlock.
            ("the eBPF memory allocator", !btf.has_struct("bpf_mem_alloc")),
        ];
        let missing: Vec<_> =
            features.into_iter().filter_map(|(name, is_missing)| is_missing.then_some(name)).collect();
        if missing.is_empty() {
            return Ok(Self {
                variant: Variant::Modern,
                is_forced: false,
                reason: "the kernel has all they need".into(),
            });
        }
        ensure!(
            !lacks(BpfHelper::BPF_FUNC_ringbuf_output),
            "this kernel lacks BPF ring buffers: use Linux 5.10 or later"
        );
        Ok(Self::legacy(format!("the kernel lacks {}", missing.join(", "))))
    }

    /// What to try if the verifier refuses these programs. A kernel with backports may have each feature, and still an
    /// older verifier.
    pub fn after_refusal(&self) -> Option<Self> {
        (self.variant == Variant::Modern && !self.is_forced)
            .then(|| Self::legacy("the kernel refused the modern ones".into()))
    }

    fn legacy(reason: String) -> Self {
        Self { variant: Variant::Legacy, is_forced: false, reason }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (name, cost) = match self.variant {
            Variant::Modern => ("modern", "they cost the least"),
            Variant::Legacy => (
                "legacy",
                "they give the same stacks, but take about a quarter more eBPF time a sample, and 0.1 s more to start",
            ),
        };
        write!(formatter, "{name}, since {}; {cost}", self.reason)
    }
}
