//! Inlined calls, files and lines from DWARF.
//!
//! A look-up groups its addresses by compilation unit, reads each of those units once from start to end, and caches
//! nothing from it. So memory use grows neither with the size of the DWARF nor with how much of it has been read.
//! docs/symbols.md compares this with the `addr2line` crate, which caches every unit that it has read.

mod index;
mod lines;
mod origins;
mod scopes;
mod sections;
mod split;

use std::path::Path;

use gimli::DebugInfoOffset;

use super::bytes::Bytes;
use super::texts::Texts;
use super::{Error, Files, Image};
use crate::profile::Line;
use index::UnitIndex;
use lines::{FileNames, SourceLocation};
use origins::{Declaration, Origins, UnitStarts};
use sections::{Reader, Sections, Unit};
use split::SplitFiles;

/// The DWARF of one binary.
pub struct Dwarf {
    sections: Sections,
    /// The sections of the supplementary (dwz) file.
    supplement: Option<Sections>,
    index: UnitIndex,
    unit_starts: UnitStarts,
    split: SplitFiles,
    /// Linkers point the DWARF of code that they discarded at address zero, or near it.
    code_start: u64,
}

/// The source frames at one address.
pub struct Frames {
    /// Innermost first.
    pub inlined: Vec<Line>,
    /// The function that they were inlined into. Its names are empty if DWARF lacks them.
    pub outer: Line,
}

/// The state that one look-up needs to read compilation units.
struct UnitReader<'b, 'a> {
    dwarf: &'b gimli::Dwarf<Reader<'a>>,
    sections: &'b Sections,
    origins: Origins<'b, 'a>,
    split: &'b mut SplitFiles,
    files: &'b mut dyn Files,
    texts: &'b mut Texts,
    code_start: u64,
}

impl Dwarf {
    /// `binary_path` is the binary's path in the profiled process's root. `.dwp` and `.dwo` files may be next to it.
    pub fn load(
        image: &Image,
        supplement: Option<&Image>,
        binary_path: &Path,
        mut inflate_limit_bytes: u64,
    ) -> Result<Self, Error> {
        let sections = Sections::load(image, &mut inflate_limit_bytes)?;
        let code = image.headers.sections.iter().filter(|section| section.executable);
        let code_start = code.map(|section| section.address).min().unwrap_or(0).max(1);
        Ok(Self {
            sections,
            supplement: supplement.and_then(|image| Sections::load(image, &mut inflate_limit_bytes).ok()),
            index: UnitIndex::default(),
            unit_starts: UnitStarts::default(),
            split: SplitFiles::new(binary_path, inflate_limit_bytes),
            code_start,
        })
    }

    /// The size of the sections that [`Self::load`] would load from `image`.
    pub fn bytes_in(image: &Image) -> u64 {
        Sections::bytes_in(image)
    }

    /// The frames at each of `addresses`, which are sorted and distinct. A damaged unit does not affect the others.
    pub fn lookup(&mut self, addresses: &[u64], files: &mut dyn Files, texts: &mut Texts) -> Vec<Option<Frames>> {
        let dwarf = self.sections.reader(self.supplement.as_ref());
        let units = self.index.units_of(addresses, &dwarf, &self.sections, self.code_start);
        let with_unit = units.into_iter().zip(addresses).enumerate();
        let mut by_unit: Vec<_> = with_unit.filter_map(|(at, (unit, &address))| Some((unit?, address, at))).collect();
        by_unit.sort_unstable();

        let origins = Origins::new(&dwarf, &self.sections, &mut self.unit_starts);
        let mut reader = UnitReader {
            dwarf: &dwarf,
            sections: &self.sections,
            origins,
            split: &mut self.split,
            files,
            texts,
            code_start: self.code_start,
        };
        let mut found: Vec<_> = addresses.iter().map(|_| None).collect();
        for group in by_unit.chunk_by(|a, b| a.0 == b.0) {
            let Some(Ok(header)) = group.first().map(|first| dwarf.unit_header(DebugInfoOffset(first.0))) else {
                continue;
            };
            let in_unit: Vec<_> = group.iter().map(|&(_, address, _)| address).collect();
            let frames = reader.read_unit(header, &in_unit);
            for (&(_, _, at), frames) in group.iter().zip(frames.into_iter().flatten()) {
                if let Some(slot) = found.get_mut(at) {
                    *slot = frames;
                }
            }
            self.sections.count_read(header.unit_length());
        }
        self.split.close();
        found
    }

    /// The loaded sections.
    pub fn content(&self) -> impl Iterator<Item = &Bytes> {
        self.sections.iter().chain(self.supplement.iter().flat_map(Sections::iter))
    }

    pub fn index_bytes(&self) -> usize {
        self.index.heap_bytes() + self.unit_starts.heap_bytes()
    }

    pub fn detach(&mut self) {
        self.sections.detach();
        self.supplement.iter_mut().for_each(Sections::detach);
    }
}

impl<'a> UnitReader<'_, 'a> {
    fn read_unit(&mut self, header: gimli::UnitHeader<Reader<'a>>, addresses: &[u64]) -> Option<Vec<Option<Frames>>> {
        let unit = self.origins.parse(header)?;
        let unit = unit.unit_ref(self.dwarf);
        let split = unit.dwo_id.and_then(|_| {
            self.split.with_unit(unit, self.sections, self.files, |split_unit, sections| {
                let mut unit_starts = UnitStarts::default();
                let mut origins = Origins::new(split_unit.dwarf, sections, &mut unit_starts);
                frames(split_unit, unit, addresses, self.code_start, &mut origins, self.texts)
            })
        });
        split.unwrap_or_else(|| frames(unit, unit, addresses, self.code_start, &mut self.origins, self.texts))
    }
}

/// Functions are described in `unit` and lines in `line_unit`, which with split DWARF is the skeleton in the binary.
fn frames<'a>(
    unit: Unit<'_, 'a>,
    line_unit: Unit,
    addresses: &[u64],
    code_start: u64,
    origins: &mut Origins<'_, 'a>,
    texts: &mut Texts,
) -> Option<Vec<Option<Frames>>> {
    let scopes = scopes::innermost(unit, addresses, code_start).ok()?;
    let locations = lines::locations(line_unit, addresses, code_start);
    let mut file_names = FileNames::new(line_unit);
    let frames = scopes.iter().zip(locations).map(|(scope, mut location)| {
        // Without the `.dwo` file, it is unknown whether the line belongs to the function or to an inlined call.
        if scope.is_none() && (line_unit.dwo_id.is_some() || location.is_none()) {
            return None;
        }
        let mut locate = |function: Line, location: Option<SourceLocation>, texts: &mut Texts| {
            let Some(SourceLocation { file, line, discriminator }) = location else { return function };
            Line {
                file: file_names.get(file, texts).unwrap_or_else(|| texts.unknown()),
                line,
                discriminator,
                ..function
            }
        };
        let mut function_at = |entry, texts: &mut Texts| {
            let Declaration { name, line } = origins.declaration(unit, entry);
            Some(Line { start_line: line.unwrap_or(0), ..texts.function(name?)? })
        };
        let mut inlined = Vec::new();
        let mut scope = scope.as_deref();
        while let Some((call, caller)) = scope.and_then(|call| Some((call, call.caller.as_deref()?))) {
            match function_at(call.entry, texts) {
                Some(function) => inlined.push(locate(function, location, texts)),
                // Dropping only the unnamed frame would show a call that is not in the source, so its callees go too.
                None => inlined.clear(),
            }
            (scope, location) = (Some(caller), call.call_site);
        }
        let function = scope.and_then(|function| function_at(function.entry, texts)).unwrap_or_default();
        Some(Frames { inlined, outer: locate(function, location, texts) })
    });
    Some(frames.collect())
}
