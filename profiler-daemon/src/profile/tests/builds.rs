//! Comparisons across builds.

use super::*;

type Rows<'a> = &'a [(&'a str, i64)];

/// The lines of the folded comparison, and the comments. It must be the same from folded stacks, which name no builds.
fn compare(base: Rows, new: Rows) -> (Vec<String>, String) {
    let sides = [("aa", base), ("bb", new)].map(|(build, rows)| program_profile(build, rows.iter().copied()));
    let from_folded = sides.each_ref().map(|side| read_folded(&shown(side, Format::Folded)).unwrap());
    let [whole, from_folded] = [sides, from_folded].map(|[mut base, mut new]| {
        let comments = crate::profile::builds::align(&mut base, &mut new).join(" ");
        let text = written(|out| write_diff(&base, &new, Format::Folded, &Style::default(), out));
        (text.lines().map(String::from).collect::<Vec<_>>(), comments)
    });
    assert_eq!(whole.0, from_folded.0);
    whole
}

#[test]
fn suffixes_and_numbers_of_the_compiler_do_not_count() {
    let base =
        [("parse.llvm.1", 50), ("sum.isra.0", 20), ("main.run.func1", 30), ("main.run.func2", 40), ("main.f.func1", 9)];
    let new = [
        ("parse.llvm.2", 51),
        ("sum", 15),
        ("sum.cold", 6),
        ("main.run.func2", 30),
        ("main.run.func3", 41),
        ("main.f.func1", 9),
    ];
    let (lines, comment) = compare(&base, &new);
    assert_eq!(lines, ["main.f.func1 9 9", "main.run.func* 70 71", "parse.llvm.2 50 51", "sum 20 21"]);
    assert!(comment.contains("compared as one: main.run.func* and 2 more"), "{comment}");

    // A rare lambda is often missed on one side.
    let (lines, comment) = compare(&[("main.run.func1", 30)], &[("main.run.func1", 60), ("main.run.func2", 1)]);
    assert_eq!((lines, comment), (vec!["main.run.func1 30 60".into(), "main.run.func2 0 1".into()], String::new()));
}

#[test]
fn a_release_folder_is_followed_but_not_another_file_of_the_same_name() {
    let base = [
        ("run (/srv/41/app.py);get (/srv/41/cart/views.py)", 50),
        ("run (/srv/41/app.py);get (/srv/41/user/views.py)", 20),
    ];
    let new = [
        ("run (/srv/green/app.py);get (/srv/green/cart/views.py)", 90),
        ("run (/srv/green/app.py);get (/srv/green/pay/views.py)", 20),
        // The range reaches a little into the old release.
        ("run (/srv/41/app.py);get (/srv/41/cart/views.py)", 2),
    ];
    let (lines, comment) = compare(&base, &new);
    let expected = [("cart", "50 92"), ("pay", "0 20"), ("user", "20 0")];
    assert_eq!(
        lines,
        expected.map(|(it, counts)| format!("run (/srv/green/app.py);get (/srv/green/{it}/views.py) {counts}"))
    );
    assert_eq!(comment, "The files in /srv/41/ are compared with those in /srv/green/, and shown there.");
}

#[test]
fn a_new_version_of_a_package_is_followed_but_not_another_package() {
    let lines = |old, new| {
        let [old, new] = [old, new].map(|folder| format!("encode (/v/{folder}/encoder.py)"));
        compare(&[(&old, 50)], &[(&new, 60)]).0.len()
    };
    assert_eq!(lines("lib/python3.11/json", "lib/python3.12/json"), 1);
    assert_eq!(lines("lib/python3.11/json", "site-packages/simplejson"), 2);
}

#[test]
fn the_unnamed_code_of_a_rebuilt_binary_is_one_function_and_said_to_be() {
    let base = [("0x10;0x20;0x30", 50), ("0x10;0x40;0x90@/lib/libc.so.6", 20)];
    let (lines, comment) = compare(&base, &[("0x10;0x38", 52), ("0x10;0x20;0x58;0x90@/lib/libc.so.6", 21)]);
    assert_eq!(lines, ["shop+[unmatched] 50 52", "shop+[unmatched];libc.so.6+0x90 20 21"]);
    assert!(comment.starts_with("shop was rebuilt, so its functions without symbols cannot be matched"), "{comment}");
}

#[test]
fn one_build_is_left_alone_and_a_stripped_one_matches_no_names() {
    let align = |mut base: Profile, mut new: Profile| {
        crate::profile::builds::align(&mut base, &mut new);
        written(|out| write_diff(&base, &new, Format::Folded, &Style::default(), out))
    };
    let base = program_profile("aa", [("0x10", 50), ("main.run.func1", 20)]);
    let same = align(base.clone(), program_profile("aa", [("0x20", 50), ("main.run.func2", 20)]));
    assert_eq!(same, "main.run.func1 20 0\nmain.run.func2 0 20\nshop+0x10 50 0\nshop+0x20 0 50\n");
    let with_symbols = align(base, program_profile("bb", [("parse", 55), ("main.run.func1", 20)]));
    assert_eq!(with_symbols, "main.run.func1 20 20\nshop+[unmatched] 50 55\n");
}
