//! Reads the kernel's memory through eBPF, to learn what BTF does not tell and to check what a BTF file does.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::Array,
    programs::{RawTracePoint, RawTracePointRunOptions, TestRun},
};
use bytemuck::Pod;
use profiler_common::{config::Offsets, inspection::Findings};

use super::{btf::Btf, loader::loader};
use crate::sampler::host::{self, explain};

const OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/inspector.o");
/// The largest is 64 KiB, or twice that with KASAN.
const MAX_KERNEL_STACK_BYTES: u64 = 256 << 10;
/// How long a tracepoint may stay silent after it is attached.
const TRACEPOINT_TIMEOUT: Duration = Duration::from_secs(1);

/// It must stay on the thread that loaded it.
pub struct Inspector(Ebpf);

impl Inspector {
    pub fn load() -> Result<Self> {
        let load = || {
            let mut inspector = Self(loader().load(OBJECT)?);
            inspector.program("read_memory")?.load()?;
            Ok(inspector)
        };
        load().map_err(|error| explain("load the program that inspects the kernel", error))
    }

    /// As much of `length` as [`Findings::bytes`] holds.
    pub fn read_bytes(&mut self, address: u64, length: u64) -> Result<Vec<u8>> {
        let findings = self.look_at(address, length)?;
        ensure!(findings.error == 0, "cannot read the kernel's memory (error {})", -findings.error);
        Ok(findings.bytes.into_iter().take(length as usize).collect())
    }

    /// Where in a task's kernel stack its user registers are. That depends on how the kernel was configured.
    pub fn registers_offset(&mut self, task_stack: u32) -> Result<u32> {
        let mut measure = || {
            let task = self.look_at(0, 0)?.task;
            let stack: u64 = self.read(task, task_stack)?;
            let program = self.program("find_registers")?;
            program.load()?;
            program.attach("sys_enter")?;
            let offset = self.wait_for_registers()?.wrapping_sub(stack);
            self.program("find_registers")?.unload()?;
            ensure!((1..MAX_KERNEL_STACK_BYTES).contains(&offset), "they are not on the kernel stack");
            Ok(offset as u32)
        };
        measure().map_err(|error| explain("find where the kernel saves a thread's registers", error))
    }

    /// Reading the findings is itself a system call that sets them. The first may not: arm64 patches a tracepoint
    /// into the kernel's code without waiting for every CPU to see it.
    fn wait_for_registers(&self) -> Result<u64> {
        let start = Instant::now();
        loop {
            let is_last_try = start.elapsed() >= TRACEPOINT_TIMEOUT;
            let registers = self.findings()?.registers;
            if registers != 0 {
                return Ok(registers);
            }
            ensure!(!is_last_try, "the tracepoint sys_enter does not fire");
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Fails unless the offsets in `btf` lead to what /proc says of this thread.
    pub fn check_offsets(&mut self, btf: &Btf) -> Result<()> {
        let offsets = btf.offsets()?;
        let Findings { task, cgroup_id, .. } = self.look_at(0, 0)?;
        let own = OwnFacts::from_proc(cgroup_id).context("cannot read /proc/self")?;
        ensure!(
            self.facts(task, &offsets).is_ok_and(|facts| facts == own),
            "the BTF file describes another kernel than this one: give the file of {} on {}",
            host::kernel_release(),
            std::env::consts::ARCH
        );
        Ok(())
    }

    fn facts(&mut self, task: u64, offsets: &Offsets) -> Result<OwnFacts> {
        let leader = self.read(task, offsets.task_group_leader)?;
        let (memory, pid) = (self.read(task, offsets.task_mm)?, self.read(leader, offsets.task_thread_pid)?);
        let level: u32 = self.read(pid, offsets.pid_level)?;
        let number =
            pid.wrapping_add(u64::from(offsets.pid_numbers) + u64::from(level) * u64::from(offsets.upid_bytes));
        let namespace = self.read(number, offsets.upid_namespace)?;
        let name: [u8; 16] = self.read(leader, offsets.task_comm)?;
        let thread_pointer: u64 = self.read(task, offsets.task_thread_pointer)?;
        let cgroups = self.read(task, offsets.task_cgroups)?;
        let cgroup = self.read(cgroups, offsets.unified_cgroup)?;
        let cgroup_node = self.read(cgroup, offsets.cgroup_node)?;
        thread_local!(static LOCAL: u8 = const { 0 });
        let local = LOCAL.with(|local| std::ptr::from_ref(local).addr() as u64);
        Ok(OwnFacts {
            pid: self.read(number, offsets.upid_nr)?,
            namespace: self.read::<u32>(namespace, offsets.namespace_inode)?.into(),
            name: String::from_utf8_lossy(crate::sampler::sample::comm_bytes(&name)).into_owned(),
            end_code: self.read(memory, offsets.mm_end_code)?,
            start_stack: self.read(memory, offsets.mm_start_stack)?,
            cgroup_id: self.read(cgroup_node, offsets.node_id)?,
            has_thread_pointer: thread_pointer.abs_diff(local) < 1 << 20,
        })
    }

    fn look_at(&mut self, address: u64, length: u64) -> Result<Findings> {
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&[address, length]);
        self.program("read_memory")?.test_run(options)?;
        self.findings()
    }

    fn read<T: Pod>(&mut self, base: u64, offset: u32) -> Result<T> {
        let bytes = self.read_bytes(base.wrapping_add(offset.into()), size_of::<T>() as u64)?;
        bytemuck::try_pod_read_unaligned(&bytes).ok().context("the value is too large")
    }

    fn findings(&self) -> Result<Findings> {
        let map = self.0.map("FINDINGS").context("the eBPF object has no map FINDINGS")?;
        let bytes = Array::<_, [u8; size_of::<Findings>()]>::try_from(map)?.get(&0, 0)?;
        Ok(bytemuck::pod_read_unaligned(&bytes))
    }

    fn program(&mut self, name: &str) -> Result<&mut RawTracePoint> {
        Ok(self.0.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?.try_into()?)
    }
}

/// They lie at the start, in the middle and at the end of a task, and in the other structures that the programs read.
#[derive(PartialEq)]
struct OwnFacts {
    pid: u32,
    namespace: u64,
    name: String,
    end_code: u64,
    start_stack: u64,
    cgroup_id: u64,
    /// Whether the thread pointer is near our thread-local variables.
    has_thread_pointer: bool,
}

impl OwnFacts {
    fn from_proc(cgroup_id: u64) -> Result<Self> {
        let stat = procfs::process::Process::myself()?.stat()?;
        Ok(Self {
            pid: std::process::id(),
            namespace: fs::metadata("/proc/self/ns/pid")?.ino(),
            name: stat.comm,
            end_code: stat.endcode,
            start_stack: stat.startstack,
            cgroup_id,
            has_thread_pointer: true,
        })
    }
}
