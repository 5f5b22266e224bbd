//! The data items that describe a code object. They come before its frame, unless this CPU sent them a moment ago.

/// Covers several hundred lines. Instructions beyond that have no line.
pub const MAX_LINE_TABLE_BYTES: usize = 8 << 10;

/// The `kind` of a data item. The `value` of a text is the bytes per character, and that of a table is the first line.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Name,
    File,
    /// The qualified name, in versions whose code objects have none.
    Qualifier,
    LineTable,
    /// It follows the outermost frame, and is no part of a description.
    ThreadName,
}
