//! The language runtimes, in the guests that have them installed.

use std::path::Path;

use profiler_tests::{Folded, get, is_kernel_only};

use crate::guest;
use crate::systemd::service::{Service, url};

/// Packages that are only unpacked put nothing on the PATH.
const JAVA: &str = "$(echo /usr/lib/jvm/java-*-openjdk-*/bin/java | cut -d' ' -f1) -XX:+UseSerialGC -Xbatch";
const REPEAT: &str = "shop.Shapes.main > shop.Phase.run > shop.Phase.repeat";

/// Profiles `script` with the installed unit if the guest has systemd, and else with `record`.
fn profile(script: &str) -> Folded {
    if !Path::new("/lib/systemd/systemd").exists() {
        let recording = guest().record(&["--frequency", "49"], script);
        // The reader would take the walker's steps, and so hide the refusal.
        assert!(!recording.stderr.contains("not walked in the kernel"), "{}", recording.stderr);
        return recording.folded;
    }
    let service = Service::install();
    // Stopping the daemon stores the current round.
    service.scratch.sh(&format!("{script}; systemctl restart profilerd"));
    Folded::parse(&get(&url("/api/v1/profile?from=now-1h")).ok().text())
}

#[track_caller]
fn assert_chain(profile: &Folded, comm: &str, chain: &str) {
    let is_managed = |stack: &str| ["_[j]", "[unknown]", "[truncated]"].iter().any(|mark| stack.contains(mark));
    let stacks = profile.of(comm).filter(is_managed);
    println!("{comm}: {:.3} of {}", stacks.share(chain), stacks.total());
    // A guest has no debug files, so the root may be unnamed.
    stacks.assert_share(&format!("^ > _start|(libc.so.6|dotnet).0x.* > ... > {chain}"), 0.95);
}

#[test]
fn java_calls() {
    for flags in ["", "-XX:TieredStopAtLevel=1", "-Xint"] {
        let profile = profile(&format!("{JAVA} -XX:-Inline {flags} -Dslowdown=15 shop.Shapes calls"));
        assert_chain(&profile, "calls", REPEAT);
        let taxes = profile.of("calls").holding("shop.Shapes.bookTax");
        taxes.assert_share(r"shop.Shapes.calls > shop.Shapes\$Book.price > shop.Shapes.bookTax", 0.95);
    }
}

#[test]
fn java_stubs() {
    let profile = profile(&format!("{JAVA} -Dslowdown=15 shop.Shapes stubs"));
    assert_chain(&profile, "stubs", &format!("{REPEAT} > .* > shop.Shapes.stubs"));
}

#[test]
fn node() {
    let profile = profile("node --single-threaded sources/runtimes/chain.js");
    assert_chain(&profile, "steady", "main > run > outer > middle > hot");
}

/// Checks that `command`, which is one of the programs `shapes`, has `chain` in its whole stacks.
#[track_caller]
fn assert_shape(command: &str, chain: &str) {
    let script = format!("cp sources/runtimes/shapes.* .; SECONDS_OF_WARM_UP=12.0 SECONDS_OF_RUN=6.0 {command}");
    let stacks = profile(&script)
        .of("steady")
        .filter(|stack| !is_kernel_only(stack) && !stack.contains("[emulator];erts_schedule"));
    let chain = format!(r"^ > [^\[].* > ... > {}", chain.replace("()", r" \(.*\)"));
    println!("{command}: {:.3} of {}", stacks.share(&chain), stacks.total());
    // An emulator spends far more of its time in the calls around the chain than a processor does.
    stacks.assert_share(&chain, 0.9);
}

#[test]
fn ruby() {
    let chain = "Shop::Cart#sorted() > Enumerable#sort_by > ... > Array#map > block .* > Object#spin()";
    assert_shape("ruby shapes.rb callback", chain);
    assert_shape("ruby shapes.rb fibers", "Object#outer() > Shop::Cart.build() > Shop::Cart#middle()");
}

#[test]
fn php() {
    let compiled = "-d zend_extension=opcache -d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M";
    for flags in ["", compiled] {
        let chain = "zend_execute > ... > Shop.callback() > array_map > Shop.Cart::price() > Shop.spin()";
        assert_shape(&format!("/usr/bin/php?.? -n {flags} shapes.php callback"), chain);
    }
    assert_shape("/usr/bin/php?.? -n shapes.php fibers", "Shop.outer() > Shop.Cart::build()");
}

#[test]
fn perl() {
    assert_shape("perl shapes.pl callback", "perl_run > <main>() > ... > main::__ANON__() > main::spin()");
}

#[test]
fn erlang() {
    let erl = "sh /usr/bin/erl -noshell +S 1 +sbwt none +sbwtdcpu none +sbwtdio none -s shapes main";
    assert_shape(&format!("{erl} outer"), "shapes:outer/0() > shapes:middle/0() > shapes:spin/2()");
    assert_shape(&format!("{erl} nif"), "shapes:repeat/2() > shapes:nif/0() > ... > burn");
    assert_shape(&format!("{erl} guards"), "shapes:repeat/2() > shapes:guards/0() > shapes:compare/3()|lists:.*");
}

#[test]
fn lua() {
    for interpreter in ["lua5.4", "luajit", "luajit -joff"] {
        let chain = r"<main>() > run() > shape() > resume > <function:\d+>() > produce() > spin()";
        assert_shape(&format!("{interpreter} shapes.lua coroutines"), chain);
    }
}

/// The guest gets the host's build of .NET.
#[cfg(target_arch = "x86_64")]
#[test]
fn dotnet() {
    let profile = profile("dotnet/dotnet shapes.dll 8000 warming chain");
    assert_chain(
        &profile,
        "chain",
        "Shop.Shapes.Main > ... > Shop.Shapes.Outer > Shop.Shapes.Middle > Shop.Shapes.Hot",
    );
}
