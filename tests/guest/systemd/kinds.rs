//! Profiles one program of every kind under the unit's restrictions. Add a kind here for any feature that reads a new
//! kind of file or makes a new system call.

use profiler_tests::{Folded, get};

use super::service::{CHAIN, CONFIG, Service, url};

const SHARE: f64 = 0.9;

struct Kind {
    /// The name of its process.
    comm: &'static str,
    script: &'static str,
    profile_type: &'static str,
    chain: &'static str,
}

const KINDS: [Kind; 9] = [
    Kind { comm: "chain", script: "./chain 1000", profile_type: "cpu", chain: CHAIN },
    // It has exited before the daemon sees it, so its file can be found only by its path.
    Kind {
        comm: "short-lived",
        script: "cp chain-fp short-lived; kill -STOP $DAEMON; ./short-lived 700; kill -CONT $DAEMON",
        profile_type: "cpu",
        chain: CHAIN,
    },
    Kind {
        comm: "stripped",
        script: "mkdir -p /usr/lib/debug/opt/guest; cp stripped.debug /usr/lib/debug/opt/guest; ./stripped 1000",
        profile_type: "cpu",
        chain: "_start > ... > main > outer > middle > hot_stripped",
    },
    Kind {
        comm: "contained",
        script: "mkdir inside; unshare --mount --pid --fork sh -ec \
            'mount -t tmpfs none inside; cp shapes inside/contained; inside/contained deep 1'",
        profile_type: "cpu",
        chain: "_start > ... > main > recurse > recurse > hot",
    },
    Kind {
        comm: "jit",
        script: "sh -c 'echo 10000000 20 generated > /tmp/perf-$$.map; exec ./jit 1000'",
        profile_type: "cpu",
        chain: r"_start > ... > main > call_generated > generated_\[j\]",
    },
    Kind {
        comm: "steady",
        script: "python3 sources/runtimes/chain.py",
        profile_type: "cpu",
        chain: r"^ > (_start|libc.so.*) > ... > outer \(.*chain.py\) > Cart.middle \(.*\) > hot \(.*\)",
    },
    // Only a read of its memory can name its outermost functions.
    Kind {
        comm: "deep",
        script: "python3 sources/runtimes/deep_roots.py 1 1",
        profile_type: "cpu",
        chain: r"<module> \(.*\) > root_\d+ \(.*\) > descend \(.*\)",
    },
    // It starts after the new daemon has caught up. A snapshot is taken when a round ends, as it does at a restart.
    Kind {
        comm: "leak",
        script: "sed -i '1i memory = \"resident\"' $CONFIG; systemctl restart profilerd; sed -i 1d $CONFIG; \
            for _ in 1 2 3 4; do sleep 1; done; ./leak only slowly & sleep 8; systemctl restart profilerd; kill $!",
        profile_type: "resident",
        chain: "_start > ... > main > leak",
    },
    // This comes last, since tracing the scheduler keeps an emulated daemon busy. The waiter is one sample, so
    // it starts only after the new daemon has caught up with the machine's other processes.
    Kind {
        comm: "waiter",
        script: "sed -i '1i off_cpu = true' $CONFIG; systemctl restart profilerd; cp /bin/sleep waiter; \
            for _ in 1 2 3 4; do sleep 1; done; ./waiter 2; sleep 1",
        profile_type: "off_cpu",
        chain: r"__libc_start_main > ... > clock_nanosleep > ... > \[sleeping\]",
    },
];

#[test]
fn every_kind_of_program_gets_correct_stacks() {
    let service = Service::install();
    let daemon = service.property("MainPID");
    for kind in &KINDS {
        service.scratch.sh(&format!("DAEMON={daemon}; CONFIG={CONFIG}; {}", kind.script));
    }
    assert_eq!(service.property("NRestarts"), "0");
    assert!(!service.journal().contains("parser of binaries"));
    let metrics = get(&url("/metrics")).ok().text();
    let outcomes: Vec<_> = metrics.lines().filter(|line| line.starts_with("profilerd_samples")).collect();
    // Stopping the daemon stores the current round.
    service.scratch.sh("systemctl restart profilerd");

    let mut wrong = Vec::new();
    for Kind { comm, profile_type, chain, .. } in KINDS {
        let query = format!(r#"/api/v1/profile?from=now-1h&type={profile_type}&match={{comm="{comm}"}}"#);
        let profile = Folded::parse(&get(&url(&query)).ok().text());
        // Under emulation, starting a program takes a visible share of its samples.
        let profile = profile.filter(|stack| {
            stack.contains("[truncated]") || !(stack.contains(";ld-linux") || stack.contains("execve"))
        });
        println!("{comm}: {:.3} of {}", profile.share(chain), profile.total());
        if profile.share(chain) < SHARE || profile.total() < 40 {
            wrong.push(format!("{comm} lacks `{chain}`:\n{profile}"));
        }
    }
    assert!(wrong.is_empty(), "{}\n{outcomes:#?}", wrong.join("\n"));
}
