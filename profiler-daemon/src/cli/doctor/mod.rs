//! `profilerd doctor`: checks each thing that profiling needs, and says how to fix what is missing.

mod process;
mod report;

use std::{path::PathBuf, process::ExitCode, sync::mpsc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use prometheus_client::registry::Registry;
use rustix::{event::epoll, thread::CapabilitySet};

use self::report::{report, say};
use super::logging;
use crate::{
    binary::kallsyms::KernelSymbols,
    collector::{Collector, Options, Scope},
    helper::Helpers,
    profile::FrameKind,
    runtimes::RUNTIMES,
    sampler::{Sampler, host, kernel},
};

const PARSER_HEAP_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Also say how well this process will be profiled: which runtime it has, and whether that is walked
    #[arg(long)]
    pid: Option<u32>,

    /// Load the programs even on a kernel that is known to lock up when a sample reads user memory
    #[arg(long, env = "PROFILERD_ALLOW_UNSAFE_KERNEL", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unsafe_kernel: bool,

    /// The kernel's BTF, for a kernel that was built without it: a .btf or .btf.tar.xz, as BTFHub has them
    #[arg(long, env = "PROFILERD_BTF", value_name = "FILE")]
    btf: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    logging::init(tracing::Level::ERROR);
    let need = |name, outcome| report(name, "FAIL", outcome);
    let want = |name, outcome| report(name, "warn", outcome);
    let may_load =
        need("capabilities", host::check_privileges().map(|()| "may load eBPF programs and open perf events".into()))
            & need("lockdown", host::check_lockdown().map(|()| "does not forbid eBPF".into()));
    // The checks may load an eBPF program.
    let is_supported = if may_load { check_kernel(&args) } else { want("kernel and BTF", Err(anyhow!("not checked"))) };
    want("sysctls", sysctls());
    want("other users", other_users());
    want("kernel names", kernel_names());

    let options = Options {
        scope: Scope::Processes(vec![std::process::id()]),
        allow_unsafe_kernel: args.allow_unsafe_kernel,
        btf: args.btf,
        debuginfod: None,
        ..Options::default()
    };
    let start = || Sampler::start(&options.sampler_settings());
    let works = is_supported
        && need("eBPF programs", start().map(|(sampler, _)| sampler.choice().to_string()))
        && match start_helpers() {
            Ok((_, warnings)) => want("sandbox", sandbox(&warnings)) | true,
            Err(error) => need("sandbox", Err(error)),
        }
        && need("sampling", sample_ourselves(options.clone()));
    if works {
        want("walkers", load_walkers(&options));
        let load = |options| Collector::start(options, &mut Registry::default(), Box::new(drop));
        want("off-CPU", load(Options { off_cpu: true, ..options.clone() }).map(|_| "the programs load".into()));
        want("memory", load(Options { resident: true, heap: true, ..options }).map(|_| "the programs load".into()));
    }
    if let Some(pid) = args.pid.filter(|_| works) {
        process::check(pid, &mut start_helpers()?.0)?;
    }
    say(if works {
        "This machine can be profiled."
    } else {
        "This machine cannot be profiled until each FAIL is fixed."
    });
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn start_helpers() -> Result<(Helpers, Vec<String>)> {
    Helpers::start(epoll::create(epoll::CreateFlags::CLOEXEC)?, PARSER_HEAP_BYTES)
}

/// Reports on the kernel's BTF and on its lock-up, and returns whether the programs may be loaded.
fn check_kernel(args: &Args) -> bool {
    host::lift_locked_memory_limit();
    let fail = |error| report("BTF", "FAIL", Err(error));
    let description = match kernel::Description::read(args.btf.as_deref()) {
        Ok(description) => description,
        Err(error) => return fail(error),
    };
    let mut kernel = match kernel::Kernel::new(&description) {
        Ok(kernel) => kernel,
        Err(error) => return fail(error),
    };
    let source = args.btf.as_ref().map_or("present".into(), |path| format!("{} fits this kernel", path.display()));
    report("BTF", "FAIL", Ok(source));
    let outcome = kernel.check_lock_up().map(|why| {
        let proof = if kernel.has_mend_in_code() { "; the mend was found" } else { "" };
        format!("Linux {} on {}; {why}{proof}", host::kernel_release(), std::env::consts::ARCH)
    });
    let verdict = if args.allow_unsafe_kernel { "warn" } else { "FAIL" };
    report("kernel", verdict, outcome) || args.allow_unsafe_kernel
}

fn sysctls() -> Result<String> {
    let read =
        |name| host::sysctl(name).with_context(|| format!("cannot read kernel.{name}; are perf events built in?"));
    let (paranoid, rate, depth) =
        (read("perf_event_paranoid")?, read("perf_event_max_sample_rate")?, read("perf_event_max_stack")?);
    let wanted_hz = Options::default().frequency_hz;
    ensure!(rate >= wanted_hz.into(), "kernel.perf_event_max_sample_rate is {rate}: raise it to {wanted_hz} or more");
    ensure!(depth >= 64, "kernel.perf_event_max_stack cuts kernel stacks at {depth} frames: raise it to 127");
    Ok(format!("perf_event_paranoid {paranoid}, perf_event_max_sample_rate {rate}, perf_event_max_stack {depth}"))
}

fn other_users() -> Result<String> {
    let may_follow =
        [CapabilitySet::CHECKPOINT_RESTORE, CapabilitySet::SYS_ADMIN].into_iter().any(host::has_capabilities);
    let may_read =
        [CapabilitySet::DAC_READ_SEARCH, CapabilitySet::DAC_OVERRIDE].into_iter().any(host::has_capabilities);
    ensure!(
        may_follow && may_read && host::has_capabilities(CapabilitySet::SYS_PTRACE),
        "their processes will lack names: run as root, or grant CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_CHECKPOINT_RESTORE"
    );
    Ok("their files can be opened".into())
}

fn kernel_names() -> Result<String> {
    let symbols = KernelSymbols::read().context("cannot read /proc/kallsyms")?;
    ensure!(
        !symbols.is_hidden(),
        "/proc/kallsyms hides its addresses: grant CAP_SYSLOG, and set kernel.kptr_restrict below 2"
    );
    Ok("/proc/kallsyms is readable".into())
}

fn sandbox(warnings: &[String]) -> Result<String> {
    ensure!(warnings.is_empty(), "{}", warnings.join("; "));
    Ok("binaries are parsed as the user nobody, under a seccomp filter".into())
}

/// A daemon loads each walker only when it sees that runtime, so a refusal would otherwise show only then.
fn load_walkers(options: &Options) -> Result<String> {
    let (mut sampler, _) = Sampler::start(&options.sampler_settings())?;
    let mut load = |walker| sampler.walker_loader().load_now(walker).err().map(|error| format!("{error:#}"));
    let refusals: Vec<_> = RUNTIMES.iter().filter_map(|runtime| load(runtime.walker())).collect();
    ensure!(refusals.is_empty(), "{}", refusals.join("; "));
    let names: Vec<_> = RUNTIMES.iter().map(|runtime| runtime.walker().name).collect();
    Ok(format!("these load: {}", names.join(", ")))
}

/// Runs the whole pipeline on this process.
fn sample_ourselves(options: Options) -> Result<String> {
    let (sender, rounds) = mpsc::channel();
    let collector =
        Collector::start(options, &mut Registry::default(), Box::new(move |round| drop(sender.send(round))))?;
    let (metrics, started) = (collector.metrics(), std::time::Instant::now());
    while metrics.samples_delivered() < 10 && started.elapsed() < Duration::from_secs(10) {
        std::hint::spin_loop();
    }
    collector.stop();
    let profile = rounds.recv().context("the collector ended without a profile")?.cpu;
    ensure!(
        !profile.samples.is_empty(),
        "the programs loaded, but no sample came: does the CPU clock event work here?"
    );
    let is_named = profile.frames.iter().any(|frame| frame.kind == FrameKind::Native && !frame.lines.is_empty());
    ensure!(is_named, "samples came, but none was named: may this process run /proc/self/exe and read /proc?");
    Ok(format!("the programs loaded, and {} samples of this process were named", metrics.samples_delivered()))
}
