//! `profilerd report`: read, name, merge, filter, write.

mod binaries;
mod gate;
mod listing;
mod naming;
mod patterns;
mod selection;
mod source;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};

use self::{binaries::Binaries, naming::NamingArgs, patterns::Patterns, selection::Selection, source::Source};
use super::{
    error::{UsageError, is_broken_pipe},
    output::{Output, OutputArgs, SymbolsOutArgs},
    table::TableArgs,
    warning::warn,
};
use crate::{
    binary::demangle,
    client,
    profile::{
        Detail, Format, Merger, Profile, Selector, builds, difference, printable, symbols_file::SymbolsFile, text,
    },
};

#[derive(clap::Args)]
#[command(
    mut_arg("show_file", |arg| arg.short('F')),
    mut_arg("show_line", |arg| arg.short('L')),
    mut_arg("show_address", |arg| arg.short('A'))
)]
pub struct Args {
    /// Files or URLs of pprof, gperftools or folded profiles, which are merged; - is standard input
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<Source>,

    /// Subtract this profile; several are merged first
    #[arg(long, value_name = "SOURCE")]
    base: Vec<Source>,

    /// Scale the base to the same total, to compare shares
    #[arg(long, requires = "base")]
    normalize: bool,

    /// Exit with 3 if a function grew by more than this share of the base's total, such as 10%
    #[arg(long, value_name = "SHARE", requires = "base", value_parser = gate::share)]
    fail_above: Option<f64>,

    /// Keep the samples with a function, source file or binary that matches
    #[arg(long, value_name = "RE")]
    focus: Option<String>,

    /// Leave out the samples with a function, source file or binary that matches
    #[arg(long, value_name = "RE")]
    ignore: Option<String>,

    /// Keep the samples whose labels match, as in '{service="nginx"}'
    #[arg(long = "match", value_name = "SELECTOR")]
    selector: Option<Selector>,

    /// Show this value of the profile, such as samples or alloc_space
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,

    /// Show the source lines of the functions that match, with their cost
    #[arg(long, value_name = "RE", conflicts_with_all = ["format", "table"])]
    list: Option<String>,

    /// Where --list looks for source files, separated by colons
    #[arg(long, value_name = "DIRS", requires = "list")]
    source_path: Option<PathBuf>,

    /// Send the bearer token in FILE to every URL
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    #[command(flatten)]
    table: TableArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    symbols_out: SymbolsOutArgs,

    #[command(flatten)]
    naming: NamingArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut output = args.output.open(Format::Top)?.with_symbols(&args.symbols_out)?;
    args.table.check(output.format())?;
    output.style.title = args.title();

    let (new, mut base) = read(&args)?;
    let mut base_scale = 1.0;
    // As in pprof, shares are of all that was sampled, and not of what --focus leaves.
    if let Some(base) = &mut base {
        let samples = base.total(0);
        let comment = args.normalize.then(|| base.normalize_to(&new)).flatten();
        base_scale = base.total(0) as f64 / samples.max(1) as f64;
        comment.iter().chain(&new.advice_on_totals(base, "--normalize")).for_each(|remark| warn(remark));
        base.comments.extend(comment);
    }
    let (new, base) = args.filter(new, base, output.style.detail)?;
    // The symbols file is of the addresses as they were recorded.
    match &base {
        Some(base) if output.wants_symbols() => output.write_symbols(&difference(base, &new)?)?,
        _ => output.write_symbols(&new)?,
    }
    let (mut new, mut base) = (new.with_frames(output.frames), base.map(|base| base.with_frames(output.frames)));
    if let Some(base) = &mut base {
        builds::align(base, &mut new).iter().for_each(|remark| warn(remark));
    }
    let written = write(&args, &mut output, &new, base.as_ref());
    let Some((limit, base)) = args.fail_above.zip(base) else { return written.map(|()| ExitCode::SUCCESS) };
    // A reader that leaves early must not open the gate.
    written.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
    gate::judge(&base, &new, limit, base_scale)
}

fn write(args: &Args, output: &mut Output, new: &Profile, base: Option<&Profile>) -> Result<()> {
    let patterns = Patterns { profiles: [new].into_iter().chain(base).collect(), detail: output.style.detail };
    output.style.rows = args.table.rows(&patterns.profiles, patterns.detail)?;
    match (args.list.as_ref().map(|text| patterns.of("--list", text)).transpose()?, base) {
        (Some(pattern), base) => {
            let change = base.map(|base| difference(base, new)).transpose()?;
            let folders: Vec<_> = args.source_path.iter().flat_map(env::split_paths).collect();
            let listing = listing::of(change.as_ref().unwrap_or(new), &pattern.regex, &folders)?;
            output.write_with(|out| Ok(out.write_all(listing.as_bytes())?))
        }
        (None, Some(base)) => output.write_diff(base, new),
        (None, None) => output.write(new),
    }
}

/// The sum of the sources and that of the bases, selected and named.
fn read(args: &Args) -> Result<(Profile, Option<Profile>)> {
    let symbols = args.naming.symbols.as_deref().map(read_symbols).transpose()?;
    let token = args.token_file.as_deref().map(client::read_secret).transpose()?;
    let mut binaries = Binaries::new(&args.naming);
    let mut headers = Merger::default();
    let [mut new, mut base] = [(); 2].map(|()| (Merger::default(), Selection::new(args.selector.as_ref())));

    let sources: Vec<_> = args.sources.iter().chain(&args.base).collect();
    source::load_all(&sources, token.as_deref(), |index, source, mut loaded| {
        if let (Source::File(path), true) = (source, args.naming.source_symbols) {
            read_symbols(&path.with_added_extension("symbols"))?.name(&mut loaded.profile);
        }
        if let Some(symbols) = &symbols {
            symbols.name(&mut loaded.profile);
        }
        binaries.apply_overrides(&mut loaded.profile);
        if let Some(pruning) = &loaded.pruning {
            binaries.name(&mut loaded.profile)?;
            pruning.apply(&mut loaded.profile);
        }
        if loaded.profile.samples.is_empty() {
            warn(&format!("{source} has no samples"));
        }
        if loaded.is_folded {
            loaded.profile.comments.iter().for_each(|remark| warn(&format!("{source}: {remark}")));
        }
        headers.add(&loaded.profile.header())?;
        let (sum, selection) = if index < args.sources.len() { &mut new } else { &mut base };
        sum.add(&selection.apply(loaded.profile))
    })?;

    // Names are looked up after the merge, so that an address that many profiles share is looked up once.
    let mut finish = |(sum, selection): (Merger, Selection), prefix| {
        selection.warn_if_nothing_matched(prefix);
        let mut profile = sum.finish();
        binaries.name(&mut profile)?;
        args.shape(profile)
    };
    Ok((finish(new, "")?, (!args.base.is_empty()).then(|| finish(base, "in the base: ")).transpose()?))
}

impl Args {
    fn title(&self) -> String {
        match self.sources.as_slice() {
            [source] => source.to_string(),
            sources => format!("{} profiles", sources.len()),
        }
    }

    /// Applies the flags that work on a named profile.
    fn shape(&self, mut profile: Profile) -> Result<Profile> {
        if let Some(style) = self.naming.demangle {
            for line in profile.frames.iter_mut().flat_map(|frame| &mut frame.lines) {
                if ["_Z", "_R"].iter().any(|prefix| line.system_name.starts_with(prefix)) {
                    line.function = demangle(&line.system_name, style).into();
                }
            }
        }
        if let Some(wanted) = &self.sample_type {
            let refuse = |cause| UsageError(printable(&format!("--sample-type {wanted}: {cause}")));
            profile.choose_value(wanted).map_err(refuse)?;
        }
        Ok(profile)
    }

    /// Applies `--focus` and `--ignore`.
    fn filter(
        &self,
        mut new: Profile,
        mut base: Option<Profile>,
        detail: Detail,
    ) -> Result<(Profile, Option<Profile>)> {
        let patterns = Patterns { profiles: [&new].into_iter().chain(&base).collect(), detail };
        let focus = self.focus.as_ref().map(|text| patterns.of("--focus", text)).transpose()?;
        let ignore = self.ignore.as_ref().map(|text| patterns.of("--ignore", text)).transpose()?;
        for (profile, side) in [&mut new].into_iter().chain(&mut base).zip(["", " of the base"]) {
            let mut keep = |flag, kept: &dyn Fn(&Profile) -> Profile| {
                let had_samples = !profile.samples.is_empty();
                *profile = kept(profile);
                if had_samples && profile.samples.is_empty() {
                    warn(&format!("{flag} leaves no sample{side}"));
                }
            };
            focus.iter().for_each(|pattern| keep("--focus", &|profile| profile.focus(pattern)));
            ignore.iter().for_each(|pattern| keep("--ignore", &|profile| profile.ignore(pattern)));
        }
        Ok((new, base))
    }
}

fn read_symbols(path: &Path) -> Result<SymbolsFile> {
    let read = || SymbolsFile::read(&text::lines(&text::read_bounded(fs::File::open(path)?)?)?);
    read().with_context(|| format!("cannot read the symbols file {}", path.display()))
}
