//! Finds the offsets in a goroutine's structure. The program describes its types for reflection, even when stripped.

use super::Program;
use crate::runtimes::jit::Reader;

const CHUNK_BYTES: u64 = 1 << 20;
const MAX_FIELDS: u64 = 100;
/// A field's description is its name, its type and its offset.
const FIELD_BYTES: u64 = 24;
/// Where a structure's type points to its fields.
const FIELDS_OF_TYPE: u64 = 56;

pub struct GoroutineLayout {
    pub id: u64,
    pub status: u64,
    pub wait_reason: u64,
    /// Where its stack starts and ends.
    pub stack: u64,
    /// The registers that it resumes with.
    pub saved_pc: u64,
    pub saved_fp: u64,
}

struct Field {
    name: Vec<u8>,
    type_address: u64,
    offset: u64,
}

impl GoroutineLayout {
    pub fn find(program: &Program, memory: &Reader) -> Option<Self> {
        let names: Vec<_> = program.variables.status_field_names.iter().map(|name| program.address(*name)).collect();
        let chunks = program.variables.segments.iter().flat_map(|segment| {
            let (start, end) = (program.address(segment.start) & !7, program.address(segment.end));
            (start..end).step_by(CHUNK_BYTES as usize).map(move |at| at..end.min(at.saturating_add(CHUNK_BYTES)))
        });
        let chunks =
            chunks.map_while(|chunk| Some((memory.bytes(chunk.start, (chunk.end - chunk.start) as usize)?, chunk)));
        chunks.into_iter().find_map(|(bytes, chunk)| {
            let words = bytes.as_chunks::<8>().0.iter().zip(chunk.step_by(8));
            let mut uses = words.filter(|(word, _)| names.contains(&u64::from_ne_bytes(**word)));
            uses.find_map(|(_, status_field)| Self::around(status_field, memory))
        })
    }

    fn around(status_field: u64, memory: &Reader) -> Option<Self> {
        let mut earlier = (0..MAX_FIELDS).map(|index| status_field.wrapping_sub(index * FIELD_BYTES));
        let fields = read_fields(earlier.find(|at| memory.at::<u64>(*at, 16u64) == Some(0))?, memory);
        let named = |fields: &[Field], name: &str| fields.iter().position(|field| field.name == name.as_bytes());
        let offset = |fields: &[Field], name: &str| Some(fields[named(fields, name)?].offset);
        let saved = &fields[named(&fields, "sched")?];
        let registers = read_fields(memory.pointer(saved.type_address, FIELDS_OF_TYPE)?, memory);
        // Go 1.18 keeps a flag in the lowest bit. The second register is a word after the first.
        let shift = u32::from(offset(&registers, "pc")? == 16);
        Some(Self {
            id: offset(&fields, "goid")? >> shift,
            status: offset(&fields, "atomicstatus")? >> shift,
            wait_reason: offset(&fields, "waitreason")? >> shift,
            stack: offset(&fields, "stack")? >> shift,
            saved_pc: saved.offset.checked_add(offset(&registers, "pc")?)? >> shift,
            saved_fp: saved.offset.checked_add(offset(&registers, "bp")?)? >> shift,
        })
    }
}

/// It may go on past the structure's last field, but of two with the same name the first is found.
fn read_fields(first: u64, memory: &Reader) -> Vec<Field> {
    let field = |index: u64| {
        let [name, type_address, offset]: [u64; 3] = memory.at(first, index * FIELD_BYTES)?;
        let [_flags, length]: [u8; 2] = memory.at(name, 0u64)?;
        Some(Field { name: memory.bytes(name.checked_add(2)?, length.into())?, type_address, offset })
    };
    (0..MAX_FIELDS).map_while(field).collect()
}
