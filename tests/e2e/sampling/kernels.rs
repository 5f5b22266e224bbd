//! What stands in for a new kernel's features: the legacy programs, and a BTF file. `cargo xtask vm 5.10` tries them on
//! an old kernel, and `cargo xtask test --full` runs all of these tests on the legacy programs too.

use std::fs;

use profiler_tests::{Daemon, Folded, Scratch};

const CHAIN: &str = "^ > _start > ... > main > outer > middle > hot";
const OWN_BTF: &str = "/sys/kernel/btf/vmlinux";

#[test]
fn doctor_says_which_programs_were_chosen_and_why() {
    let scratch = Scratch::new();
    for (value, words) in
        [("", "modern, since the kernel"), ("Legacy", "legacy, since PROFILERD_BPF"), ("legacy", "more eBPF time")]
    {
        let report = scratch.sh(&format!("PROFILERD_BPF={value} $PROFILER doctor"));
        assert!(report.contains(words) && !report.contains("warn"), "{report}");
    }
    scratch.try_sh("PROFILERD_BPF=old $PROFILER record -- true").assert_failure(1, &["PROFILERD_BPF", "old", "legacy"]);
}

#[test]
fn the_kernel_gets_the_walker_of_a_runtime_only_once_that_runs() {
    ["modern", "legacy"].into_iter().for_each(assert_walkers_come_on_demand);
}

fn assert_walkers_come_on_demand(programs: &str) {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/chain.c -o app");
    let daemon = Daemon::builder(&scratch).env("PROFILERD_BPF", programs).start();
    let walkers = |daemon: &Daemon| {
        let ids = format!("grep -hs ^prog_id /proc/{}/fdinfo/* | cut -f2", daemon.process.pid());
        let programs = scratch.sh(&format!("for id in $({ids}); do bpftool prog show id $id; done"));
        let all = "native python hotspot v8 dotnet ruby php perl beam lua luajit all";
        all.split(' ').filter(|walker| programs.contains(&format!("name {walker}_"))).collect::<Vec<_>>()
    };
    daemon.sh("./app 300");
    daemon.wait_rounds(1);
    assert_eq!(walkers(&daemon), ["native"]);
    let _node = daemon.spawn("exec node -e 'for (;;);'");
    daemon.wait_until("V8's walker alone", |daemon| walkers(daemon) == ["native", "v8"]);
}

/// Each process is new, so its first samples are finished from copies of all sizes.
#[test]
fn the_legacy_programs_give_whole_stacks_from_the_first_sample() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $PROGRAMS/chain.c -o chain; gcc -O2 -w $PROGRAMS/shapes.c -o shapes
        gcc -O2 -fno-stack-clash-protection $PROGRAMS/tall.c -o tall");
    // The copies of `tall` can fill the ring while the daemon is kept waiting, so it comes last.
    let script = "for _ in $(seq 30); do ./chain 30; done; ./shapes deep 2000
        for _ in $(seq 20); do ./tall main 30; done";
    let profile =
        Folded::parse(&scratch.sh(&format!("PROFILERD_BPF=legacy $PROFILER record -F 199 -- sh -c '{script}'")));
    let of = |name| profile.of(name).holding("hot");
    of("chain").assert_share(CHAIN, 0.9);
    of("shapes").assert_share(&format!("^ > _start > ... > main > {}hot", "recurse > ".repeat(2001)), 0.9);
    of("tall").assert_share(&format!("^ > _start > ... > untouched > {}hot", "filled > ".repeat(100)), 0.7);
}

#[test]
fn a_btf_file_stands_in_for_the_kernels_own() {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "gcc -O2 $PROGRAMS/chain.c -o app; cat {OWN_BTF} > own.btf; tar -c own.btf | xz -0 > own.btf.tar.xz
        echo 'btf = \"own.btf.tar.xz\"' > config"
    ));
    let without_btf = |command: &str| {
        scratch.try_sh(&format!("unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && $PROFILER {command}'"))
    };
    without_btf("record -- true").assert_failure(1, &["CONFIG_DEBUG_INFO_BTF", "--btf"]);
    for option in ["--btf own.btf", "--config config"] {
        let outcome = without_btf(&format!("record -F 997 {option} -- ./app 300"));
        assert!(outcome.status.success(), "{outcome:#?}");
        Folded::parse(&outcome.stdout).assert_share(CHAIN, 0.9);
    }
    let doctor = without_btf("doctor --btf own.btf");
    assert!(doctor.status.success() && doctor.stdout.contains("own.btf fits this kernel"), "{doctor:#?}");
}

#[test]
fn a_btf_file_that_is_wrong_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    let own = fs::read(OWN_BTF).unwrap();
    // With two names swapped, it describes a kernel whose structures are laid out otherwise.
    let mut other = own.clone();
    for (name, new_name) in [(b"\0end_code\0", b"\0end_data\0"), (b"\0end_data\0", b"\0end_code\0")] {
        let at = own.windows(name.len()).position(|window| window == name).unwrap();
        other[at..at + name.len()].copy_from_slice(new_name);
    }
    scratch.write("other", other);
    scratch.write("cut", &own[..own.len() / 2]);
    scratch.sh("touch empty; echo text | xz > text.xz; tar -c -T /dev/null | xz > nothing.tar.xz
        cp /bin/true elf; printf '\\237\\353' > huge; truncate -s 1G huge");
    for (file, cause) in [
        ("other", "another kernel"),
        ("cut", "malformed"),
        ("empty", "not BTF"),
        ("elf", "pahole"),
        ("text.xz", "tar archive"),
        ("nothing.tar.xz", "empty"),
        ("huge", "64 MiB"),
        ("missing", "No such file"),
    ] {
        scratch.profilerd(&["record", "--btf", file, "--", "touch", "ran"]).assert_failure(1, &["BTF", cause]);
    }
    assert!(!scratch.join("ran").exists());
}
