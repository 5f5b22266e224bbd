//! Which compilation unit describes an address.

use foldhash::HashSet;
use gimli::UnitType;

use super::Reader;
use super::origins::UnitParser;
use super::sections::Sections;

pub const MAX_UNITS: usize = 1 << 20;
/// 24 bytes each. With `-ffunction-sections` there is one for each function.
const MAX_RANGES: usize = 2 << 20;

#[derive(Clone, Copy)]
struct UnitRange {
    start: u64,
    end: u64,
    unit_offset: usize,
}

pub struct UnitIndex {
    /// Sorted and disjoint.
    ranges: Vec<UnitRange>,
    /// The units that `.debug_aranges` lists; `None` once the others have been read too.
    listed: Option<HashSet<usize>>,
}

impl UnitIndex {
    /// Reads `.debug_aranges` alone, which touches no unit.
    pub fn from_aranges(dwarf: &gimli::Dwarf<Reader>, code_start: u64) -> Self {
        let mut index = Self { ranges: Vec::new(), listed: None };
        let mut listed = HashSet::default();
        for header in dwarf.debug_aranges.headers().map_while(Result::ok).take(MAX_UNITS) {
            let ranges = header.entries().take(MAX_RANGES).filter_map(Result::ok).map(|entry| entry.range());
            index.add(header.debug_info_offset().0, ranges, code_start);
            listed.insert(header.debug_info_offset().0);
        }
        index.listed = Some(listed);
        index.sort();
        index
    }

    /// Adds the units that `.debug_aranges` leaves out, as it does all that Clang compiled.
    pub fn complete(&mut self, dwarf: &gimli::Dwarf<Reader>, sections: &Sections, code_start: u64) {
        let Some(listed) = self.listed.take() else { return };
        let mut parser = UnitParser::default();
        // Units can share one long list of ranges, so what is read counts, not what is kept.
        let mut reads = 0..4 * MAX_RANGES;
        for header in sections.unit_headers(dwarf) {
            let has_code = matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_));
            if has_code
                && !listed.contains(&header.offset().0)
                && let Some(unit) = parser.parse(dwarf, header)
                && let Ok(ranges) = dwarf.unit_ranges(&unit)
            {
                let ranges = ranges.zip(&mut reads).map_while(|(range, _)| range.ok());
                self.add(header.offset().0, ranges, code_start);
            }
        }
        self.sort();
    }

    fn add(&mut self, unit_offset: usize, ranges: impl Iterator<Item = gimli::Range>, code_start: u64) {
        let live = ranges.filter(|range| code_start <= range.begin && range.begin < range.end);
        let room = MAX_RANGES - self.ranges.len();
        self.ranges.extend(live.take(room).map(|range| UnitRange { start: range.begin, end: range.end, unit_offset }));
    }

    /// Where several units claim an inline function of which the linker kept one copy, that copy is the first unit's.
    fn sort(&mut self) {
        self.ranges.sort_by_key(|range| (range.start, range.unit_offset));
        let mut covered_until = 0;
        self.ranges.retain_mut(|range| {
            range.start = range.start.max(covered_until);
            covered_until = covered_until.max(range.end);
            range.start < range.end
        });
        self.ranges.shrink_to_fit();
    }

    /// The unit's offset in `.debug_info`.
    pub fn unit_of(&self, address: u64) -> Option<usize> {
        let range = self.ranges.get(self.ranges.partition_point(|range| range.end <= address))?;
        (range.start <= address).then_some(range.unit_offset)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(self.ranges.as_slice()) + self.listed.as_ref().map_or(0, |it| it.capacity() * size_of::<usize>())
    }
}
