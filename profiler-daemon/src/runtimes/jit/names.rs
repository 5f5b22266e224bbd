//! The names of one process's frames, by key and position.

use std::{rc::Rc, sync::Arc};

use foldhash::{HashMap, HashSet};
use profiler_common::walker::RuntimeFrame;

use crate::{
    profile::{FrameKind, Line, Text},
    runtimes::interface::Name,
};

/// Of a function's name or its file's.
pub const MAX_TEXT_BYTES: usize = 1024;
/// The functions in one frame. Compilers stop inlining long before.
pub const MAX_INLINED: usize = 128;
/// These count sweeps, which come every second. A frame without a name is tried again soon, since its runtime may have
/// been in the middle of a change.
const KEEP_NAMED: u32 = 300;
const KEEP_UNNAMED: u32 = 2;
/// What an allocation and its reference counts add.
const OVERHEAD_BYTES: usize = 32;

pub struct Names {
    frame_kind: FrameKind,
    frame_type: &'static str,
    by_frame: HashMap<RuntimeFrame, Entry>,
    texts: HashSet<Text>,
    /// Of the entries' names, and of the texts.
    content_bytes: usize,
    sweeps: u32,
}

struct Entry {
    /// Innermost first. Empty if the frame has no name.
    names: Rc<[Name]>,
    /// The sweep before its last use or, if it has no name, before its reading.
    touched: u32,
}

impl Names {
    pub fn new(frame_kind: FrameKind, frame_type: &'static str) -> Self {
        Self {
            frame_kind,
            frame_type,
            by_frame: HashMap::default(),
            texts: HashSet::default(),
            content_bytes: 0,
            sweeps: 0,
        }
    }

    /// `None` if the reader has not been asked.
    pub fn get(&mut self, frame: RuntimeFrame) -> Option<Rc<[Name]>> {
        let entry = self.by_frame.get_mut(&frame)?;
        if !entry.names.is_empty() {
            entry.touched = self.sweeps;
        }
        Some(entry.names.clone())
    }

    /// `lines` are untrusted.
    pub fn insert(&mut self, frame: RuntimeFrame, mut lines: Vec<(String, String, u32)>) {
        let is_too_long = |(function, file, _): &(String, String, u32)| function.len().max(file.len()) > MAX_TEXT_BYTES;
        if lines.len() > MAX_INLINED || lines.iter().any(is_too_long) {
            lines.clear();
        }
        let name = |(function, file, line): (String, String, u32)| {
            let (function, file) = (self.intern(&function), self.intern(&file));
            Name::new(
                self.frame_kind,
                Some(self.frame_type),
                Line { system_name: function.clone(), function, file, line, ..Line::default() },
            )
        };
        let entry = Entry { names: lines.into_iter().map(name).collect(), touched: self.sweeps };
        self.content_bytes += entry.content_bytes();
        self.content_bytes -= self.by_frame.insert(frame, entry).map_or(0, |old| old.content_bytes());
    }

    fn intern(&mut self, text: &str) -> Text {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Text::from(text);
            self.content_bytes += text.len() + OVERHEAD_BYTES;
            self.texts.insert(text.clone());
            text
        })
    }

    pub fn sweep(&mut self) {
        self.sweeps += 1;
        let sweeps = self.sweeps;
        self.retain(|entry| sweeps - entry.touched <= if entry.names.is_empty() { KEEP_UNNAMED } else { KEEP_NAMED });
    }

    /// Forgets those that were used longest ago. That costs only the time to read them again.
    pub fn shrink_to(&mut self, limit_bytes: usize) {
        while self.heap_bytes() > limit_bytes && !self.by_frame.is_empty() {
            let mut times: Vec<u32> = self.by_frame.values().map(|entry| entry.touched).collect();
            let quarter = times.len() / 4;
            let oldest_kept = *times.select_nth_unstable(quarter).1 + 1;
            self.retain(|entry| entry.touched >= oldest_kept);
        }
    }

    fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        let before = self.by_frame.len();
        self.by_frame.retain(|_, entry| keep(entry));
        if self.by_frame.len() == before {
            return;
        }
        // A profile that holds a text counts it itself.
        let lines = self.by_frame.values().flat_map(|entry| entry.names.iter()).map(|name| &name.line);
        let used: HashSet<_> = lines.flat_map(|line| [&line.function, &line.file]).map(Arc::as_ptr).collect();
        self.texts.retain(|text| used.contains(&Arc::as_ptr(text)));
        self.by_frame.shrink_to_fit();
        self.texts.shrink_to_fit();
        let text_bytes: usize = self.texts.iter().map(|text| text.len() + OVERHEAD_BYTES).sum();
        self.content_bytes = text_bytes + self.by_frame.values().map(Entry::content_bytes).sum::<usize>();
    }

    pub fn heap_bytes(&self) -> usize {
        self.by_frame.capacity() * size_of::<(RuntimeFrame, Entry)>()
            + self.texts.capacity() * size_of::<Text>()
            + self.content_bytes
    }
}

impl Entry {
    fn content_bytes(&self) -> usize {
        size_of_val(&*self.names) + OVERHEAD_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert(names: &mut Names, address: u64, function: &str) {
        names.insert(RuntimeFrame::at(address), vec![(function.to_owned(), "Cart.java".to_owned(), 1)]);
    }

    #[test]
    fn shrinking_keeps_what_was_used_last() {
        let mut names = Names::new(FrameKind::Jit, "jvm");
        (0..1000).for_each(|address| insert(&mut names, address, &format!("f{address}")));
        names.sweep();
        names.get(RuntimeFrame::at(7));
        names.shrink_to(1000);
        assert!(names.heap_bytes() <= 1000);
        assert_eq!(&*names.get(RuntimeFrame::at(7)).unwrap()[0].line.function, "f7");
        assert!(names.get(RuntimeFrame::at(8)).is_none());
    }

    #[test]
    fn a_frame_without_a_name_is_asked_for_again_however_often_it_is_used() {
        let mut names = Names::new(FrameKind::Jit, "jvm");
        insert(&mut names, 1, &"x".repeat(MAX_TEXT_BYTES + 1));
        for _ in 0..=KEEP_UNNAMED {
            assert!(names.get(RuntimeFrame::at(1)).unwrap().is_empty());
            names.sweep();
        }
        assert!(names.get(RuntimeFrame::at(1)).is_none());
    }
}
