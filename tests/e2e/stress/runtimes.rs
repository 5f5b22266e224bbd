//! One daemon, with its default settings, and a process of each runtime.

use profiler_tests::{Child, Daemon, Jdk, Scratch, conda_environment};

const DEFAULT_BUDGET_MIB: f64 = 256.0;

/// It keeps a core busy for ten minutes.
pub struct Program {
    pub command: String,
    /// Frames that only its runtime's walker can name.
    pub chain: &'static str,
}

impl Program {
    pub fn build_for_each_runtime(scratch: &Scratch) -> [Self; 10] {
        let (java, dotnet) = (Jdk::list(false).remove(0), conda_environment("dotnet").join("lib/dotnet"));
        scratch.sh(&format!(
            "cp $PROGRAMS/runtimes/shapes.* .; erlc shapes.erl; {} -d . $PROGRAMS/runtimes/java/*.java
            $PROGRAMS/runtimes/dotnet/build.sh {} shapes Shapes.cs",
            java.tool("javac"),
            dotnet.display()
        ));
        [
            ("ruby shapes.rb outer", "Shop::Cart#middle .*"),
            ("php shapes.php outer", "Shop.Cart::middle .*"),
            ("perl shapes.pl outer", "Shop::Cart::middle .*"),
            ("/usr/bin/python3 shapes.py outer", "Base.middle .*"),
            ("erl -noshell +S 1 +sbwt none -s shapes main outer", "shapes:middle/0 .*"),
            ("lua5.4 shapes.lua protected", "pcall > <function.* > spin .*"),
            ("luajit shapes.lua outer", "price .* > middle .*"),
            ("node -e 'function middle() { for (;;); } middle()'", "middle"),
            (&format!("{} shop.Chain 600", java.tool("java")), "shop.Chain.middle"),
            (&format!("{}/dotnet shapes.dll 600000 chain", dotnet.display()), "Shop.Shapes.Middle"),
        ]
        .map(|(command, chain)| Self { command: command.into(), chain })
    }

    pub fn start(&self, daemon: &Daemon) -> Child {
        daemon.spawn(&format!("SECONDS_OF_CPU=600 SECONDS_OF_RUN=600.0 exec {}", self.command))
    }
}

/// Starts all of them, and waits until the daemon has named each one's frames.
pub fn run_until_named(daemon: &Daemon, programs: &[Program]) -> Vec<Child> {
    let running = programs.iter().map(|program| program.start(daemon)).collect();
    for Program { command, chain } in programs {
        daemon.wait_until(command, |daemon| daemon.profile("from=now-1h").count(chain) >= 20);
    }
    running
}

#[test]
fn all_runtimes_at_once_are_named_within_the_default_budget() {
    let scratch = Scratch::new();
    let programs = Program::build_for_each_runtime(&scratch);
    let daemon = Daemon::start(&scratch);
    let _running = run_until_named(&daemon, &programs);
    let (heap, kernel) = (daemon.process.heap_mib(), daemon.process.kernel_mib());
    println!("{heap:.1} MiB of heap, and {kernel:.1} MiB in the kernel");
    assert!(heap + kernel < DEFAULT_BUDGET_MIB);
    assert_eq!(daemon.metrics().sum("profilerd_detail_dropped_total"), 0.0);
    assert!(!daemon.log().contains("not walked in the kernel"), "{}", daemon.log());
}
