//! Tests of behaviour that the daemon needs and `profilerd symbolize` does not show. Naming is tested end to end.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::*;

/// Runs `script` in a new folder that has a `main.c`.
fn build(script: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("main.c"), "int main(int count) { return count * FACTOR; }").unwrap();
    let script = format!("CC='gcc -O2 -g -w main.c'; {script}");
    assert!(Command::new("sh").args(["-ec", &script]).current_dir(&folder).status().unwrap().success());
    folder
}

fn image(folder: &TempDir, name: &str) -> Image {
    Image::map(&File::open(folder.path().join(name)).unwrap()).unwrap()
}

fn main_of(image: &Image) -> u64 {
    Symbols::of(image).iter().find(|symbol| symbol.name == "main").unwrap().start
}

#[test]
fn the_fingerprint_depends_on_the_code_and_the_richness_on_the_symbol_tables() {
    // Without separate code, the file's header lies in the code segment.
    for flags in ["", "-Wl,-z,noseparate-code", "-fuse-ld=lld"] {
        let folder = build(&format!(
            "CC=\"$CC {flags} -Wl,--build-id=0xabcd\"; $CC -DFACTOR=3 -o dwarf; $CC -DFACTOR=5 -o other
            strip -g -o symtab dwarf; strip -o dynsym dwarf; objcopy --add-section .gnu_debugdata=main.c dynsym mini"
        ));
        let identity = |name| Identity::of(&image(&folder, name)).unwrap();
        let other = identity("other");
        for (symbol_detail, name) in (0..).zip(["dynsym", "mini", "symtab", "dwarf"]) {
            let names_fingerprint = identity(name).names_fingerprint;
            assert_eq!(names_fingerprint.is_some(), symbol_detail >= 2);
            assert_eq!(
                identity(name),
                Identity { symbol_detail, names_fingerprint, ..identity("dwarf") },
                "{flags} {name}"
            );
            assert_eq!(identity(name).build_id, other.build_id);
            assert_ne!(identity(name).fingerprint, other.fingerprint);
        }
    }
}

#[test]
fn detached_names_map_no_file_and_give_the_same_frames() {
    let folder = build("$CC -DFACTOR=3 -o plain; objcopy --compress-debug-sections=zlib plain packed");
    let files = &mut LocalFiles::default();
    let address = [main_of(&image(&folder, "plain"))];
    let mut open = |name| {
        let mut names = Names::open(image(&folder, name), Path::new(name), files, NameOptions::default()).unwrap();
        (names.lookup(&address, files), names.detach())
    };
    assert!(open("plain").1.is_none());
    let (before, detached) = open("packed");
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(folder.path().to_str().unwrap()));
    assert_eq!(before[0][0].line, 1);
    assert_eq!(detached.unwrap().lookup(&address, files), before);
}

#[test]
fn the_size_of_dwarf_is_known_before_it_is_inflated() {
    let folder = build(
        "$CC -DFACTOR=3 -o plain; objcopy --compress-debug-sections=zlib plain packed
        size -A plain | awk '/^.debug_/ && !/_loc/ { sum += $2 } END { printf sum }' > size",
    );
    let bytes: u64 = std::fs::read_to_string(folder.path().join("size")).unwrap().parse().unwrap();
    let (packed, files) = (image(&folder, "packed"), &mut LocalFiles::default());
    let mut names = Names::open(packed.clone(), Path::new("packed"), files, NameOptions::default()).unwrap();
    assert!(names.may_load_more_than(bytes - 1) && !names.may_load_more_than(bytes));
    names.lookup(&[main_of(&packed)], files);
    assert!(!names.may_load_more_than(0));
}

#[test]
fn without_dwarf_there_are_names_but_no_lines() {
    let folder = build("$CC -DFACTOR=3 -gz -o app");
    let (image, files) = (image(&folder, "app"), &mut LocalFiles::default());
    let off = NameOptions { dwarf: false, ..NameOptions::default() };
    let over_budget = NameOptions { inflate_limit_bytes: 10, ..NameOptions::default() };
    for (options, error) in [(off, None), (over_budget, Some(Error::TooLarge))] {
        let mut names = Names::open(image.clone(), Path::new("app"), files, options).unwrap();
        assert_eq!(names.lookup(&[main_of(&image)], files), [[crate::profile::Line::named("main")]]);
        assert_eq!(names.info().dwarf_error, error);
    }
}
