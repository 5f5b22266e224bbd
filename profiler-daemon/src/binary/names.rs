//! Names for the addresses of one binary, from the best source that it has.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::bytes::Bytes;
use super::debug_file::{self, DebugFile};
use super::dwarf::{Dwarf, Frames};
use super::symbols::Stubs;
use super::texts::Texts;
use super::{Demangle, Error, Files, Image, Symbol, Symbols, go};
use crate::profile::Line;

/// The most that [`Names::detach`] copies out of files.
const MAX_DETACHED_COPY_BYTES: usize = 4 << 20;

/// Settings for naming addresses.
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

/// A summary of a [`Names`]: which sources it found, and how much memory it uses.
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
    /// `None` once detached.
    image: Option<Image>,
    path: PathBuf,
    /// The file that has the DWARF or the full symbol table: a separate one, or the binary itself.
    debug: Option<DebugFile>,
    go: Option<go::Table>,
    symbols: Symbols,
    stub_ranges: Vec<Range<u64>>,
    stubs: OnceCell<Stubs>,
    /// Loaded when an address first needs it, which in a Go program may never happen.
    dwarf: Option<Dwarf>,
    options: NameOptions,
    info: NameInfo,
}

impl Names {
    /// Finds the binary's debug file and reads its symbol tables. `path` is in the profiled process's root.
    pub fn open(image: Image, path: &Path, files: &mut dyn Files, options: NameOptions) -> Result<Self, Error> {
        let has = |image: &Image, section| image.section_header(section).is_some();
        let separate = (!has(&image, ".debug_info"))
            .then(|| debug_file::find(&image, path, &options.debug_files, files))
            .flatten();
        let debug_is_separate = separate.is_some();
        let debug = separate.unwrap_or_else(|| DebugFile { image: image.clone(), path: path.into() });
        let mini = (!has(&debug.image, ".symtab") && !has(&image, ".symtab"))
            .then(|| debug_file::mini_debug_info(&image))
            .flatten();
        let symbols = match &mini {
            Some(mini) => Symbols::with_mini_debug_info(&image, mini),
            None => Symbols::with_debug_file(&image, &debug.image),
        };
        let go = go::Table::of(&image);

        let has_debug_info = has(&debug.image, ".debug_info");
        let is_complete = has_debug_info || debug_is_separate || (!options.dwarf && has(&image, ".symtab"));
        let info = NameInfo {
            symbol_count: symbols.count().max(go.as_ref().map_or(0, go::Table::function_count)),
            mini_debug_info: mini.is_some(),
            has_debug_info,
            wanted_build_ids: image.build_id().filter(|_| !is_complete).map(<[u8]>::to_vec).into_iter().collect(),
            ..NameInfo::default()
        };
        Ok(Self {
            stub_ranges: Stubs::ranges(&image),
            image: Some(image),
            path: path.into(),
            debug: Some(debug),
            go,
            symbols,
            stubs: OnceCell::new(),
            dwarf: None,
            options,
            info,
        })
    }

    /// The frames at each address, innermost first. The list is empty for an address without a name.
    ///
    /// Ask for many addresses at once: each call reads the compilation units of its addresses again.
    pub fn lookup(&mut self, elf_addresses: &[u64], files: &mut dyn Files) -> Vec<Vec<Line>> {
        let mut texts = Texts::new(self.options.demangle);
        let mut named = vec![Vec::new(); elf_addresses.len()];
        let mut native = Vec::new();
        for (&address, lines) in elf_addresses.iter().zip(&mut named) {
            match self.go_lines(address, &mut texts).or_else(|| self.stub_line(address, &mut texts)) {
                Some(found) => *lines = found,
                None => native.push((address, lines)),
            }
        }
        native.sort_unstable_by_key(|(address, _)| *address);
        let mut addresses: Vec<_> = native.iter().map(|(address, _)| *address).collect();
        addresses.dedup();
        if !addresses.is_empty() {
            self.load_dwarf(files);
        }
        let frames = self.dwarf.as_mut().map(|dwarf| dwarf.lookup(&addresses, files, &mut texts));
        let mut frames = frames.into_iter().flatten();
        for (same, address) in native.chunk_by_mut(|a, b| a.0 == b.0).zip(addresses) {
            let lines = self.native_lines(address, frames.next().flatten(), &mut texts);
            let copies = std::iter::repeat_n(lines, same.len());
            for ((_, slot), lines) in same.iter_mut().zip(copies) {
                **slot = lines;
            }
        }
        named
    }

    fn go_lines(&self, address: u64, texts: &mut Texts) -> Option<Vec<Line>> {
        let positions = self.go.as_ref()?.positions(address)?;
        if !self.options.dwarf {
            return Some(vec![texts.function(positions.last()?.function)?]);
        }
        let line = |at: &go::Position| {
            Some(Line {
                file: texts.file(at.file),
                line: at.line,
                start_line: at.start_line,
                ..texts.function(at.function)?
            })
        };
        positions.iter().map(line).collect()
    }

    fn stub_line(&self, address: u64, texts: &mut Texts) -> Option<Vec<Line>> {
        self.stub_ranges.iter().find(|range| range.contains(&address))?;
        Some(vec![texts.function(self.stubs().covering(address)?.name.as_bytes())?])
    }

    fn stubs(&self) -> &Stubs {
        self.stubs.get_or_init(|| self.image.as_ref().map(|image| Stubs::of(image, &self.symbols)).unwrap_or_default())
    }

    /// The symbol table names the outermost frame where it can: DWARF knows `malloc` as `__GI___libc_malloc`.
    fn native_lines(&self, address: u64, frames: Option<Frames>, texts: &mut Texts) -> Vec<Line> {
        let symbol = self.symbols.covering(address).and_then(|symbol| texts.function(symbol.name.as_bytes()));
        let symbol = symbol.or_else(|| texts.function(self.go.as_ref()?.foreign_function(address)?));
        let Some(Frames { mut inlined, outer }) = frames else { return symbol.into_iter().collect() };
        let merges_clones = matches!(self.options.demangle, Demangle::Simplified | Demangle::Templates);
        inlined.push(match symbol {
            // As demangling does for C++, this gives GCC's `work.cold` and `work.isra.0` the name `work`.
            Some(symbol) if merges_clones && is_clone_of(&symbol.function, &outer.function) => {
                Line { system_name: symbol.system_name, ..outer }
            }
            Some(symbol) => Line { function: symbol.function, system_name: symbol.system_name, ..outer },
            None if outer.function.is_empty() => return Vec::new(),
            None => outer,
        });
        inlined
    }

    /// Whether a look-up may still load more than `bytes` of DWARF. The size of a dwz file is not known before.
    pub fn may_load_more_than(&self, bytes: u64) -> bool {
        let Some(DebugFile { image, .. }) = self.debug.as_ref().filter(|_| self.has_unloaded_dwarf()) else {
            return false;
        };
        Dwarf::bytes_in(image) > bytes || debug_file::supplement_link(image).is_some()
    }

    fn has_unloaded_dwarf(&self) -> bool {
        self.options.dwarf && self.info.has_debug_info && self.dwarf.is_none() && self.info.dwarf_error.is_none()
    }

    fn load_dwarf(&mut self, files: &mut dyn Files) {
        let Some(debug) = self.debug.as_ref().filter(|_| self.has_unloaded_dwarf()) else { return };
        let supplement = debug_file::find_supplement(debug, &self.options.debug_files, files);
        if supplement.is_none() {
            self.info.wanted_build_ids.extend(debug_file::supplement_link(&debug.image).map(|(_, id)| id));
        }
        match Dwarf::load(&debug.image, supplement.as_ref(), &self.path, self.options.inflate_limit_bytes) {
            Ok(dwarf) => self.dwarf = Some(dwarf),
            Err(error) => self.info.dwarf_error = Some(error),
        }
    }

    /// Every function under each of its names, in no particular order.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let is_go = |symbol: &Symbol| self.go.as_ref().is_some_and(|go| go.positions(symbol.start).is_some());
        let native = self.symbols.iter().filter(move |symbol| !is_go(symbol));
        self.go.iter().flat_map(go::Table::symbols).filter(is_go).chain(native).chain(self.stubs().iter())
    }

    /// Call this after [`Self::lookup`], which loads the DWARF and so discovers whether a dwz file is missing.
    pub fn info(&self) -> NameInfo {
        let indexes = self.symbols.index_bytes()
            + self.stubs.get().map_or(0, Stubs::heap_bytes)
            + self.dwarf.as_ref().map_or(0, Dwarf::index_bytes);
        NameInfo { heap_bytes: indexes + self.content().map(Bytes::heap_bytes).sum::<usize>(), ..self.info.clone() }
    }

    fn content(&self) -> impl Iterator<Item = &Bytes> {
        self.symbols.content().chain(self.dwarf.iter().flat_map(Dwarf::content))
    }

    /// Copies what is needed out of the files and unmaps them, so that the inflated DWARF can be kept between rounds.
    ///
    /// Returns `None` if it is better to open the binary again: because nothing was inflated, the copy would be large,
    /// it is a Go program, or a debug file that is missing now may be found later.
    pub fn detach(mut self) -> Option<Self> {
        let was_inflated = self.dwarf.as_ref()?.content().any(|bytes| bytes.heap_bytes() > 0);
        let copy_bytes: usize = self.content().map(Bytes::mapped_bytes).sum();
        if !was_inflated
            || copy_bytes > MAX_DETACHED_COPY_BYTES
            || self.go.is_some()
            || !self.info.wanted_build_ids.is_empty()
        {
            return None;
        }
        self.stubs();
        self.symbols.detach();
        self.dwarf.as_mut()?.detach();
        Some(Self { image: None, debug: None, ..self })
    }
}

fn is_clone_of(symbol: &str, function: &str) -> bool {
    !function.is_empty() && symbol.strip_prefix(function).is_some_and(|suffix| suffix.starts_with('.'))
}
