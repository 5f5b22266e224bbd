//! Names for kernel addresses, kept current as modules and BPF programs come and go.

use std::thread::JoinHandle;

use crate::{
    binary::kallsyms::KernelSymbols,
    clock::{self, Time},
};

/// More than any kernel's own text, and less than the distance to the nearest module.
pub const KERNEL_TEXT_BYTES: u64 = 1 << 28;
const MODULE_CHECK_NANOS: u64 = 200_000_000;

/// A kernel address, with nothing in it that gives the kernel's random base away.
pub struct KernelName {
    pub name: Option<String>,
    /// Only in the kernel's own text.
    pub text_offset: Option<u64>,
}

/// The kernel reports BPF programs one by one; only a change of modules makes us read the whole list again.
pub struct KernelNames {
    symbols: KernelSymbols,
    /// The list takes some 60 ms to read, for which no sample should wait.
    reading: Option<JoinHandle<std::io::Result<KernelSymbols>>>,
    /// What came and went while it was being read.
    changes: Vec<(u64, u32, Option<String>)>,
    modules: Vec<String>,
    modules_checked: Time,
    version: u32,
    has_warned: bool,
}

impl KernelNames {
    pub fn start() -> Self {
        let (symbols, changes, modules) = (KernelSymbols::default(), Vec::new(), loaded_modules());
        let mut names =
            Self { symbols, reading: None, changes, modules, modules_checked: 0, version: 0, has_warned: false };
        names.start_reading();
        names
    }

    /// Code came or, without a name, went.
    pub fn change(&mut self, address: u64, length: u32, name: Option<String>) {
        self.version = self.version.wrapping_add(1);
        match (&self.reading, name) {
            (Some(_), name) => self.changes.push((address, length, name)),
            (None, Some(name)) => self.symbols.insert(address, length, &name),
            (None, None) => self.symbols.remove(address),
        }
    }

    /// Changes whenever `address` may have come to mean something else.
    pub fn version_of(&self, address: u64) -> u32 {
        if address.wrapping_sub(self.symbols.text_start()) < self.symbols.text_bytes() { 0 } else { self.version }
    }

    /// `None` while the list is being read.
    pub fn name_now(&mut self, address: u64) -> Option<KernelName> {
        let is_outside_text = address.wrapping_sub(self.symbols.text_start()) >= self.symbols.text_bytes();
        if self.reading.is_none() && is_outside_text {
            self.follow_modules();
        }
        self.reading.as_ref().is_none_or(JoinHandle::is_finished).then(|| self.name(address))
    }

    pub fn name(&mut self, address: u64) -> KernelName {
        self.finish_reading();
        let offset = address.wrapping_sub(self.symbols.text_start());
        KernelName {
            name: self.symbols.lookup(address).map(|symbol| symbol.name.to_owned()),
            text_offset: (offset < self.symbols.text_bytes()).then_some(offset),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.symbols.heap_bytes()
    }

    fn follow_modules(&mut self) {
        let now = clock::now();
        if now - self.modules_checked > MODULE_CHECK_NANOS {
            self.modules_checked = now;
            if std::mem::replace(&mut self.modules, loaded_modules()) != self.modules {
                self.version = self.version.wrapping_add(1);
                self.start_reading();
            }
        }
    }

    fn start_reading(&mut self) {
        self.reading = std::thread::Builder::new().name("kallsyms".into()).spawn(KernelSymbols::read).ok();
    }

    fn finish_reading(&mut self) {
        let Some(reading) = self.reading.take() else { return };
        self.symbols = reading.join().ok().and_then(Result::ok).unwrap_or_default();
        if self.symbols.is_hidden() && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "kernel frames will read [kernel]: /proc/kallsyms hides its addresses; \
                 grant CAP_SYSLOG, and set kernel.kptr_restrict below 2"
            );
        }
        for (address, length, name) in std::mem::take(&mut self.changes) {
            self.change(address, length, name);
        }
    }
}

/// Each module's name and address, without its ever-changing count of users.
fn loaded_modules() -> Vec<String> {
    let list = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().map(|line| line.split(' ').step_by(5).collect()).collect()
}
