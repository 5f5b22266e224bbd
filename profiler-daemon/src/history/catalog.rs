//! Numbers the functions and services of many spans, so that their costs can be followed over time and across builds.

use std::hash::BuildHasher;

use foldhash::{HashMap, quality::RandomState};

use super::tree::{IndexSet, intern};
use crate::profile::{
    Detail, Frame, FrameKind, Line, Mapping, Profile, Role, SHORTENED, base_name, builds::stable_name, frame_names,
};

/// An index into the catalog's functions.
pub type FunctionId = u32;

/// What a function takes besides its name.
const FUNCTION_BYTES: usize = 160;

/// A function in one build.
pub struct Function {
    /// As the top table shows it.
    pub name: String,
    /// The same in every build, unless the function has no name.
    pub key: u32,
    pub build: Build,
    pub is_unnamed: bool,
    pub(super) role: Role,
}

/// One version of a binary or a script. Both numbers are for [`Catalog::text`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Build {
    /// Without its folder.
    pub file: u32,
    /// A binary's build ID or size, or a script's path.
    pub version: u32,
}

/// One line of a stored frame.
#[derive(Hash)]
pub(super) struct Stored<'a> {
    pub kind: FrameKind,
    /// The function and its file, or else the function's address.
    pub name: Result<[&'a str; 2], u64>,
    pub binary: Option<&'a Mapping>,
}

pub struct Catalog {
    functions: Vec<Function>,
    /// By the hash of a [`Stored`], which spares a copy of its texts.
    ids: HashMap<u64, Option<FunctionId>>,
    hasher: RandomState,
    texts: IndexSet<String>,
    left_bytes: usize,
}

impl Catalog {
    /// Once it takes about `max_bytes`, further functions count as if they had been shortened away.
    pub fn new(max_bytes: usize) -> Self {
        let (functions, ids, hasher, texts) = Default::default();
        Self { functions, ids, hasher, texts, left_bytes: max_bytes }
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id as usize]
    }

    pub fn text(&self, number: u32) -> &str {
        self.texts.get_index(number as usize).map_or("", |text| text)
    }

    pub(super) fn number(&mut self, text: &str) -> u32 {
        self.texts.get_index_of(text).map_or_else(|| intern(&mut self.texts, text.into()), |index| index as u32)
    }

    /// For a binary that has no build ID, the size of its code has to do.
    pub(super) fn version_of(&mut self, binary: &Mapping) -> u32 {
        let size = || binary.limit.wrapping_sub(binary.start).to_string();
        self.number(&if binary.build_id.is_empty() { size() } else { binary.build_id.to_string() })
    }

    /// `None` for the end of a stack that was shortened.
    pub(super) fn id_of(&mut self, stored: &Stored) -> Option<FunctionId> {
        let hash = self.hasher.hash_one(stored);
        if let Some(known) = self.ids.get(&hash) {
            return *known;
        }
        self.left_bytes =
            self.left_bytes.checked_sub(FUNCTION_BYTES + 2 * stored.name.map_or(0, |[name, _]| name.len()))?;
        let function = Some(self.describe(stored)).filter(|function| function.name != SHORTENED);
        let id = function.is_some().then_some(self.functions.len() as FunctionId);
        self.functions.extend(function);
        self.ids.insert(hash, id);
        id
    }

    fn describe(&mut self, &Stored { kind, name, binary }: &Stored) -> Function {
        let lines =
            name.iter().map(|[function, file]| Line { file: (*file).into(), ..Line::named(function) }).collect();
        let frame = Frame { kind, mapping: Some(0), address: name.err().unwrap_or(0), lines, ..Frame::default() };
        let profile = Profile { mappings: binary.into_iter().cloned().collect(), ..Profile::default() };
        let shown = frame_names(&profile, &frame, Detail::default()).pop().map(|name| name.text).unwrap_or_default();

        let ([function, file], path) = (name.unwrap_or([&shown, ""]), binary.map_or("", |binary| &binary.path));
        let script = Some(file).filter(|_| kind == FrameKind::Interpreted);
        let version = binary.map(|binary| self.version_of(binary)).unwrap_or_else(|| self.number(script.unwrap_or("")));
        let is_unnamed = name.is_err() && kind == FrameKind::Native && binary.is_some();
        // A script's folder may be that of a release.
        let key = match is_unnamed {
            true => format!("{shown}\0{version}"),
            false => format!("{}\0{}", stable_name(function), base_name(script.unwrap_or(""))),
        };
        let (role, build) = (
            Role::of(kind, function, file, path),
            Build { file: self.number(base_name(script.unwrap_or(path))), version },
        );
        Function { key: self.number(&key), build, is_unnamed, role, name: shown }
    }
}
