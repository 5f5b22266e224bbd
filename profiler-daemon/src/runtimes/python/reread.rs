//! Has the reader describe the code objects that the walker could not.
//!
//! The walker cannot wait for a page that is not in memory, as the line table of a frozen module often is. And in a
//! very deep stack it has space only for the keys.

use std::rc::Rc;

use foldhash::HashSet;
use profiler_common::{
    arch::REGISTER_WORDS,
    item::Items,
    record::Record,
    runtimes::{
        interpreter::{Chain, Placement, Workspace},
        python::{Layout, WALKER, describe_key},
    },
    walker::{CodeKey, RuntimeFrame},
};
use serde::{Deserialize, Serialize};

use super::code::Codes;
use crate::{
    clock::Time,
    helper::ProcessMemory,
    process::{Shared, shared},
    runtimes::{
        blocked::Reading,
        interface::{Naming, Services},
        late_names::LateNames,
    },
};

/// These two bound what one process can make the reader do.
const MAX_KEYS: usize = 512;
const INTERVAL_NANOS: u64 = 100_000_000;
const MAX_ANSWER_WORDS: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub struct Question {
    layout: Vec<u16>,
    /// Each address with its check value.
    keys: Vec<(u64, u32)>,
}

/// In the reader: the items that the walker would have written for the keys that are still valid.
pub fn describe(question: Question, memory: &dyn ProcessMemory) -> Option<Vec<u64>> {
    let layout = bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(&question.layout)).ok()?;
    let (mut work, mut record) = (bytemuck::zeroed_box::<Workspace>(), bytemuck::zeroed_box::<Record>());
    work.walker = WALKER.id.into();
    let (binary, registers, mut words) = (&Placement::default(), &[0; REGISTER_WORDS], Vec::new());
    let mut chain = Chain { process: Reading(memory), binary, registers, work: &mut work, record: &mut record };
    for (address, check) in question.keys {
        chain.record.length = 0;
        describe_key(&layout, &mut chain, CodeKey { address, check });
        words.extend(chain.record.words.get(..chain.record.length)?);
        if words.len() > MAX_ANSWER_WORDS {
            break;
        }
    }
    Some(words)
}

/// The daemon's side, for one process.
pub struct Rereads {
    services: Services,
    layout: Layout,
    codes: Shared<Codes>,
    state: Shared<State>,
}

#[derive(Default)]
struct State {
    wanted: HashSet<CodeKey>,
    names: LateNames<RuntimeFrame>,
    /// `Time::MAX` while a request is under way.
    next_request: Time,
}

impl Rereads {
    pub fn new(services: Services, layout: Layout, codes: Shared<Codes>) -> Self {
        Self { services, layout, codes, state: shared(State::default()) }
    }

    pub fn want(&self, key: CodeKey) {
        let wanted = &mut self.state.borrow_mut().wanted;
        wanted.extend((wanted.len() < MAX_KEYS).then_some(key));
    }

    pub fn name_later(&self, frame: RuntimeFrame) -> Naming {
        self.want(frame.key);
        let mut state = self.state.borrow_mut();
        if state.wanted.contains(&frame.key) {
            Naming::Late(state.names.get_or_insert(frame).0)
        } else {
            Naming::Unknown
        }
    }

    /// Asks for what is wanted, unless the last request was too recent.
    pub fn ask(&self, now: Time) {
        let mut state = self.state.borrow_mut();
        if state.wanted.is_empty() || now < state.next_request || self.services.process().has_ended() {
            return;
        }
        state.next_request = Time::MAX;
        let keys = std::mem::take(&mut state.wanted).into_iter().map(|key| (key.address, key.check)).collect();
        let question = Question { layout: bytemuck::cast_slice(&[self.layout]).to_vec(), keys };
        let (codes, state) = (Rc::downgrade(&self.codes), Rc::downgrade(&self.state));
        self.services.read_memory(&question, move |words: Result<Vec<u64>, _>| {
            let Some((codes, state)) = codes.upgrade().zip(state.upgrade()) else { return };
            let (mut codes, mut state) = (codes.borrow_mut(), state.borrow_mut());
            state.next_request = now + INTERVAL_NANOS;
            let words = words.ok().filter(|words| words.len() <= 2 * MAX_ANSWER_WORDS).unwrap_or_default();
            codes.observe(Items(&words), now, drop);
            state.wanted.retain(|key| !codes.has_line_table(*key));
            for (frame, name) in state.names.iter().filter(|(_, name)| name.borrow().is_none()) {
                name.replace(codes.name(frame));
            }
        });
    }

    pub fn sweep(&self) {
        self.state.borrow_mut().names.sweep();
    }
}
