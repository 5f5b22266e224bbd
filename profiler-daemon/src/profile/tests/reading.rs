use super::*;
use crate::profile::symbols_file::SymbolsFile;

fn refolded(text: &str) -> String {
    shown(&read_folded(text).unwrap(), Format::Folded)
}

fn read_symbols(text: &str) -> anyhow::Result<SymbolsFile> {
    SymbolsFile::read(&text::lines(text.as_bytes())?)
}

#[test]
fn untidy_folded_files_read_as_the_clean_one() {
    let clean = "app;a b;worker 2 3\napp;c 10\n";
    for text in [
        "\u{feff}app;a b;worker 2 3\r\n\r\napp;c 10",
        "# made by a script in 2024\n  app;a b;worker 2\t3  \napp;c \t 10\t\n",
        "app;c 4\napp;a b;worker 2 3.0\napp;c; 6e0\napp;never 0\n",
    ] {
        assert_eq!(refolded(text), clean, "{text:?}");
    }
}

#[test]
fn fractions_are_rounded_so_that_the_total_stays() {
    let profile = read_folded("a 2\nb 1.5\nc 1.5\nd 0.5\ne 0.5").unwrap();
    assert_eq!(profile.total(0), 6);
    assert!(profile.comments[0].contains("line 2"));
}

#[test]
fn a_bad_folded_line_is_named() {
    for (text, cause) in [
        ("a 1\n\nb\n", "line 3: expected a stack and a count"),
        ("a 1\nb 1,5", "line 2"),
        ("a 1\nb NaN", "line 2"),
        ("a 1\nb 99999999999999999999", "line 2"),
        ("a 1\n7", "line 2"),
        ("a 0.25\nb 0.5", "line 1: every count is below 1"),
        ("a 1 2\nb 3 4", "line 1: every line ends in two counts"),
    ] {
        let message = read_folded(text).unwrap_err().to_string();
        assert!(message.starts_with(cause), "{text:?}: {message}");
    }
}

#[test]
fn symbols_go_to_the_binary_with_their_build_id_alone() {
    let mappings = vec![mapping("/app", "aa", 0), mapping("/lib", "bb", 0), mapping("/rebuilt", "cc", 0)];
    let mut profile = one_stack(mappings, vec![raw(0, 0x10), raw(1, 0x10), raw(2, 0x10), raw(0, 0x20)]);
    let text = "# mapping AA /moved/my app\r\n0x10\tmy%20src/a%25.c  7 inner(int, int) \r\n0X10 <?> <?> outer\r\n\
                0x20 <?> <?> <?>\n\n# mapping dd /rebuilt\n0x10 <?> <?> wrong";
    read_symbols(text).unwrap().name(&mut profile);
    assert_eq!(
        written(|out| folded::write(&profile, Detail { line: true, ..Detail::default() }, out)),
        "app;outer;inner(int, int) (my src/a%.c:7)_[i];lib+0x10;rebuilt+0x10;app+0x20 2\n"
    );
}

#[test]
fn a_plain_address_that_two_binaries_share_is_the_main_ones() {
    let mappings = vec![mapping("/app", "aa", 0), mapping("/lib", "bb", 0)];
    let mut profile = one_stack(mappings, vec![raw(1, 0x10), raw(0, 0x10), raw(1, 0x20)]);
    read_symbols("0x10 <?> <?> shared\n0x20 <?> <?> only").unwrap().name(&mut profile);
    assert_eq!(shown(&profile, Format::Folded), "app;lib+0x10;shared;only 2\n");
}

#[test]
fn a_bad_symbols_line_is_named() {
    for text in ["\n16 a.c 1 f", "\n0xZ a.c 1 f", "\n0x10 my file.c 1 f", "\n0x10 f", "\n# mapping aa"] {
        let message = format!("{:#}", read_symbols(text).err().unwrap());
        assert!(message.starts_with("line 2: "), "{text:?}: {message}");
    }
}
