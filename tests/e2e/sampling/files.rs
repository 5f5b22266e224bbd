//! Finding the exact file that a process runs, wherever it is and whatever happens to it.

use profiler_tests::{Daemon, Recorder, Scratch, wait_until};

const CHAIN: &str = "main > outer > middle > hot";

/// Their code and build IDs are the same: only a function's name tells them apart.
fn with_twins() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("for n in a b; do gcc -O2 -static -DHOT=hot_$n $PROGRAMS/chain.c -o $n; done");
    scratch
}

#[test]
fn in_a_chroot_that_has_another_program_at_the_hosts_path() {
    let scratch = with_twins();
    scratch.sh("mkdir -p jail$PWD && cp b jail$PWD/a");
    let profile = scratch.record(&[], "for i in $(seq 20); do chroot jail $PWD/a 30; done");
    profile.assert_seconds(&format!("{CHAIN}_b"), 20.0 * 0.029);
    profile.assert_absent("hot_a");
}

#[test]
fn on_overlayfs_before_and_after_a_copy_up() {
    let scratch = with_twins();
    scratch.sh("mkdir layers merged");
    let script = "mount -t tmpfs none layers; mkdir layers/{lower,upper,work}; cp a layers/lower/app
        mount -t overlay none -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work merged
        merged/app 500; cp b merged/app; merged/app 500";
    let profile = scratch.record(&[], &format!("unshare --mount bash -ec '{script}'"));
    profile.assert_seconds(&format!("{CHAIN}_a"), 0.49);
    profile.assert_seconds(&format!("{CHAIN}_b"), 0.49);
}

#[test]
fn at_a_path_with_a_newline_and_bad_utf_8_whether_it_started_before_or_after_us() {
    let scratch = Scratch::new();
    scratch.sh(r"gcc -O2 $PROGRAMS/chain.c -o $'odd\n\xff name'");
    scratch.record(&[], "./odd* 500").assert_share(CHAIN, 0.95);
    let early = scratch.spawn("exec ./odd* 60000");
    wait_until("the program to run", || early.cpu_seconds() > 0.05);
    let args = ["-F", "997", "--duration", "1s", "--pid", &early.pid().to_string()];
    Recorder::start(&scratch, &args).wait().assert_share(CHAIN, 0.97);
}

#[test]
fn with_its_code_moved_to_anonymous_memory_before_or_after_we_started() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -fno-toplevel-reorder $PROGRAMS/huge_text.c -o app");
    for way in ["mremap", "mmap"] {
        scratch.record(&[], &format!("./app {way} 500; rm moved")).assert_share("main > hot", 0.95);
    }
    let early = scratch.spawn("exec ./app mremap 60000");
    wait_until("the move", || scratch.join("moved").exists());
    let args = ["-F", "997", "--duration", "1s", "--pid", &early.pid().to_string()];
    Recorder::start(&scratch, &args).wait().assert_share("main > hot", 0.97);
}

#[test]
fn a_reused_pid_is_another_process() {
    let scratch = with_twins();
    // A thread that the profiler starts at the wrong moment takes the PID, and then the script tries another.
    let script = "share_pid() {
            for n in a b a b; do
                echo $(($1 - 1)) > /proc/sys/kernel/ns_last_pid
                ./$n 250 & wait; [ $! = $1 ] || return
            done
        }
        share_pid 100 || share_pid 200 || share_pid 300";
    scratch.write("reuse.sh", script);
    let record = "$PROFILER record -F 997 -o out.folded -- bash -e reuse.sh";
    scratch.sh(&format!("unshare --pid --fork --mount-proc bash -ec '{record}'"));
    let profile = profiler_tests::Folded::parse(&scratch.read("out.folded"));
    profile.of("a").assert_share(&format!("{CHAIN}_a"), 0.95);
    profile.of("b").assert_share(&format!("{CHAIN}_b"), 0.95);
}

#[test]
fn a_full_copy_names_its_stripped_twin() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/chain.c -o full && strip full -o bare");
    scratch.record(&[], "./bare 400; ./full 100").of("bare").assert_share(CHAIN, 0.95);
}

#[test]
fn a_debug_file_that_is_installed_later_is_found() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -g $PROGRAMS/chain.c -o app && objcopy --only-keep-debug app app.debug && strip app
        objcopy --add-gnu-debuglink=app.debug app && mv app.debug elsewhere");
    let daemon = Daemon::start(&scratch);
    let _app = daemon.spawn("exec ./app 600000");
    let share = |daemon: &Daemon, chain| daemon.profile("").of("app").share(chain);
    daemon.wait_rounds(1);
    daemon.wait_until("unnamed frames", |daemon| share(daemon, r"app\+0x.* > $") > 0.9);
    scratch.sh("mv elsewhere app.debug");
    daemon.wait_until("their names", |daemon| share(daemon, CHAIN) > 0.97);
}

#[test]
fn no_file_stays_open_past_its_round() {
    let scratch = with_twins();
    let daemon = Daemon::start(&scratch);
    daemon.sh("mkdir volume && mount -t tmpfs none volume && cp a volume/ && volume/a 300");
    daemon.wait_rounds(3);
    daemon.sh("umount volume");
    daemon.profile("from=now-10m").of("a").assert_share(&format!("{CHAIN}_a"), 0.9);
}

#[test]
fn files_are_parsed_without_privileges() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch);
    let status = daemon.wait_for("the parser to confine itself", |daemon| {
        let mut statuses = daemon
            .process
            .children()
            .into_iter()
            .filter_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/status")).ok());
        statuses.find(|status| status.contains("profilerd-parse") && status.contains("Seccomp:\t2"))
    });
    for line in ["Uid:\t65534\t65534\t65534", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert!(status.contains(line), "{status}");
    }
}

#[test]
fn a_build_of_the_same_length_and_time_that_is_copied_over_it_gives_no_name() {
    let scratch = with_twins();
    scratch.sh("touch -d @1 a b; cp -p a app");
    // Whether a brief run is named before the overwriting is a race, so only the last run must be.
    let script = "for i in $(seq 20); do ./app 20; cp -p b app; sleep 0.05; cp -p a app; done; ./app 200";
    let profile = scratch.record(&[], script);
    profile.of("app").assert_absent("hot_b");
    assert!(profile.of("app").count("hot_a") > 0);
}

#[test]
fn a_binary_of_three_gigabytes() {
    let scratch = Scratch::new();
    // Its DWARF is made to claim the holes that follow, so that reading all of a section would show.
    scratch.sh("gcc -O2 -g $PROGRAMS/chain.c -o app");
    let index: usize =
        scratch.sh(r"readelf -SW app | sed -nE 's/^ *\[ *([0-9]+)\] .debug_info .*/\1/p'").trim().parse().unwrap();
    let mut bytes = std::fs::read(scratch.join("app")).unwrap();
    let size_at = usize::from_le_bytes(bytes[40..48].try_into().unwrap()) + 64 * index + 32;
    bytes[size_at..size_at + 8].copy_from_slice(&(2u64 << 30).to_le_bytes());
    scratch.write("app", bytes);
    scratch.sh("truncate --size 3G app");
    scratch.record(&[], "./app 500").assert_share(CHAIN, 0.95);
}

#[test]
fn bpf_programs_that_come_and_go_have_their_own_names() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/bpf_spin.c -o app");
    // In the second run, the profiler sees no sample until all programs are gone.
    for script in ["./app", "kill -STOP $PPID; ./app; kill -CONT $PPID"] {
        let profile = scratch.record(&["-F", "199"], script);
        for (own, other) in [("first", "second"), ("second", "first")] {
            let running = profile.holding(&format!("run_{own}"));
            running.assert_share(&format!(r"bpf_prog_\w+_{own}_\[k\]"), 0.5);
            running.assert_absent(&format!(r"bpf_prog_\w+_{other}_\[k\]"));
        }
    }
}
