//! Names for the addresses of one binary, from the best source that it has.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::symbols::Stubs;
use super::{Demangle, Error, Files, Image, Symbols, demangle};
use crate::profile::Line;

/// How to name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameOptions {
    pub demangle: Demangle,
    /// Whether to give inlined calls, files and lines.
    pub dwarf: bool,
    /// Further files on the host that may be this binary's debug file or dwz file. Their build IDs are checked.
    pub debug_files: Vec<PathBuf>,
    /// The most that compressed DWARF may inflate to. Past it, names come from the symbol table.
    pub inflate_limit_bytes: u64,
}

impl Default for NameOptions {
    fn default() -> Self {
        Self { demangle: Demangle::default(), dwarf: true, debug_files: Vec::new(), inflate_limit_bytes: 96 << 20 }
    }
}

/// What a [`Names`] holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameInfo {
    pub symbol_count: usize,
    pub mini_debug_info: bool,
    pub has_debug_info: bool,
    pub heap_bytes: usize,
    /// Build IDs whose debug files would improve the names: the binary's own, or that of its dwz file.
    pub wanted_build_ids: Vec<Vec<u8>>,
    /// Why DWARF that is present is not used.
    pub dwarf_error: Option<Error>,
}

/// Every source of names for one binary.
pub struct Names {
    image: Image,
    symbols: Symbols,
    options: NameOptions,
}

impl Names {
    /// `path` is where the target has the file.
    pub fn open(image: Image, _path: &Path, _files: &mut dyn Files, options: NameOptions) -> Result<Self, Error> {
        Ok(Self { symbols: Symbols::of(&image), image, options })
    }

    /// The frames at each address, innermost first; none where there is no name.
    pub fn lookup(&mut self, elf_addresses: &[u64], _files: &mut dyn Files) -> Vec<Vec<Line>> {
        let stubs = Stubs::of(&self.image, &self.symbols);
        let line = |address| {
            let name = stubs.covering(address).or_else(|| self.symbols.covering(address))?.name;
            let function = demangle(&name, self.options.demangle).into();
            Some(Line { function, system_name: name.into(), ..Line::default() })
        };
        elf_addresses.iter().map(|&address| line(address).into_iter().collect()).collect()
    }

    pub fn info(&self) -> NameInfo {
        NameInfo { symbol_count: self.symbols.count(), heap_bytes: self.symbols.index_bytes(), ..NameInfo::default() }
    }

    /// The separate debug file.
    pub fn debug_image(&self) -> Option<&Image> {
        None
    }

    /// A form that holds no file and can be kept from round to round, if that saves inflating DWARF again.
    pub fn detach(self) -> Option<Self> {
        None
    }
}
