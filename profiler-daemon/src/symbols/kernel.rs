//! Names for kernel addresses, kept current as modules and BPF programs come and go.

use std::{collections::VecDeque, ops::Range, thread::JoinHandle};

use crate::{
    binary::kallsyms::KernelSymbols,
    clock::{self, Time},
};

/// More than any kernel's own text, and less than the distance to the nearest module.
pub const KERNEL_TEXT_BYTES: u64 = 1 << 28;
const MODULE_CHECK_NANOS: u64 = 200_000_000;
const MAX_RECENT_LOADS: usize = 256;
/// The version of code that has been replaced since it was sampled.
const REPLACED: u32 = u32::MAX;

/// A kernel address, with nothing in it that gives the kernel's random base away.
#[derive(Default)]
pub struct KernelName {
    pub name: Option<String>,
    /// Only in the kernel's own text.
    pub text_offset: Option<u64>,
}

/// The kernel reports BPF programs one by one; only a change of modules makes us read the whole list again.
#[derive(Default)]
pub struct KernelNames {
    symbols: KernelSymbols,
    /// The list takes some 60 ms to read, for which no sample should wait.
    reading: Option<JoinHandle<std::io::Result<KernelSymbols>>>,
    /// What came and went while it was being read.
    changes: Vec<(u64, u32, Option<String>)>,
    /// Oldest first. Records are applied ahead of the samples, and a new program often gets the place of an old one.
    recent_loads: VecDeque<(Range<u64>, Time)>,
    /// `None` when the list is to be read again whatever they are.
    modules: Option<Vec<String>>,
    modules_checked: Time,
    version: u32,
    has_warned: bool,
}

impl KernelNames {
    pub fn start() -> Self {
        let mut names = Self { modules: Some(loaded_modules()), ..Self::default() };
        names.start_reading();
        names
    }

    /// Code came or, without a name, went.
    pub fn change(&mut self, time: Time, address: u64, length: u32, name: Option<String>) {
        if name.is_some() {
            self.recent_loads.push_back((address..address.saturating_add(length.into()), time));
            self.recent_loads.drain(..self.recent_loads.len().saturating_sub(MAX_RECENT_LOADS));
        }
        self.apply(address, length, name);
    }

    /// Any program may have gone unreported.
    pub fn records_were_lost(&mut self) {
        self.symbols.forget_programs();
        self.modules = None;
        self.next_version();
    }

    fn next_version(&mut self) {
        self.version = (self.version + 1) % REPLACED;
    }

    fn apply(&mut self, address: u64, length: u32, name: Option<String>) {
        self.next_version();
        match (&self.reading, name) {
            (Some(_), name) => self.changes.push((address, length, name)),
            (None, Some(name)) => self.symbols.insert(address, length, &name),
            (None, None) => self.symbols.remove(address),
        }
    }

    /// Changes whenever `address` may have come to mean something else.
    pub fn version_of(&self, address: u64, sampled: Time) -> u32 {
        if address.wrapping_sub(self.symbols.text_start()) < self.symbols.text_bytes() {
            return 0;
        }
        let mut later = self.recent_loads.iter().rev().take_while(|(_, loaded)| *loaded > sampled);
        if later.any(|(code, _)| code.contains(&address)) { REPLACED } else { self.version }
    }

    /// `None` while the list is being read.
    pub fn name_now(&mut self, address: u64, version: u32) -> Option<KernelName> {
        if version == REPLACED {
            return Some(KernelName::default());
        }
        let is_outside_text = address.wrapping_sub(self.symbols.text_start()) >= self.symbols.text_bytes();
        if self.reading.is_none() && is_outside_text {
            self.follow_modules();
        }
        self.reading.is_none().then(|| self.name(address))
    }

    /// Takes the list in once it is read. Returns whether it just has, and no module has come or gone meanwhile.
    pub fn has_just_read(&mut self) -> bool {
        if !self.reading.as_ref().is_some_and(JoinHandle::is_finished) {
            return false;
        }
        self.finish_reading();
        self.modules_checked = 0;
        self.follow_modules();
        self.reading.is_none()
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
            if self.modules.replace(loaded_modules()) != self.modules {
                self.next_version();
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
            self.apply(address, length, name);
        }
    }
}

/// Each module's name and address, without its ever-changing count of users.
fn loaded_modules() -> Vec<String> {
    let list = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().map(|line| line.split(' ').step_by(5).collect()).collect()
}
