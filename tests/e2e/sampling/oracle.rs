//! Compares our unwinder with elfutils', on real programs that are stopped at random moments.
//!
//! A stopped thread is off the CPU, so an off-CPU recording has exactly the stack that `eu-stack` sees at that stop.

use std::{collections::BTreeSet, thread::sleep, time::Duration};

use profiler_tests::{Recorder, Scratch, Signal, wait_until};

const STOPS_EACH: usize = 260;
/// Some kernels do not report every context switch to tracers, which on a busy machine hides one stop in thousands.
const MAX_UNSEEN_STOPS: usize = 2;

/// ELF addresses, root first.
type Stack = Vec<u64>;

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim(), 16).unwrap()
}

/// Parses `[BUILD_ID]@0xBASE+0xOFFSET`. elfutils has already subtracted one from return addresses.
fn elfutils_stack(output: &str) -> Stack {
    let frames = output.lines().filter_map(|line| line.split_once("]@0x")?.1.split_once("+0x"));
    let is_fixed = |base: u64| base < 1 << 32;
    frames
        .map(|(base, offset)| hex(offset) + Some(hex(base)).filter(|base| is_fixed(*base)).unwrap_or(0))
        .rev()
        .collect()
}

fn our_stack(folded: &str) -> Stack {
    assert!(!folded.contains("[truncated]"), "{folded}");
    let user_frames = folded.split(';').skip(1).take_while(|frame| !frame.ends_with("_[k]"));
    user_frames.map(|frame| hex(frame.rsplit_once("+0x").unwrap_or_else(|| panic!("{folded}")).1)).collect()
}

fn assert_agreement(scratch: &Scratch, command: &str) {
    let program = scratch.spawn(&format!("exec {command}"));
    wait_until("the program to work", || program.cpu_seconds() > 0.1);
    let pid = program.pid().to_string();
    let mut recorder = Recorder::start(scratch, &["--off-cpu", "--no-symbolize", "--show-address", "--pid", &pid]);
    let (mut random, mut expected) = (fastrand::Rng::with_seed(3), BTreeSet::new());
    for _ in 0..STOPS_EACH {
        sleep(Duration::from_micros(random.u64(200..4000)));
        program.signal(Signal::STOP);
        wait_until("the stop", || program.proc_file("status").contains("T (stopped)"));
        expected
            .insert(elfutils_stack(&scratch.sh(&format!("eu-stack -q -b -n 0 --debuginfo-path=/nowhere -p {pid}"))));
        program.signal(Signal::CONT);
    }
    wait_until("the last wait to end", || program.proc_file("status").contains("R (running)"));
    sleep(Duration::from_millis(200));
    let stops = recorder.stop().holding("do_signal_stop.*");
    let found: BTreeSet<Stack> = stops.stacks.iter().map(|(stack, _)| our_stack(stack)).collect();
    println!("{command}: {STOPS_EACH} stops, {} distinct stacks", expected.len());
    assert!(expected.len() > STOPS_EACH / 8, "too few distinct stacks for a meaningful comparison");
    let (wrong, unseen) = (&found - &expected, &expected - &found);
    assert!(wrong.is_empty() && unseen.len() <= MAX_UNSEEN_STOPS, "only ours: {wrong:x?}, only elfutils': {unseen:x?}");
}

#[test]
fn sqlite() {
    let query = "with recursive n(i) as (select 1 union all select i+1 from n) select count(distinct hex(i*7919%100003)) from n";
    assert_agreement(&Scratch::new(), &format!("sqlite3 :memory: '{query}'"));
}

#[test]
fn the_c_plus_plus_compiler() {
    let scratch = Scratch::new();
    let uses: String = (0..300)
        .map(|n| format!("struct S{n}{{}}; void f{n}(){{std::map<int,std::vector<S{n}>> m; m[1].resize(9);}}\n"))
        .collect();
    scratch.write("big.cpp", format!("#include <map>\n#include <vector>\n{uses}"));
    scratch.sh("g++ -E big.cpp -o big.ii");
    assert_agreement(&scratch, "$(g++ -print-prog-name=cc1plus) -quiet -fpreprocessed -O2 big.ii -o /dev/null");
}

#[test]
fn openssl_with_its_hand_written_assembly() {
    assert_agreement(&Scratch::new(), "openssl speed -seconds 600 rsa2048 2>/dev/null");
}

/// An interpreter that has no walker, whose functions would replace native frames.
#[test]
fn bash() {
    let script = r#"while :; do for i in {1..500}; do printf -v x %x $((i * 7919)); h[i]=${x//a/-}; done; done"#;
    assert_agreement(&Scratch::new(), &format!("bash -c '{script}'"));
}
