//! `profilerd stacks`: where each thread of a process is now.

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::mpsc,
};

use anyhow::{Context, Result, ensure};
use prometheus_client::registry::Registry;

use super::{logging, settings::Switch};
use crate::{
    collector::{Collector, GOROUTINES_LABEL, Options, STATE_LABEL, Scope, THREAD_LABEL},
    config::values,
    profile::{Detail, FrameKind, Profile, Sample, frame_names, label, printable},
    sampler,
};

/// A thread that is running has to be sampled.
const FREQUENCY_HZ: u32 = 997;

#[derive(clap::Args)]
pub struct Args {
    /// The process, or any of its threads
    #[arg(short, long, value_parser = values::pid)]
    pid: u32,

    /// Leave out the kernel's frames
    #[arg(long)]
    no_kernel: bool,

    /// Run even on a kernel that is known to lock up when a sample reads user memory
    #[arg(long, env = "PROFILERD_ALLOW_UNSAFE_KERNEL", switch = true)]
    allow_unsafe_kernel: Option<bool>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    logging::init(tracing::Level::WARN);
    let pid = sampler::process_of(args.pid)?;
    let options = Options {
        scope: Scope::Processes(vec![pid]),
        dumped_pid: Some(pid),
        frequency_hz: FREQUENCY_HZ,
        allow_unsafe_kernel: args.allow_unsafe_kernel.unwrap_or(false),
        ..Options::default()
    };
    let (sender, rounds) = mpsc::channel();
    let collector = Collector::start(options, &mut Registry::default(), Box::new(move |it| drop(sender.send(it))))?;
    let profile = rounds.recv().context("the collector ended without the stacks")?.cpu;
    ensure!(!profile.samples.is_empty(), "process {pid} has exited");

    let mut samples: Vec<_> = profile.samples.iter().collect();
    let first_id = |sample, name| label(profile.labels_of(sample), name)?.split(',').next()?.parse::<u64>().ok();
    let id = |sample, name| first_id(sample, name).unwrap_or(u64::MAX);
    samples.sort_by_key(|sample| (id(sample, THREAD_LABEL), id(sample, GOROUTINES_LABEL)));
    let texts: Vec<_> = samples.into_iter().map(|sample| describe(&profile, sample, args.no_kernel)).collect();
    io::stdout().write_all(texts.join("\n").as_bytes())?;
    collector.metrics().runtimes.hints().iter().for_each(|hint| eprintln!("{hint}"));
    Ok(ExitCode::SUCCESS)
}

/// A heading, and a line for each frame from the leaf on.
fn describe(profile: &Profile, sample: &Sample, no_kernel: bool) -> String {
    let text = |name| label(profile.labels_of(sample), name).map(|value| printable(value)).unwrap_or_default();
    let (tid, ids, count) = (text(THREAD_LABEL), text(GOROUTINES_LABEL), sample.value(0));
    let subject = match count {
        _ if !tid.is_empty() => format!("Thread {tid} \"{}\"", text("thread")),
        _ if ids.is_empty() => format!("{count} goroutines"),
        1 => format!("Goroutine {ids}"),
        _ => format!("{count} goroutines: {ids}{}", if ids.split(',').count() < count as usize { ", ..." } else { "" }),
    };
    let mut lines = format!("{subject} ({})\n", text(STATE_LABEL));
    for frame in profile.stacks[sample.stack as usize].iter().map(|id| &profile.frames[*id as usize]) {
        let names = frame_names(profile, frame, Detail { line: true, ..Detail::default() });
        for name in names.iter().rev().filter(|name| !(no_kernel && name.kind == FrameKind::Kernel)) {
            let remark = match name.kind {
                FrameKind::Kernel if !frame.lines.is_empty() => " [kernel]",
                _ if name.inlined => " [inlined]",
                _ => "",
            };
            lines += &format!("    {}{remark}\n", name.text);
        }
    }
    lines
}
