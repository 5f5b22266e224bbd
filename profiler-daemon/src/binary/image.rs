//! An ELF file in memory, with its headers in one form for both word sizes.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use object::read::elf::{FileHeader, ProgramHeader as _, SectionHeader as _};
use object::{LittleEndian as LE, elf};

use super::Error;
use super::bytes::{Bytes, string_at, u32_at, word_at};

/// The most that [`Image::section`] inflates.
const MAX_SECTION_BYTES: u64 = 64 << 20;
/// Linked files have tens of sections and segments.
const MAX_HEADERS: usize = 1 << 16;

/// An ELF file, mapped or on the heap. Clones share it.
#[derive(Clone)]
pub struct Image {
    bytes: Bytes,
    pub(super) headers: Arc<Headers>,
}

/// The content of a section, decompressed.
#[derive(Clone, Default)]
pub struct Section {
    pub address: u64,
    pub bytes: Bytes,
}

/// A compressed section's method, inflated size and stream.
type Compressed<'a> = (elf::CompressionType, u64, &'a [u8]);

pub(super) struct Headers {
    pub machine: elf::Machine,
    pub word_bytes: usize,
    /// Where the file header and the program headers that follow it end.
    pub end_offset: u64,
    pub segments: Vec<ProgramHeader>,
    /// Empty when the table is missing or damaged: the loader does not need it, so such a program still runs.
    pub sections: Vec<SectionHeader>,
    section_names: Bytes,
    build_id: Option<Vec<u8>>,
}

pub(super) struct ProgramHeader {
    pub kind: elf::ProgramType,
    pub executable: bool,
    pub writable: bool,
    pub file_offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
    pub address: u64,
}

pub(super) struct SectionHeader {
    name_offset: u32,
    pub kind: elf::SectionType,
    pub executable: bool,
    compressed: bool,
    pub address: u64,
    file_offset: u64,
    pub size: u64,
    pub entry_size: u64,
    pub link: u32,
    pub info: u32,
}

impl Image {
    pub fn machine(&self) -> elf::Machine {
        self.headers.machine
    }

    pub fn is_64_bit(&self) -> bool {
        self.headers.word_bytes == 8
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section_header(name).is_some()
    }

    /// Maps `file`, which may be closed afterwards.
    pub fn map(file: &File) -> Result<Self, Error> {
        Self::parse(Bytes::map(file)?)
    }

    /// For an ELF file that exists only in memory, such as the vDSO.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::parse(bytes.into())
    }

    fn parse(bytes: Bytes) -> Result<Self, Error> {
        let headers = match *bytes {
            [0x7f, b'E', b'L', b'F', _, 2, ..] => Err(Error::Unsupported),
            [0x7f, b'E', b'L', b'F', 1, ..] => Headers::parse::<elf::FileHeader32<LE>>(&bytes),
            [0x7f, b'E', b'L', b'F', ..] => Headers::parse::<elf::FileHeader64<LE>>(&bytes),
            _ => Err(Error::NotElf),
        }?;
        Ok(Self { bytes, headers: Arc::new(headers) })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn shared_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The GNU build ID.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.headers.build_id.as_deref()
    }

    /// The section called `name`, unless it is missing, damaged, or would inflate to more than 64 MiB.
    pub fn section(&self, name: &str) -> Option<Section> {
        let header = self.section_header(name)?;
        Some(Section { address: header.address, bytes: self.content(header, MAX_SECTION_BYTES).ok()? })
    }

    /// Finds a section that has content. `.debug_x` also finds `.zdebug_x`, as Go wrote it until 1.19.
    pub(super) fn section_header(&self, name: &str) -> Option<&SectionHeader> {
        let old_style = name.strip_prefix(".debug_").map(str::as_bytes);
        self.headers.sections.iter().filter(|header| header.kind != elf::SHT_NOBITS && header.size > 0).find(|header| {
            let found = self.section_name(header);
            found == name.as_bytes() || (old_style.is_some() && found.strip_prefix(b".zdebug_") == old_style)
        })
    }

    pub(super) fn section_name(&self, header: &SectionHeader) -> &[u8] {
        string_at(&self.headers.section_names, header.name_offset as usize).unwrap_or_default()
    }

    /// A section's content. `limit_bytes` applies only if it is compressed.
    pub(super) fn content(&self, header: &SectionHeader, limit_bytes: u64) -> Result<Bytes, Error> {
        let stored = self.stored(header)?;
        let Some((method, size, stream)) = self.compression(header, &stored)? else { return Ok(stored) };
        if size > limit_bytes {
            return Err(Error::TooLarge);
        }
        let inflated = inflate(method, stream, size as usize)?;
        stored.release_pages();
        Ok(inflated.into())
    }

    /// The size of [`Self::content`], without inflating it.
    pub(super) fn content_bytes(&self, header: &SectionHeader) -> Result<u64, Error> {
        Ok(self.compression(header, &self.stored(header)?)?.map_or(header.size, |(_, size, _)| size))
    }

    fn stored(&self, header: &SectionHeader) -> Result<Bytes, Error> {
        let stored = self.bytes.slice(header.file_offset, header.size);
        stored.filter(|_| header.kind != elf::SHT_NOBITS).ok_or(Error::Malformed)
    }

    /// `None` if the section is not compressed.
    fn compression<'a>(&self, header: &SectionHeader, stored: &'a [u8]) -> Result<Option<Compressed<'a>>, Error> {
        let word = self.headers.word_bytes;
        let (method, size, stream) = if header.compressed {
            (u32_at(stored, 0).map(elf::CompressionType), word_at(stored, word, word), stored.get(3 * word..))
        } else if self.section_name(header).starts_with(b".zdebug_") {
            let size = word_at(stored, 4, 8).map(u64::swap_bytes);
            (Some(elf::ELFCOMPRESS_ZLIB), size, stored.get(12..))
        } else {
            return Ok(None);
        };
        let ((method, size), stream) = method.zip(size).zip(stream).ok_or(Error::Malformed)?;
        Ok(Some((method, size, stream)))
    }

    /// What the loader puts at `address`, to the end of that segment.
    pub fn loaded_at(&self, address: u64) -> Option<Bytes> {
        self.headers.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|&within| within < segment.file_size)?;
            self.segment_content(segment)?.skip(within)
        })
    }

    /// What the loader puts into memory from the file.
    pub fn loaded_segments(&self) -> impl Iterator<Item = Section> {
        let loaded = self.headers.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD);
        loaded.filter_map(|segment| Some(Section { address: segment.address, bytes: self.segment_content(segment)? }))
    }

    /// The addresses of its last writable segment, which has its variables, in whole words.
    pub fn variables(&self) -> std::ops::Range<u64> {
        let last = self.headers.segments.iter().rfind(|segment| segment.kind == elf::PT_LOAD && segment.writable);
        last.map_or(0..0, |segment| segment.address & !7..segment.address.saturating_add(segment.memory_size) & !7)
    }

    /// Whether the loader puts code at `address`.
    pub fn has_code_at(&self, address: u64) -> bool {
        let mut code =
            self.headers.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD && segment.executable);
        code.any(|segment| address.checked_sub(segment.address).is_some_and(|within| within < segment.file_size))
    }

    pub(super) fn segment_content(&self, segment: &ProgramHeader) -> Option<Bytes> {
        self.bytes.slice(segment.file_offset, segment.file_size)
    }

    /// The first segment of a kind, such as `PT_GNU_EH_FRAME`.
    pub fn segment(&self, kind: elf::ProgramType) -> Option<Section> {
        let segment = self.headers.segments.iter().find(|segment| segment.kind == kind)?;
        Some(Section { address: segment.address, bytes: self.segment_content(segment)? })
    }
}

fn inflate(method: elf::CompressionType, stream: &[u8], size: usize) -> Result<Vec<u8>, Error> {
    let mut inflated = Vec::new();
    inflated.try_reserve_exact(size).map_err(|_| Error::TooLarge)?;
    match method {
        elf::ELFCOMPRESS_ZLIB => flate2::bufread::ZlibDecoder::new(stream).take(size as u64).read_to_end(&mut inflated),
        elf::ELFCOMPRESS_ZSTD => {
            zstd::bulk::Decompressor::new().and_then(|mut zstd| zstd.decompress_to_buffer(stream, &mut inflated))
        }
        _ => return Err(Error::Unsupported),
    }
    .map_err(|_| Error::Malformed)?;
    if inflated.len() == size { Ok(inflated) } else { Err(Error::Malformed) }
}

impl Headers {
    fn parse<Elf: FileHeader<Endian = LE>>(bytes: &Bytes) -> Result<Self, Error> {
        let data: &[u8] = bytes;
        let file = Elf::parse(data)?;
        let segments = file.program_headers(LE, data)?;
        let sections = file.section_headers(LE, data).unwrap_or_default();
        if segments.len().max(sections.len()) > MAX_HEADERS {
            return Err(Error::TooLarge);
        }
        let section_names = file.shstrndx(LE, data).ok().and_then(|index| sections.get(index as usize));
        let section_names = section_names.and_then(|names| names.file_range(LE));

        // Sections come first: in a debug file, the offsets in the program headers may be those of the original.
        let notes = sections.iter().filter_map(|section| section.notes(LE, data).ok()?);
        let notes = notes.chain(segments.iter().filter_map(|segment| segment.notes(LE, data).ok()?));
        let build_id = notes
            .take(64)
            .flat_map(|notes| notes.map_while(Result::ok).take(64))
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
            .map(|note| note.desc())
            .filter(|id| (2..=64).contains(&id.len()));

        let headers_follow = file.e_phoff(LE).into() == size_of::<Elf>() as u64;
        Ok(Self {
            machine: file.e_machine(LE),
            word_bytes: if file.is_type_64() { 8 } else { 4 },
            end_offset: (size_of::<Elf>() + if headers_follow { size_of_val(segments) } else { 0 }) as u64,
            segments: segments
                .iter()
                .map(|segment| ProgramHeader {
                    kind: segment.p_type(LE),
                    executable: segment.p_flags(LE).contains(elf::PF_X),
                    writable: segment.p_flags(LE).contains(elf::PF_W),
                    file_offset: segment.p_offset(LE).into(),
                    file_size: segment.p_filesz(LE).into(),
                    memory_size: segment.p_memsz(LE).into(),
                    alignment: segment.p_align(LE).into(),
                    address: segment.p_vaddr(LE).into(),
                })
                .collect(),
            sections: sections
                .iter()
                .map(|section| SectionHeader {
                    name_offset: section.sh_name(LE),
                    kind: section.sh_type(LE),
                    executable: section.sh_flags(LE).contains(elf::SHF_EXECINSTR),
                    compressed: section.sh_flags(LE).contains(elf::SHF_COMPRESSED),
                    address: section.sh_addr(LE).into(),
                    file_offset: section.sh_offset(LE).into(),
                    size: section.sh_size(LE).into(),
                    entry_size: section.sh_entsize(LE).into(),
                    link: section.sh_link(LE),
                    info: section.sh_info(LE),
                })
                .collect(),
            section_names: section_names.and_then(|(offset, size)| bytes.slice(offset, size)).unwrap_or_default(),
            build_id: build_id.map(<[u8]>::to_vec),
        })
    }
}
