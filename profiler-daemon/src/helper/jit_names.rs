//! The parser's part in naming generated code: what it has read of each process's files.

use std::{fs::File, num::NonZeroUsize};

use lru::LruCache;

use super::JitProcess;
use crate::binary::jit::{Format, JitFile, MAX_RANGES};

const MAX_FILES: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1023);

/// By process ID.
pub struct JitNames(LruCache<(u64, Format), JitFile>);

impl Default for JitNames {
    fn default() -> Self {
        Self(LruCache::new(MAX_FILES))
    }
}

impl JitNames {
    /// The name of each of a process's sorted `addresses`, or `None` if the request has to be made again because a
    /// large file is read in steps.
    pub fn look_up(
        &mut self,
        process: &JitProcess,
        addresses: &[u64],
        open: impl Fn(Format) -> Option<File>,
    ) -> Option<Vec<Option<String>>> {
        let mut names = vec![None; addresses.len()];
        // Where there are both, they say the same, and the jitdump is many times as long.
        for format in [Format::PerfMap, Format::Jitdump] {
            let Some(file) = names.contains(&None).then(|| open(format)).flatten() else { continue };
            let mut known = self.0.pop(&(process.id, format)).unwrap_or_default();
            // The file at hand may grow to `MAX_RANGES` by itself.
            while self.0.iter().map(|(_, other)| other.range_count()).sum::<usize>() > MAX_RANGES {
                self.0.pop_lru();
            }
            let Ok(found) = known.names(&file, format, addresses) else { continue };
            if process.until.is_none() || found.is_none() {
                self.0.put((process.id, format), known);
            }
            for (name, found) in names.iter_mut().zip(found?) {
                *name = name.take().or(found);
            }
        }
        Some(names)
    }
}
