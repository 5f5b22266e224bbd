use std::ops::Range;

use profiler_common::{
    arch::Arch,
    process_table::{self, Code},
    runtimes::{perf_map, python},
    shared_table::{self, Entry, Words},
    unwind::{self, Cursor, Memory},
    walker::{RuntimeFrame, Step, Walker},
};
use regex::Regex;

use super::player::{Replay, Replayed};
use crate::{
    clock::Time,
    helper::{Encoded, RuntimeFacts},
    profile::{Frame, FrameKind, Line},
    runtimes::{
        RUNTIMES,
        interface::{Claim, Instance, MappedBinary, Name, Naming, Runtime, Services, Stepping},
    },
    sampler::RawSample,
};

/// Where `tests/programs/runtimes/jit.c` puts its code.
const GENERATED_CODE: Range<u64> = 0x1000_0000..0x1000_1000;

/// `calls` lists function names as regular expressions, with `...` for any frames between them.
#[track_caller]
pub fn assert_share(replayed: &Replayed, calls: &str, at_least: f64) {
    let step =
        |name| if name == "..." { "([^;]*;)*".to_owned() } else { format!("({name})( \\([^;]*\\))?(_\\[j\\])?;") };
    let pattern = Regex::new(&format!(";{}", calls.split(" > ").map(step).collect::<String>())).unwrap();
    let count = |is_counted: &dyn Fn(&str) -> bool| -> u64 {
        replayed.stacks.iter().filter(|(stack, _)| is_counted(&format!("{stack};"))).map(|(_, count)| count).sum()
    };
    let share = count(&|stack| pattern.is_match(stack)) as f64 / count(&|_| true) as f64;
    assert!(share >= at_least, "{share} hold `{calls}`: {:#?}", replayed.stacks);
}

/// Replays a recording with prompt and with slow helpers, which must make no difference.
fn replay_both_ways(name: &str) -> (Replay, Replayed) {
    let mut replay = Replay::load(name);
    let (samples, copies) = (replay.samples().count(), replay.samples().filter(|it| it.copy.is_some()).count());
    assert!(0 < copies && copies < samples, "the recording should hold both kinds of sample");
    let prompt = replay.run(RUNTIMES);
    replay.answers_late = true;
    assert_eq!(replay.run(RUNTIMES).stacks, prompt.stacks);
    assert_eq!(prompt.stacks.iter().map(|(_, count)| count).sum::<u64>(), samples as u64);
    assert_eq!(prompt.metrics.outcomes().next(), Some((unwind::End::Complete, samples as u64)));
    (replay, prompt)
}

/// The process's table, as the kernel would find it.
fn published<'a>(replay: &Replay, replayed: &'a Replayed) -> (&'a impl Words, Entry) {
    let words = replayed.pipeline.tables().processes.words();
    (words, shared_table::find(words, replay.samples().last().unwrap().header.image_key).unwrap())
}

#[test]
fn native_code() {
    let (replay, replayed) = replay_both_ways("native");
    assert_share(&replayed, "_start > ... > main > outer > middle > hot", 0.95);
    assert_eq!(replayed.pipeline.walkers_in_use().count(), 0);

    let (words, table) = published(&replay, &replayed);
    for (address, _) in replay.samples().last().unwrap().items.machine_frames() {
        let Some(Code::Native { bias }) = process_table::find_mapping(words, table, address) else {
            panic!("{address:x}")
        };
        assert!(unwind::find_rule(replayed.pipeline.tables().rules.words(), address.wrapping_add(bias)).is_some());
    }
}

#[test]
fn python() {
    let (replay, replayed) = replay_both_ways("python");
    let calls = r"_start > ... > <module> > outer \(.*/app.py:\d+\) > Cart.middle > ... > key > hot";
    assert_share(&replayed, calls, 0.8);
    let is_typed = |frame: &Frame| frame.runtime.0 == (frame.kind == FrameKind::Interpreted).then_some("cpython");
    assert!(replayed.profile.frames.iter().all(is_typed));
    assert_eq!(replayed.pipeline.walkers_in_use().collect::<Vec<_>>(), [python::WALKER]);
    let (words, table) = published(&replay, &replayed);
    assert!(process_table::find_settings(words, table, python::WALKER.id).is_some());
}

#[test]
fn a_perf_map() {
    let (replay, replayed) = replay_both_ways("perf_map");
    assert_share(&replayed, "_start > ... > main > call_generated > generated", 0.95);
    let (words, table) = published(&replay, &replayed);
    assert_eq!(
        process_table::find_mapping(words, table, GENERATED_CODE.start),
        Some(Code::Steered(perf_map::WALKER.id))
    );
}

/// A runtime that claims code, and inlines.
struct Inliner;

const INLINER: Walker = Walker { id: 14, name: "inliner", steers: true, has_chain: false };
static WITH_INLINER: std::sync::LazyLock<Vec<&dyn Runtime>> =
    std::sync::LazyLock::new(|| [RUNTIMES, &[&Inliner]].concat());

impl Runtime for Inliner {
    fn walker(&self) -> Walker {
        INLINER
    }

    fn attach(&self, _binary: Option<MappedBinary>, _services: Services) -> Result<Box<dyn Instance>, String> {
        Ok(Box::new(Inliner))
    }
}

impl Instance for Inliner {
    fn walker_settings(&self) -> Vec<u64> {
        vec![7; 100]
    }

    fn claim(&self) -> Claim {
        Claim { ranges: [GENERATED_CODE].into(), takes_generated_code: false }
    }

    fn step(&mut self, cursor: &Cursor, _sample: &RawSample, mut stack: &mut dyn Memory) -> Stepping {
        let caller = perf_map::step(&Arch::HOST, cursor, u64::MAX, &mut stack);
        Stepping::Done(Step { frame: RuntimeFrame::at(cursor.address), caller })
    }

    fn name(&mut self, _frame: RuntimeFrame) -> Naming {
        Naming::Inlined(["inlined", "compiled"].map(|name| Name::new(FrameKind::Jit, None, Line::named(name))).into())
    }

    fn sweep(&mut self, _earliest_sample: Time) -> bool {
        false
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

fn replay_with_inliner(name: &str) -> (Replay, Replayed) {
    let facts = || RuntimeFacts { walker: INLINER.id, facts: Encoded::default() };
    let replay = Replay { extra_facts: Some(facts), ..Replay::load(name) };
    let replayed = replay.run(&WITH_INLINER);
    (replay, replayed)
}

#[test]
fn a_runtime_takes_over_the_code_that_it_claims_and_names_inlined_frames() {
    let (replay, replayed) = replay_with_inliner("perf_map");
    assert_share(&replayed, r"_start > ... > main > call_generated > compiled > inlined", 0.95);
    let (words, table) = published(&replay, &replayed);
    assert_eq!(process_table::find_mapping(words, table, GENERATED_CODE.start), Some(Code::Steered(INLINER.id)));
}

#[test]
fn a_process_holds_several_runtimes() {
    let (replay, replayed) = replay_with_inliner("python");
    assert_eq!(replayed.stacks, Replay::load("python").run(RUNTIMES).stacks);
    let (words, table) = published(&replay, &replayed);
    let settings = process_table::find_settings(words, table, INLINER.id).unwrap();
    assert!((settings..settings + 100).all(|index| words.word(index) == 7));
    assert!(process_table::find_settings(words, table, python::WALKER.id).is_some());
}
