//! Fills a history with the rounds of a busy host, drawn from real profiles, and times queries over it.
//!
//! `cargo run --release --features internals --example bench_history -- DATABASE PROFILE.pb.gz...`

mod simulation;

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use profiler_daemon::internals::{
    history::{LimitScale, Options, ProfileType, Query, Snapshot, Store},
    profile::{self, Format, Profile, Style, label},
};

use self::simulation::*;

#[derive(Parser)]
struct Args {
    /// Filled unless it exists
    database: PathBuf,
    /// CPU profiles from `profilerd record`, with several times --stacks distinct stacks among them
    #[arg(required = true)]
    profiles: Vec<PathBuf>,
    #[arg(long, default_value_t = 7 * 24)]
    hours: i64,
    /// Distinct stacks in each round
    #[arg(long, default_value_t = 5000)]
    stacks: usize,
    /// Write only the first and the last six hours round by round; fill the rest with copies of the first six
    #[arg(long)]
    quick: bool,
}

/// Draws rounds from a pool of samples, each as often as it really occurred.
struct Host {
    pool: Profile,
    /// The index of a sample of the pool, once for each time that it was seen.
    tickets: Vec<u32>,
    random: u64,
}

impl Host {
    fn new(args: &Args) -> Result<Self> {
        let pool = merged(&args.profiles)?;
        let depth = pool.stacks.iter().map(|stack| stack.len()).sum::<usize>() / pool.stacks.len().max(1);
        let (stacks, frames, labels) = (pool.stacks.len(), pool.frames.len(), pool.label_sets.len());
        println!("pool: {stacks} distinct stacks, {depth} deep on average; {frames} frames; {labels} sets of labels");
        ensure!(stacks >= 2 * args.stacks, "record more: the pool is too small for rounds to differ");
        Ok(Self { tickets: tickets(&pool), pool, random: 1 })
    }

    /// A quarter of the processes are short-lived: they have a new PID in each round.
    fn round(&mut self, number: i64, stacks: usize) -> Profile {
        let (mut counts, mut seen, mut distinct) = (BTreeMap::new(), vec![false; self.pool.stacks.len()], 0);
        while distinct < stacks {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let index = self.tickets[(self.random >> 33) as usize % self.tickets.len()] as usize;
            *counts.entry(index).or_insert(0) += 1;
            distinct += usize::from(!std::mem::replace(&mut seen[self.pool.samples[index].stack as usize], true));
        }
        let mut round = drawn(&self.pool, counts);
        for (_, value) in round.label_sets.iter_mut().flatten().filter(|(name, _)| &**name == "pid") {
            if let Some(pid) = value.parse::<i64>().ok().filter(|pid| pid % 4 == 0) {
                *value = ((pid + number * 7919) % 4_194_304).to_string().into();
            }
        }
        Profile { start_nanos: START + number * ROUND, duration_nanos: ROUND, ..round }
    }
}

fn file_mib(database: &Path) -> u64 {
    let files = ["", "-wal"].map(|suffix| fs::metadata(format!("{}{suffix}", database.display())));
    files.into_iter().flatten().map(|file| file.len()).sum::<u64>() >> 20
}

fn fill(args: &Args, host: &mut Host) -> Result<()> {
    let (mut store, end) = (Store::open(&args.database)?, START + args.hours * HOUR);
    let (mut now, mut samples, mut written, mut block_samples) = (START, 0, 0, 0);
    let (mut spent, mut slowest, mut largest_mib) = (Duration::ZERO, Duration::ZERO, 0);
    let ((), cost) = measure(|| {
        while now < end {
            if args.quick && now >= START + BLOCK && now + 2 * BLOCK <= end {
                repeat(&args.database, now - BLOCK..now)?;
                (now, samples) = (now + BLOCK, samples + block_samples);
                store.maintain(now, &Options::default())?;
            } else {
                let round = host.round((now - START) / ROUND, args.stacks);
                (now, samples, written) = (now + ROUND, samples + round.total(0), written + 1);
                let before = cpu_time();
                store.add(&[&round])?;
                store.maintain(now, &Options::default())?;
                let took = cpu_time() - before;
                (spent, slowest) = (spent + took, slowest.max(took));
            }
            block_samples = if now == START + BLOCK { samples } else { block_samples };
            largest_mib = largest_mib.max(file_mib(&args.database));
        }
        Ok(())
    })?;
    let rounds = (end - START) / ROUND;
    let stored = Snapshot::open(&args.database)?.profile(&query(0..i64::MAX, "")?, LimitScale::FULL)?.profile.total(0);
    println!("{rounds} rounds ({written} written one by one), {samples} samples, of which {stored} are in the history");
    let (mean, memory) = (spent / written, cost.peak_mib);
    let share = mean.as_secs_f64() * 100.0 / (samples / rounds * PERIOD) as f64 * SECOND as f64;
    println!("CPU for a round: {mean:.1?} on average ({share:.3}% of the CPU that it profiled), {slowest:.0?} at most");
    println!("at most {largest_mib} MiB on disk and {memory} MiB of memory");
    Ok(())
}

fn query(time: Range<i64>, selector: &str) -> Result<Query> {
    Ok(Query { time, profile_type: ProfileType::CPU, selector: selector.parse()? })
}

/// Times each kind of answer, including its output, over ranges of several lengths and ages.
fn time_queries(args: &Args, service: &str) -> Result<()> {
    let (total, selector) = (args.hours * HOUR, format!("{{service={service:?}}}"));
    let lengths = [ROUND, HOUR / 12, HOUR, 23 * HOUR + 999 * SECOND, total - HOUR - 999 * SECOND, total];
    let ends = [0, HOUR / 3 + 7 * SECOND, 11 * HOUR + 1234 * SECOND].map(|age| START + total - age);
    let write = |format| {
        move |snapshot: &Snapshot, query: &Query| {
            profile::write(
                &snapshot.profile(query, LimitScale::FULL)?.profile,
                format,
                &Style::default(),
                &mut Vec::new(),
            )
        }
    };
    type Question<'a> = &'a dyn Fn(&Snapshot, &Query) -> Result<()>;
    let questions: [(&str, &str, Question); 8] = [
        ("folded", "", &write(Format::Folded)),
        ("pprof", "", &write(Format::Pprof)),
        ("json", "", &write(Format::Json)),
        ("svg", "", &write(Format::Svg)),
        ("json, one service", &selector, &write(Format::Json)),
        ("timeline", "", &|snapshot, query| Ok(snapshot.timeline(query, "service", None).map(drop)?)),
        ("timeline by pid", &selector, &|snapshot, query| Ok(snapshot.timeline(query, "pid", None).map(drop)?)),
        ("labels", "", &|snapshot, query| Ok(snapshot.labels(query).map(drop)?)),
    ];
    println!("{:20}{:>12}{:>12}{:>14}{:>14}", "answer", "median CPU", "worst CPU", "worst wall", "worst memory");
    for (name, selector, question) in questions {
        let mut costs = Vec::new();
        for time in lengths.iter().flat_map(|length| ends.map(|end| end - length..end)) {
            costs.push(measure(|| question(&Snapshot::open(&args.database)?, &query(time, selector)?))?.1);
        }
        costs.sort_by_key(|cost| cost.cpu);
        let (median, worst) = (costs[costs.len() / 2].cpu, costs[costs.len() - 1].cpu);
        let wall = costs.iter().map(|cost| cost.wall).max().unwrap_or_default();
        let memory = costs.iter().map(|cost| cost.peak_mib).max().unwrap_or_default();
        let [median, worst, wall] = [median, worst, wall].map(|time| time.as_millis());
        println!("{name:20}{median:>9} ms{worst:>9} ms{wall:>11} ms{memory:>10} MiB");
    }
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut host = Host::new(&args)?;
    if !args.database.exists() {
        fill(&args, &mut host)?;
    }
    let heaviest = host.pool.samples.iter().max_by_key(|sample| sample.value(0));
    let service = heaviest.and_then(|sample| label(host.pool.labels_of(sample), "service"));
    time_queries(&args, service.context("the profiles have no `service` label")?)
}
