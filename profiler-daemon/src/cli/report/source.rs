//! Where profiles come from, and reading many at once.

use std::{
    collections::VecDeque, ffi::OsString, fmt, fs::File, io, num::NonZero, path::PathBuf, thread, time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::{
    client::{self, Url},
    profile::{
        Format, Profile, folded, gperftools,
        pprof::{self, Decoded, Pruning},
        text,
    },
};

/// A live endpoint answers only at the end of its capture, so all hosts of a fleet should be asked at once.
const MAX_AT_ONCE: usize = 256;

/// This is added to the `seconds` that a URL asks for. Without that parameter, Go's endpoint and ours take 30 s.
const FETCH_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub enum Source {
    File(PathBuf),
    Url(Url),
    StandardInput,
}

pub struct Loaded {
    pub profile: Profile,
    pub pruning: Option<Pruning>,
    pub is_folded: bool,
}

/// Reads `sources` side by side, and hands them to `take` in their order. Only as many files as there are CPUs are
/// in memory at a time. An error names its source, and does not wait for the fetches that are still under way.
pub fn load_all(
    sources: &[&Source],
    token: Option<&str>,
    mut take: impl FnMut(usize, &Source, Loaded) -> Result<()>,
) -> Result<()> {
    let cpus = thread::available_parallelism().map_or(1, NonZero::get);
    let mut waiting = sources.iter().copied().enumerate();
    let mut running = VecDeque::<(usize, &Source, _)>::new();
    loop {
        while running.len() < MAX_AT_ONCE
            && running.iter().filter(|(_, source, _)| !matches!(source, Source::Url(_))).count() <= cpus
            && let Some((index, source)) = waiting.next()
        {
            let (owned, token) = (source.clone(), token.map(String::from));
            running.push_back((index, source, thread::Builder::new().spawn(move || owned.load(token.as_deref()))?));
        }
        let Some((index, source, reader)) = running.pop_front() else { return Ok(()) };
        let loaded = reader.join().unwrap_or_else(|_| Err(anyhow!("its reader crashed")));
        loaded.and_then(|loaded| take(index, source, loaded)).with_context(|| source.to_string())?;
    }
}

impl Source {
    fn load(&self, token: Option<&str>) -> Result<Loaded> {
        let (packed, named_format) = match self {
            Self::File(path) => (text::read_bounded(File::open(path)?)?, Format::from_path(path)),
            Self::Url(url) => (fetch(url, token)?, None),
            Self::StandardInput => (text::read_bounded(io::stdin())?, None),
        };
        let bytes = text::unpack(&packed)?;
        // pprof's first string is empty, which takes a zero byte. Among texts only UTF-16 has those.
        let is_pprof = bytes.contains(&0) && encoding_rs::Encoding::for_bom(&bytes).is_none();
        if is_pprof {
            let as_pprof = || pprof::decode(&bytes).context("not a pprof or folded profile");
            let Decoded { profile, pruning } = gperftools::decode(&bytes).unwrap_or_else(as_pprof)?;
            return Ok(Loaded { profile, pruning, is_folded: false });
        }
        match named_format {
            Some(Format::Pprof) if bytes.is_empty() => bail!("the file is empty"),
            Some(Format::Svg | Format::Html | Format::Json) => bail!("only pprof and folded profiles can be read"),
            _ => Ok(Loaded { profile: folded::read(&text::lines(&bytes)?)?, pruning: None, is_folded: true }),
        }
    }
}

fn fetch(url: &Url, token: Option<&str>) -> Result<Vec<u8>> {
    let mut parameters = form_urlencoded::parse(url.uri().query().unwrap_or_default().as_bytes());
    let seconds = parameters.find(|(name, _)| name == "seconds").and_then(|(_, value)| value.parse::<u32>().ok());
    let timeout = FETCH_TIMEOUT + Duration::from_secs(seconds.unwrap_or(0).into());
    let mut request = client::agent(url, None, timeout)?.get(url.uri());
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let response = request.call().map_err(client::request_error)?;
    ensure!(response.status().is_success(), client::describe_error_response(response));
    text::read_bounded(response.into_body().into_reader())
}

impl From<OsString> for Source {
    fn from(argument: OsString) -> Self {
        match argument.to_str() {
            Some("-") => Self::StandardInput,
            text => {
                text.and_then(|text| text.parse().ok()).map_or_else(|| Self::File(argument.clone().into()), Self::Url)
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Url(url) => url.fmt(formatter),
            Self::StandardInput => formatter.write_str("standard input"),
        }
    }
}
