//! `cargo xtask`: the tasks that cargo has no command for, one module each.

mod ebpf;
mod fuzz;
mod imports;
mod install;
mod layouts;
mod lint;
mod measure;
mod package;
mod replays;
mod run;
mod shell;
mod soak;
mod test;
mod tools;
mod vm;

use std::process::ExitCode;

use clap::Parser;

use measure::{bench, memory, stacks, switches};
use tools::Tier;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Build profilerd and start the daemon, as root
    Run(run::Args),
    /// Install what the tests need and run them
    Test(test::Args),
    /// Only install what the tests need
    Tools {
        /// Also install what the slow tests need
        #[arg(long)]
        full: bool,
    },
    /// Run the formatters and linters of every language in the repository
    Lint,
    /// Rebuild the committed eBPF objects
    BuildEbpf(ebpf::Args),
    /// Generate one version's column in a runtime's table of offsets, from its headers
    Layouts(layouts::Args),
    /// Record the samples that the unit tests replay, as root
    RecordReplays(replays::Args),
    /// Boot kernels in QEMU and profile the whole machine there
    Vm(vm::Args),
    /// Build a .deb and a tarball in target/package
    Package,
    /// Measure the share of complete stacks in a distribution's programs, compared with perf
    Stacks(stacks::Args),
    /// Measure what off-CPU profiling costs, compared with bpftrace
    Switches(switches::Args),
    /// Measure what the memory profiles cost, compared with bpftrace
    Memory(memory::Args),
    /// Measure what profilerd costs, compared with perf, bpftrace and a bare frame-pointer walk
    Bench(bench::Args),
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
    /// Run the daemon while processes keep starting and exiting, and check that nothing grows or is lost
    Soak(soak::Args),
}

fn main() -> ExitCode {
    let outcome = if ebpf::is_rustc_wrapper() {
        ebpf::wrap_rustc()
    } else if fuzz::is_rustc_wrapper() {
        fuzz::wrap_rustc()
    } else {
        perform(Task::parse())
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn perform(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Run(args) => run::run(args),
        Task::Test(args) => test::run(args),
        Task::Tools { full } => install::test_tools(Tier::new(full)),
        Task::Lint => lint::run(),
        Task::BuildEbpf(args) => ebpf::build(args),
        Task::Layouts(args) => layouts::generate(args),
        Task::RecordReplays(args) => replays::record(args),
        Task::Vm(args) => vm::run(args),
        Task::Package => package::run(),
        Task::Stacks(args) => stacks::run(args),
        Task::Switches(args) => switches::run(args),
        Task::Memory(args) => memory::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::Soak(args) => soak::run(args),
    }
}
