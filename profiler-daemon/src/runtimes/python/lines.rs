//! From an instruction to its line, by the line tables of each version.

/// The line of a frame's `instruction`, as the walker sent it. `None` for one that has no line or lies beyond `table`.
pub fn line_of(minor: u8, table: &[u8], is_whole: bool, first_line: u32, instruction: u32) -> Option<u32> {
    // Negative until the frame has run something.
    let Ok(instruction) = u64::try_from(instruction as i32) else { return Some(first_line) };
    let delta = match minor {
        ..=9 => in_lnotab(table, is_whole, instruction),
        10 => in_linetable(table, instruction * 2),
        _ => in_locations(table, instruction / 2),
    };
    u32::try_from(i64::from(first_line) + delta?).ok()
}

/// 3.9: pairs of the distance in bytes to the next change of line, and the change.
fn in_lnotab(table: &[u8], is_whole: bool, offset: u64) -> Option<i64> {
    let (mut start, mut line) = (0, 0);
    for [bytes, change] in table.as_chunks().0 {
        start += u64::from(*bytes);
        if start > offset {
            return Some(line);
        }
        line += i64::from(*change as i8);
    }
    is_whole.then_some(line)
}

/// 3.10: pairs of the length in bytes of a run of code, and its change of line.
fn in_linetable(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, 0);
    for [bytes, change] in table.as_chunks().0 {
        let change = Some(*change as i8).filter(|change| *change != NO_LINE);
        end += u64::from(*bytes);
        line += i64::from(change.unwrap_or(0));
        if offset < end {
            return change.map(|_| line);
        }
    }
    None
}

/// From 3.11 on: entries whose first byte alone has its top bit set, and holds a form and a number of code units.
fn in_locations(table: &[u8], unit: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (first, rest) = entry.split_first()?;
        let change = match first >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_number(rest)?),
            form @ 10..=12 => Some(i64::from(form) - 10),
            _ => Some(0),
        };
        end += u64::from(first & 7) + 1;
        line += change.unwrap_or(0);
        if unit < end {
            return change.map(|_| line);
        }
    }
    None
}

/// Six bits a byte, lowest first, with the sign in the lowest bit.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let number = bytes.get(..=last)?.iter().rev().fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 1 { -(number >> 1) } else { number >> 1 })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// One interpreter for each form of table, and the newest. `cargo xtask tools` installs them.
    #[test]
    fn every_instruction_has_the_line_that_the_interpreter_gives_it() {
        let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
        for version in ["3.9", "3.10", "3.14"] {
            let mut python = Command::new(format!("{repository}/target/tools/python-{version}/bin/python"));
            let output = python.arg(format!("{repository}/tests/programs/runtimes/line_tables.py")).output();
            let listing = String::from_utf8(output.expect("run `cargo xtask tools`").stdout).unwrap();
            assert!(listing.lines().count() > 200, "{version}: {listing}");
            for code in listing.lines() {
                let (minor, table, first, lines): (u8, Vec<u8>, u32, Vec<Option<u32>>) =
                    serde_json::from_str(code).unwrap();
                let unit = if minor == 10 { 1 } else { 2 };
                let found = (0..lines.len() as u32).map(|index| line_of(minor, &table, true, first, index * unit));
                assert_eq!(found.collect::<Vec<_>>(), lines, "{version}, line {first}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_table_that_was_cut_gives_the_same_line_or_none(
            table in vec(any::<u8>(), 0..64), cut in 0..64usize, minor in 9..12u8, instruction in 0..400u32,
        ) {
            let part = line_of(minor, &table[..cut.min(table.len())], false, 1000, instruction);
            prop_assert!(part.is_none() || part == line_of(minor, &table, true, 1000, instruction));
        }
    }
}
