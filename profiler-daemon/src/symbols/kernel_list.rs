//! Kernel names from /proc/kallsyms, for a kernel that cannot be asked for one at a time.

use std::thread::JoinHandle;

use super::kernel_changes::CodeChange;
use crate::binary::kallsyms::KernelSymbols;

#[derive(Default)]
pub struct KernelList {
    pub symbols: KernelSymbols,
    /// The list takes some 60 ms to read, and no sample should wait for that.
    reading: Option<JoinHandle<std::io::Result<KernelSymbols>>>,
    /// The BPF programs that were loaded or unloaded while it was being read.
    unapplied: Vec<CodeChange>,
    has_warned: bool,
}

impl KernelList {
    pub fn apply(&mut self, change: CodeChange) {
        let CodeChange { range, name, is_load } = &change;
        match (&self.reading, is_load) {
            (Some(_), _) => self.unapplied.push(change),
            (None, true) => self.symbols.insert(range.start, (range.end - range.start) as u32, name),
            (None, false) => self.symbols.remove(range.start),
        }
    }

    pub fn start_reading(&mut self) {
        self.reading = std::thread::Builder::new().name("kallsyms".into()).spawn(KernelSymbols::read).ok();
    }

    pub fn is_being_read(&self) -> bool {
        self.reading.is_some()
    }

    /// Whether [`Self::finish_reading`] has a new list, and would not wait for it.
    pub fn has_been_read(&self) -> bool {
        self.reading.as_ref().is_some_and(JoinHandle::is_finished)
    }

    pub fn finish_reading(&mut self) {
        let Some(reading) = self.reading.take() else { return };
        self.symbols = reading.join().ok().and_then(Result::ok).unwrap_or_default();
        if self.symbols.is_hidden() && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "kernel frames will read [kernel]: /proc/kallsyms hides its addresses; \
                 grant CAP_SYSLOG, and set kernel.kptr_restrict below 2"
            );
        }
        for change in std::mem::take(&mut self.unapplied) {
            self.apply(change);
        }
    }
}
