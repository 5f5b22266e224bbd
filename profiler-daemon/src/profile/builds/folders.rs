//! Follows source files from one release's folder to the next: `/srv/41/shop/cart.py` to `/srv/42/shop/cart.py`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::{HashMap, HashSet};

use super::lines::{function_and_file, rename};
use crate::profile::{FrameKind, Origin, Profile, Role, base_name};

/// A range may reach a little across the release. So a folder belongs to one side if the other has under this part of
/// its share.
const STRAY_SHARE: f64 = 0.25;
/// How many files of one name are paired with each other.
const MAX_NAMESAKES: usize = 200;
const MAX_MOVES: usize = 16;

#[derive(Default)]
struct File {
    /// On each side.
    shares: [f64; 2],
    functions: [HashSet<String>; 2],
}

/// Moves the files of each old folder to the new one, on both sides. Returns a comment for each.
pub fn follow_releases(mut sides: [&mut Profile; 2]) -> Vec<String> {
    let moves = find_moves(&files_of([sides[0], sides[1]]));
    for line in
        sides.iter_mut().filter(|_| !moves.is_empty()).flat_map(|it| &mut it.frames).flat_map(|it| &mut it.lines)
    {
        let (function, file) = function_and_file(line);
        if let Some(moved) = moves.iter().find_map(|(old, new)| Some(format!("{new}{}", file.strip_prefix(old)?))) {
            rename(line, &String::from(function), &moved);
        }
    }
    moves
        .iter()
        .map(|(old, new)| format!("The files in {old} are compared with those in {new}, and shown there."))
        .collect()
}

/// The files of scripts, which are part of their functions' names.
fn files_of(sides: [&Profile; 2]) -> BTreeMap<String, File> {
    let mut files = BTreeMap::<String, File>::new();
    for (side, profile) in sides.into_iter().enumerate() {
        let total = profile.total(profile.count().column).max(1) as f64;
        for (frame, weight) in profile.frames.iter().zip(profile.frame_weights()) {
            let lines = frame.lines.iter().filter(|line| frame.kind == FrameKind::Interpreted || line.file.is_empty());
            for (function, path) in lines.map(function_and_file).filter(|(_, path)| !path.is_empty()) {
                let file = files.entry(path.into()).or_default();
                file.shares[side] += weight / total;
                file.functions[side].insert(function.into());
            }
        }
    }
    files
}

/// Pairs of an old and a new folder, the innermost first.
fn find_moves(files: &BTreeMap<String, File>) -> Vec<(String, String)> {
    let is_on = |shares: [f64; 2], side: usize| shares[1 - side] < STRAY_SHARE * shares[side];
    let mut namesakes = HashMap::<&str, [Vec<&str>; 2]>::default();
    for (path, file) in files {
        (0..2)
            .filter(|side| is_on(file.shares, *side))
            .for_each(|side| namesakes.entry(base_name(path)).or_default()[side].push(path));
    }
    let mut weights = BTreeMap::<(&str, &str), f64>::new();
    for [old, new] in namesakes.values() {
        let all =
            old.iter().take(MAX_NAMESAKES).flat_map(|old| new.iter().take(MAX_NAMESAKES).map(move |new| (*old, *new)));
        let mut pairs: Vec<_> =
            all.filter(|(old, new)| !files[*old].functions[0].is_disjoint(&files[*new].functions[1])).collect();
        // Each file has one partner, and the paths that end most alike choose first.
        pairs.sort_by_cached_key(|(old, new)| Reverse(old.len() - differing_folders(old, new).0.len()));
        let mut paired = HashSet::default();
        for (old, new) in pairs {
            let folders = differing_folders(old, new);
            if !paired.contains(old) && !paired.contains(new) && may_be_releases(folders) {
                paired.extend([old, new]);
                *weights.entry(folders).or_default() += files[old].shares[0];
            }
        }
    }
    let shares_in = |folder: &str| {
        let inside = files.range(folder.to_owned()..).take_while(|(path, _)| path.starts_with(folder));
        inside.fold([0.0; 2], |sums, (_, file)| [sums[0] + file.shares[0], sums[1] + file.shares[1]])
    };
    let mut moves = Vec::from_iter(weights);
    moves.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut seen = BTreeSet::new();
    let moves = moves
        .into_iter()
        .map(|(pair, _)| pair)
        .filter(|(old, new)| is_on(shares_in(old), 0) && is_on(shares_in(new), 1));
    let mut moves: Vec<_> = moves.filter(|(old, _)| seen.insert(*old)).take(MAX_MOVES).collect();
    moves.sort_by_key(|(old, _)| Reverse(old.len()));
    // Inside a release, a folder with another name is other code.
    let is_inside = |folder: &str| moves.iter().any(|(outer, _)| folder != *outer && folder.starts_with(outer));
    let kept = moves.iter().filter(|(old, new)| !is_inside(old) || differ_only_in_version(old, new));
    kept.map(|&(old, new)| (old.into(), new.into())).collect()
}

/// Among installed packages, a folder with another name is another package, unless only its version differs.
fn may_be_releases((old, new): (&str, &str)) -> bool {
    let is_installed = |folder| Role::of(FrameKind::Interpreted, "", folder, "").origin != Origin::Program;
    !old.is_empty() && !new.is_empty() && (differ_only_in_version(old, new) || !is_installed(old) && !is_installed(new))
}

fn differ_only_in_version(old: &str, new: &str) -> bool {
    let letters = |folder: &str| base_name(folder.trim_end_matches('/')).replace(|it: char| !it.is_alphabetic(), "");
    letters(old) == letters(new)
}

/// The two paths up to the parts that they end in alike.
fn differing_folders<'a>(old: &'a str, new: &'a str) -> (&'a str, &'a str) {
    let common = old.rsplit('/').zip(new.rsplit('/')).take_while(|(old, new)| old == new);
    let bytes = common.map(|(part, _)| part.len() + 1).sum::<usize>().saturating_sub(1);
    (&old[..old.len() - bytes], &new[..new.len() - bytes])
}
