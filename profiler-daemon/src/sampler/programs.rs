//! Loads the eBPF programs. Nothing is pinned, so the kernel unloads them when our descriptors close.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::{
    Ebpf, VerifierLogLevel,
    maps::{Map, MapData, ProgramArray},
    programs::{Iter, KProbe, Program, ProgramError, RawTracePoint},
};
use profiler_common::{
    config::{Config, PID_LIMIT, PROGRAM_SLOTS},
    runtimes::perf_map,
    walker::Walker,
};

use super::{
    host::explain,
    kernel::{Choice, Kernel, Variant, loader},
    mapped::Mapped,
    sizes,
    target::{Event, Scope, Settings},
};

use crate::memory::kernel::{KernelSizes, page_bytes};

/// The least that a sample of an allocator's blocks stands for.
const HEAP_UNIT_BYTES: u64 = 4096;
/// How many threads can be inside an allocator at once.
const MAX_ALLOCATOR_CALLS: u32 = 4096;
const MAX_WATCHED_HEAPS: u32 = 4096;

fn object(variant: Variant) -> &'static [u8] {
    match variant {
        #[cfg(target_arch = "x86_64")]
        Variant::Modern => aya::include_bytes_aligned!("../../bpf/x86_64.o"),
        #[cfg(target_arch = "x86_64")]
        Variant::Legacy => aya::include_bytes_aligned!("../../bpf/x86_64-legacy.o"),
        #[cfg(target_arch = "aarch64")]
        Variant::Modern => aya::include_bytes_aligned!("../../bpf/aarch64.o"),
        #[cfg(target_arch = "aarch64")]
        Variant::Legacy => aya::include_bytes_aligned!("../../bpf/aarch64-legacy.o"),
    }
}

/// A tail call cannot change the program type, so a walker has a program, and the kernel an array of them, for each.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProgramType {
    PerfEvent,
    RawTracepoint,
    Kprobe,
}

impl ProgramType {
    /// The suffix of a walker's program, and the array that holds it.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::PerfEvent => ("event", "EVENT_WALKERS"),
            Self::RawTracepoint => ("tracepoint", "TRACEPOINT_WALKERS"),
            Self::Kprobe => ("kprobe", "KPROBE_WALKERS"),
        }
    }
}

pub struct Programs {
    ebpf: Ebpf,
    choice: Choice,
    has_resume_tracepoint: bool,
    /// Each of `walkers` is loaded for each of `types_in_use`.
    types_in_use: Vec<ProgramType>,
    walkers: Vec<Walker>,
}

impl Programs {
    /// Creates the maps, and verifies the best programs that the kernel takes. The runtimes' walkers are verified as
    /// they are asked for.
    pub fn load(settings: &Settings, sizes: &KernelSizes, kernel: &mut Kernel) -> Result<Self> {
        let choice = Choice::probe(&kernel.btf)?;
        // Only the inner error is the verifier's.
        let mut load = |choice: &Choice| -> Result<Result<Self>> {
            let mut programs = Self::create_maps(settings, sizes, kernel, choice)?;
            Ok(programs.verify_first_programs(settings).map(|()| programs))
        };
        load(&choice)?.or_else(|refusal| {
            let Some(fallback) = choice.after_refusal() else { return Err(refusal) };
            let programs = load(&fallback)??;
            tracing::warn!("the legacy eBPF programs are used: {refusal:#}");
            Ok(programs)
        })
    }

    fn create_maps(settings: &Settings, sizes: &KernelSizes, kernel: &mut Kernel, choice: &Choice) -> Result<Self> {
        let page_unit_bytes = || sizes.page_unit_bytes(machine_bytes(), settings.is_recording);
        let mut config = Config {
            offsets: kernel.offsets(choice.variant)?,
            address_mask: address_mask(),
            ring_bytes: sizes.ring_bytes.into(),
            limits_event_rate: settings.event.is_some_and(Event::is_rate_limited).into(),
            scratch_slots: if settings.samples_memory() { PROGRAM_SLOTS } else { 1 + u32::from(settings.off_cpu) },
            memory_unit_bytes: if settings.pages { page_unit_bytes() } else { HEAP_UNIT_BYTES },
            page_shift: page_bytes().ilog2(),
            numbers_threads: settings.numbers_threads.into(),
            ..Config::default()
        };
        settings.scope.configure(&mut config, &kernel.btf)?;
        let lists_processes = matches!(settings.scope, Scope::Processes(_));
        let log_level =
            if tracing::enabled!(tracing::Level::DEBUG) { aya_log::Level::Debug } else { aya_log::Level::Info };
        let ebpf = loader()
            .verifier_log_level(VerifierLogLevel::DEBUG | VerifierLogLevel::STATS)
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .override_global(aya_log::LEVEL, &(log_level as u8), false)
            .map_max_entries("SAMPLES", sizes.ring_bytes)
            .map_max_entries("SCRATCH", possible_cpus()? * config.scratch_slots)
            .map_max_entries("RULES", sizes.rules_bytes / 8)
            .map_max_entries("PROCESSES", sizes.processes_bytes / 8)
            .map_max_entries("SCOPE", if lists_processes { PID_LIMIT / 64 } else { 1 })
            .map_max_entries("WAITS", if settings.off_cpu { sizes.waiting_threads } else { 1 })
            .map_max_entries("ALLOCATIONS", if settings.samples_memory() { sizes.allocations } else { 1 })
            .map_max_entries("CALLS", if settings.heap_probes { MAX_ALLOCATOR_CALLS } else { 1 })
            .map_max_entries("WATCHED_HEAPS", if settings.heap_records { MAX_WATCHED_HEAPS } else { 1 })
            .load(object(choice.variant))
            .map_err(|error| explain("create the eBPF maps", error.into()))?;
        let has_resume_tracepoint = settings.off_cpu && kernel.btf.tracepoint_arguments("sched_exit_tp").is_some();
        Ok(Self {
            ebpf,
            choice: choice.clone(),
            has_resume_tracepoint,
            types_in_use: Vec::new(),
            walkers: vec![Walker::NATIVE],
        })
    }

    fn verify_first_programs(&mut self, settings: &Settings) -> Result<()> {
        if settings.event.is_some() {
            self.use_type(ProgramType::PerfEvent)?;
        }
        if settings.off_cpu {
            self.load_off_cpu()?;
        }
        if settings.pages {
            self.use_type(ProgramType::RawTracepoint)?;
            self.verify("on_page_alloc", "the program for resident memory")?;
        }
        if settings.heap_probes {
            self.use_type(ProgramType::Kprobe)?;
        }
        self.verify("on_event", "the sampling program").map(drop)
    }

    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    /// What all maps take when they are full. Those that have been taken are left out.
    pub fn maps_bytes(&self) -> Result<u64> {
        let possible_cpus = possible_cpus()?;
        let weigh = |(name, map): (&str, &Map)| {
            sizes::map_bytes(map, possible_cpus.into()).with_context(|| format!("cannot weigh the BPF map {name}"))
        };
        self.ebpf.maps().map(weigh).sum()
    }

    pub fn take_map<T: TryFrom<Map, Error = aya::maps::MapError>>(&mut self, name: &str) -> Result<T> {
        Ok(self.ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?.try_into()?)
    }

    /// Unlike a map that is taken, it stays usable for programs that are loaded later.
    pub fn share_map<T: TryFrom<Map, Error = aya::maps::MapError>>(&self, name: &str) -> Result<T> {
        let Some(Map::HashMap(table)) = self.ebpf.map(name) else {
            anyhow::bail!("the eBPF object has no table {name}")
        };
        Ok(Map::HashMap(MapData::from_fd(table.fd().as_fd().try_clone_to_owned()?)?).try_into()?)
    }

    pub fn map_array(&self, name: &str) -> Result<Mapped> {
        let Some(Map::Array(array)) = self.ebpf.map(name) else { anyhow::bail!("the eBPF object has no array {name}") };
        let bytes = array.info()?.max_entries() as usize * 8;
        Mapped::new(array.fd().as_fd(), bytes).with_context(|| format!("cannot map the BPF array {name}"))
    }

    /// The reader of the programs' diagnostics, which go to `tracing` through the `log` crate.
    pub fn logger(&mut self) -> Result<Logger> {
        aya_log::EbpfLogger::init(&mut self.ebpf).context("cannot read the eBPF programs' log")
    }

    /// Verifies a program that the caller attaches or runs by itself. `role` names it for the user.
    pub fn descriptor_of(&mut self, name: &str, role: &str) -> Result<OwnedFd> {
        Ok(self.verify(name, role)?.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// The same for an iterator, which the kernel matches with its own BTF.
    pub fn load_task_iterator(&mut self, name: &str) -> Result<OwnedFd> {
        let btf = aya::Btf::from_sys_fs().context("listing threads needs a kernel with CONFIG_DEBUG_INFO_BTF")?;
        let loaded = self.program::<Iter>(name)?.load("task", &btf);
        loaded.map_err(|error| explain("load the program that lists threads", error.into()))?;
        self.descriptor_of(name, "")
    }

    /// Reports the processes that are killed for lack of memory.
    pub fn follow_oom_kills(&mut self) -> Result<()> {
        self.follow("on_signal", "signal_generate", "signals")?;
        self.follow("on_victim", "mark_victim", "kills for memory")
    }

    /// Has dying processes copy the records of their heaps.
    pub fn follow_deaths(&mut self) -> Result<()> {
        self.follow("on_delivery", "signal_deliver", "the death of processes")
    }

    /// Starts or stops sampling new pages. Those that have been sampled are followed either way.
    pub fn set_pages(&mut self, on: bool) -> Result<()> {
        if !on {
            // It fails only if it was not loaded.
            let _ = self.program::<RawTracePoint>("on_page_alloc")?.unload();
            return Ok(());
        }
        self.follow("on_page_alloc", "mm_page_alloc", "the allocation of pages")
    }

    pub fn follow_page_releases(&mut self) -> Result<()> {
        self.follow("on_page_free", "mm_page_free", "the release of pages")
    }

    /// Makes the children of processes in scope part of it.
    pub fn follow_forks(&mut self) -> Result<()> {
        self.follow("on_fork", "sched_process_fork", "forks")
    }

    /// Attaches to the scheduler, or detaches.
    pub fn set_off_cpu(&mut self, on: bool) -> Result<()> {
        if !on {
            // Each fails only if it was not loaded.
            let _ = self.program::<RawTracePoint>("on_switch")?.unload();
            let _ = self.program::<RawTracePoint>("on_resume")?.unload();
            let _ = self.program::<KProbe>("on_resume_probe")?.unload();
            return Ok(());
        }
        self.load_off_cpu()?;
        if self.has_resume_tracepoint {
            self.follow("on_resume", "sched_exit_tp", "the scheduler")?;
        } else {
            self.attach_resume_probe()?;
        }
        self.follow("on_switch", "sched_switch", "the scheduler")
    }

    fn load_off_cpu(&mut self) -> Result<()> {
        self.use_type(ProgramType::RawTracepoint)?;
        if !self.has_resume_tracepoint {
            self.use_type(ProgramType::Kprobe)?;
        }
        let resume = if self.has_resume_tracepoint { "on_resume" } else { "on_resume_probe" };
        ["on_switch", resume].into_iter().try_for_each(|name| self.verify(name, "the off-CPU program").map(drop))
    }

    /// Does nothing for a program that is loaded. `role` names it for the user.
    fn verify(&mut self, name: &str, role: &str) -> Result<&Program> {
        let program = self.ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?;
        let loaded = match program {
            _ if program.fd().is_ok() => Ok(()),
            Program::PerfEvent(program) => program.load(),
            Program::RawTracePoint(program) => program.load(),
            Program::KProbe(program) => program.load(),
            Program::UProbe(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        loaded.map_err(|error| explain(&format!("load {role}"), error.into()))?;
        Ok(program)
    }

    /// Verifies a runtime's walker and makes it reachable by tail calls. It stays until the daemon exits.
    pub fn add_walker(&mut self, walker: Walker) -> Result<()> {
        self.types_in_use.clone().into_iter().try_for_each(|program_type| self.load_walker(walker, program_type))?;
        self.walkers.push(walker);
        Ok(())
    }

    fn use_type(&mut self, program_type: ProgramType) -> Result<()> {
        if !self.types_in_use.contains(&program_type) {
            self.walkers.clone().into_iter().try_for_each(|walker| self.load_walker(walker, program_type))?;
            self.types_in_use.push(program_type);
        }
        Ok(())
    }

    fn load_walker(&mut self, walker: Walker, program_type: ProgramType) -> Result<()> {
        // Only the legacy programs need one for all walkers, and each of them holds that for generated code.
        let needless = if self.choice.variant == Variant::Legacy { perf_map::WALKER } else { Walker::ALL };
        if walker == needless {
            return Ok(());
        }
        let (suffix, array) = program_type.names();
        let program = self.verify(&format!("{}_{suffix}", walker.name), &format!("the {} walker", walker.name))?;
        let program = program.fd()?.try_clone()?;
        let array = self.ebpf.map_mut(array).with_context(|| format!("the eBPF object has no map {array}"))?;
        Ok(ProgramArray::try_from(array)?.set(walker.id.into(), &program, 0)?)
    }

    fn attach_resume_probe(&mut self) -> Result<()> {
        let program: &mut KProbe = self.program("on_resume_probe")?;
        // The compiler may have renamed the function.
        let mut names = ["finish_task_switch.isra.0", "finish_task_switch"].into_iter();
        names.find_map(|name| program.attach(name, 0).ok()).map(drop).context(
            "off-CPU profiling needs Linux 6.16 or a kernel with CONFIG_KPROBES, and this is neither: turn it off",
        )
    }

    /// Attaches a program to a tracepoint. `subject` says for the user what that reports.
    fn follow(&mut self, name: &str, tracepoint: &str, subject: &str) -> Result<()> {
        self.verify(name, &format!("the program that follows {subject}"))?;
        let attached = self.program::<RawTracePoint>(name)?.attach(tracepoint);
        attached.map(drop).map_err(|error| explain(&format!("follow {subject}"), error.into()))
    }

    fn program<'a, T>(&'a mut self, name: &str) -> Result<&'a mut T>
    where
        &'a mut T: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?.try_into()?)
    }
}

fn possible_cpus() -> Result<u32> {
    Ok(aya::util::nr_cpus().map_err(|(_, error)| error).context("cannot count the CPUs")? as u32)
}

fn machine_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram * u64::from(info.mem_unit)
}

pub type Logger = aya_log::EbpfLogger<&'static dyn log::Log>;

/// All bits of a user address. On arm64 those above may hold a pointer authentication code, and how many there are
/// depends on the kernel; the main stack lies at the very top.
pub fn address_mask() -> u64 {
    static MASK: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
        let stack = procfs::process::Process::myself().and_then(|process| process.stat()).map(|stat| stat.startstack);
        u64::MAX >> stack.ok().filter(|top| *top != 0).map_or(16, u64::leading_zeros)
    });
    if cfg!(target_arch = "x86_64") { u64::MAX } else { *MASK }
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

    /// Linux 5.10 on arm64 refuses such a program, and the compiler may turn any few stores into a call of `memset`.
    #[test]
    fn no_legacy_program_has_both_a_tail_call_and_a_function_call() {
        let file = object::File::parse(aya::include_bytes_aligned!("../../bpf/aarch64-legacy.o")).unwrap();
        let mut with_tail_calls = 0;
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            let code = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
            let instructions = code.as_chunks::<8>().0;
            if instructions.contains(&[0x85, 0, 0, 0, 12, 0, 0, 0]) {
                with_tail_calls += 1;
                assert!(!instructions.iter().any(|it| it.starts_with(&[0x85, 0x10])), "{:?}", symbol.name());
            }
        }
        assert!(with_tail_calls >= 5);
    }
}
