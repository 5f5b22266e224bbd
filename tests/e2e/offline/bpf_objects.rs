//! Checks the committed eBPF objects for what only some kernels' verifiers reject.

use profiler_tests::{Scratch, repository};
use serde_json::Value;

/// The compiler drops a parameter that is not used, such as a reference to a unit struct, but BTF still lists it.
/// Debian's 7.3 then expects a sixth argument on the stack, and refuses the program with `EFAULT`.
#[test]
fn no_function_has_more_than_five_parameters() {
    for name in ["x86_64", "aarch64", "x86_64-legacy", "aarch64-legacy"] {
        let object = repository().join(format!("profiler-daemon/bpf/{name}.o"));
        let dump = Scratch::new().sh(&format!("bpftool --json btf dump file '{}'", object.display()));
        let btf: Value = serde_json::from_str(&dump).unwrap();
        let types = btf["types"].as_array().unwrap();
        let functions: Vec<_> = types.iter().filter(|it| it["kind"] == "FUNC").collect();
        assert!(!functions.is_empty());
        for function in functions {
            let prototype = types.iter().find(|it| it["id"] == function["type_id"]).unwrap();
            assert!(prototype["vlen"].as_u64().unwrap() <= 5, "{name}: {}", function["name"]);
        }
    }
}

/// Before Linux 6.0, a program for arm64 that makes a tail call can call no function of its own.
#[test]
fn the_legacy_entry_programs_have_no_functions() {
    let object = repository().join("profiler-daemon/bpf/aarch64-legacy.o");
    let has_call = |program: &str| {
        let code = Scratch::new().sh(&format!("llvm-objdump --disassemble-symbols={program} '{}'", object.display()));
        assert!(code.contains("exit"), "{code}");
        code.contains("\t85 10 00 00")
    };
    assert!(has_call("native_event"));
    assert!(!["on_event", "on_switch", "on_resume", "on_resume_probe"].into_iter().any(has_call));
}
