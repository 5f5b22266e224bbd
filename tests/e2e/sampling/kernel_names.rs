//! The names of kernel frames. The modern programs ask the kernel for each, and the legacy ones read its list.

use std::collections::BTreeMap;
use std::fs;

use profiler_tests::{Folded, Scratch};

/// The names at each offset from the start of the kernel's text.
fn listed() -> BTreeMap<u64, Vec<String>> {
    let text = fs::read_to_string("/proc/kallsyms").unwrap();
    let symbols = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let symbols: Vec<_> = symbols.map(|fields| (u64::from_str_radix(fields[0], 16).unwrap(), fields[2])).collect();
    let (start, _) = symbols.iter().find(|(_, name)| *name == "_stext").unwrap();
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for (address, name) in symbols.iter().filter(|(address, name)| address >= start && !name.starts_with(['$', '.'])) {
        // The padding before a function may hold some of its code.
        names.entry(address - start).or_default().push(name.replace("__pfx_", "").replace("__cfi_", ""));
    }
    names
}

#[test]
fn each_is_the_one_that_kallsyms_lists() {
    let (scratch, listed) = (Scratch::new(), listed());
    let workload = "perl -e 'getppid for 1..5e6; system q(ls -lR /usr/include > /dev/null)'";
    for programs in ["modern", "legacy"] {
        scratch.sh(&format!("PROFILERD_BPF={programs} $PROFILER record -F 1999 -o out.pb.gz -- {workload}"));
        let raw = scratch.sh("go tool pprof -symbolize=none -raw out.pb.gz");
        let kernel = raw.lines().find(|line| line.contains(" [kernel] ")).unwrap().split(':').next().unwrap();
        let locations = raw.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let frames: Vec<_> = locations.filter(|fields| fields.get(2) == Some(&&*format!("M={kernel}"))).collect();
        assert!(frames.len() > 50, "{raw}");
        for frame in &frames {
            let offset = u64::from_str_radix(frame[1].trim_start_matches("0x"), 16).unwrap();
            let (_, names) = listed.range(..=offset).next_back().unwrap();
            assert!(names.iter().any(|name| name == frame[3]), "{programs}: {frame:?} is not {names:?}");
        }
        // A system call without arguments has several names.
        let mut names = frames.iter().map(|frame| frame[3]).filter(|name| name.ends_with("_sys_getppid")).peekable();
        assert!(names.peek().is_some(), "{raw}");
        assert!(names.all(|name| ["__x64_sys_getppid", "__arm64_sys_getppid"].contains(&name)), "{raw}");
    }
}

/// Only the guests can make the kernel itself hide them.
#[test]
fn hidden_addresses_get_one_warning_and_no_names() {
    let scratch = Scratch::new();
    let hide = "sed -E 's/^[0-9a-f]+/0000000000000000/' /proc/kallsyms > zeros; mount --bind zeros /proc/kallsyms";
    let record = "$PROFILER record -F 997 -o out.folded -- dd if=/dev/zero of=/dev/null bs=1M count=20000 status=none";
    scratch.write("hidden.sh", format!("{hide}; PROFILERD_BPF=legacy {record}"));
    let outcome = scratch.try_sh("unshare --mount bash -e hidden.sh");
    let warnings = outcome.stderr.lines().filter(|line| line.contains("kallsyms"));
    assert!(
        matches!(warnings.collect::<Vec<_>>()[..], [line] if line.contains("kptr_restrict") && line.contains("CAP_SYSLOG")),
        "{outcome:?}"
    );
    Folded::parse(&scratch.read("out.folded")).assert_share(r".*(read|write).* > \[kernel\]", 0.9);
}
