//! Feeds a recording to a pipeline, and answers its requests as the helpers did.

use std::{collections::HashMap, sync::Arc};

use prometheus_client::registry::Registry;

use crate::{
    binary::{NameInfo, jit::Listing},
    collector::{
        Metrics, Options, Pipeline, Timeouts,
        inputs::{Input, Inputs, RecordedMemory},
    },
    helper::{Failure, NameTable, Reply, Request, RequestQueue, RuntimeFacts},
    memory::Budget,
    process::{Backing, Change, Mapping},
    profile::{Detail, Profile, folded},
    runtimes::{HELPER_HOOKS, interface::Runtime},
    sampler::{RawSample, SharedTable, Tables, side_band::SideBand},
    symbols::KernelNames,
};

const TABLE_WORDS: usize = 1 << 18;

pub struct Replay {
    pub inputs: Inputs,
    pub memory: RecordedMemory,
    /// Whether all samples arrive before the first answer, as they do when the helpers are slow.
    pub answers_late: bool,
    /// Reported for every binary, beside what the parser found.
    pub extra_facts: Option<fn() -> RuntimeFacts>,
}

pub struct Replayed {
    pub pipeline: Pipeline,
    pub metrics: Metrics,
    pub profile: Arc<Profile>,
    /// The lines of the folded profile, with line numbers.
    pub stacks: Vec<(String, u64)>,
}

impl Replay {
    pub fn load(name: &str) -> Self {
        let inputs = Inputs::load(name);
        Self { memory: inputs.memory(), inputs, answers_late: false, extra_facts: None }
    }

    pub fn samples(&self) -> impl Iterator<Item = RawSample<'_>> {
        let words =
            self.inputs.events.iter().filter_map(|(_, it)| if let Input::Sample(it) = it { Some(it) } else { None });
        words.map(|words| RawSample::parse(words).unwrap())
    }

    pub fn run(&self, runtimes: &'static [&'static dyn Runtime]) -> Replayed {
        let options = Options { debuginfod: None, ..Options::default() };
        let (metrics, budget) =
            (Metrics::register(&mut Registry::default()), Budget::new(options.budget_settings(), 0));
        let tables =
            Tables { rules: SharedTable::detached(TABLE_WORDS), processes: SharedTable::detached(TABLE_WORDS) };
        let mut now = self.inputs.events[0].0;
        let mut pipeline =
            Pipeline::new(&options, budget, tables, KernelNames::start(None), runtimes, metrics.clone(), now);
        for (time, input) in &self.inputs.events {
            now = *time;
            pipeline.advance_to(
                now,
                change_of(input, now).map(|change| (now, SideBand::Process { pid: self.inputs.pid, change })),
            );
            if let Input::Sample(words) = input {
                pipeline.take_sample(RawSample::parse(words).unwrap());
            }
            if !self.answers_late {
                self.answer_all(&mut pipeline);
            }
        }
        pipeline.rounds().stop(now + 1);
        pipeline.advance_to(now + 1, []);
        // The first attempt closes the round and asks for its names.
        let round = (0..2).find_map(|_| {
            self.answer_all(&mut pipeline);
            pipeline.finish_rounds(Timeouts::RECORDING).pop()
        });
        let (profile, mut text) = (round.unwrap().cpu, Vec::new());
        folded::write(&profile, Detail { line: true, ..Detail::default() }, &mut text).unwrap();
        let parse = |line: &str| line.rsplit_once(' ').map(|(stack, count)| (stack.to_owned(), count.parse().unwrap()));
        Replayed {
            pipeline,
            metrics,
            profile,
            stacks: str::from_utf8(&text).unwrap().lines().filter_map(parse).collect(),
        }
    }

    fn answer_all(&self, pipeline: &mut Pipeline) {
        loop {
            let queues = pipeline.requests();
            let answer_next = |queue| {
                queues
                    .next(queue, |_| true)
                    .map(|job| (job.id, self.answer(&job.request).ok_or_else(|| failure_of(&job.request))))
            };
            let Some((job, reply)) = RequestQueue::ALL.into_iter().find_map(answer_next) else { return };
            let answer = queues.finish(job, reply).unwrap();
            pipeline.take_answer(answer);
        }
    }

    /// Requests may be batched differently from the recorded ones, so names are looked up address by address.
    fn answer(&self, request: &Request) -> Option<Reply> {
        let mut recorded =
            self.inputs.transcript.iter().map(|(asked, reply)| (asked.decode().unwrap(), reply.decode().unwrap()));
        match request {
            Request::Open { locator, .. } => recorded.find_map(|exchange| match exchange {
                (Request::Open { locator: own, .. }, Reply::Opened(mut opened)) if own.inode == locator.inode => {
                    opened.runtimes.extend(self.extra_facts.map(|facts| facts()));
                    // Otherwise the answer would be judged by the replaying machine's clock.
                    opened.is_live = true;
                    Some(Reply::Opened(opened))
                }
                _ => None,
            }),
            Request::Rules { file, first, .. } => recorded.find_map(|(asked, reply)| {
                matches!(asked, Request::Rules { file: own, first: at, .. } if (own.stamp, at) == (file.stamp, *first)).then_some(reply)
            }),
            Request::Names { file, addresses, .. } => {
                let mut names = HashMap::new();
                for exchange in recorded {
                    if let (Request::Names { file: own, addresses, .. }, Reply::Names(table)) = exchange
                        && own.stamp == file.stamp
                    {
                        let frames = table.frames.iter().map(|(start, lines)| (*start, table.lines(lines)));
                        names.extend(addresses.into_iter().zip(frames));
                    }
                }
                let frames = addresses.iter().map(|address| names.get(address).cloned().unwrap_or_default());
                Some(Reply::Names(NameTable::new(NameInfo::default(), frames)))
            }
            Request::JitNames { addresses, .. } => {
                let mut names = HashMap::new();
                for exchange in recorded {
                    if let (Request::JitNames { addresses, .. }, Reply::JitNames(Some(listings))) = exchange {
                        names.extend(addresses.into_iter().zip(listings));
                    }
                }
                Some(Reply::JitNames(Some(addresses.iter().map(|it| names.remove(it).unwrap_or(Listing::Absent)).collect())))
            }
            Request::AnonymousBytes { .. } | Request::ProbePoints(_) | Request::GoVariables(_) => {
                unreachable!("only CPU profiles are recorded")
            }
            Request::ReadMemory { walker, question, .. } => {
                Some(Reply::Memory((HELPER_HOOKS.read)(*walker, question, &self.memory)))
            }
            Request::Snapshot { .. } | Request::PdbLines { .. } | Request::ProgramName { .. } | Request::ProcessContext { .. } => None,
            Request::Release { .. } | Request::HoldJitFiles(_) | Request::ReleaseJitFiles { .. } => Some(Reply::Done),
        }
    }
}

fn change_of(input: &Input, time: u64) -> Option<Change> {
    match input {
        Input::Executed => Some(Change::Executed),
        Input::Mapped { range, file_offset, device, inode, path } => {
            Some(Change::Mapped(Mapping::new(range.clone(), *file_offset, Backing::new(*device, *inode, path), time)))
        }
        Input::Sample(_) | Input::Memory { .. } => None,
    }
}

/// Recordings hold no failures.
fn failure_of(request: &Request) -> Failure {
    match request {
        Request::Open { locator, .. } if locator.path.as_encoded_bytes().ends_with(b".dll") => {
            crate::binary::Error::NotElf.into()
        }
        _ => Failure::Gone,
    }
}
