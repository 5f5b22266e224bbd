//! The names and paths of one look-up, each decoded, demangled and stored once.

use foldhash::{HashMap, HashSet};

use super::bytes::MAX_NAME_BYTES;
use super::{Demangle, demangle};
use crate::profile::{Line, Text};

/// Once a look-up has stored this much text, further new names and paths are left out.
const MAX_TOTAL_BYTES: usize = 64 << 20;

pub struct Texts {
    style: Demangle,
    /// Maps each mangled name to its demangled form.
    functions: HashMap<Text, Text>,
    files: HashSet<Text>,
    unknown: Text,
    total_bytes: usize,
}

impl Texts {
    pub fn new(style: Demangle) -> Self {
        Self { style, functions: HashMap::default(), files: HashSet::default(), unknown: "".into(), total_bytes: 0 }
    }

    /// A `Line` with the function's mangled and demangled names, and no file or line number.
    pub fn function(&mut self, system_name: &[u8]) -> Option<Line> {
        let system_name = String::from_utf8_lossy(system_name);
        let (system_name, function) = match self.functions.get_key_value(&*system_name) {
            Some((system_name, function)) => (system_name.clone(), function.clone()),
            None => {
                let system_name = self.store(&system_name)?;
                let function = match demangle(&system_name, self.style) {
                    same if *same == *system_name => system_name.clone(),
                    demangled => self.store(&demangled).unwrap_or_else(|| system_name.clone()),
                };
                self.functions.insert(system_name.clone(), function.clone());
                (system_name, function)
            }
        };
        Some(Line { function, system_name, file: self.unknown(), line: 0, start_line: 0, discriminator: 0 })
    }

    pub fn file(&mut self, path: &[u8]) -> Text {
        let path = String::from_utf8_lossy(path);
        self.files.get(&*path).cloned().unwrap_or_else(|| {
            let stored = self.store(&path);
            self.files.extend(stored.clone());
            stored.unwrap_or_else(|| self.unknown())
        })
    }

    /// The empty text.
    pub fn unknown(&self) -> Text {
        self.unknown.clone()
    }

    fn store(&mut self, text: &str) -> Option<Text> {
        (!text.is_empty() && text.len() <= MAX_NAME_BYTES && self.total_bytes < MAX_TOTAL_BYTES).then(|| {
            self.total_bytes += text.len();
            text.into()
        })
    }
}
