//! Merges real profiles with `profilerd report` and with `go tool pprof -top`, and compares time and memory.
//!
//! `bench_merge PROFILERD FOLDER` uses the first 200 `.pb.gz` files in FOLDER. While there are fewer it records more,
//! as root: rounds of a daemon that watches the Go toolchain at work in a PID namespace of its own.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

const PROFILES: usize = 200;
const RUNS: usize = 5;

/// Each round has as many samples as one busy CPU gives at the default 97 Hz and 15 s. The namespace, and with it the
/// daemon and the compilers, ends with this shell.
const RECORD: &str = r#"
    work=$4
    printf 'cpu_ceiling_percent = 100\n[export.directory]\npath = "%s"\n' "$2" > "$work/config.toml"
    "$1" run --config "$work/config.toml" --data-dir "$work" --listen 127.0.0.1:0 --frequency 4850 --interval 300ms &
    daemon=$!
    while GOCACHE="$work/cache" GOTMPDIR="$work" go build -a -p 1 std; do :; done &
    while [ "$(ls "$2" | wc -l)" -lt "$3" ]; do kill -0 $daemon; sleep 1; done
"#;

struct Cost {
    wall_seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [profilerd, folder] = arguments.as_slice() else { anyhow::bail!("usage: bench_merge PROFILERD FOLDER") };
    let files = profiles(profilerd, folder)?;

    // The tool's own file, so that the time that `go` takes to find it does not count against it.
    let pprof = String::from_utf8(Command::new("go").args(["tool", "-n", "pprof"]).output()?.stdout)?;
    let ours = [profilerd.to_str().context("the path is not UTF-8")?, "report"];
    let theirs = [pprof.trim(), "-top", "-symbolize=none"];
    let tenth: Vec<_> = files.iter().step_by(10).cloned().collect();
    let tenfold = [files.as_slice(); 10].concat();
    let cases = [(&theirs[..], &files), (&ours, &files), (&ours, &tenth), (&ours, &tenfold)];

    let mut runs = cases.map(|_| Vec::new());
    for _ in 0..RUNS {
        for ((command, files), runs) in cases.iter().zip(&mut runs) {
            runs.push(measure(command, files)?);
        }
    }
    let costs = runs.map(|runs| median(&runs));
    println!("{:<10} {:>8} {:>8} {:>8} {:>9}", "tool", "profiles", "wall s", "CPU s", "peak MiB");
    for ((command, files), Cost { wall_seconds, cpu_seconds, peak_mib }) in cases.iter().zip(&costs) {
        let tool = if *command == theirs { "pprof" } else { "profilerd" };
        println!("{tool:<10} {:>8} {wall_seconds:>8.2} {cpu_seconds:>8.2} {peak_mib:>9.1}", files.len());
    }
    let [theirs, ours, tenth, tenfold] = &costs;
    for (name, a, b) in [("pprof / profilerd", theirs, ours), ("200 / 20", ours, tenth), ("2000 / 200", tenfold, ours)]
    {
        let (wall, cpu, memory) =
            (a.wall_seconds / b.wall_seconds, a.cpu_seconds / b.cpu_seconds, a.peak_mib / b.peak_mib);
        println!("{name:<19} {wall:>7.1}x {cpu:>7.1}x {memory:>8.1}x");
    }
    Ok(())
}

fn profiles(profilerd: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || -> Result<Vec<PathBuf>> {
        let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.retain(|path| path.to_string_lossy().ends_with(".pb.gz"));
        files.sort();
        files.truncate(PROFILES);
        Ok(files)
    };
    fs::create_dir_all(folder)?;
    if list()?.len() < PROFILES {
        let work = tempfile::tempdir()?;
        let mut record = Command::new("unshare");
        record.args(["--pid", "--kill-child", "--mount-proc", "bash", "-ec", RECORD, "record"]);
        record.arg(profilerd).arg(folder).arg(PROFILES.to_string()).arg(work.path()).env_remove("DEBUGINFOD_URLS");
        ensure!(record.status()?.success(), "could not record the profiles");
    }
    list()
}

fn measure(command: &[&str], files: &[PathBuf]) -> Result<Cost> {
    let mut time = Command::new("/usr/bin/time");
    time.args(["--format", "%U %S %M"]).args(command).args(files).stdout(Stdio::null());
    let start = std::time::Instant::now();
    let output = time.output().context("GNU time is needed")?;
    let (wall_seconds, stderr) = (start.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{stderr}");
    let figures: Vec<f64> = stderr.lines().last().unwrap_or_default().split(' ').flat_map(str::parse).collect();
    let [user, system, peak_kib] = figures[..] else { anyhow::bail!("time printed {stderr}") };
    Ok(Cost { wall_seconds, cpu_seconds: user + system, peak_mib: peak_kib / 1024.0 })
}

fn median(runs: &[Cost]) -> Cost {
    let of = |figure: fn(&Cost) -> f64| {
        let mut figures: Vec<_> = runs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    Cost { wall_seconds: of(|c| c.wall_seconds), cpu_seconds: of(|c| c.cpu_seconds), peak_mib: of(|c| c.peak_mib) }
}
