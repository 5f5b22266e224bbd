//! Kernel names from the kernel itself, one function at a time. That takes a few microseconds each, where the whole
//! list takes 60 ms or more, and 5 MiB.

use std::{collections::BTreeMap, ops::Range};

use crate::binary::kallsyms::{BPF_MODULE, KernelSymbol, PADDING_PREFIXES};

pub trait KernelQueries {
    /// As the kernel's `%pS` prints it: `xfs_end_io+0x1c/0xf0 [xfs]`, or a number if it has no name.
    fn describe(&self, address: u64) -> Option<String>;
    /// `None` also if the kernel hides its addresses.
    fn address_of(&self, name: &str) -> Option<u64>;
}

/// Of a function's names the kernel gives the first, and the list gives the usual one. These are the prefixes in which
/// they differ. A replacement counts only if it has the same address.
const ALIASES: [(&str, &str); 4] =
    [("__do_sys_", SYSTEM_CALL), ("__ia32_sys_", SYSTEM_CALL), ("__pi_", ""), ("__mem", "mem")];
const SYSTEM_CALL: &str = if cfg!(target_arch = "x86_64") { "__x64_sys_" } else { "__arm64_sys_" };

struct Function {
    end: u64,
    name: Box<str>,
    module: Option<Box<str>>,
}

pub struct KernelLookup {
    queries: Box<dyn KernelQueries>,
    /// The kernel's own.
    pub text: Range<u64>,
    /// By their starts.
    functions: BTreeMap<u64, Function>,
    /// The latest BPF program. They come and go, so each is asked for again.
    program: Option<(u64, Function)>,
}

impl KernelLookup {
    /// `None` if the kernel hides its addresses.
    pub fn new(queries: Box<dyn KernelQueries>) -> Option<Self> {
        let text = queries.address_of("_stext")?..queries.address_of("_etext")?;
        Some(Self { queries, text, functions: BTreeMap::new(), program: None })
    }

    pub fn lookup(&mut self, address: u64) -> Option<KernelSymbol<'_>> {
        self.program = None;
        if self.known(address).is_none() {
            let (start, function) = self.ask(address)?;
            match function.module.as_deref() {
                Some(BPF_MODULE) => self.program = Some((start, function)),
                _ => drop(self.functions.insert(start, function)),
            }
        }
        let program = self.program.as_ref().map(|(start, function)| (start, function));
        let (start, function) = program.or_else(|| self.known(address))?;
        Some(KernelSymbol { name: &function.name, module: function.module.as_deref(), start: *start })
    }

    pub fn forget_modules(&mut self) {
        self.functions.retain(|start, _| self.text.contains(start));
    }

    pub fn heap_bytes(&self) -> usize {
        const FUNCTION_BYTES: usize = 128;
        self.functions.len() * FUNCTION_BYTES
    }

    fn known(&self, address: u64) -> Option<(&u64, &Function)> {
        self.functions.range(..=address).next_back().filter(|(_, function)| address < function.end)
    }

    fn ask(&self, address: u64) -> Option<(u64, Function)> {
        let description = self.queries.describe(address)?;
        let mut words = description.split(' ');
        let (name, place) = words.next()?.rsplit_once("+0x")?;
        let (offset, size) = place.split_once("/0x")?;
        let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
        let end = start.checked_add(u64::from_str_radix(size, 16).ok()?)?;
        let module = words.next().map(|module| module.trim_matches(['[', ']']));
        // The kernel gives a BPF program no module, and its own trampolines one that is not in /proc/modules.
        let is_generated = module.map_or(!self.text.contains(&address), |module| module.starts_with("__builtin__"));
        let module = if is_generated { Some(BPF_MODULE) } else { module };
        Some((start, Function { end, name: self.usual_name(name, start).into(), module: module.map(Into::into) }))
    }

    fn usual_name(&self, name: &str, start: u64) -> String {
        let name = PADDING_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let mut aliases = ALIASES.iter().filter_map(|(from, to)| Some([to, name.strip_prefix(from)?].concat()));
        aliases.find(|alias| self.queries.address_of(alias) == Some(start)).unwrap_or_else(|| name.into())
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, rc::Rc};

    use super::*;

    /// Functions of 0x100 bytes, as their starts and the texts around the offset.
    #[derive(Clone, Default)]
    struct Kernel(Rc<RefCell<BTreeMap<u64, (&'static str, &'static str)>>>);

    impl KernelQueries for Kernel {
        fn describe(&self, address: u64) -> Option<String> {
            Some(match self.0.borrow().get(&(address & !0xff)) {
                Some((name, module)) => format!("{name}+{:#x}/0x100{module}", address & 0xff),
                None => format!("{address:#x}"),
            })
        }

        fn address_of(&self, name: &str) -> Option<u64> {
            let others = [("getpid", 0x1000), ("read", 0x1800)].map(|(call, at)| (format!("{SYSTEM_CALL}{call}"), at));
            let known = [("_stext".into(), 0x1000), ("_etext".into(), 0x2000), ("memcpy".into(), 0x1200)];
            known.into_iter().chain(others).find(|(it, _)| it == name).map(|(_, address)| address)
        }
    }

    fn name(lookup: &mut KernelLookup, address: u64) -> Option<String> {
        lookup.lookup(address).map(|symbol| symbol.name.into())
    }

    #[test]
    fn the_usual_name_replaces_only_an_alias() {
        let kernel = Kernel::default();
        let names = ["__do_sys_getpid", "__do_sys_read", "__pi_memcpy", "__memcg_charge"];
        kernel.0.borrow_mut().extend((0x1000..).step_by(0x100).zip(names.map(|name| (name, ""))));
        let mut lookup = KernelLookup::new(Box::new(kernel)).unwrap();
        let found = [0x1010, 0x11ff, 0x1200, 0x1300, 0x1400].map(|address| name(&mut lookup, address));
        let expected = [&format!("{SYSTEM_CALL}getpid"), "__do_sys_read", "memcpy", "__memcg_charge"];
        assert_eq!(found[..4], expected.map(|name| Some(name.into())));
        assert_eq!(found[4], None);
    }

    #[test]
    fn code_that_was_replaced_gets_its_new_name() {
        let kernel = Kernel::default();
        let mut lookup = KernelLookup::new(Box::new(kernel.clone())).unwrap();
        for (function, program) in [("xfs_end_io", "bpf_prog_1_old"), ("tun_xmit", "bpf_prog_2_new")] {
            kernel.0.borrow_mut().extend([(0x8000, (function, " [module]")), (0x9000, (program, ""))]);
            assert_eq!(name(&mut lookup, 0x9004).unwrap(), program);
            assert!(lookup.lookup(0x9004).unwrap().is_bpf_program());
            lookup.forget_modules();
            assert_eq!(
                lookup.lookup(0x8004),
                Some(KernelSymbol { name: function, module: Some("module"), start: 0x8000 })
            );
        }
    }
}
