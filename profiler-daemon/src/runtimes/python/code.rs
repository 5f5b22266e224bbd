//! The code objects of one process, as the walker or the reader described them.

use profiler_common::{
    item::{Data, Item, Items},
    runtimes::{
        interpreter::MAX_TEXT_BYTES,
        python::{Field, MAX_LINE_TABLE_BYTES, WALKER},
    },
    walker::{CodeKey, RuntimeFrame},
};

use super::lines::line_of;
use crate::{
    clock::Time,
    profile::{FrameKind, Line, Text},
    runtimes::{
        interface::Name,
        interpreter::{HeapBytes, Recent},
    },
};

pub struct Code {
    name: Text,
    file: Text,
    /// With the first line.
    line_table: Option<(u32, Box<[u8]>)>,
    /// How often it has been described.
    descriptions: u32,
    /// The last instruction that was asked for, and its line. A caller stays at one for many samples.
    latest: Option<(u32, u32)>,
}

impl HeapBytes for Code {
    fn heap_bytes(&self) -> usize {
        self.name.len() + self.file.len() + self.line_table.as_ref().map_or(0, |(_, table)| table.len())
    }
}

pub struct Codes {
    minor_version: u8,
    pub recent: Recent<Code>,
}

impl Codes {
    pub fn new(minor_version: u8) -> Self {
        Self { minor_version, recent: Recent::default() }
    }

    /// Keeps the descriptions among `items`. Calls `lacks_table` for code that has come 2, 4, 8… times without its line
    /// table. Code that runs only for a moment is not worth a read of the process's memory.
    pub fn observe(&mut self, items: Items, time: Time, mut lacks_table: impl FnMut(CodeKey)) {
        self.recent.advance_to(time);
        let mut fields = [None; 4];
        for item in items.of(WALKER.id) {
            match item {
                Item::Data(data) => fields.get_mut(usize::from(data.kind)).into_iter().for_each(|it| *it = Some(data)),
                Item::Frame { frame, .. } => {
                    let code = self.keep(frame.key, std::mem::take(&mut fields));
                    if code.is_some_and(|code| {
                        code.line_table.is_none() && code.descriptions.is_power_of_two() && code.descriptions > 1
                    }) {
                        lacks_table(frame.key);
                    }
                }
                _ => {}
            }
        }
    }

    fn keep(&mut self, key: CodeKey, fields: [Option<Data>; 4]) -> Option<&Code> {
        let field = |field: Field| fields[field as usize];
        let (name, file) = field(Field::Name).zip(field(Field::File))?;
        let new = || Code {
            name: text(name).into(),
            file: text(file).into(),
            line_table: None,
            descriptions: 0,
            latest: None,
        };
        Some(self.recent.update(key, new, |code| {
            code.descriptions = code.descriptions.saturating_add(1);
            // One description may have what another lacked.
            if let Some(table) = field(Field::LineTable).filter(|_| code.line_table.is_none()) {
                (code.line_table, code.latest) = (Some((table.value, table.bytes.into())), None);
            }
            let extends_name =
                |qualified: &String| qualified.strip_suffix(&*code.name).is_some_and(|it| it.ends_with('.'));
            if let Some(qualified) = field(Field::Qualifier).map(text).filter(extends_name) {
                code.name = qualified.into();
            }
        }))
    }

    pub fn has_line_table(&self, key: CodeKey) -> bool {
        self.recent.get(key).is_some_and(|code| code.line_table.is_some())
    }

    pub fn name(&mut self, frame: RuntimeFrame) -> Option<Name> {
        let Code { name, file, line_table, latest, .. } = self.recent.touch(frame.key)?;
        let look_up = || {
            let (first_line, table) = line_table.as_ref()?;
            line_of(self.minor_version, table, table.len() < MAX_LINE_TABLE_BYTES, *first_line, frame.position)
        };
        latest.take_if(|(position, _)| *position != frame.position);
        let (_, line) = *latest.get_or_insert_with(|| (frame.position, look_up().unwrap_or(0)));
        let line =
            Line { function: name.clone(), system_name: name.clone(), file: file.clone(), line, ..Line::default() };
        Some(Name::new(FrameKind::Interpreted, Some("cpython"), line))
    }

    /// The name that follows the outermost frame, if that is the one with which `threading` starts a thread.
    pub fn thread_name(&self, items: Items) -> Option<String> {
        let (mut outermost, mut name) = (None, None);
        for item in items.of(WALKER.id) {
            match item {
                Item::Frame { frame, .. } => outermost = Some(frame.key),
                Item::Data(data) if data.kind == Field::ThreadName as u8 => name = Some(data),
                _ => {}
            }
        }
        let (name, code) = (name?, self.recent.get(outermost?)?);
        (code.name.ends_with("_bootstrap") && code.file.ends_with("threading.py")).then(|| text(name))
    }
}

/// A string has one, two or four bytes for each of its characters. Python represents a path's invalid bytes as lone
/// surrogates, which become U+FFFD.
fn text(item: Data) -> String {
    let characters = item.bytes.chunks_exact((item.value as usize).clamp(1, 4)).map(|bytes| {
        let code_point = bytes.iter().rev().fold(0, |code_point, byte| code_point << 8 | u32::from(*byte));
        char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    characters.chain((item.bytes.len() == MAX_TEXT_BYTES).then_some('…')).collect()
}
