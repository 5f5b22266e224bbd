//! The DWARF sections that naming reads.

use std::cell::Cell;
use std::convert::Infallible;

use gimli::{EndianSlice, LittleEndian, SectionId};

use crate::binary::bytes::Bytes;
use crate::binary::{Error, Image};

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub type Unit<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

pub const MAX_UNITS: usize = 1 << 20;

/// Location lists and macros, which are often half of the DWARF, are never loaded. The largest comes first, so that
/// a file over the limit is refused before anything is inflated.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugInfo,
    SectionId::DebugStr,
    SectionId::DebugLine,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStrOffsets,
];

/// A package's index, and the sections that gimli checks it against.
const PACKAGED: [SectionId; 5] = [
    SectionId::DebugCuIndex,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
];

/// After this much of a mapped file has been read, its pages are dropped from the resident set.
const RESIDENT_BYTES: usize = 8 << 20;
/// The kernel maps this much around each page that is touched.
const FAULT_AROUND_BYTES: usize = 64 << 10;

pub struct Sections {
    loaded: Vec<(SectionId, Bytes)>,
    read_bytes: Cell<usize>,
}

impl Sections {
    /// Loads the sections of a binary or a debug file, and subtracts their inflated size from `inflate_limit_bytes`.
    pub fn load(image: &Image, inflate_limit_bytes: &mut u64) -> Result<Self, Error> {
        Self::load_named(image, inflate_limit_bytes, NEEDED.iter().map(|&id| (id, id.name())))
    }

    /// The size of what [`Self::load`] would load.
    pub fn bytes_in(image: &Image) -> u64 {
        let headers = NEEDED.iter().filter_map(|id| image.section_header(id.name()));
        headers.flat_map(|header| image.content_bytes(header)).fold(0, u64::saturating_add)
    }

    /// Loads the sections of a `.dwo` or `.dwp` file.
    pub fn load_split(image: &Image, mut inflate_limit_bytes: u64) -> Result<Self, Error> {
        let names = NEEDED.iter().chain(&PACKAGED).filter_map(|&id| Some((id, id.dwo_name()?)));
        Self::load_named(image, &mut inflate_limit_bytes, names)
    }

    fn load_named(
        image: &Image,
        limit_bytes: &mut u64,
        names: impl Iterator<Item = (SectionId, &'static str)>,
    ) -> Result<Self, Error> {
        let mut loaded = Vec::new();
        for (id, header) in names.filter_map(|(id, name)| Some((id, image.section_header(name)?))) {
            let bytes = image.content(header, *limit_bytes)?;
            *limit_bytes = limit_bytes.saturating_sub(bytes.heap_bytes() as u64);
            loaded.push((id, bytes));
        }
        Ok(Self { loaded, read_bytes: Cell::new(0) })
    }

    /// A section that is missing reads as empty.
    pub fn get(&self, id: SectionId) -> Reader<'_> {
        let bytes = self.loaded.iter().find(|(loaded, _)| *loaded == id).map(|(_, bytes)| &**bytes);
        Reader::new(bytes.unwrap_or_default(), LittleEndian)
    }

    pub fn reader<'a>(&'a self, supplement: Option<&'a Self>) -> gimli::Dwarf<Reader<'a>> {
        let Ok(mut dwarf) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(self.get(id)));
        if let Some(supplement) = supplement {
            dwarf.set_sup(supplement.reader(None));
        }
        dwarf
    }

    /// Counts the bytes read and periodically drops the mapped pages, so that a huge file does not stay resident.
    pub fn count_read(&self, bytes: usize) {
        self.read_bytes.set(self.read_bytes.get().saturating_add(bytes));
        if self.read_bytes.get() > RESIDENT_BYTES {
            self.read_bytes.set(0);
            self.iter().find(|bytes| bytes.mapped_bytes() > 0).into_iter().for_each(Bytes::release_pages);
        }
    }

    /// The headers of all of `dwarf`'s units, as far as they can be read.
    pub fn unit_headers<'a>(
        &self,
        dwarf: &gimli::Dwarf<Reader<'a>>,
    ) -> impl Iterator<Item = gimli::UnitHeader<Reader<'a>>> {
        let headers = dwarf.units().map_while(Result::ok).take(MAX_UNITS);
        headers.inspect(|header| self.count_read(header.unit_length().min(FAULT_AROUND_BYTES)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bytes> {
        self.loaded.iter().map(|(_, bytes)| bytes)
    }

    pub fn detach(&mut self) {
        self.loaded.iter_mut().for_each(|(_, bytes)| bytes.detach());
    }
}
