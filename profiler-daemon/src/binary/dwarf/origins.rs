//! Finds a function's name and first line. The entry with the function's addresses rarely has them, and refers to
//! another entry instead, which may be in another unit (after link-time optimization) or in another file (after dwz).

use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::{Abbreviations, AttributeValue, DebugInfoOffset, UnitHeader, UnitOffset};
use lru::LruCache;

use super::sections::{Reader, Sections, Unit};

/// An inlined call refers to a definition, and that to a declaration. A much longer chain must be a loop.
const MAX_REFERENCES: usize = 8;
const CACHED_UNITS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

type OwnedUnit<'a> = gimli::Unit<Reader<'a>>;

/// What the source says of a function.
#[derive(Clone, Copy, Default)]
pub struct Declaration<'a> {
    /// The linkage (mangled) name, or else the plain one.
    pub name: Option<&'a [u8]>,
    pub line: Option<u32>,
}

/// The offsets of the units in the main file and in the dwz file, listed when a reference first leaves its unit.
#[derive(Default)]
pub struct UnitStarts {
    main: Option<Vec<usize>>,
    supplement: Option<Vec<usize>>,
}

impl UnitStarts {
    pub fn heap_bytes(&self) -> usize {
        self.main.iter().chain(&self.supplement).map(|starts| size_of_val(starts.as_slice())).sum()
    }
}

/// Parses one file's units. It caches the last abbreviation table, because after dwz adjacent units share a large one.
#[derive(Default)]
pub struct UnitParser {
    last: Option<(usize, Arc<Abbreviations>)>,
}

impl UnitParser {
    pub fn parse<'a>(
        &mut self,
        dwarf: &gimli::Dwarf<Reader<'a>>,
        header: UnitHeader<Reader<'a>>,
    ) -> Option<OwnedUnit<'a>> {
        let offset = header.debug_abbrev_offset().0;
        let abbreviations = match self.last.take() {
            Some((last_offset, abbreviations)) if last_offset == offset => abbreviations,
            _ => dwarf.abbreviations(&header).ok()?,
        };
        self.last = Some((offset, abbreviations.clone()));
        gimli::Unit::new_with_abbreviations(dwarf, header, abbreviations).ok()
    }
}

/// Follows references between entries, during one look-up.
pub struct Origins<'b, 'a> {
    dwarf: &'b gimli::Dwarf<Reader<'a>>,
    sections: &'b Sections,
    starts: &'b mut UnitStarts,
    main_parser: UnitParser,
    supplement_parser: UnitParser,
    /// The key says whether the unit is in the dwz file, and gives its offset.
    units: LruCache<(bool, usize), Option<Rc<OwnedUnit<'a>>>>,
    /// Those of entries that were reached from another unit, with the same kind of key.
    declarations: HashMap<(bool, usize), Option<Declaration<'a>>>,
}

impl<'b, 'a> Origins<'b, 'a> {
    pub fn new(dwarf: &'b gimli::Dwarf<Reader<'a>>, sections: &'b Sections, starts: &'b mut UnitStarts) -> Self {
        let (main_parser, supplement_parser) = Default::default();
        Self {
            dwarf,
            sections,
            starts,
            main_parser,
            supplement_parser,
            units: LruCache::new(CACHED_UNITS),
            declarations: HashMap::default(),
        }
    }

    /// Parses a unit of the main file.
    pub fn parse(&mut self, header: UnitHeader<Reader<'a>>) -> Option<OwnedUnit<'a>> {
        self.main_parser.parse(self.dwarf, header)
    }

    pub fn declaration(&mut self, unit: Unit<'_, 'a>, entry: UnitOffset) -> Declaration<'a> {
        self.follow(unit, false, entry, MAX_REFERENCES).unwrap_or_default()
    }

    fn follow(
        &mut self,
        unit: Unit<'_, 'a>,
        in_supplement: bool,
        entry: UnitOffset,
        steps: usize,
    ) -> Option<Declaration<'a>> {
        let steps = steps.checked_sub(1)?;
        let mut entries = unit.entries_raw(Some(entry)).ok()?;
        let text = |value| Some(unit.attr_string(value).ok()?.slice());
        let (mut linkage_name, mut plain_name, mut line, mut reference) = (None, None, None, None);
        for &specification in entries.read_abbreviation().ok()??.attributes() {
            let attribute = entries.read_attribute(specification).ok()?;
            match attribute.name() {
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => linkage_name = text(attribute.value()),
                gimli::DW_AT_name => plain_name = Some(attribute.value()),
                gimli::DW_AT_decl_line => line = attribute.udata_value().and_then(|it| it.try_into().ok()),
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => reference = Some(attribute.value()),
                _ => {}
            }
        }
        let referred = match reference.filter(|_| linkage_name.is_none() || line.is_none()) {
            Some(AttributeValue::UnitRef(entry)) => self.follow(unit, in_supplement, entry, steps),
            Some(AttributeValue::DebugInfoRef(offset)) => match offset.to_unit_offset(&unit.header) {
                Some(entry) => self.follow(unit, in_supplement, entry, steps),
                None => self.follow_into_unit(in_supplement, offset, steps),
            },
            Some(AttributeValue::DebugInfoRefSup(offset)) => self.follow_into_unit(true, offset, steps),
            _ => None,
        };
        let referred = referred.unwrap_or_default();
        let name = linkage_name.or(referred.name).or_else(|| text(plain_name?));
        Some(Declaration { name, line: line.or(referred.line) })
    }

    fn follow_into_unit(
        &mut self,
        in_supplement: bool,
        offset: DebugInfoOffset,
        steps: usize,
    ) -> Option<Declaration<'a>> {
        if let Some(&known) = self.declarations.get(&(in_supplement, offset.0)) {
            return known;
        }
        let (dwarf, starts, parser) = match in_supplement {
            true => (self.dwarf.sup()?, &mut self.starts.supplement, &mut self.supplement_parser),
            false => (self.dwarf, &mut self.starts.main, &mut self.main_parser),
        };
        let starts = starts.get_or_insert_with(|| self.sections.unit_headers(dwarf).map(|it| it.offset().0).collect());
        let start = *starts.get(starts.partition_point(|&start| start <= offset.0).checked_sub(1)?)?;
        let parse = || parser.parse(dwarf, dwarf.unit_header(DebugInfoOffset(start)).ok()?).map(Rc::new);
        let unit = self.units.get_or_insert((in_supplement, start), parse).clone()?;
        let found = self.follow(unit.unit_ref(dwarf), in_supplement, offset.to_unit_offset(&unit.header)?, steps);
        self.declarations.insert((in_supplement, offset.0), found);
        found
    }
}
