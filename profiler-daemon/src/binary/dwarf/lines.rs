//! The source file and line of each address of a unit.

use std::ops::Range;

use foldhash::HashMap;

use super::sections::Unit;
use crate::binary::bytes::MAX_NAME_BYTES;
use crate::binary::texts::Texts;
use crate::profile::Text;

/// A file and a line.
#[derive(Clone, Copy)]
pub struct SourceLocation {
    /// An index into the unit's table of files.
    pub file: u64,
    /// 0 for code that the compiler ties to no line.
    pub line: u32,
    pub discriminator: u32,
}

/// The indexes of those `sorted` addresses that lie in `range`.
pub fn within(sorted: &[u64], range: Range<u64>) -> Range<usize> {
    let first = sorted.partition_point(|&address| address < range.start);
    first..first + sorted.iter().skip(first).take_while(|&&address| address < range.end).count()
}

/// Runs the unit's line program once for all of `addresses`, which are sorted.
pub fn locations(unit: Unit, addresses: &[u64], code_start: u64) -> Vec<Option<SourceLocation>> {
    let mut locations = vec![None; addresses.len()];
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return locations };
    let mut missing = addresses.len();
    // Inside a sequence, this holds the index of the first address not yet passed and the previous row's location.
    let mut sequence: Option<(usize, SourceLocation)> = None;
    while missing > 0
        && let Ok(Some((_, row))) = rows.next_row()
    {
        let next = match sequence {
            None if row.address() < code_start => addresses.len(),
            None => addresses.partition_point(|&address| address < row.address()),
            Some((mut next, location)) => {
                while addresses.get(next).is_some_and(|&address| address < row.address()) {
                    if let Some(slot @ None) = locations.get_mut(next) {
                        *slot = Some(location);
                        missing -= 1;
                    }
                    next += 1;
                }
                next
            }
        };
        let line = row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
        let location = SourceLocation { file: row.file_index(), line, discriminator: row.discriminator() as u32 };
        sequence = (!row.end_sequence()).then_some((next, location));
    }
    locations
}

/// A unit's files, as paths.
pub struct FileNames<'u, 'a> {
    unit: Unit<'u, 'a>,
    known: HashMap<u64, Option<Text>>,
}

impl<'u, 'a> FileNames<'u, 'a> {
    pub fn new(unit: Unit<'u, 'a>) -> Self {
        Self { unit, known: HashMap::default() }
    }

    pub fn get(&mut self, index: u64, texts: &mut Texts) -> Option<Text> {
        self.known.entry(index).or_insert_with(|| Some(texts.file(&path(self.unit, index)?))).clone()
    }
}

fn path(unit: Unit, index: u64) -> Option<Vec<u8>> {
    let header = unit.line_program.as_ref()?.header();
    // Before DWARF 5, files count from 1.
    let file = header.file(index).filter(|_| index > 0 || header.version() >= 5)?;
    let folder = file.directory(header).and_then(|folder| unit.attr_string(folder).ok());
    // Folder 0 is the one that the compiler ran in, and the others may be relative to it.
    let base = unit.comp_dir.filter(|_| file.directory_index() != 0);
    let mut path = Vec::new();
    for part in [base, folder, Some(unit.attr_string(file.path_name()).ok()?)].iter().flatten() {
        if part.starts_with(b"/") {
            path.clear();
        } else if !path.is_empty() && !path.ends_with(b"/") {
            path.push(b'/');
        }
        path.extend_from_slice(Some(part.slice()).filter(|part| part.len() <= MAX_NAME_BYTES)?);
    }
    Some(path)
}
