//! `profilerd top`: gets profiles from a daemon or from a collector of its own, and hands them to the terminal.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;

use super::{
    remote::{NoDaemon, Remote, RemoteArgs},
    warning::warn,
};
use crate::{
    collector::{Collector, Options},
    config::{Settings, values},
    live::Round,
    profile::{Frames, Merger, Profile, Selector, pprof, text},
    terminal::{self, Feed},
};

/// How long each profile is.
const REFRESH: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Print one table of services and their functions, as for a pipe
    #[arg(long)]
    once: bool,

    /// Keep the samples whose labels match, as in '{service="nginx"}'
    #[arg(long = "match", value_name = "SELECTOR")]
    selector: Option<Selector>,

    /// Which frames to show
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    frames: Frames,

    /// Sample only this process and its descendants, and ask no daemon (repeat it, or separate with commas)
    #[arg(short, long, value_delimiter = ',', value_parser = values::pid)]
    pid: Vec<u32>,

    /// Sample only the processes in this cgroup and below it, and ask no daemon
    #[arg(long, value_name = "PATH", conflicts_with = "pid")]
    cgroup: Option<PathBuf>,

    #[command(flatten)]
    remote: RemoteArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let is_live = !args.once && io::stdout().is_terminal() && io::stdin().is_terminal();
    let selector = args.selector.clone().unwrap_or_default();
    let (source, first, mut feed) = if args.pid.is_empty() && args.cgroup.is_none() {
        let (remote, url) = (Remote::new(&args.remote)?, &args.remote.url);
        match ask(&remote, &selector, None) {
            // For another machine's URL, this machine's profile would mislead.
            Err(error) if error.is::<NoDaemon>() && url.is_loopback() => {
                let own = sample(args, selector)
                    .with_context(|| format!("no daemon answers at {url}, and top cannot sample by itself"))?;
                if !is_live {
                    warn(&format!("no daemon answers at {url}, so top samples by itself"));
                }
                own
            }
            // A daemon that has just started has no last round.
            first => {
                let first = first.or_else(|_| ask(&remote, &selector, Some(REFRESH)))?;
                (url.to_string(), Some(first), Box::new(move || ask(&remote, &selector, Some(REFRESH))) as Feed)
            }
        }
    } else {
        sample(args, selector)?
    };
    if is_live {
        terminal::run(&source, args.frames, first, feed)?;
    } else {
        let profile = first.map_or_else(&mut feed, Ok)?;
        profile.comments.iter().for_each(|comment| warn(comment));
        terminal::write_table(profile, args.frames, &mut io::stdout().lock())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The daemon's last round, or the profile of the `next` moments.
fn ask(remote: &Remote, selector: &Selector, next: Option<Duration>) -> Result<Profile> {
    let path = if next.is_some() { "/debug/pprof/profile" } else { "/api/v1/profile" };
    let (selector, seconds) =
        ((!selector.is_empty()).then(|| selector.to_string()), next.map(|it| it.as_secs().to_string()));
    let reply = remote.get(path, &vec![("format", Some("pprof".into())), ("match", selector), ("seconds", seconds)])?;
    Ok(pprof::decode(&text::unpack(&reply.body)?).context("the daemon's answer is not a profile")?.profile)
}

/// What the screen calls the source, its first profile if it has one already, and the rest.
fn sample(args: &Args, selector: Selector) -> Result<(String, Option<Profile>, Feed)> {
    crate::sampler::host::check_privileges()?;
    let settings = Settings { pid: args.pid.clone(), cgroup: args.cgroup.clone(), ..Settings::default() };
    let options = Options { interval: Some(REFRESH), ..settings.collector_options() };
    let (sender, rounds) = mpsc::channel::<Round>();
    let collector =
        Collector::start(options, &mut Registry::default(), Box::new(move |round| drop(sender.send(round))))?;
    let feed = move || {
        let (_running, mut merger, mut nanos) = (&collector, Merger::default(), 0);
        // The first round may last only a moment.
        while nanos < REFRESH.as_nanos() as i64 / 2 {
            let round = rounds.recv().context("the collector has ended")?;
            nanos += round.cpu.duration_nanos;
            merger.add(&round.cpu.select(&selector))?;
        }
        Ok(merger.finish())
    };
    Ok(("sampling by itself".into(), None, Box::new(feed)))
}
