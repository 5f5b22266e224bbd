//! The two blobs of a span, as version 1 of the schema stores them: postcard inside a checksummed zstd frame.
//!
//! The order and types of these fields are the file format. A change needs a new schema version, except that a blob may
//! end in an *extension*. A release that does not know one skips it, and an older blob has the default.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Error,
    tree::{Owner, Sums, TextId},
};
use crate::profile::{FrameKind, Labels, Selector, Text};

const MAX_BLOB_BYTES: u64 = 256 << 20;

/// The frame kinds, by their stored numbers.
pub const KINDS: [FrameKind; 5] =
    [FrameKind::Native, FrameKind::Kernel, FrameKind::Jit, FrameKind::Interpreted, FrameKind::Marker];

/// The total of each set of labels. The timeline and the list of labels need nothing else.
#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    pub texts: Texts,
    pub workloads: Vec<Vec<(TextId, TextId)>>,
    /// An owner whose sums are zero is listed because pooled stacks refer to it.
    pub owners: Vec<Owner>,
    pub sums: Vec<Sums>,
    /// The names of the labels that are a request's.
    #[serde(skip)]
    pub request_labels: Vec<String>,
}

/// The call tree and its samples. Each field is a column, because similar values compress best next to each other.
#[derive(Default, Serialize, Deserialize)]
pub struct Stacks {
    pub comments: Vec<String>,
    pub texts: Texts,
    /// Path and build ID; start, limit and file offset.
    pub mappings: Vec<([TextId; 2], [u64; 3])>,

    /// The index in [`KINDS`], the mapping, and the number of lines.
    pub site_shapes: Vec<(u8, Option<u32>, u32)>,
    pub site_addresses: Vec<u64>,
    /// How far the address lies past the function's start.
    pub site_offsets: Vec<Option<u64>>,

    /// The function, system name and file of each line of each site.
    pub line_texts: FirstUse,
    pub line_numbers: Vec<u32>,

    /// The difference between each node's number and its parent's.
    pub node_steps: Vec<u32>,
    pub node_sites: FirstUse,

    /// The difference between each sample's node and that of the previous sample.
    pub sample_steps: Vec<u32>,
    /// Indexes into [`Totals::owners`].
    pub sample_owners: Vec<u32>,
    pub sample_sums: Vec<Sums>,

    #[serde(skip)]
    pub line_details: LineDetails,
}

/// Two more columns for the lines of [`Stacks`].
#[derive(Default, Serialize, Deserialize)]
pub struct LineDetails {
    pub start_lines: Vec<u32>,
    pub discriminators: Vec<u32>,
}

pub trait Blob: Serialize + DeserializeOwned {
    type Extension: Serialize + DeserializeOwned;

    fn extension(&mut self) -> &mut Self::Extension;
}

impl Blob for Totals {
    type Extension = Vec<String>;

    fn extension(&mut self) -> &mut Vec<String> {
        &mut self.request_labels
    }
}

impl Blob for Stacks {
    type Extension = LineDetails;

    fn extension(&mut self) -> &mut LineDetails {
        &mut self.line_details
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Texts {
    lengths: Vec<u32>,
    joined: String,
}

impl Texts {
    pub fn push(&mut self, text: &str) {
        self.lengths.push(text.len() as u32);
        self.joined.push_str(text);
    }

    pub fn split(&self) -> Option<Vec<&str>> {
        let mut rest = self.joined.as_str();
        let next = |length: &u32| {
            let (text, after) = rest.split_at_checked(*length as usize)?;
            rest = after;
            Some(text)
        };
        self.lengths.iter().map(next).collect()
    }
}

/// Indexes into a table that is in the order of first use. 0 means the next unused entry, and any other N means entry N
/// - 1.
#[derive(Default, Serialize, Deserialize)]
pub struct FirstUse {
    codes: Vec<u32>,
    #[serde(skip)]
    unused: u32,
}

impl FirstUse {
    pub fn push(&mut self, index: u32) {
        self.codes.push(if index == self.unused { 0 } else { index + 1 });
        self.unused = self.unused.max(index + 1);
    }

    pub fn indexes(&self) -> Vec<u32> {
        let mut unused = 0_u32;
        let index = |code: &u32| {
            let index = code.checked_sub(1).unwrap_or(unused);
            unused = unused.max(index.saturating_add(1));
            index
        };
        self.codes.iter().map(index).collect()
    }
}

impl Totals {
    /// Whether `selector` matches each of the owners.
    pub fn matching(&self, selector: &Selector) -> Option<Vec<bool>> {
        if selector.is_empty() {
            return Some(vec![true; self.owners.len()]);
        }
        let texts: Vec<Text> = self.texts.split()?.into_iter().map(Text::from).collect();
        let text = |id: TextId| texts.get(id as usize).cloned();
        let labels = |pairs: &Vec<(TextId, TextId)>| {
            let own = ["pid", "thread"].map(|name| Some((name.into(), text(0)?)));
            own.into_iter().chain(pairs.iter().map(|&(name, value)| Some((text(name)?, text(value)?)))).collect()
        };
        let mut workloads: Vec<Labels> = self.workloads.iter().map(labels).collect::<Option<_>>()?;
        let matches = |owner: &Owner| {
            let labels = workloads.get_mut(owner.workload as usize)?;
            let [pid, thread] = labels.first_chunk_mut()?;
            (pid.1, thread.1) = (text(owner.pid)?, text(owner.thread)?);
            Some(selector.matches(labels))
        };
        self.owners.iter().map(matches).collect()
    }
}

pub fn encode(mut value: impl Blob) -> Result<Vec<u8>, Error> {
    let plain = postcard::to_stdvec(&value).and_then(|plain| postcard::to_extend(value.extension(), plain));
    let plain = plain.map_err(std::io::Error::other)?;
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    Ok(compressor.compress(&plain)?)
}

pub fn decode<T: Blob>(blob: &[u8]) -> Result<T, Error> {
    let size = zstd::zstd_safe::get_frame_content_size(blob).ok().flatten().filter(|size| *size <= MAX_BLOB_BYTES);
    let plain = size.and_then(|size| zstd::bulk::decompress(blob, size as usize).ok());
    let read = |plain: Vec<u8>| {
        let (mut value, rest): (T, _) = postcard::take_from_bytes(&plain).ok()?;
        if !rest.is_empty() {
            *value.extension() = postcard::from_bytes(rest).ok()?;
        }
        Some(value)
    };
    plain.and_then(read).ok_or_else(Error::damaged_span)
}
