//! What the running kernel is like: its structures, its eBPF features, and whether it is safe to sample.

mod btf;
mod btf_file;
mod inspector;
mod loader;
mod lock_up;
mod variant;

use std::path::Path;

use anyhow::{Context, Result};
use profiler_common::config::Offsets;

use self::inspector::Inspector;
pub use self::{
    btf::Btf,
    loader::loader,
    variant::{Choice, Variant},
};

/// The kernel's BTF, and whether it came from a file of the user's.
pub struct Description {
    bytes: btf_file::Content,
    is_given: bool,
}

impl Description {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        Ok(Self { bytes: file.map_or_else(btf_file::read_own, btf_file::read)?, is_given: file.is_some() })
    }
}

pub struct Kernel<'a> {
    pub btf: Btf<'a>,
    /// Loaded when it is first needed, which on a new kernel with its own BTF is never.
    inspector: Option<Inspector>,
}

impl<'a> Kernel<'a> {
    /// Wrong offsets would give wrong stacks, so a file's are first tried on this process.
    pub fn new(description: &'a Description) -> Result<Self> {
        let btf = Btf::parse((*description.bytes).as_ref()).context("the kernel's BTF is malformed")?;
        let mut inspector = description.is_given.then(Inspector::load).transpose()?;
        inspector.iter_mut().try_for_each(|inspector| inspector.check_offsets(&btf))?;
        Ok(Self { btf, inspector })
    }

    /// Says why sampling cannot lock the kernel up, or refuses it.
    pub fn check_lock_up(&mut self) -> Result<&'static str> {
        lock_up::check(|| self.inspect_copy_check())
    }

    /// Whether the mend of the lock-up is found in the code, which is not searched if the version is enough.
    pub fn has_mend_in_code(&mut self) -> bool {
        self.inspect_copy_check().is_ok_and(|code| code == lock_up::Code::SkipsTheLock)
    }

    /// All that the programs of `variant` need to know of the kernel's structures.
    pub fn offsets(&mut self, variant: Variant) -> Result<Offsets> {
        let (btf, is_legacy) = (&self.btf, variant == Variant::Legacy);
        let mut offsets = btf.offsets()?;
        // The legacy programs always read the task, so that they behave the same when they are forced on a new kernel.
        if is_legacy || btf.tracepoint_arguments("sched_switch") != Some(4) {
            offsets.switched_task_state = offsets.task_state;
        }
        if is_legacy {
            offsets.stack_registers = self.inspector()?.registers_offset(offsets.task_stack)?;
        }
        Ok(offsets)
    }

    fn inspect_copy_check(&mut self) -> Result<lock_up::Code> {
        let counter = self.btf.offset("task_struct", "pagefault_disabled")?;
        lock_up::inspect(self.inspector()?, counter)
    }

    fn inspector(&mut self) -> Result<&mut Inspector> {
        let inspector = self.inspector.take().map_or_else(Inspector::load, Ok)?;
        Ok(self.inspector.insert(inspector))
    }
}
