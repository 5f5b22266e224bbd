//! What the benchmarks of the history share: drawing rounds from real profiles, and measuring work.

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use profiler_daemon::internals::profile::{Merger, Profile, Sample, pprof, text};
use rustix::time::{ClockId, clock_gettime};

pub const SECOND: i64 = 1_000_000_000;
pub const HOUR: i64 = 3600 * SECOND;
pub const ROUND: i64 = 15 * SECOND;
/// The width of the spans of level 4.
pub const BLOCK: i64 = 6 * HOUR;
pub const START: i64 = 1_767_225_600 * SECOND + 7 * SECOND;
pub const PERIOD: i64 = SECOND / 97;

pub fn merged(paths: &[PathBuf]) -> Result<Profile> {
    let mut merger = Merger::default();
    for path in paths {
        merger.add(&pprof::decode(&text::unpack(&fs::read(path)?)?)?.profile)?;
    }
    Ok(merger.finish())
}

/// The index of each sample, once for each time that it was seen.
pub fn tickets(pool: &Profile) -> Vec<u32> {
    pool.samples.iter().zip(0..).flat_map(|(sample, index)| (0..sample.value(0)).map(move |_| index)).collect()
}

/// The samples with these indexes and counts. `Profile::with_samples` would hash for longer than what is measured.
pub fn drawn(pool: &Profile, counts: BTreeMap<usize, i64>) -> Profile {
    fn take<'a, T: Clone>(table: &[T], ids: impl Iterator<Item = &'a mut u32>) -> Vec<T> {
        let (mut numbers, mut taken) = (vec![None; table.len()], Vec::new());
        for id in ids {
            *id = *numbers[*id as usize].get_or_insert_with(|| {
                taken.push(table[*id as usize].clone());
                taken.len() as u32 - 1
            });
        }
        taken
    }
    let sample =
        |(index, count): (usize, i64)| Sample { values: [count, count * PERIOD].into(), ..pool.samples[index] };
    let mut samples: Vec<_> = counts.into_iter().map(sample).collect();
    let label_sets = take(&pool.label_sets, samples.iter_mut().map(|sample| &mut sample.labels));
    let mut stacks = take(&pool.stacks, samples.iter_mut().map(|sample| &mut sample.stack));
    let frames = take(&pool.frames, stacks.iter_mut().flatten());
    Profile { mappings: pool.mappings.clone(), frames, stacks, label_sets, samples, ..pool.header() }
}

pub struct Cost {
    pub cpu: Duration,
    pub wall: Duration,
    /// How far the resident memory rose above where it began.
    pub peak_mib: u64,
}

pub fn measure<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
    let status = || anyhow::Ok(procfs::process::Process::myself()?.status()?);
    profiler_daemon::internals::trim_heap();
    // This resets the high-water mark.
    fs::write("/proc/self/clear_refs", "5")?;
    let (resident_kib, wall, cpu) = (status()?.vmrss.unwrap_or(0), Instant::now(), cpu_time());
    let value = work()?;
    let (cpu, wall) = (cpu_time() - cpu, wall.elapsed());
    Ok((value, Cost { cpu, wall, peak_mib: status()?.vmhwm.unwrap_or(0).saturating_sub(resident_kib) >> 10 }))
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Appends a copy of the spans of one [`BLOCK`], moved to just after it.
pub fn repeat(database: &Path, time: Range<i64>) -> Result<()> {
    let connection = rusqlite::Connection::open(database)?;
    let ids: i64 = connection.query_row(
        "SELECT (SELECT max(id) FROM spans) - min(id) + 1 FROM spans WHERE start_nanos >= ?",
        [time.start],
        |row| row.get(0),
    )?;
    let (shift, copied) =
        (time.end - time.start, format!("level <= 4 AND start_nanos >= {} AND start_nanos < {}", time.start, time.end));
    let copy_blobs = |table| {
        format!("INSERT INTO {table} SELECT id + {ids}, data FROM spans JOIN {table} ON span = id WHERE {copied}")
    };
    Ok(connection.execute_batch(&format!(
        "INSERT INTO spans SELECT id + {ids}, measure, unit, level, start_nanos + {shift}, end_nanos + {shift},
             recorded_nanos, rounds, period, losses, bytes, iif(level < 4, parent + {ids}, NULL) FROM spans WHERE {copied};
         {}; {}; PRAGMA wal_checkpoint(TRUNCATE)",
        copy_blobs("totals"),
        copy_blobs("stacks"),
    ))?)
}
