//! Profiling the whole machine, on each kernel and architecture. No guest mounts tracefs, and all have Debian's
//! `kernel.perf_event_paranoid` of 3.

use std::time::Duration;
use std::{fs, thread};

use profiler_tests::{
    Cgroup, Daemon, Folded, GO_SERVER_CASES, Recorder, SPANS_CASES, Scratch, Signal, assert_selected_exactly,
    wait_until,
};

use crate::guest;

const RATE_HZ: u32 = 97;
const CHAIN: &str = "_start > ... > main > outer > middle > hot";
/// Under emulation, starting a program takes a visible share of its samples.
const SHARE: f64 = 0.9;

/// Profiles the whole machine while `script` runs.
fn record(scratch: &Scratch, script: &str) -> Folded {
    let mut recorder = start(scratch);
    scratch.sh(script);
    recorder.stop()
}

/// Profiles only `script`, after running `warm_up` to get the unwind rules loaded. Under emulation that takes seconds.
fn record_warm(scratch: &Scratch, warm_up: &str, script: &str) -> Folded {
    let script = format!("{warm_up}; sleep 2\n{script}");
    scratch.record(&["--frequency", &RATE_HZ.to_string()], &script).folded
}

fn start(scratch: &Scratch) -> Recorder<'_> {
    let recorder = Recorder::start(scratch, &["--frequency", &RATE_HZ.to_string()]);
    wait_until_idle();
    recorder
}

/// Waits until the profiler has loaded its own unwind rules and the kernel's symbols. Under emulation that takes
/// seconds.
fn wait_until_idle() {
    let ticks = || -> u64 {
        let stats =
            fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
        let fields = |stat: String| stat.split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum::<u64>();
        stats.filter(|stat| stat.contains(" (profilerd")).map(fields).sum()
    };
    wait_until("the profiler to become idle", || {
        let before = ticks();
        thread::sleep(Duration::from_secs(1));
        ticks() < before + 25
    });
}

#[track_caller]
fn assert_seconds(profile: &Folded, seconds: f64) {
    let delivered = profile.total() as f64 / (seconds * f64::from(RATE_HZ));
    // An emulated CPU misses its ticks while the host runs something else.
    assert!((0.6..1.25).contains(&delivered), "{} samples for {seconds} s:\n{profile}", profile.total());
}

/// A kernel setting, restored on drop.
struct Setting {
    path: String,
    before: String,
}

impl Setting {
    fn change(path: &str, value: &str) -> Self {
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self { path: path.to_owned(), before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        let _ = fs::write(&self.path, &self.before);
    }
}

#[test]
fn doctor_passes() {
    let report = guest().sh("$PROFILER doctor");
    // Programs that the verifier refuses only cause a warning, if they are optional.
    assert!(["ok    walkers", "ok    off-CPU"].iter().all(|line| report.contains(line)), "{report}");
    // A refusal of the modern programs would otherwise pass unseen. 5.10 never had the lock-up, and the others mend it.
    let is_old = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("5.10.");
    let findings = if is_old {
        ["legacy, since the kernel lacks", "its code takes no lock"]
    } else {
        ["modern, since", "the mend was found"]
    };
    assert!(findings.iter().all(|words| report.contains(words)), "{report}");
}

#[test]
fn programs_have_complete_stacks_with_and_without_frame_pointers() {
    let profile = record(&guest(), "./chain 3000; ./chain-fp 3000");
    for program in ["chain", "chain-fp"] {
        profile.of(program).assert_share(CHAIN, SHARE);
        assert_seconds(&profile.of(program), 3.0);
    }
}

#[test]
fn request_labels_select_their_own_samples() {
    let scratch = guest();
    for (command, cases) in [("./spans 5000", SPANS_CASES), ("./goserver 10s", GO_SERVER_CASES)] {
        scratch.sh(&format!("$PROFILER record -o out.pb.gz -- {command}"));
        assert_selected_exactly(&scratch, "out.pb.gz", &cases);
    }
}

#[test]
fn a_program_that_started_before_the_profiler_has_complete_stacks() {
    let scratch = guest();
    let program = scratch.spawn("exec ./chain 1000000");
    // Pause the program while the profiler starts, which would take a long time with only one free CPU.
    wait_until("the program to run", || program.cpu_seconds() > 0.5);
    program.signal(Signal::STOP);
    record(&scratch, &format!("kill -CONT {}; ./chain-fp 2000", program.pid())).of("chain").assert_share(CHAIN, 0.97);
}

#[test]
fn difficult_stack_shapes_are_unwound() {
    let shapes = [
        ("signal", "main > interrupted > ... > handler > hot"),
        ("vdso", "main > call_vdso"),
        ("libc", "main > call_libc"),
        ("tiny", "main > call_tiny"),
        ("noreturn", "main > ends_in_call > never_returns > hot"),
        ("frames", "main > large_frame > variable_frame > hot"),
        ("deep 900", &format!("main > {}hot", "recurse > ".repeat(901))),
        ("kernel", "main > call_kernel > ... > vfs_read"),
    ];
    let scratch = guest();
    // A link for each shape gives each process a name of its own.
    let script =
        shapes.iter().enumerate().map(|(index, (shape, _))| format!("ln -s shapes s{index}; ./s{index} {shape}\n"));
    let profile = record_warm(&scratch, "./shapes signal", &script.collect::<String>());
    for (index, (_, chain)) in shapes.iter().enumerate() {
        // Start-up and exit are a large part of such a short run, so their samples are left out.
        let running =
            profile.of(&format!("s{index}")).filter(|stack| stack.contains(";main;") || stack.contains("[truncated]"));
        running.assert_share(&format!("^ > _start > ... > {chain}"), 0.85);
    }
}

#[test]
fn a_fiber_ends_at_its_own_root() {
    let fiber = record_warm(&guest(), "./chain 100", "./switches fibers").holding("in_fiber");
    fiber.assert_share(r"^ > libc\.so.* > in_fiber > hot", SHARE);
}

/// Without this check, the arm64 guest could pass the others with unsigned return addresses.
#[cfg(target_arch = "aarch64")]
#[test]
fn pointers_are_authenticated() {
    let scratch = guest();
    scratch.sh("grep -qw paca /proc/cpuinfo");
    let paciasp = 0xd503_233f_u32.to_le_bytes();
    assert!(fs::read(scratch.join("chain")).unwrap().chunks(4).any(|instruction| instruction == paciasp));
}

#[test]
fn a_module_that_is_loaded_and_unloaded_during_the_recording_is_named() {
    let scratch = guest();
    let script = "insmod brd.ko rd_nr=1 rd_size=65536
        timeout 4 sh -c 'while :; do dd if=/dev/zero of=/dev/ram0 bs=1M count=64 oflag=direct status=none; done' || [ $? = 124 ]";
    let mut recorder = start(&scratch);
    scratch.sh(script);
    wait_until_idle();
    scratch.sh("rmmod brd");
    let submit = "__submit_bio|submit_bio_noacct";
    let submitting = recorder.stop().of("dd").holding(&format!("{submit} > .*"));
    assert!(submitting.total() >= 20, "{submitting}");
    submitting.assert_share(&format!(r"^ > ... > {submit} > ... > brd_submit_bio_\[k\]"), 0.8);
}

#[test]
fn kernel_threads_have_complete_kernel_stacks_and_idle_is_left_out() {
    let scratch = guest();
    scratch.sh("insmod loop.ko; dd if=/dev/zero of=disk bs=1M count=64 status=none; busybox losetup /dev/loop0 disk");
    let script = "timeout 4 sh -c 'while :; do dd if=/dev/zero of=/dev/loop0 bs=1M count=64 oflag=direct status=none; done' || [ $? = 124 ]
        sleep 2";
    let profile = record(&scratch, script);
    // In 5.10 a loop device has a thread of its own.
    let workers = profile.filter(|stack| stack.starts_with("kworker/") || stack.starts_with("loop0;"));
    assert!(workers.count("loop_(process|queue)_work.*") >= 20, "{profile}");
    workers.assert_share(
        r"^ > ret_from_fork.* > ... > kthread_\[k\] > ... > (worker_thread|kthread_worker_fn)_\[k\]",
        0.95,
    );
    // Two seconds of two idle CPUs would be 388 samples. Only those in interrupt handlers are kept.
    let idle = |profile: &Folded| profile.filter(|stack| stack.starts_with("swapper"));
    assert!(idle(&profile).total() < 100, "{}", idle(&profile));
    // Those are so few that a recording may have none.
    if idle(&profile).total() == 0 {
        wait_until("a sample in an interrupt of an idle CPU", || idle(&record(&scratch, script)).total() > 0);
    }
    scratch.sh("busybox losetup -d /dev/loop0");
}

#[test]
fn a_cpu_is_sampled_after_it_comes_online() {
    let scratch = guest();
    let online = "/sys/devices/system/cpu/cpu1/online";
    let _offline = Setting::change(online, "0");
    let mut recorder = start(&scratch);
    // The first program runs when the CPU first comes online, and the second after it has gone offline and come back.
    for program in ["chain", "chain-fp"] {
        scratch.sh(&format!("echo 1 > {online}; sleep 3; taskset -c 1 ./{program} 3000; echo 0 > {online}"));
    }
    let profile = recorder.stop();
    for program in ["chain", "chain-fp"] {
        assert_seconds(&profile.of(program), 3.0);
        profile.of(program).assert_share(CHAIN, SHARE);
    }
}

/// The end-to-end tests try only the versions that the developer's machine mounts.
#[test]
fn cgroups_of_both_versions_are_scopes() {
    let scratch = guest();
    scratch.sh("mkdir /tmp/pids; busybox mount -t cgroup -o pids cgroup /tmp/pids");
    let cgroups = Cgroup::in_each_version();
    assert_eq!(cgroups.len(), 2);
    for cgroup in cgroups {
        let mut recorder = Recorder::start(&scratch, &["--cgroup", cgroup.path()]);
        scratch.sh(&cgroup.child("below").script("./chain 2000"));
        scratch.sh("./chain-fp 300");
        let profile = recorder.stop();
        assert_seconds(&profile.of("chain"), 2.0);
        assert_eq!(profile.of("chain-fp").total(), 0);
    }
}

/// Only there does the verifier see the code that translates PIDs.
#[test]
fn a_command_is_profiled_inside_a_pid_namespace() {
    let profile =
        Folded::parse(&guest().sh("unshare --pid --fork --mount-proc $PROFILER record -- sh -c './chain 1000; :'"));
    profile.of("chain").holding("hot").assert_share(CHAIN, SHARE);
}

/// The x86-64 guests have far more possible CPUs than online ones, as virtual machines often do.
#[test]
fn the_budget_reserves_what_the_kernel_takes_for_cpus_that_may_come_online() {
    /// The size of the sample ring and two side-band rings, which /proc/meminfo does not show.
    const RINGS_KIB: f64 = 5120.0;
    let scratch = guest();
    scratch.write("count", "awk '/^(Percpu|VmallocUsed):/ { sum += $2 } END { print sum }' /proc/meminfo");
    // The outer recording uses up the per-CPU memory that the kernel has kept from earlier checks.
    let inner = "sh count; $PROFILER record -o inner.folded --stats stats -- sh count";
    let counts = scratch.sh(&format!("$PROFILER record -F 1 -o outer.folded -- sh -c '{inner}'"));
    let counts: Vec<f64> = counts.lines().map(|count| count.parse().unwrap()).collect();
    let taken = counts[1] - counts[0] + RINGS_KIB;
    let reserved = scratch.metrics("stats").sum(r#"profilerd_memory_bytes{part="kernel"}"#) / 1024.0;
    println!("{reserved} KiB reserved, {taken} KiB taken");
    // The kernel hands out per-CPU memory in chunks, and the helpers' threads have kernel stacks.
    assert!(taken < reserved + 1536.0);
    // What it still frees from earlier checks lowers the difference of the two counts.
    assert!(reserved < 1.25 * taken);
}

#[test]
fn a_rate_above_the_kernels_limit_is_clamped_with_a_warning() {
    let scratch = guest();
    let _limit = Setting::change("/proc/sys/kernel/perf_event_max_sample_rate", &RATE_HZ.to_string());
    let recording = scratch.record(&[], "./chain 3000");
    assert!(recording.stderr.contains("perf_event_max_sample_rate"), "{}", recording.stderr);
    assert_seconds(&recording.of("chain"), 3.0);
}

/// The modern programs need the JIT, so without it a kernel that has all their features refuses them.
#[test]
fn the_legacy_programs_are_used_when_the_verifier_refuses_the_modern_ones() {
    let scratch = guest();
    let takes_modern = scratch.sh("$PROFILER doctor").contains("modern, since");
    let _interpreted = Setting::change("/proc/sys/net/core/bpf_jit_enable", "0");
    let recording = scratch.record(&["--frequency", "19"], "./chain 3000");
    assert_eq!(recording.stderr.contains("the legacy eBPF programs are used"), takes_modern, "{}", recording.stderr);
    recording.of("chain").holding("hot").assert_share(CHAIN, SHARE);
}

#[test]
fn hidden_kernel_addresses_give_one_warning_and_no_wrong_name() {
    let scratch = guest();
    let _hidden = Setting::change("/proc/sys/kernel/kptr_restrict", "2");
    let mut recorder = start(&scratch);
    scratch.sh("./shapes kernel");
    recorder.stop().of("shapes").assert_share(r"main > call_kernel > ... > \[kernel\]", 0.85);
    assert_eq!(recorder.log().lines().filter(|line| line.contains("WARN")).count(), 1, "{}", recorder.log());
}

#[test]
fn python_frames_are_merged_into_the_native_stack() {
    let warm_up = "python3 -c 'sum(i * i for i in range(200000))'";
    let profile = record_warm(&guest(), warm_up, "python3 sources/runtimes/chain.py").of("steady");
    let profile = profile.filter(|stack| !stack.contains(";Py_FinalizeEx"));
    // A guest has no debug files, so the root of a thread is unnamed.
    profile
        .assert_share(r"^ > (_start|libc.so.*) > ... > outer \(.*chain.py\) > Cart.middle \(.*\) > hot \(.*\)", 0.95);
}

/// Kernels before 6.16 have no `sched_exit_tp`, so this check covers the kprobe fallback.
#[test]
fn waits_are_measured() {
    let profile = guest().record(&["--off-cpu"], "sleep 0.5; sleep 3").folded;
    let micros = profile.of("sleep").count(r"^ > ... > clock_nanosleep > ... > \[sleeping\]");
    assert!((3_300_000..3_900_000).contains(&micros), "{profile}");
}

#[test]
fn the_daemon_stores_and_exports_cpu_time_and_waits() {
    let scratch = guest();
    let config = "off_cpu = true\ncpu_ceiling_percent = 0\n[export.directory]\npath = 'rounds'\nformat = 'folded'";
    let mut daemon = Daemon::builder(&scratch).config(config).start();
    // Under emulation the rules take seconds to load, and the copies of that many waits do not all fit.
    scratch.sh("ln -s chain warm-up");
    daemon.wait_until("the unwind rules", |daemon| {
        daemon.sh("./warm-up 500");
        daemon.wait_rounds(2);
        daemon.profile("from=now-10m").of("warm-up").count(CHAIN) >= 60
    });
    daemon.sh("./chain 2000; sleep 1");
    daemon.wait_rounds(2);
    let stored = daemon.profile("from=now-10m").of("chain");
    stored.holding("hot").assert_share(CHAIN, SHARE);
    let waits = daemon.profile("from=now-10m&type=off-cpu").of("sleep");
    assert!(waits.total() >= 1_000_000, "{waits}");
    assert!(daemon.stop().success());
    assert_eq!(Folded::parse(&scratch.sh("cat rounds/cpu-*.folded")).of("chain").total(), stored.total());
}
