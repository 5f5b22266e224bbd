//! The output formats, and the choice of a writer for each.

use std::{io::Write, path::Path, str::FromStr};

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::{Merger, Profile, Style, difference, folded, html, json, llvm_sample, pprof, svg, text, top};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// One line a stack, for FlameGraph, inferno and speedscope
    #[default]
    Folded,
    /// Gzipped protocol buffers, for `go tool pprof` and most backends
    Pprof,
    /// A flame graph
    Svg,
    /// An interactive page in one file
    Html,
    /// For programs
    Json,
    /// A table of functions by their cost
    Top,
    /// For `clang -fprofile-sample-use` and rustc, of one binary
    LlvmSample,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a format; use folded, pprof, svg, html, json, top or llvm-sample")]
pub struct UnknownFormat(String);

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, UnknownFormat> {
        ValueEnum::from_str(name, true).map_err(|_| UnknownFormat(name.into()))
    }
}

impl Format {
    /// The format for a file's extension. A final `.gz` is ignored.
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
            "folded" | "collapsed" => Some(Self::Folded),
            "pb" | "pprof" | "prof" => Some(Self::Pprof),
            "svg" => Some(Self::Svg),
            "html" | "htm" => Some(Self::Html),
            "json" => Some(Self::Json),
            _ => None,
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Folded | Self::Top | Self::LlvmSample => "text/plain; charset=utf-8",
            Self::Pprof => "application/octet-stream",
            Self::Svg => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
            Self::Json => "application/json",
        }
    }
}

pub fn write(profile: &Profile, format: Format, style: &Style, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Folded => folded::write(profile, style.detail, out),
        Format::Pprof => Ok(out.write_all(&text::gzip(&pprof::encode(profile))?)?),
        Format::Svg => svg::write(profile, style, out),
        Format::Html => html::write(profile, None, style, out),
        Format::Json => json::write(profile, None, style, out),
        Format::Top => top::write(profile, style, out),
        Format::LlvmSample => llvm_sample::write(profile, style.binary.as_deref(), out),
    }
}

/// Writes how `new` differs from `base`. Fails when the two measure different things.
pub fn write_diff(base: &Profile, new: &Profile, format: Format, style: &Style, out: &mut dyn Write) -> Result<()> {
    let mut alike = Merger::default();
    alike.add(&new.header())?;
    alike.add(&base.header())?;
    match format {
        Format::Folded => folded::write_diff(base, new, style.detail, out),
        Format::Svg => svg::write_diff(base, new, style, out),
        Format::Html => html::write(new, Some(base), style, out),
        Format::Json => json::write(new, Some(base), style, out),
        Format::Pprof | Format::Top => write(&difference(base, new)?, format, style, out),
        Format::LlvmSample => bail!("llvm-sample holds one profile, and no comparison"),
    }
}
