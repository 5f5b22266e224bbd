//! The daemon's side of an interpreter in one process.

use std::ops::Range;

use bytemuck::Pod;
use profiler_common::{
    item::{Item, Items},
    runtimes::{
        interpreter::{InterpreterSteps, Placement},
        pcre::REGULAR_EXPRESSION,
    },
    unwind::{Cursor, Memory},
    walker::RuntimeFrame,
};
use serde::{Deserialize, Serialize};

use super::{
    Binary, Description, HeapBytes, Interpreter, REMEMBER_NANOS, Recent, Roles, Target, settings_words, step_on_copy,
};
use crate::{
    clock::Time,
    profile::{FrameKind, Line, Text, printable},
    runtimes::{
        interface::{Claim, Instance, MappedBinary, Name, Naming, Role, Stepping},
        late_names::LateNames,
    },
    sampler::RawSample,
};

const MAX_RANGES: usize = 1024;
const MAX_VERSION_CHARACTERS: usize = 100;

/// A [`Binary`] on its way from the parser.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub version: String,
    target: Vec<u8>,
    roles: Roles,
}

impl Facts {
    pub fn new(binary: Binary<impl Pod>) -> Self {
        let Binary { version, target, roles } = binary;
        Self { version, target: bytemuck::bytes_of(&target).to_vec(), roles }
    }

    /// An error is the hint for the user.
    pub fn decode<I: Interpreter>(binary: &MappedBinary) -> Result<Self, String> {
        let shorten =
            |text: String| printable(&text.chars().take(MAX_VERSION_CHARACTERS).collect::<String>()).to_string();
        match binary.facts.decode::<Result<Self, String>>() {
            Some(Ok(facts))
                if facts.target.len() == size_of::<Target<I>>() && facts.roles.range_count() <= MAX_RANGES =>
            {
                Ok(Self { version: shorten(facts.version), ..facts })
            }
            Some(Err(name)) => Err(I::ABOUT.hint(&shorten(name))),
            _ => Err(I::ABOUT.unusual_build_hint()),
        }
    }
}

struct Function {
    name: Text,
    file: Text,
}

impl HeapBytes for Function {
    fn heap_bytes(&self) -> usize {
        self.name.len() + self.file.len()
    }
}

pub struct InterpreterInstance<I: Interpreter> {
    binary: Placement,
    roles: Roles,
    target: Target<I>,
    functions: Recent<Function>,
    /// The frames for whose descriptions a very deep stack had no space. The next samples bring them.
    undescribed: LateNames<RuntimeFrame>,
}

impl<I: Interpreter> InterpreterInstance<I> {
    pub fn new(facts: Facts, binary: &MappedBinary) -> Self {
        Self {
            binary: Placement::new(binary.bias, &binary.code),
            target: bytemuck::pod_read_unaligned(&facts.target),
            roles: facts.roles,
            functions: Recent::default(),
            undescribed: LateNames::default(),
        }
    }

    fn described_name(functions: &mut Recent<Function>, frame: RuntimeFrame) -> Option<Name> {
        let Function { name, file } = functions.touch(frame.key)?;
        let line = Line {
            function: name.clone(),
            system_name: name.clone(),
            file: file.clone(),
            line: frame.position,
            ..Line::default()
        };
        Some(Name::new(FrameKind::Interpreted, Some(I::ABOUT.frame_type), line))
    }

    fn fill_late_names(&mut self) {
        for (frame, name) in self.undescribed.iter().filter(|(_, name)| name.borrow().is_none()) {
            name.replace(Self::described_name(&mut self.functions, frame));
        }
    }
}

impl<I: Interpreter> Instance for InterpreterInstance<I> {
    fn walker_settings(&self) -> Vec<u64> {
        settings_words(&self.binary, &self.target)
    }

    fn claim(&self) -> Claim {
        let mapped = |code: &Range<u64>| self.binary.address(code.start)..self.binary.address(code.end);
        let takes_generated_code = I::ABOUT.generated_code.is_some();
        Claim { ranges: self.roles.steered.iter().map(mapped).collect(), takes_generated_code }
    }

    fn step(&mut self, cursor: &Cursor, sample: &RawSample, stack: &mut dyn Memory) -> Stepping {
        step_on_copy::<I::Steps>(&self.target, &self.binary, cursor, sample, stack)
    }

    fn role(&self, address: u64, _callee: Option<u64>) -> Role {
        if self.binary.has_code_at(address) {
            self.roles.of(address.wrapping_sub(self.binary.bias))
        } else {
            Role::Other
        }
    }

    fn steered_role(&self) -> Role {
        I::ABOUT.generated_code.unwrap_or(Role::Other)
    }

    fn observe(&mut self, items: Items, time: Time) {
        self.functions.advance_to(time);
        let mut description = None::<Description>;
        for item in items.of(I::Steps::WALKER.id) {
            match item {
                Item::Data(data) => {
                    let fields = &mut description.get_or_insert_default().0;
                    fields.get_mut(usize::from(data.kind)).into_iter().for_each(|field| *field = Some(data));
                }
                Item::Frame { frame, .. } => {
                    let Some(description) = description.take() else { continue };
                    let new = || {
                        let (name, file) = I::name(&description);
                        Function { name: name.into(), file: file.into() }
                    };
                    self.functions.update(frame.key, new, |_| {});
                }
                _ => {}
            }
        }
    }

    fn name(&mut self, frame: RuntimeFrame) -> Naming {
        if let Some(name) = Self::described_name(&mut self.functions, frame) {
            Naming::Known(name)
        } else if frame == REGULAR_EXPRESSION {
            Naming::Known(Name::new(FrameKind::Jit, Some(I::ABOUT.frame_type), Line::named("[regular expression]")))
        } else if frame == RuntimeFrame::at(frame.key.address) {
            Naming::Unknown
        } else {
            Naming::Late(self.undescribed.get_or_insert(frame).0)
        }
    }

    fn before_profile(&mut self) {
        self.fill_late_names();
    }

    fn sweep(&mut self, earliest_sample: Time) -> bool {
        self.fill_late_names();
        self.undescribed.sweep();
        self.functions.forget_before(earliest_sample.saturating_sub(REMEMBER_NANOS));
        false
    }

    fn shrink_to(&mut self, limit_bytes: usize) {
        self.fill_late_names();
        let fixed_bytes = self.heap_bytes() - self.functions.heap_bytes();
        self.functions.shrink_to(limit_bytes.saturating_sub(fixed_bytes));
    }

    fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.roles.range_count() * size_of::<Range<u64>>() + self.functions.heap_bytes()
    }
}
