//! Searches histories that are drawn from real profiles: how often is the answer right, and how long does it take?
//!
//! `cargo run --release --features internals --example bench_changes -- PROFILE.pb.gz...`

mod simulation;

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use profiler_daemon::internals::{
    changes::{Change, Search},
    history::{LimitScale, Options, Snapshot, Store},
    profile::{Detail, FrameKind, Merger, Profile, Sample, Selector, frame_names},
};
use tempfile::TempDir;

use self::simulation::*;

/// The part of its service's CPU by which a function grows.
const STEP: f64 = 0.02;
const SERVICES: usize = 50;

#[derive(Parser)]
struct Args {
    /// CPU profiles from `profilerd record`, each of one program and with 10,000 samples or more
    #[arg(required = true)]
    profiles: Vec<PathBuf>,
    /// How many histories have a step, and how many have none
    #[arg(long, default_value_t = 100)]
    histories: usize,
    /// Where the week of 50 services is kept. It is filled unless it exists
    #[arg(long)]
    week: Option<PathBuf>,
}

struct Program {
    name: String,
    pool: Profile,
    tickets: Vec<u32>,
}

impl Program {
    fn read(path: &Path) -> Result<Self> {
        let (mut pool, name) = (merged(&[path.into()])?, path.file_prefix().context("no file")?.display().to_string());
        ensure!(pool.total(0) >= 10_000, "{name} has too few samples");
        set_service(&mut pool, &name);
        Ok(Self { name, tickets: tickets(&pool), pool })
    }

    /// A named function in user space, with the tickets of its samples. Half of the time each function is equally
    /// likely, and otherwise as likely as it is costly.
    fn pick_function(&self, random: &mut Rng) -> Result<(String, Vec<u32>)> {
        let mut functions = BTreeMap::<String, Vec<u32>>::new();
        for &ticket in &self.tickets {
            if let Some(name) = self.running_function(&self.pool.samples[ticket as usize]) {
                functions.entry(name).or_default().push(ticket);
            }
        }
        let is_by_cost = random.bool();
        let lots = functions.iter().flat_map(|it| std::iter::repeat_n(it, if is_by_cost { it.1.len() } else { 1 }));
        let (name, tickets) = random.choice(Vec::from_iter(lots)).context("no function has a name")?;
        Ok((name.clone(), tickets.clone()))
    }

    /// The innermost interpreted function, or else the innermost of all.
    fn running_function(&self, sample: &Sample) -> Option<String> {
        let mut frames = self.pool.stacks[sample.stack as usize].iter().map(|id| &self.pool.frames[*id as usize]);
        let frame = frames.clone().find(|frame| frame.kind == FrameKind::Interpreted).or_else(|| frames.next())?;
        let is_named = !frame.lines.is_empty() && ![FrameKind::Kernel, FrameKind::Marker].contains(&frame.kind);
        frame_names(&self.pool, frame, Detail::default()).pop().filter(|_| is_named).map(|name| name.text)
    }

    /// Each of the `loads` is a set of tickets, and the cores that are drawn from it.
    fn round(&self, start_nanos: i64, loads: &[(&[u32], f64)], random: &mut Rng) -> Profile {
        let mut counts = BTreeMap::new();
        for (tickets, cores) in loads {
            // The number of samples has the spread of a Poisson distribution.
            let (mean, normal) = (cores * (ROUND / PERIOD) as f64, (0..12).map(|_| random.f64()).sum::<f64>() - 6.0);
            for _ in 0..(mean + mean.sqrt() * normal).round() as usize {
                *counts.entry(tickets[random.usize(..tickets.len())] as usize).or_insert(0) += 1;
            }
        }
        Profile { start_nanos, duration_nanos: ROUND, ..drawn(&self.pool, counts) }
    }
}

fn set_service(profile: &mut Profile, service: &str) {
    let labels = profile.label_sets.iter_mut().flatten();
    labels.filter(|(name, _)| &**name == "service").for_each(|(_, value)| *value = service.into());
}

fn search(database: &Path, time: Range<i64>) -> Result<Vec<Change>> {
    Ok(Search::new(time, None, Selector::default()).run(&Snapshot::open(database)?, LimitScale::FULL)?.changes)
}

/// Searches an hour of one core and the hour after `at`, in which the load is `traffic` times as high, and `slower` is
/// added. The load also varies by a fifth from round to round.
fn two_hours(
    program: &Program,
    at: i64,
    traffic: f64,
    slower: Option<&[u32]>,
    random: &mut Rng,
) -> Result<Vec<Change>> {
    let folder = TempDir::new()?;
    let database = folder.path().join("db");
    let mut store = Store::open(&database)?;
    for now in (at - HOUR..at + HOUR).step_by(ROUND as usize) {
        let cores = (0.8 + 0.4 * random.f64()) * if now < at { 1.0 } else { traffic };
        let mut loads = vec![(&program.tickets[..], cores)];
        loads.extend(slower.filter(|_| now >= at).map(|tickets| (tickets, STEP * cores)));
        store.add(&[&program.round(now, &loads, random)])?;
        store.maintain(now + ROUND, &Options::default())?;
    }
    search(&database, at - HOUR..at + HOUR)
}

fn names_the_step(program: &Program, random: &mut Rng) -> Result<bool> {
    let (at, (function, tickets)) = (START + random.i64(0..240) * ROUND, program.pick_function(random)?);
    let changes = two_hours(program, at, 1.0, Some(&tickets), random)?;
    let first = changes.first().map(|first| (&first.function, first.time - at / SECOND));
    let is_named = first.is_some_and(|(name, delay)| *name == function && delay.abs() <= 300);
    if !is_named {
        println!("{}: missed {function}; the first change and its delay: {first:?}", program.name);
    }
    Ok(is_named)
}

/// Half of these histories have more traffic in their second hour.
fn reports_without_a_step(program: &Program, random: &mut Rng) -> Result<bool> {
    let (at, traffic) = (START + random.i64(0..240) * ROUND, if random.bool() { 1.0 } else { 1.1 + random.f64() });
    let changes = two_hours(program, at, traffic, None, random)?;
    changes.iter().for_each(|change| println!("{}: with {traffic:.1} times the traffic, {change:?}", program.name));
    Ok(!changes.is_empty())
}

fn count_right_answers(programs: &[Program], histories: usize) -> Result<()> {
    let count = |title: &str, trial: fn(&Program, &mut Rng) -> Result<bool>| {
        let trials = programs.iter().cycle().take(histories).zip(0..);
        let results = trials.map(|(program, seed)| trial(program, &mut Rng::with_seed(seed)).map(usize::from));
        results.sum::<Result<usize>>().map(|count| println!("{title}: {count} of {histories}"))
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| count("something is reported without a step", reports_without_a_step));
        count("a step is named first, within five minutes", names_the_step)?;
        other.join().ok().context("a simulation has crashed")?
    })
}

/// Each service uses a tenth of a core. The first and the last six hours are written round by round, and the rest are
/// copies of the first six. Three hours before the end, a function of each service starts to use a fifth more of it.
fn fill_week(database: &Path, programs: &[Program], time: Range<i64>) -> Result<()> {
    let (mut store, mut random, mut now) = (Store::open(database)?, Rng::with_seed(0), time.start);
    let services = programs.iter().cycle().take(SERVICES).map(|it| Ok((it, it.pick_function(&mut random)?.1)));
    let services: Vec<_> = services.collect::<Result<_>>()?;
    while now < time.end {
        if now >= time.start + BLOCK && now + 2 * BLOCK <= time.end {
            repeat(database, now - BLOCK..now)?;
            now += BLOCK;
        } else {
            let mut host = Merger::default();
            for (number, (program, slower)) in services.iter().enumerate() {
                let step = if now >= time.end - 3 * HOUR { 0.02 } else { 0.0 };
                let mut round = program.round(now, &[(&program.tickets, 0.1), (slower, step)], &mut random);
                set_service(&mut round, &format!("{}-{number}", program.name));
                host.add(&round)?;
            }
            store.add(&[&Profile { start_nanos: now, duration_nanos: ROUND, unrecorded_nanos: 0, ..host.finish() }])?;
            now += ROUND;
        }
        store.maintain(now, &Options::default())?;
    }
    Ok(())
}

fn time_searches(database: &Path, programs: &[Program]) -> Result<()> {
    let week = START..START + 7 * 24 * HOUR;
    if !database.exists() {
        fill_week(database, programs, week.clone())?;
    }
    for hours in [7 * 24, 24, 4] {
        let (changes, Cost { cpu, wall, peak_mib }) = measure(|| search(database, week.end - hours * HOUR..week.end))?;
        let found = changes.len();
        println!(
            "{hours} hours of {SERVICES} services: {found} changes in {wall:.2?} ({cpu:.2?} of CPU), {peak_mib} MiB"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    let programs: Vec<_> = args.profiles.iter().map(|path| Program::read(path)).collect::<Result<_>>()?;
    count_right_answers(&programs, args.histories)?;
    args.week.map_or(Ok(()), |database| time_searches(&database, &programs))
}
