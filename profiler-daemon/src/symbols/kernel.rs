//! Names for kernel addresses, kept current as modules and BPF programs come and go.

use std::thread::JoinHandle;

use super::kernel_changes::{CodeChange, RecentChanges, Verdict, Version};
use crate::{
    binary::kallsyms::{KernelSymbol, KernelSymbols},
    clock::{self, Time},
};

/// More than any kernel's own text, and less than the distance to the nearest module.
pub const KERNEL_TEXT_BYTES: u64 = 1 << 28;
const MODULE_CHECK_NANOS: u64 = 200_000_000;

/// A kernel address, in a form that does not reveal the kernel's random base.
#[derive(Default, Clone)]
pub struct KernelName {
    pub name: Option<String>,
    /// Only in the kernel's own text.
    pub text_offset: Option<u64>,
}

/// The kernel reports BPF programs one by one; only a change of modules makes us read the whole list again.
#[derive(Default)]
pub struct KernelNames {
    symbols: KernelSymbols,
    /// The list takes some 60 ms to read, and no sample should wait for that.
    reading: Option<JoinHandle<std::io::Result<KernelSymbols>>>,
    /// The BPF programs that were loaded or unloaded while it was being read.
    unapplied: Vec<CodeChange>,
    changes: RecentChanges,
    /// `None` when the list has to be read again even if they are unchanged.
    modules: Option<Vec<String>>,
    modules_checked: Time,
    has_warned: bool,
}

impl KernelNames {
    pub fn start() -> Self {
        let mut names = Self { modules: Some(loaded_modules()), ..Self::default() };
        names.start_reading();
        names
    }

    pub fn change(&mut self, time: Time, change: CodeChange) {
        self.apply(change.clone());
        self.changes.push(time, change);
    }

    /// Any load or unload up to `time` may have gone unreported.
    pub fn records_were_lost(&mut self, time: Time) {
        self.symbols.forget_programs();
        self.modules = None;
        self.changes.forget(time);
    }

    fn apply(&mut self, change: CodeChange) {
        let CodeChange { range, name, is_load } = &change;
        match (&self.reading, is_load) {
            (Some(_), _) => self.unapplied.push(change),
            (None, true) => self.symbols.insert(range.start, (range.end - range.start) as u32, name),
            (None, false) => self.symbols.remove(range.start),
        }
    }

    /// Differs between two samples if `address` may have held different code.
    pub fn version_of(&self, address: u64, sampled: Time) -> Version {
        if self.text_offset(address).is_some() { 0 } else { self.changes.version_at(sampled) }
    }

    /// `None` if the name has to wait for the list to be read.
    pub fn name_now(&mut self, address: u64, version: Version) -> Option<KernelName> {
        if let Verdict::Program(name) = self.changes.look_up(address, version) {
            return Some(KernelName { name: Some(name.to_owned()), text_offset: None });
        }
        if self.reading.is_none() && self.text_offset(address).is_none() {
            self.follow_modules();
        }
        self.reading.is_none().then(|| self.name(address, version))
    }

    /// Starts to use the list once it is read. Returns true if that happened in this call and the modules are
    /// unchanged.
    pub fn has_just_read(&mut self) -> bool {
        if !self.reading.as_ref().is_some_and(JoinHandle::is_finished) {
            return false;
        }
        self.finish_reading();
        self.modules_checked = 0;
        self.follow_modules();
        self.reading.is_none()
    }

    /// Waits for the list if it is being read.
    pub fn name(&mut self, address: u64, version: Version) -> KernelName {
        self.finish_reading();
        let listed = |is_trusted: fn(&KernelSymbol) -> bool| self.symbols.lookup(address).filter(is_trusted);
        let name = match self.changes.look_up(address, version) {
            Verdict::Program(name) => Some(name),
            Verdict::Replaced => None,
            Verdict::Unchanged => listed(|_| true).map(|symbol| symbol.name),
            Verdict::Forgotten => listed(|symbol| !symbol.is_bpf_program()).map(|symbol| symbol.name),
        };
        KernelName { name: name.map(str::to_owned), text_offset: self.text_offset(address) }
    }

    fn text_offset(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.symbols.text_start())).filter(|offset| *offset < self.symbols.text_bytes())
    }

    pub fn heap_bytes(&self) -> usize {
        self.symbols.heap_bytes()
    }

    fn follow_modules(&mut self) {
        let now = clock::now();
        if now - self.modules_checked > MODULE_CHECK_NANOS {
            self.modules_checked = now;
            if self.modules.replace(loaded_modules()) != self.modules {
                self.changes.start_new_version();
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
        for change in std::mem::take(&mut self.unapplied) {
            self.apply(change);
        }
    }
}

/// Each module's name and address, without its ever-changing count of users.
fn loaded_modules() -> Vec<String> {
    let list = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().map(|line| line.split(' ').step_by(5).collect()).collect()
}
