//! Names for kernel addresses, kept current as modules and BPF programs come and go.

use super::{
    kernel_changes::{CodeChange, RecentChanges, Verdict, Version},
    kernel_list::KernelList,
    kernel_lookup::{KernelLookup, KernelQueries},
};
use crate::clock::{self, Time};

/// More than any kernel's own text, and less than the distance to the nearest module.
pub const KERNEL_TEXT_BYTES: u64 = 1 << 28;
const MODULE_CHECK_NANOS: u64 = 200_000_000;

/// A kernel address, in a form that does not reveal the kernel's random base.
#[derive(Default, Clone)]
pub struct KernelName {
    pub name: Option<String>,
    /// Only in the kernel's own text.
    pub text_offset: Option<u64>,
    /// The next frame's address is where the kernel resumes, which may be the first byte of a function. That is so for
    /// the entry code of an interrupt or a fault, and for a retpoline, which returns to its target.
    pub resumes_next: bool,
}

impl KernelName {
    fn new(name: Option<&str>, text_offset: Option<u64>) -> Self {
        const ENTRIES: [&str; 5] = ["asm_sysvec_", "asm_exc_", "asm_common_interrupt", "el1_", "el1h_64_"];
        const RETPOLINES: [&str; 4] = ["__x86_indirect_", "__x86_retpoline_", "_return_thunk", "_safe_ret"];
        let resumes_next = name.is_some_and(|name| {
            ENTRIES.iter().any(|entry| name.starts_with(entry)) || RETPOLINES.iter().any(|part| name.contains(part))
        });
        Self { name: name.map(str::to_owned), text_offset, resumes_next }
    }
}

/// The kernel reports BPF programs one by one; only a change of modules makes us forget what we know.
#[derive(Default)]
pub struct KernelNames {
    lookup: Option<KernelLookup>,
    /// It stays empty if there is a `lookup`.
    list: KernelList,
    changes: RecentChanges,
    /// `None` when they have to be read again even if they are unchanged.
    modules: Option<Vec<String>>,
    modules_checked: Time,
}

impl KernelNames {
    pub fn start(queries: Option<Box<dyn KernelQueries>>) -> Self {
        let lookup = queries.and_then(KernelLookup::new);
        let mut names = Self { lookup, modules: Some(loaded_modules()), ..Self::default() };
        names.renew();
        names
    }

    pub fn change(&mut self, time: Time, change: CodeChange) {
        if self.lookup.is_none() {
            self.list.apply(change.clone());
        }
        self.changes.push(time, change);
    }

    /// Any load or unload up to `time` may have gone unreported.
    pub fn records_were_lost(&mut self, time: Time) {
        self.list.symbols.forget_programs();
        self.modules = None;
        self.changes.forget(time);
    }

    /// Differs between two samples if `address` may have held different code.
    pub fn version_of(&self, address: u64, sampled: Time) -> Version {
        if self.text_offset(address).is_some() { 0 } else { self.changes.version_at(sampled) }
    }

    /// `None` if the name has to wait for the list to be read.
    pub fn name_now(&mut self, address: u64, version: Version) -> Option<KernelName> {
        if let Verdict::Program(name) = self.changes.look_up(address, version) {
            return Some(KernelName::new(Some(name), None));
        }
        if !self.list.is_being_read() && self.text_offset(address).is_none() {
            self.follow_modules();
        }
        (!self.list.is_being_read()).then(|| self.name(address, version))
    }

    /// Starts to use the list once it is read. Returns true if that happened in this call and the modules are
    /// unchanged.
    pub fn has_just_read(&mut self) -> bool {
        if !self.list.has_been_read() {
            return false;
        }
        self.list.finish_reading();
        self.modules_checked = 0;
        self.follow_modules();
        !self.list.is_being_read()
    }

    /// Waits for the list if it is being read.
    pub fn name(&mut self, address: u64, version: Version) -> KernelName {
        self.list.finish_reading();
        let text_offset = self.text_offset(address);
        let name = match self.changes.look_up(address, version) {
            Verdict::Program(name) => Some(name),
            Verdict::Replaced => None,
            verdict => {
                let symbol =
                    self.lookup.as_mut().map_or_else(|| self.list.symbols.lookup(address), |it| it.lookup(address));
                symbol.filter(|it| verdict == Verdict::Unchanged || !it.is_bpf_program()).map(|symbol| symbol.name)
            }
        };
        KernelName::new(name, text_offset)
    }

    fn text_offset(&self, address: u64) -> Option<u64> {
        let text = self.lookup.as_ref().map_or_else(|| self.list.symbols.text(), |lookup| lookup.text.clone());
        text.contains(&address).then(|| address - text.start)
    }

    pub fn heap_bytes(&self) -> usize {
        self.list.symbols.heap_bytes() + self.lookup.as_ref().map_or(0, KernelLookup::heap_bytes)
    }

    fn follow_modules(&mut self) {
        let now = clock::now();
        if now - self.modules_checked > MODULE_CHECK_NANOS {
            self.modules_checked = now;
            if self.modules.replace(loaded_modules()) != self.modules {
                self.changes.start_new_version();
                self.renew();
            }
        }
    }

    fn renew(&mut self) {
        match &mut self.lookup {
            Some(lookup) => lookup.forget_modules(),
            None => self.list.start_reading(),
        }
    }
}

/// Each module's name and address, without its ever-changing count of users.
fn loaded_modules() -> Vec<String> {
    let list = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().map(|line| line.split(' ').step_by(5).collect()).collect()
}
