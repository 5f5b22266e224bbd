//! .NET 8 to 10. Names come from the runtime's structures and the assemblies' metadata, both in the process's memory.

mod cache;
mod debug_info;
mod discovery;
mod frames;
mod image;
mod names;

use profiler_common::{runtimes::dotnet, walker::RuntimeFrame};
use serde::{Deserialize, Serialize};

use self::discovery::{GLOBALS_SYMBOL, Layout};
use super::jit::{About, Discovered, Jit, NotWalked, Reader, Source};
use crate::{
    binary::{Image, SymbolTable, dotnet::ReadAt},
    profile::{FrameKind, Line},
};

const VERSION_PREFIX: &[u8] = b"@(#)Version ";

pub struct DotNet;

#[derive(Serialize, Deserialize)]
pub struct Facts {
    globals: u64,
    /// `None` if the binary does not say.
    major_version: Option<u8>,
}

impl Jit for DotNet {
    const ABOUT: About = About {
        language: ".NET",
        frame_type: "dotnet",
        frame_kind: FrameKind::Jit,
        perf_map_advice: "Start the program with DOTNET_PerfMapEnabled=1.",
    };

    type Steps = dotnet::DotNet;
    type Facts = Facts;
    type Layout = Layout;

    fn is_likely_file(file_name: &[u8]) -> bool {
        file_name == b"libcoreclr.so"
    }

    fn inspect(image: &Image) -> Option<Facts> {
        let exported =
            SymbolTable::dynamic(image).filter(|table| image.is_64_bit() && table.mentions(GLOBALS_SYMBOL))?;
        let (_, globals) = exported.defined().find(|(name, _)| *name == GLOBALS_SYMBOL.as_bytes())?;
        Some(Facts { globals: globals.address, major_version: major_version(image) })
    }

    fn discover(facts: &Facts, bias: u64, memory: &Reader) -> Result<Discovered<Self>, NotWalked> {
        let version = facts.major_version.ok_or(NotWalked::Unsupported("the runtime's version is unknown".into()))?;
        let layout = discovery::discover(version, facts.globals.wrapping_add(bias), memory)?;
        Ok(Discovered { version: format!(".NET {version}"), settings: layout.settings(), layout, generated_code: None })
    }

    fn describe(layout: &Layout, frame: RuntimeFrame, memory: &Reader) -> Option<Vec<Line>> {
        Some(vec![Line::named(&frames::name(layout, frame, memory)?)])
    }

    fn source(layout: &Layout, frame: RuntimeFrame, memory: &Reader) -> Source {
        frames::source(layout, frame, memory).unwrap_or(Source::Nowhere)
    }
}

impl ReadAt for Reader<'_> {
    fn fill(&self, into: &mut [u8], address: u64) -> Option<()> {
        Reader::fill(self, into, address)
    }

    fn c_string(&self, address: u64, max_bytes: usize) -> Option<String> {
        Reader::c_string(self, address, max_bytes)
    }
}

/// From a text such as `@(#)Version 8.0.1525.16413`.
fn major_version(image: &Image) -> Option<u8> {
    [".data", ".rodata"].into_iter().find_map(|name| {
        let bytes = image.section(name)?.bytes;
        let version = &bytes[memchr::memmem::find(&bytes, VERSION_PREFIX)? + VERSION_PREFIX.len()..];
        str::from_utf8(version.get(..4)?.split(|byte| *byte == b'.').next()?).ok()?.parse().ok()
    })
}
