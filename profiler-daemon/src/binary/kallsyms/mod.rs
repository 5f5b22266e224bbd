//! The kernel's symbols: its own text, modules and BPF programs.

mod bpf;
mod parse;
mod table;

pub use table::{BPF_MODULE, KernelSymbol, KernelSymbols, PADDING_PREFIXES};

impl KernelSymbols {
    /// Those of the running kernel.
    pub fn read() -> std::io::Result<Self> {
        let kallsyms = std::io::BufReader::with_capacity(64 << 10, std::fs::File::open("/proc/kallsyms")?);
        // A kernel without module support has no such file.
        let modules = std::fs::read("/proc/modules").unwrap_or_default();
        let mut symbols = parse::parse(kallsyms, &modules)?;
        if !symbols.programs.is_empty() {
            for (start, length) in bpf::function_lengths() {
                symbols.programs.entry(start).and_modify(|program| program.0 = length);
            }
        }
        Ok(symbols)
    }

    /// From the text of `/proc/kallsyms` and of `/proc/modules`. Lines that make no sense are skipped.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn parse(kallsyms: &[u8], modules: &[u8]) -> Self {
        parse::parse(kallsyms, modules).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T _text
ffffffff81000000 T startup_64
ffffffff81000100 T __pfx_ksys_read
ffffffff81000110 T ksys_read
ffffffff81000120 t $x
ffffffff810001f0 r a_table_in_the_text
ffffffff81000200 t __do_sys_getpid
ffffffff81000200 T __ia32_sys_getpid
ffffffff81000200 T __x64_sys_getpid
ffffffff81000300 T __sched_text_start
ffffffff81000300 t __schedule
ffffffff81000400 T _etext
ffffffff82000000 D jiffies
ffffffffc0002000 t xfs_last\t[xfs]
ffffffffc0001000 t xfs_first\t[xfs]
ffffffffc0010000 t tun_xmit\t[tun]
ffffffffc0010100 r tun_table\t[tun]
ffffffffc0020000 t bpf_prog_6deef7357e7b4530_filter\t[bpf]
half a li";
    const MODULES: &str = "xfs 4352 1 - Live 0xffffffffc0001000\ntun 8192 0 - Live 0xffffffffc0010000 (E)\n";

    fn symbols() -> KernelSymbols {
        KernelSymbols::parse(KALLSYMS.as_bytes(), MODULES.as_bytes())
    }

    fn name(symbols: &KernelSymbols, address: u64) -> Option<&str> {
        symbols.lookup(address).map(|symbol| symbol.name)
    }

    #[test]
    fn the_meaningful_alias_wins() {
        let symbols = symbols();
        assert_eq!(symbols.text(), 0xffff_ffff_8100_0000..0xffff_ffff_8100_0400);
        assert_eq!(name(&symbols, 0xffff_ffff_8100_0000), Some("startup_64"));
        assert_eq!(name(&symbols, 0xffff_ffff_8100_0130), Some("ksys_read"));
        assert_eq!(name(&symbols, 0xffff_ffff_8100_0200), Some("__x64_sys_getpid"));
        assert_eq!(name(&symbols, 0xffff_ffff_8100_03ff), Some("__schedule"));
        assert!(symbols.iter().all(|symbol| !symbol.name.starts_with("__pfx_")));
    }

    #[test]
    fn padding_belongs_to_the_function_after_it() {
        let symbols = symbols();
        let names = [0x0ff, 0x100, 0x10f, 0x110, 0x200].map(|offset| name(&symbols, symbols.text().start + offset));
        assert_eq!(names, ["startup_64", "ksys_read", "ksys_read", "ksys_read", "__x64_sys_getpid"].map(Some));
    }

    #[test]
    fn nothing_is_named_past_the_end_of_its_code() {
        let symbols = symbols();
        let last = KernelSymbol { name: "xfs_last", module: Some("xfs"), start: 0xffff_ffff_c000_2000 };
        assert_eq!(symbols.lookup(0xffff_ffff_c000_20ff), Some(last));
        assert_eq!(name(&symbols, 0xffff_ffff_c000_1fff), Some("xfs_first"));
        assert_eq!(name(&symbols, 0xffff_ffff_c002_0008), Some("bpf_prog_6deef7357e7b4530_filter"));
        for past in [0x8100_0400, 0x8200_0000, 0xc000_2100, 0xc001_0100, 0xc002_0400, 0xffff_ffff, 0x80ff_ffff] {
            assert_eq!(name(&symbols, 0xffff_ffff_0000_0000 | past), None, "{past:x}");
        }
    }

    #[test]
    fn programs_come_and_go() {
        let mut symbols = symbols();
        symbols.insert(0xffff_ffff_c003_0010, 0x100, "old");
        symbols.insert(0xffff_ffff_c003_0000, 0x80, "new");
        assert_eq!(name(&symbols, 0xffff_ffff_c003_007f), Some("new"));
        assert_eq!(name(&symbols, 0xffff_ffff_c003_0080), None);
        symbols.remove(0xffff_ffff_c003_0000);
        assert_eq!(name(&symbols, 0xffff_ffff_c003_0000), None);
    }

    #[test]
    fn zeroed_addresses_name_nothing() {
        let hidden = KernelSymbols::parse(b"0000000000000000 T _stext\n0000000000000000 T ksys_read\n", b"");
        assert!(hidden.is_hidden() && !symbols().is_hidden());
        assert_eq!(hidden.lookup(0), None);
    }
}
