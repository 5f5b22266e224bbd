//! One daemon, with its default settings, and a process of each runtime.

use profiler_tests::{Daemon, Jdk, Scratch, conda_environment};

const DEFAULT_BUDGET_MIB: f64 = 256.0;

#[test]
fn all_runtimes_at_once_are_named_within_the_default_budget() {
    let scratch = Scratch::new();
    let (java, dotnet) = (Jdk::list(false).remove(0), conda_environment("dotnet").join("lib/dotnet"));
    scratch.sh(&format!(
        "cp $PROGRAMS/runtimes/shapes.* .; erlc shapes.erl; {} -d . $PROGRAMS/runtimes/java/*.java
        $PROGRAMS/runtimes/dotnet/build.sh {} shapes Shapes.cs",
        java.tool("javac"),
        dotnet.display()
    ));
    let programs = [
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
    ];
    let daemon = Daemon::start(&scratch);
    let start = |command| daemon.spawn(&format!("SECONDS_OF_CPU=600 SECONDS_OF_RUN=600.0 exec {command}"));
    let _running: Vec<_> = programs.iter().map(|(command, _)| start(command)).collect();
    for (command, chain) in programs {
        daemon.wait_until(command, |daemon| daemon.profile("from=now-1h").count(chain) >= 20);
    }
    let (heap, kernel) = (daemon.process.heap_mib(), daemon.process.kernel_mib());
    println!("{heap:.1} MiB of heap, and {kernel:.1} MiB in the kernel");
    assert!(heap + kernel < DEFAULT_BUDGET_MIB);
    assert_eq!(daemon.metrics().sum("profilerd_detail_dropped_total"), 0.0);
    assert!(!daemon.log().contains("not walked in the kernel"), "{}", daemon.log());
}
