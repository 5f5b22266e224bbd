//! What an interpreter's binary says of itself, even if it is stripped.

use std::ops::Range;

use crate::binary::{Bytes, Image, SymbolTable};

/// Longer than any version.
const MAX_VERSION_BYTES: usize = 32;

/// The symbols that a 64-bit binary exports.
pub struct Exports<'a> {
    image: &'a Image,
    table: SymbolTable,
}

impl<'a> Exports<'a> {
    /// `None` unless `symbol` is among them. This runs for every binary.
    pub fn of(image: &'a Image, symbol: &str) -> Option<Self> {
        let table = SymbolTable::dynamic(image).filter(|table| image.is_64_bit() && table.mentions(symbol))?;
        Some(Self { image, table }).filter(|exports| exports.find(symbol).is_some())
    }

    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let (_, symbol) = self.table.defined().find(|(found, _)| *found == name.as_bytes())?;
        Some(symbol.address..symbol.address.checked_add(symbol.size)?)
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        Some(self.find(name)?.start)
    }

    /// The bytes of a constant or a function.
    pub fn content(&self, name: &str) -> Option<Bytes> {
        let symbol = self.find(name)?;
        self.image.loaded_at(symbol.start)?.slice(0, symbol.end - symbol.start)
    }
}

/// The digits and dots that follow `prefix` in `bytes`, at the first place where there are any.
pub fn text_after<'a>(bytes: &'a [u8], prefix: &str) -> Option<&'a str> {
    memchr::memmem::find_iter(bytes, prefix).find_map(|start| {
        let rest = &bytes[start + prefix.len()..];
        let length = rest.iter().take(MAX_VERSION_BYTES).take_while(|it| it.is_ascii_digit() || **it == b'.').count();
        str::from_utf8(&rest[..length]).ok().filter(|text| !text.is_empty())
    })
}
