//! Naming raw addresses from binaries, which are searched for as pprof does.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::naming::NamingArgs;
use crate::{
    binary::{Identity, Image, LocalFiles, NameOptions, Names, hex},
    cli::warning::warn,
    profile::{Frame, FrameKind, Mapping, Profile, Text, base_name},
};

/// How many binaries are listed in the warning about those that were not found.
const MAX_LISTED: usize = 5;

/// A mapping's path and build ID.
type Key = (Text, Text);

pub struct Binaries<'a> {
    args: &'a NamingArgs,
    folders: Vec<PathBuf>,
    /// The mappings that `--exe` stands for.
    main: HashSet<Key>,
    /// Each binary is searched for once, and gets at most one warning.
    found: HashMap<Key, Option<Binary>>,
}

/// The facts that decide whether a file may be used for a mapping that has no build ID.
#[derive(Clone, Copy)]
struct Evidence {
    /// None of the mapping's frames has a name.
    is_raw: bool,
    /// Other mappings of the profile have build IDs.
    has_build_ids: bool,
}

struct Binary {
    identity: Identity,
    names: Names,
}

impl<'a> Binaries<'a> {
    pub fn new(args: &'a NamingArgs) -> Self {
        let folders = match args.binary_path.as_ref().filter(|path| !path.is_empty()) {
            Some(path) => env::split_paths(path).collect(),
            None => env::home_dir().map(|home| home.join("pprof/binaries")).into_iter().collect(),
        };
        Self { args, folders, main: HashSet::new(), found: HashMap::new() }
    }

    /// Ties `--exe` and `--build-id` to the main binary of one source. A merge may hold several.
    pub fn apply_overrides(&mut self, profile: &mut Profile) {
        if self.args.exe.is_none() && self.args.build_id.is_none() {
            return;
        }
        let Some(main) = profile.mappings.get(profile.main_mapping()).map(key) else { return };
        for mapping in profile.mappings.iter_mut().filter(|mapping| key(mapping) == main) {
            if let Some(build_id) = &self.args.build_id {
                mapping.build_id = build_id.as_str().into();
            }
            self.main.insert(key(mapping));
        }
    }

    /// Names the native frames that have no name. Fails only when the file of `--exe` cannot be used.
    pub fn name(&mut self, profile: &mut Profile) -> Result<()> {
        let mut by_mapping: Vec<Vec<&mut Frame>> = profile.mappings.iter().map(|_| Vec::new()).collect();
        for frame in profile.frames.iter_mut().filter(|frame| frame.kind == FrameKind::Native) {
            if let Some(frames) = frame.mapping.and_then(|id| by_mapping.get_mut(id as usize)) {
                frames.push(frame);
            }
        }
        let has_build_ids = profile.mappings.iter().any(|mapping| !mapping.build_id.is_empty());
        let mut missing = Vec::new();
        for (mapping, mut frames) in profile.mappings.iter().zip(by_mapping) {
            let is_raw = frames.iter().all(|frame| frame.lines.is_empty());
            frames.retain(|frame| frame.lines.is_empty());
            if frames.is_empty() {
                continue;
            }
            let is_new = !self.found.contains_key(&key(mapping));
            match self.binary(mapping, Evidence { is_raw, has_build_ids })? {
                Some(binary) => binary.name(mapping, frames),
                None if is_new && is_raw && is_file(mapping) => missing.push(base_name(&mapping.path)),
                None => {}
            }
        }
        if !missing.is_empty() {
            let more = if missing.len() > MAX_LISTED {
                format!(" and {} more", missing.len() - MAX_LISTED)
            } else {
                String::new()
            };
            missing.truncate(MAX_LISTED);
            warn(&format!("no names for {}{more}; give --binary-path or --symbols", missing.join(", ")));
        }
        Ok(())
    }

    fn binary(&mut self, mapping: &Mapping, evidence: Evidence) -> Result<Option<&mut Binary>> {
        let options = NameOptions { demangle: self.args.demangle.unwrap_or_default(), ..NameOptions::default() };
        let exe = self.args.exe.as_ref().filter(|_| self.main.contains(&key(mapping)));
        let found = match (self.found.entry(key(mapping)), exe) {
            (Entry::Occupied(known), _) => known.into_mut(),
            (Entry::Vacant(new), Some(exe)) => {
                let binary = Binary::open(exe, mapping, options).with_context(|| format!("--exe {}", exe.display()));
                new.insert(Some(binary?))
            }
            (Entry::Vacant(new), None) => new.insert(search(&self.folders, mapping, evidence, &options)),
        };
        Ok(found.as_mut())
    }
}

fn key(mapping: &Mapping) -> Key {
    (mapping.path.clone(), mapping.build_id.clone())
}

fn is_file(mapping: &Mapping) -> bool {
    !mapping.path.is_empty() && !mapping.path.starts_with('[')
}

fn search(folders: &[PathBuf], mapping: &Mapping, evidence: Evidence, options: &NameOptions) -> Option<Binary> {
    let path = mapping.path.trim_end_matches(" (deleted)");
    let unverifiable = mapping.build_id.is_empty();
    // The file may have been rebuilt since, which is not worth the risk for the few frames that the recorder could not
    // name.
    if !is_file(mapping) || unverifiable && !evidence.is_raw {
        return None;
    }
    let name = base_name(path);
    let id_folder = Some(&*mapping.build_id).filter(|id| !unverifiable && id.bytes().all(|c| c.is_ascii_hexdigit()));
    let in_folder = |folder: &PathBuf| [id_folder.map(|id| folder.join(id).join(name)), Some(folder.join(name))];
    for candidate in folders.iter().flat_map(in_folder).flatten().chain([path.into()]) {
        match Binary::open(&candidate, mapping, options.clone()) {
            // The recorder would have noted this ID. So it saw another file, perhaps a container's, or none at all.
            Ok(binary) if unverifiable && evidence.has_build_ids && binary.identity.build_id.is_some() => {}
            Ok(binary) => {
                if unverifiable {
                    warn(&format!("{name} has no build ID, so {} is taken on trust", candidate.display()));
                }
                return Some(binary);
            }
            Err(error) if error.downcast_ref().is_some_and(is_absence) => {}
            Err(error) => warn(&format!("not using {}: {error:#}", candidate.display())),
        }
    }
    None
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

impl Binary {
    fn open(path: &Path, mapping: &Mapping, options: NameOptions) -> Result<Self> {
        let image = Image::map(&LocalFiles::open_regular(path)?)?;
        let (found, wanted) = (image.build_id().map_or("none".into(), hex), &mapping.build_id);
        ensure!(
            wanted.is_empty() || found.eq_ignore_ascii_case(wanted),
            "its build ID is {found}, but the profile's is {wanted}"
        );
        let identity = Identity::of(&image)?;
        let names = Names::open(image, &std::path::absolute(path)?, &mut LocalFiles::default(), options)?;
        Ok(Self { identity, names })
    }

    fn name(&mut self, mapping: &Mapping, frames: Vec<&mut Frame>) {
        let located = frames.into_iter().filter_map(|frame| Some((self.elf_address(mapping, frame.address)?, frame)));
        let (addresses, frames): (Vec<_>, Vec<_>) = located.unzip();
        for (frame, lines) in frames.into_iter().zip(self.names.lookup(&addresses, &mut LocalFiles::default())) {
            frame.lines = lines;
        }
    }

    /// Converts through the file offset, which works for our ELF addresses and for other profilers' run-time addresses.
    fn elf_address(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        // Profiles that were converted from older formats have a mapping with no extent.
        if mapping.limit == 0 {
            return Some(address);
        }
        self.identity.elf_address(address.checked_sub(mapping.start)?.checked_add(mapping.file_offset)?)
    }
}
