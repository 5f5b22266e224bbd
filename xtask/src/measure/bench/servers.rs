//! Compares profilerd with each language's own profiler. Both attach to a warm server under load, and are measured
//! until they have written named stacks.

use anyhow::Result;

use super::Args;
use crate::install;
use crate::measure::is_wanted;
use crate::measure::meter::Meter;
use crate::measure::prepared::Prepared;
use crate::measure::profilers::Kit;
use crate::measure::table::{self, Runs};
use crate::measure::tally::Tally;
use crate::measure::workloads::{Client, Workload};
use crate::shell::{Run, command, target};

const RATE_HZ: u32 = 97;
const WARM_SECONDS: u32 = 5;
const SECONDS: u32 = 30;
const ASYNC_PROFILER: &str = "tools.profiler:async-profiler:4.6";
/// The rate at which the JVM is sampled, to find the time that async-profiler takes inside it.
const OBSERVER_HZ: u32 = 2503;
/// Its own code, and the kernel's that delivers its signals.
const ASYNC_PROFILER_FRAMES: &str = "libasyncProfiler|arch_do_signal|do_notify_resume|rt_sigreturn|perf_pending";

const SERVER: Workload = Workload {
    name: "",
    packages: &[],
    setup: "cp $ZSTD/zstd.h page",
    subject: "",
    client: Some(Client {
        is_up: ": < /dev/tcp/127.0.0.1/$PORT",
        load: "wrk -t 1 -c 4 -d $DURATION -H 'Connection: close' http://127.0.0.1:$PORT/page",
        stop: "kill $(< pid)",
    }),
};

#[derive(Clone, Copy)]
enum Rival {
    PySpy,
    AsyncProfiler,
    Rbspy,
}

const SERVERS: [(Workload, Rival); 3] = [
    (
        Workload {
            name: "Python",
            packages: &["python3", "wrk"],
            subject: "python3 -m http.server --bind 127.0.0.1 $PORT 2> /dev/null & echo $! > pid; wait",
            ..SERVER
        },
        Rival::PySpy,
    ),
    (
        Workload {
            name: "Java",
            packages: &["default-jdk-headless", "wrk"],
            setup: "cp $ZSTD/zstd.h page; javac -d . $PROGRAMS/servers/Pages.java",
            subject: "java Pages $PORT & echo $! > pid; wait",
            ..SERVER
        },
        Rival::AsyncProfiler,
    ),
    (
        Workload {
            name: "Ruby",
            packages: &["ruby", "ruby-webrick", "wrk"],
            subject: "ruby -run -e httpd . --bind-address 127.0.0.1 --port $PORT 2> /dev/null & echo $! > pid; wait",
            ..SERVER
        },
        Rival::Rbspy,
    ),
];

impl Rival {
    fn name(self) -> &'static str {
        match self {
            Self::PySpy => "py-spy",
            Self::AsyncProfiler => "async-profiler",
            Self::Rbspy => "rbspy",
        }
    }

    /// Installs it, and returns a script that profiles the process `$PID`.
    fn script(self, kit: &Kit) -> Result<String> {
        let (name, profilerd) = (self.name(), kit.profilerd.display());
        let folder = target("tools").join(name);
        let record =
            format!("'{}/bin/{name}' record --pid $PID --rate {RATE_HZ} --duration {SECONDS}", folder.display());
        Ok(match self {
            Self::PySpy => install::conda(name, &[name]).map(|()| format!("{record} --format raw -o stacks"))?,
            Self::Rbspy => install::conda(name, &[name])
                .map(|()| format!("{record} --on-cpu --silent --format collapsed --file stacks --raw-file raw"))?,
            Self::AsyncProfiler => {
                install_async_profiler()?;
                let architecture = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
                let agent = format!(
                    "jcmd $PID JVMTI.agent_load '{}/linux-{architecture}/libasyncProfiler.so'",
                    folder.display()
                );
                format!(
                    r#"'{profilerd}' record -F {OBSERVER_HZ} --pid $PID -o observed.pb.gz & observer=$!; sleep 0.5
                    {agent} '"start,event=cpu,interval={}"'; sleep {SECONDS}; {agent} '"stop,collapsed,file=stacks"'
                    kill -INT $observer; wait $observer
                    '{profilerd}' report observed.pb.gz --focus '{ASYNC_PROFILER_FRAMES}' --format folded -o inside"#,
                    1_000_000_000 / RATE_HZ
                )
            }
        })
    }
}

fn install_async_profiler() -> Result<()> {
    let folder = target("tools/async-profiler");
    install::once(&folder.join(".installed"), ASYNC_PROFILER, || {
        install::command_from_apt("mvn", "maven")?;
        let mut copy = command(&format!("mvn --quiet dependency:copy -Dmdep.stripVersion -Dartifact={ASYNC_PROFILER}"));
        copy.arg(format!("-DoutputDirectory={}", folder.display())).run()?;
        command("jar --extract --file async-profiler.jar").current_dir(&folder).run()
    })
}

/// The samples in a file of folded stacks.
fn samples_in(server: &Prepared, file: &str) -> Result<f64> {
    Ok(Tally::of_folded(&server.read(file)?)?.samples)
}

/// The CPU seconds that `script` takes, with those of its BPF programs, and how many samples it writes.
fn attach(server: &Prepared, script: &str) -> Result<(f64, f64)> {
    let script = format!("rm -f stacks; bash subject & sleep {WARM_SECONDS}; PID=$(< pid)\n{script}\nwait");
    Ok((server.run_under(&script, Meter::new()?)?.cost.all_seconds(), samples_in(server, "stacks")?))
}

pub fn against_their_own(kit: &Kit, args: &Args) -> Result<()> {
    let names = ["Server", "Against", "profilerd: samples", "CPU s", "The other: samples", "CPU s", "Ratio"];
    table::head(&format!("All CPU time for {SECONDS} s at {RATE_HZ} Hz"), 2, &names);
    let own_script = format!(
        "'{}' record -F {RATE_HZ} --pid $PID --duration {SECONDS}s --format folded -o stacks",
        kit.profilerd.display()
    );
    for (workload, rival) in SERVERS.iter().filter(|(workload, _)| is_wanted(&args.program, workload.name)) {
        // The load outlasts the profiler's start and end.
        let (server, script) = (workload.prepare(WARM_SECONDS + SECONDS + 4)?, rival.script(kit)?);
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..args.runs {
            ours.push(attach(&server, &own_script)?);
            let (outside, samples) = attach(&server, &script)?;
            theirs.push(match rival {
                Rival::AsyncProfiler => (samples_in(&server, "inside")? / f64::from(OBSERVER_HZ), samples),
                Rival::PySpy | Rival::Rbspy => (outside, samples),
            });
        }
        let [our_seconds, their_seconds] = [&ours, &theirs].map(|runs| Runs::of(runs, |run| run.0));
        let [our_samples, their_samples] = [&ours, &theirs].map(|runs| Runs::of(runs, |run| run.1).plain(0));
        table::row(&[
            workload.name.into(),
            rival.name().into(),
            our_samples,
            our_seconds.spread(2),
            their_samples,
            their_seconds.spread(2),
            table::ratio(&ours, &theirs, |run| run.0),
        ]);
    }
    Ok(())
}
