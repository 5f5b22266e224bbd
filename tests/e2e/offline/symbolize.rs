//! `profilerd symbolize`: symbol tables, processes, the kernel, and its input and errors.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use profiler_tests::{Child, Scratch, wait_for, wait_until};

fn chain(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -O2 {flags} $PROGRAMS/chain.c -o app"));
    scratch
}

/// The outermost function at each address.
#[track_caller]
fn names(scratch: &Scratch, args: &str, addresses: &[u64]) -> Vec<String> {
    scratch.symbolize(args, addresses).into_iter().map(|mut frames| frames.pop().unwrap().function).collect()
}

/// The addresses and names that `--match` lists.
#[track_caller]
fn matches(scratch: &Scratch, args: &str, pattern: &str) -> Vec<(u64, String)> {
    let listing = scratch.sh(&format!("$PROFILER symbolize {args} --match '{pattern}'"));
    let rows = listing.lines().map(|line| line.splitn(4, ' ').collect::<Vec<_>>());
    rows.map(|row| (hex(row[0]), row[3].into())).collect()
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits.trim().trim_start_matches("0x"), 16).unwrap()
}

#[cfg(target_arch = "x86_64")]
#[test]
fn sizes_are_respected_and_the_public_alias_wins() {
    let scratch = Scratch::new();
    scratch.sh("gcc -shared $PROGRAMS/symbols.s -o full; strip -o stripped full");
    let start = scratch.function("full", "public").start;
    let addresses: Vec<_> = (0..7).map(|piece| start + 16 * piece + 8).collect();
    let named = |file: &str| -> Vec<_> {
        let names = names(&scratch, &format!("--elf {file}"), &addresses);
        names.into_iter().map(|name| if name.starts_with(&format!("{file}+0x")) { "-".into() } else { name }).collect()
    };
    assert_eq!(named("full"), ["public", "-", "with_label", "with_label", "sizeless", "-", "last"]);
    assert_eq!(named("stripped"), ["public", "-", "-", "-", "-", "-", "last"]);
}

#[test]
fn stubs_are_named_as_objdump_names_them() {
    let ibt = if cfg!(target_arch = "x86_64") { "-fcf-protection -Wl,-z,ibtplt" } else { "-Wl,-z,force-bti" };
    for flags in ["", "-no-pie", "-Wl,-z,now", "-fuse-ld=lld", "-fuse-ld=gold", "-fuse-ld=mold", ibt] {
        let scratch = chain(flags);
        // objdump cannot read mold's stubs, but mold gives them symbols.
        let calls = scratch
            .sh(r"objdump -d app | sed -nE 's/.*(call|bl)\s+([0-9a-f]+) <(\w+)[@$]plt(got)?>$/\2 \3@plt/p' | sort -u");
        let (addresses, expected): (Vec<_>, Vec<_>) =
            calls.lines().map(|line| line.split_once(' ').unwrap()).map(|(at, name)| (hex(at) + 5, name)).unzip();
        assert!(expected.contains(&"clock_gettime@plt"), "{flags}: {calls}");
        scratch.sh("strip app");
        assert_eq!(names(&scratch, "--elf app", &addresses), expected, "{flags}");
    }
}

#[test]
fn the_stub_of_an_ifunc_has_the_ifuncs_name() {
    let scratch = Scratch::new();
    scratch.write("main.c", "#include <string.h>\nint main(int n, char **words) { return strlen(words[0]) + n; }");
    let stub = scratch.sh(r"gcc -O2 -static main.c -o app
        objdump --disassemble=main app | sed -nE 's/.*(call|bl)\s+([0-9a-f]+) .*/\2/p'");
    assert_eq!(names(&scratch, "--elf app", &[hex(&stub)]), ["strlen@plt"]);
}

#[test]
fn a_file_without_section_headers_keeps_its_dynamic_symbols() {
    for style in ["gnu", "sysv"] {
        let scratch = chain(&format!("-rdynamic -Wl,--hash-style={style}"));
        let addresses = ["main", "_start", "hot"].map(|name| scratch.function("app", name).end - 1);
        scratch.sh("llvm-objcopy --strip-sections app");
        assert_eq!(names(&scratch, "--elf app", &addresses), ["main", "_start", &format!("app+{:#x}", addresses[2])]);
    }
}

#[test]
fn dynamic_symbols_complete_a_partly_stripped_symbol_table() {
    let scratch = chain("-rdynamic");
    let addresses = ["main", "hot"].map(|name| scratch.function("app", name).start);
    scratch.sh("strip --keep-symbol hot app");
    assert_eq!(names(&scratch, "--elf app", &addresses), ["main", "hot"]);
}

#[test]
fn go_is_named_without_section_headers() {
    let scratch = Scratch::new();
    scratch.sh("go build -o app $PROGRAMS/goinlined/main.go");
    let hot = scratch.function("app", "main.hot").start;
    scratch.sh("llvm-objcopy --strip-sections app");
    assert_eq!(matches(&scratch, "--elf app", r"^main\.hot$"), [(hot, "main.hot".into())]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_file() {
    let scratch = Scratch::new();
    scratch.sh("gcc -m32 -O2 -g -gz -nostdlib -static $PROGRAMS/chain32.c -o app");
    let hot = [scratch.function("app", "hot").start + 1];
    assert_eq!(scratch.symbolize("--elf app", &hot), scratch.symbolize_with_llvm("app", &hot));
}

#[test]
fn full_demangling_is_that_of_binutils() {
    let scratch = Scratch::new();
    let expected = scratch.sh("g++ -O2 $PROGRAMS/inlined.cpp -o app; nm -C app | grep Basket | cut -d' ' -f3-");
    let name = |style: &str| matches(&scratch, &format!("--elf app --demangle {style}"), "Basket").remove(0).1;
    assert_eq!(name("full"), expected.trim());
    assert_eq!(name("templates"), "store::Basket<long>::sum");
    assert_eq!(name("simplified"), "store::Basket::sum");
    assert_eq!(name("none"), "_ZN5store6BasketIlE3sumEl");
}

/// The process prints the addresses of its own functions, and the test names those.
#[test]
fn a_process_is_named_in_any_layout_even_after_its_file_is_deleted() {
    const SOURCE: &str = r#"
        #include <dlfcn.h>
        #include <stdio.h>
        #include <unistd.h>
        __attribute__((section(".far"))) void far_away(void) {}
        int main(void) {
            void *vdso = dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD), *time = dlsym(vdso, "__vdso_clock_getres");
            if (!time) time = dlsym(vdso, "__kernel_clock_getres");
            dprintf(1, "%p %p %p %p %p\n", main, far_away, dlsym(RTLD_NEXT, "getpid"), time, &vdso);
            pause();
        }"#;
    for flags in ["", "-no-pie", "-fuse-ld=lld", "-fuse-ld=mold", "-Wl,--section-start=.far=0x900000"] {
        let scratch = Scratch::new();
        scratch.write("main.c", SOURCE);
        scratch.sh(&format!(r"gcc -D_GNU_SOURCE {flags} main.c -o $'odd \n\xff name'; touch pointers"));
        let child = scratch.spawn("exec ./odd* > pointers");
        wait_until("the pointers", || scratch.read("pointers").ends_with('\n'));
        scratch.sh("rm odd*");
        let pointers: Vec<_> = scratch.read("pointers").split(' ').map(hex).collect();
        let process = format!("--pid {}", child.pid());
        let found = names(&scratch, &process, &pointers);
        assert_eq!([&found[..3], &found[4..]].concat(), ["main", "far_away", "getpid", "[unknown]"], "{flags}");
        assert!(found[3].ends_with("clock_getres"), "{found:?}");
        assert_eq!(matches(&scratch, &process, "^far_away$"), [(pointers[1], "far_away".into())], "{flags}");
    }
}

#[test]
fn the_kernel_is_named_as_kallsyms_lists_it() {
    let scratch = Scratch::new();
    let start = hex(&scratch.sh("awk '$3 == \"ksys_read\" { print $1 }' /proc/kallsyms"));
    assert_eq!(names(&scratch, "--kernel", &[start, start + 9, 0x1000]), ["ksys_read", "ksys_read", "[unknown]"]);
    assert_eq!(matches(&scratch, "--kernel", "^ksys_read$"), [(start, "ksys_read".into())]);
}

/// `/proc/kallsyms` gives no lengths, so profilerd must ask the kernel for them.
#[test]
fn a_bpf_program_has_its_own_length() {
    let scratch = Scratch::new();
    let recorder = scratch.spawn("exec $PROFILER record -o out.folded -- sh -c 'touch loaded; sleep 600'");
    wait_until("the programs to load", || scratch.join("loaded").exists());
    let id = scratch.sh(&format!("grep -hs prog_id /proc/{}/fdinfo/* | head -1 | cut -f2", recorder.pid()));
    let program: serde_json::Value =
        serde_json::from_str(&scratch.sh(&format!("bpftool -j prog show id {id}"))).unwrap();
    // With subprograms this is the sum of their lengths, so the first one's end lies somewhere within.
    let at_most = program["bytes_jited"].as_u64().unwrap();
    // Other tests load the same program, and their copy may be unloaded between the two commands.
    let (found, name) = wait_for("a copy of the program that stays loaded", || {
        let (start, name) = matches(&scratch, "--kernel", program["tag"].as_str().unwrap()).into_iter().next()?;
        let found = names(&scratch, "--kernel", &Vec::from_iter(start..=start + at_most));
        (found[0] == name).then_some((found, name))
    });
    let length = found.iter().take_while(|found| **found == name).count();
    assert!(length > 64 && length as u64 <= at_most, "{length} of {at_most} bytes");
    assert_eq!(found[length], "[unknown]");
}

#[test]
fn addresses_are_read_in_any_notation_and_encoding() {
    let scratch = chain("");
    let [main, hot] = ["main", "hot"].map(|name| scratch.function("app", name).start);
    let expected = format!("{main:#x} <?> <?> main\n{hot:#x} <?> <?> hot\n0x0 <?> <?> [unknown]\n");
    assert_eq!(scratch.sh(&format!("$PROFILER symbolize --elf app {main:x} {hot:#x} 0")), expected);
    scratch.write("typed", format!("\u{feff}# from the crash\r\n\r\n  0X{main:X}, {hot:016x}\t# second\r\n0"));
    for convert in ["cat", "gzip", "iconv -f utf-8 -t utf-16"] {
        assert_eq!(scratch.sh(&format!("{convert} < typed | $PROFILER symbolize --elf app")), expected, "{convert}");
    }
}

#[test]
fn each_line_is_answered_before_the_next_is_sent() {
    let scratch = chain("");
    let mut command = scratch.shell("exec timeout 100 $PROFILER symbolize --elf app");
    let mut child = Child::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut answers = BufReader::new(child.process.stdout.take().unwrap()).lines();
    for name in ["main", "hot"] {
        writeln!(child.process.stdin.as_ref().unwrap(), "{:x}", scratch.function("app", name).start).unwrap();
        assert!(answers.next().unwrap().unwrap().ends_with(name));
    }
}

#[test]
fn mistakes_are_explained() {
    let scratch = chain("");
    let fails = |args: &str, code, words: &[&str]| {
        scratch.try_sh(&format!("$PROFILER symbolize {args}")).assert_failure(code, words);
    };
    scratch.sh("mkfifo fifo; echo text > text; head -c 100 app > cut");
    fails("1000", 2, &["--elf"]);
    fails("--elf app --kernel", 2, &["--kernel"]);
    fails("--elf app main", 2, &["main", "hexadecimal"]);
    fails("--elf app --match '('", 2, &["--match"]);
    fails("--elf app --match nothing_like_it", 1, &["no function matches"]);
    fails("--elf app <<< $'10\\nmain'", 1, &["line 2", "main"]);
    fails("--elf missing 10", 1, &["missing", "No such file"]);
    fails("--elf fifo 10", 1, &["not a regular file"]);
    fails("--elf text 10", 1, &["not an ELF file"]);
    fails("--elf cut 10", 1, &["damaged"]);
    fails("--pid 4200000 10", 1, &["no process 4200000"]);
}
