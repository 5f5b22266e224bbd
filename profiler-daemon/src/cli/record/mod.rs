//! `profilerd record`: one profile, from the same pipeline as the daemon's.

mod command;
mod summary;

use std::{
    borrow::Cow,
    ffi::OsString,
    io::IsTerminal,
    path::PathBuf,
    process::ExitCode,
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use prometheus_client::registry::Registry;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::{
    child::Child,
    error::{UsageError, is_broken_pipe},
    logging,
    output::{OutputArgs, SymbolsOutArgs},
    settings::SamplingArgs,
};
use crate::{
    collector::{Collector, Metrics, Options, ProbeOptions, Scope},
    profile::{Format, Frames, Profile, ProfileType, printable},
};

/// How long an interrupted command has to exit before it gets SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, such as 10s or 2m [default: when COMMAND or the --pid processes end, or at Ctrl-C]
    #[arg(short, long, env = "PROFILERD_DURATION", value_parser = duration)]
    duration: Option<Duration>,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    symbols_out: SymbolsOutArgs,

    /// Keep raw addresses, for `profilerd report` to name later or elsewhere
    #[arg(long)]
    no_symbolize: bool,

    /// Which value to show, such as alloc_space with --memory heap [default: the last]
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,

    /// With --memory heap, take the probes off if allocators are called more often than this in a second
    #[arg(long, env = "PROFILERD_MAX_HEAP_CALLS", value_name = "RATE", default_value_t = 50_000)]
    max_heap_calls: u64,

    /// Write the recording's metrics to FILE, as OpenMetrics
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,

    /// Run this and profile it, with its descendants
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a length of time, such as 10s or 2m".into())
}

pub fn run(args: Args) -> Result<ExitCode> {
    logging::init(tracing::Level::WARN);
    if !args.command.is_empty() && args.sampling.has_scope() {
        return Err(UsageError("COMMAND is a scope of its own; leave out --pid and --cgroup".into()).into());
    }
    let mut options = args.sampling.load()?.collector_options();
    let profile_type = only_type(&options)?;
    let column = column_of(profile_type, &options, args.sample_type.as_deref())?;
    crate::sampler::host::check_privileges()?;
    let output = args.output.open(Format::Folded)?.with_symbols(&args.symbols_out)?;
    options.symbolize = !args.no_symbolize || output.wants_symbols();
    options.skips_event = profile_type != ProfileType::CPU;
    options.expected_walkers = match &options.scope {
        Scope::Processes(pids) if args.command.is_empty() => command::walkers_of(pids),
        _ => command::walkers_for(&args.command),
    };
    let expected_files = if options.heap { command::files_for(&args.command) } else { Vec::new() };
    let mut child = (!args.command.is_empty()).then(|| Child::spawn_paused(&args.command)).transpose()?;
    if let Some(child) = &child {
        options.scope = Scope::Processes(vec![child.pid()]);
    }
    if options.heap {
        let command = child.as_ref().map(|child| (child.pid(), expected_files));
        options.heap_probes = Some(ProbeOptions { max_calls_per_second: args.max_heap_calls, command });
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = runtime.block_on(async { Signals::listen() }).context("cannot listen for signals")?;
    let (mut registry, (sender, rounds)) = (Registry::default(), mpsc::channel());
    let collector = Collector::start(options.clone(), &mut registry, Box::new(move |round| drop(sender.send(round))))?;
    let metrics = collector.metrics();
    match &mut child {
        Some(child) => child.release()?,
        None => eprintln!(
            "Recording{}; Ctrl-C ends it.",
            args.duration.map_or(String::new(), |d| format!(" for {}", humantime::format_duration(d)))
        ),
    }
    let ending = runtime.block_on(wait(&mut signals, child.as_mut(), args.duration, &options, &metrics));
    let end_round = || {
        collector.begin_to_stop();
        rounds.recv().context("the collector ended without a profile")
    };
    // A snapshot is of what the command holds while it runs, and not of what is left after its clean-up.
    let snapshot = profile_type.is_snapshot.then(end_round);
    let status = runtime.block_on(finish(&mut signals, child.as_mut(), ending));
    let round = snapshot.unwrap_or_else(end_round)?;
    // Probes take seconds to remove, and the profile is written meanwhile.
    let _stopping = options.heap.then_some(collector);

    let mut profile = Cow::Borrowed(round.get(profile_type).context("the collector ended without a profile")?);
    column.into_iter().for_each(|column| profile.to_mut().default_value = column);
    let profile: &Profile = &profile;
    output.write_symbols(profile)?;
    let shown = if output.frames == Frames::All {
        Cow::Borrowed(profile)
    } else {
        Cow::Owned(profile.clone().with_frames(output.frames))
    };
    let written = if args.no_symbolize { output.write_raw(&shown) } else { output.write(&shown) };
    written.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
    if let Some(path) = &args.stats {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    eprint!("{}", summary::of(profile, profile_type, &metrics, !args.no_symbolize, output.path()));
    if output.format() == Format::Top && output.is_terminal {
        eprintln!("To keep all of a profile, give -o FILE.pb.gz or -o FILE.html.");
    }
    Ok(status)
}

/// A recording has one profile.
fn only_type(options: &Options) -> Result<ProfileType, UsageError> {
    match options.other_types().collect::<Vec<_>>()[..] {
        [first, second, ..] => {
            Err(UsageError(format!("record makes one profile; choose between {} and {}", first.flag, second.flag)))
        }
        [only] => Ok(only),
        [] => Ok(ProfileType::CPU),
    }
}

/// The index of the value that `--sample-type` names.
fn column_of(profile_type: ProfileType, options: &Options, wanted: Option<&str>) -> Result<Option<usize>, UsageError> {
    let mut names: Vec<_> = profile_type.columns.as_flattened().iter().map(|(name, _)| *name).collect();
    if profile_type == ProfileType::CPU {
        names = vec!["samples", options.event.quantity().0];
    }
    let refuse =
        |wanted| UsageError(printable(&format!("--sample-type {wanted}: the profile has only {}", names.join(", "))));
    wanted.map(|wanted| names.iter().position(|name| *name == wanted).ok_or_else(|| refuse(wanted))).transpose()
}

/// Why a recording ends.
enum Ending {
    CommandExited(ExitCode),
    /// Or else the processes of `--pid` have gone.
    TimeIsUp,
    Interrupted(Signal),
}

struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hang_up: unix::Signal,
    child: unix::Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hang_up: unix::signal(SignalKind::hangup())?,
            child: unix::signal(SignalKind::child())?,
        })
    }

    /// Returns a signal to stop, or `None` when a child changed state or `timeout` has passed.
    async fn next(&mut self, timeout: Duration) -> Option<Signal> {
        tokio::select! {
            _ = self.interrupt.recv() => Some(Signal::INT),
            _ = self.terminate.recv() => Some(Signal::TERM),
            _ = self.hang_up.recv() => Some(Signal::HUP),
            _ = self.child.recv() => None,
            () = tokio::time::sleep(timeout) => None,
        }
    }
}

/// Waits for the end of the recording.
async fn wait(
    signals: &mut Signals,
    mut child: Option<&mut Child>,
    duration: Option<Duration>,
    options: &Options,
    metrics: &Metrics,
) -> Ending {
    // A counter would garble the command's own output, so it appears only after a moment.
    let (started, counter) = (Instant::now(), ProgressBar::new_spinner());
    let is_gone = |pid: &u32| crate::process::has_exited(*pid);
    let ending = loop {
        let left = duration.map_or(Duration::MAX, |duration| duration.saturating_sub(started.elapsed()));
        if let Some(status) = child.as_mut().and_then(|child| child.try_wait()) {
            break Ending::CommandExited(status);
        }
        if left.is_zero()
            || matches!(&options.scope, Scope::Processes(pids) if duration.is_none() && pids.iter().all(is_gone))
        {
            break Ending::TimeIsUp;
        }
        if let Some(signal) = signals.next(left.min(Duration::from_millis(250))).await {
            break Ending::Interrupted(signal);
        }
        if started.elapsed() > GRACE || child.is_none() {
            counter.set_message(format!(
                "{} samples in {} s",
                metrics.samples_delivered(),
                started.elapsed().as_secs()
            ));
        }
    };
    counter.finish_and_clear();
    ending
}

/// Ends the command if it still runs, and returns the status to exit with.
async fn finish(signals: &mut Signals, child: Option<&mut Child>, ending: Ending) -> ExitCode {
    match (ending, child) {
        (Ending::CommandExited(status), _) => status,
        (Ending::Interrupted(signal), Some(child)) => end_command(signals, child, Some(signal)).await,
        (Ending::TimeIsUp, Some(child)) => {
            // We end it ourselves, so its status means nothing.
            end_command(signals, child, None).await;
            ExitCode::SUCCESS
        }
        (_, None) => ExitCode::SUCCESS,
    }
}

/// Forwards the signal, then sends SIGTERM, then SIGKILL. Ctrl-C at a terminal has already reached the command, and a
/// second SIGINT could cut its clean-up short, so that signal is not forwarded.
async fn end_command(signals: &mut Signals, child: &mut Child, interruption: Option<Signal>) -> ExitCode {
    let at_terminal = interruption == Some(Signal::INT) && std::io::stdin().is_terminal();
    let steps =
        [(interruption.filter(|_| !at_terminal), GRACE), (Some(Signal::TERM), GRACE * 10), (Some(Signal::KILL), GRACE)];
    for (signal, timeout) in steps.into_iter().skip(usize::from(interruption.is_none())) {
        signal.into_iter().for_each(|signal| child.signal(signal));
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait() {
                return status;
            }
            if signals.next(Duration::from_millis(50)).await.is_some() {
                break;
            }
        }
    }
    ExitCode::FAILURE
}
