//! Where `record`, `report` and `query` write a profile, and in which format.

use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};

use super::error::UsageError;
use crate::{
    profile::{self, Detail, Format, Frame, FrameKind, Frames, Profile, Style, symbols_file},
    quantity,
};

/// About a screenful.
const TERMINAL_ROWS: usize = 30;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Write to FILE, in the format of its extension: .folded, .pb.gz, .svg, .html or .json
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The format, whatever the extension
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Rows of the top table, 0 for all [default: 30 on a terminal, else all]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,

    /// Which frames to show
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    frames: Frames,

    /// The binary that --format llvm-sample is for, by name, path or build ID [default: the busiest program]
    #[arg(long, value_name = "NAME")]
    binary: Option<String>,

    /// Show each frame's source file
    #[arg(long)]
    show_file: bool,

    /// Show each frame's source file and line
    #[arg(long)]
    show_line: bool,

    /// Show each frame's address in its binary
    #[arg(long)]
    show_address: bool,
}

#[derive(clap::Args)]
pub struct SymbolsOutArgs {
    /// Write every address with its name to FILE, to read a raw profile once the binaries are gone
    #[arg(long, value_name = "FILE")]
    symbols_out: Option<PathBuf>,
}

impl OutputArgs {
    /// Opens the files, so that a bad path is found before the work and not after it. A terminal gets the top
    /// table, and any other output gets `default`, unless the flags name a format.
    pub fn open(&self, default: Format) -> Result<Output> {
        let path = self.output.as_deref().filter(|path| *path != Path::new("-"));
        let is_terminal = path.is_none() && io::stdout().is_terminal();
        let format =
            self.format.or_else(|| Format::from_path(path?)).unwrap_or(if is_terminal { Format::Top } else { default });
        if format == Format::Pprof && is_terminal {
            return Err(UsageError("pprof is a binary format; write it to a file with -o FILE.pb.gz".into()).into());
        }
        if self.binary.is_some() && format != Format::LlvmSample {
            return Err(UsageError("--binary is for --format llvm-sample; add that, or leave it out".into()).into());
        }
        let detail = Detail { file: self.show_file, line: self.show_line, address: self.show_address };
        let max_rows = self.limit.or(is_terminal.then_some(TERMINAL_ROWS)).filter(|rows| *rows > 0);
        Ok(Output {
            file: path.map(OutputFile::open).transpose()?,
            symbols: None,
            format,
            is_terminal,
            frames: self.frames,
            style: Style { detail, max_rows, binary: self.binary.clone(), ..Style::default() },
        })
    }

    /// Fails if another format was asked for.
    pub fn allow_only(&self, only: Format, flag: &str) -> Result<(), UsageError> {
        match self.format.or_else(|| Format::from_path(self.output.as_deref()?)) {
            Some(format) if format != only => {
                Err(UsageError(format!("{flag} gives only {}", quantity::choice_name(&only))))
            }
            _ => Ok(()),
        }
    }
}

/// An output that is ready to be written once.
pub struct Output {
    /// `None` for standard output.
    file: Option<OutputFile>,
    symbols: Option<OutputFile>,
    format: Format,
    pub is_terminal: bool,
    pub frames: Frames,
    pub style: Style,
}

impl Output {
    /// Opens the symbols file too.
    pub fn with_symbols(self, SymbolsOutArgs { symbols_out }: &SymbolsOutArgs) -> Result<Self> {
        if self.path().is_some() && self.path() == symbols_out.as_deref() {
            return Err(UsageError("-o and --symbols-out name the same file; give each its own".into()).into());
        }
        Ok(Self { symbols: symbols_out.as_deref().map(OutputFile::open).transpose()?, ..self })
    }

    /// `None` for standard output.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| file.path.as_path())
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// Whether `--symbols-out` was given, which needs names even for a raw profile.
    pub fn wants_symbols(&self) -> bool {
        self.symbols.is_some()
    }

    pub fn write(&self, profile: &Profile) -> Result<()> {
        if self.format == Format::LlvmSample {
            // It may refuse the profile, which must not empty the file.
            let mut text = Vec::new();
            profile::write(profile, self.format, &self.style, &mut text)?;
            return self.write_with(|out| Ok(out.write_all(&text)?));
        }
        self.write_with(|out| profile::write(profile, self.format, &self.style, out))
    }

    /// Omits the names that can be read from a binary later. Those of `[vdso]` cannot, so they stay.
    pub fn write_raw(&self, profile: &Profile) -> Result<()> {
        let in_file = |frame: &Frame| profile.mapping_of(frame).is_some_and(|mapping| !mapping.path.starts_with('['));
        let mut raw = profile.clone();
        for frame in raw.frames.iter_mut().filter(|frame| frame.kind == FrameKind::Native && in_file(frame)) {
            frame.lines.clear();
        }
        self.write(&raw)
    }

    pub fn write_diff(&self, base: &Profile, new: &Profile) -> Result<()> {
        self.write_with(|out| profile::write_diff(base, new, self.format, &self.style, out))
    }

    pub fn write_symbols(&self, profile: &Profile) -> Result<()> {
        self.symbols.as_ref().map_or(Ok(()), |file| file.replace(true, |out| symbols_file::write(profile, out)))
    }

    /// Sends what `write` makes to the file or to standard output.
    pub fn write_with(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        match &self.file {
            Some(file) => file.replace(self.format != Format::Pprof, write),
            None => buffered(io::stdout().lock(), write),
        }
    }
}

/// A file that keeps its old content until the new is ready. If we created it and never wrote it, it is removed.
struct OutputFile {
    path: PathBuf,
    file: File,
    unwritten_and_ours: std::cell::Cell<bool>,
}

impl OutputFile {
    fn open(path: &Path) -> Result<Self> {
        let opened = match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                File::options().write(true).create(true).truncate(false).open(path).map(|file| (file, false))
            }
            created => created.map(|file| (file, true)),
        };
        let (file, created) = opened.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.into(), file, unwritten_and_ours: created.into() })
    }

    /// Text goes through gzip when the file's name ends in `.gz`.
    fn replace(&self, is_text: bool, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let attempt = || {
            // Pipes and devices cannot be truncated.
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            if is_text && self.path.extension().is_some_and(|extension| extension == "gz") {
                let mut packer = GzEncoder::new(&self.file, Compression::default());
                buffered(&mut packer, write)?;
                return Ok(packer.try_finish()?);
            }
            buffered(&self.file, write)
        };
        attempt().with_context(|| format!("cannot write {}", self.path.display()))?;
        self.unwritten_and_ours.set(false);
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.unwritten_and_ours.get() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn buffered(out: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write(&mut out)?;
    Ok(out.flush()?)
}
