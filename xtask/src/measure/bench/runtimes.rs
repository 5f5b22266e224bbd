//! Measures what the walkers of JIT compilers cost.

use anyhow::Result;

use super::Args;
use super::recordings::{bpf_micros, frames, interleave};
use crate::install;
use crate::measure::is_wanted;
use crate::measure::profilers::{Kit, Profiler};
use crate::measure::table::{self, Runs};
use crate::measure::workloads::{CROWD, Workload};
use crate::tools::Tier;

/// Each keeps every CPU busy for some seconds, below as many frames as `$DEPTH` says.
const RECURSIONS: [Workload; 4] = [
    Workload { name: "Java", subject: "java -XX:-Inline -Xbatch shop.Load $CPUS $DEPTH 1", ..JAVA },
    Workload { name: "Java, interpreted", subject: "java -Xint shop.Load $CPUS $DEPTH 1", ..JAVA },
    Workload {
        name: "Node.js",
        packages: &[],
        setup: "",
        subject: "for _ in $(seq $CPUS); do node --no-turbo-inlining $PROGRAMS/runtimes/load.js $DEPTH & done; wait",
        client: None,
    },
    Workload {
        name: ".NET",
        packages: &[],
        setup: "ln -s $PROGRAMS/../../target/tools/dotnet/lib/dotnet sdk; $PROGRAMS/runtimes/dotnet/build.sh sdk load Load.cs",
        subject: "for _ in $(seq $CPUS); do sdk/dotnet load.dll $DEPTH & done; wait",
        client: None,
    },
];

const JAVA: Workload = Workload {
    name: "Java",
    packages: &["default-jdk-headless"],
    setup: "javac -d . $PROGRAMS/runtimes/java/*.java",
    subject: "",
    client: None,
};

/// Compares the BPF time of each runtime's stacks with that of native ones of the same depth.
pub fn against_native(kit: &Kit, args: &Args) -> Result<()> {
    install::test_tools(Tier::Ordinary)?;
    let names = ["Runtime", "Frames", "BPF µs", "Native: frames", "BPF µs", "Ratio"];
    table::head("BPF time for a sample, at 997 Hz", 1, &names);
    let (native, cpus) = (CROWD.prepare(0)?, std::thread::available_parallelism()?);
    for runtime in RECURSIONS.iter().filter(|runtime| is_wanted(&args.program, runtime.name)) {
        let managed = runtime.prepare(0)?;
        for depth in [35, 100] {
            managed.set_subject(&format!("CPUS={cpus} DEPTH={}; {}", depth - 10, runtime.subject))?;
            // Each runtime has another number of frames of its own.
            let reached = frames(&kit.measure(Profiler::Profilerd, 997, &managed)?).round();
            native.set_subject(&format!("./crowd {cpus} 100 {reached} {cpus} 8"))?;
            let recordings =
                interleave(&[&managed, &native], args.runs, |it| kit.measure(Profiler::Profilerd, 997, it))?;
            let micros = [0, 1].map(|index| Runs::of(&recordings[index], bpf_micros));
            let depth = |index: usize| Runs::of(&recordings[index], frames).plain(0);
            let ratio = table::ratio(&recordings[0], &recordings[1], bpf_micros);
            table::row(&[runtime.name.into(), depth(0), micros[0].spread(2), depth(1), micros[1].spread(2), ratio]);
        }
    }
    if is_wanted(&args.program, JAVA.name) { many_methods(kit, args) } else { Ok(()) }
}

/// Compares the profiler's memory for a JVM that has compiled 50,000 methods with that for one that has few. Nearly
/// every sample of the first has a new stack, so a higher rate also makes its profile larger.
fn many_methods(kit: &Kit, args: &Args) -> Result<()> {
    table::head("Memory for a JVM", 1, &["Compiled methods", "Hz", "Named %", "MiB"]);
    let (java, variants) = (JAVA.prepare(0)?, [(1, 97), (50_000, 97), (1, 997), (50_000, 997)]);
    let recordings = interleave(&variants, args.runs, |(methods, rate)| {
        java.set_subject(&format!(
            "java -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:-Inline shop.Load 1 20 {methods}"
        ))?;
        kit.measure(Profiler::Profilerd, rate, &java)
    })?;
    for ((methods, rate), own) in variants.iter().zip(&recordings) {
        let named = Runs::of(own, |(_, tally)| 100.0 * tally.named_frames / tally.user_frames);
        let memory = Runs::of(own, |(run, _)| run.cost.peak.own_mib);
        table::row(&[methods.to_string(), rate.to_string(), named.plain(1), memory.spread(1)]);
    }
    Ok(())
}
