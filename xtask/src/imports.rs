//! Checks the architecture: no modules import each other in a circle, and the shared code names no runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use syn::visit::Visit;

use crate::shell::{Run, command, repository};

const CRATES: [&str; 3] = ["profiler-common", "profiler-daemon", "profiler-ebpf"];
/// Code that has to serve every runtime alike, as patterns of git's.
const RUNTIME_FREE: [&str; 3] = ["profiler-daemon/src/collector", "profiler-ebpf/src", ":!profiler-ebpf/src/walkers"];
/// Those beside the runtimes' own, in the common crate.
const SHARED_MODULES: [&str; 4] = ["mod", "interpreter", "jit", "memory"];

/// From the crate's root, such as `["collector", "rounds"]`.
type ItemPath = Vec<String>;

pub fn check() -> Result<()> {
    let mut faults = Vec::new();
    for name in CRATES {
        let imports = Imports::of_crate(&repository().join(name).join("src"))?;
        faults.extend(circles(&imports.edges()).into_iter().map(|circle| format!("{name}: {circle}")));
    }
    ensure!(faults.is_empty(), "these modules import each other in a circle:\n{}", faults.join("\n"));

    // Each runtime has a module in the common crate. `perf_map` also stands for "perf map".
    for entry in fs::read_dir(repository().join("profiler-common/src/runtimes"))? {
        let name = entry?.path().file_stem().unwrap_or_default().to_string_lossy().replace('_', ".?");
        let mut grep = command("git grep --untracked --ignore-case --line-number --extended-regexp");
        // git fails when it finds nothing.
        if let (true, Ok(lines)) =
            (!SHARED_MODULES.contains(&name.as_str()), grep.arg(&name).arg("--").args(RUNTIME_FREE).read())
        {
            anyhow::bail!("only a runtime's own folders and the registry may name it:\n{lines}");
        }
    }
    Ok(())
}

#[derive(Default)]
struct Imports {
    /// The module whose file is being read.
    module: ItemPath,
    /// Those that are files.
    modules: BTreeSet<ItemPath>,
    /// What each name that a `use` brings into a module stands for.
    aliases: BTreeMap<ItemPath, ItemPath>,
    /// Each module, with a path that it uses. Re-exports do not count.
    uses: Vec<(ItemPath, ItemPath)>,
}

impl Imports {
    fn of_crate(sources: &Path) -> Result<Self> {
        let mut imports = Self::default();
        let root = ["lib.rs", "main.rs"].map(|name| sources.join(name)).into_iter().find(|file| file.exists());
        imports.read(&root.context("the crate has no root")?, sources, Vec::new())?;
        Ok(imports)
    }

    fn read(&mut self, file: &Path, folder: &Path, module: ItemPath) -> Result<()> {
        let syntax = syn::parse_file(&fs::read_to_string(file)?).with_context(|| file.display().to_string())?;
        self.modules.insert(module.clone());
        self.module.clone_from(&module);
        self.visit_file(&syntax);
        for item in &syntax.items {
            if let syn::Item::Mod(child @ syn::ItemMod { content: None, .. }) = item
                && child.ident != "tests"
            {
                let folder = folder.join(child.ident.to_string());
                let file =
                    Some(folder.with_extension("rs")).filter(|file| file.exists()).unwrap_or(folder.join("mod.rs"));
                self.read(&file, &folder, [module.clone(), vec![child.ident.to_string()]].concat())?;
            }
        }
        Ok(())
    }

    /// A path into another crate comes out as one into the current module, which makes no edge.
    fn absolute(&self, segments: &[String]) -> ItemPath {
        let mut path = self.module.clone();
        for segment in segments {
            match segment.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                name => path.push(name.into()),
            }
        }
        path
    }

    fn add_use(&mut self, tree: &syn::UseTree, mut prefix: ItemPath, is_reexport: bool) {
        let (ident, alias) = match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_use(&path.tree, prefix, is_reexport);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(tree, prefix.clone(), is_reexport));
            }
            syn::UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
            syn::UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
            syn::UseTree::Glob(_) => ("*".into(), "*".into()),
        };
        prefix.push(ident);
        let target = self.absolute(&prefix);
        self.aliases.insert([self.module.clone(), vec![alias]].concat(), target.clone());
        if !is_reexport {
            self.uses.push((self.module.clone(), target));
        }
    }

    /// The module that defines the item at `path`.
    fn home_of(&self, path: &[String]) -> ItemPath {
        let length = (0..=path.len()).rfind(|length| self.modules.contains(&path[..*length])).unwrap_or(0);
        match path.get(..=length).and_then(|name| self.aliases.get(name)) {
            Some(target) if target.len() > length + 1 || !target.starts_with(&path[..length]) => {
                // An item of another crate leads back to the importing module.
                let leads_back = target.starts_with(&path[..length]) && !self.modules.contains(&target[..=length]);
                if leads_back { path[..length].to_vec() } else { self.home_of(target) }
            }
            _ => path[..length].to_vec(),
        }
    }

    /// An import from one folder into another counts as one between the two folders, however deep the files lie.
    fn edges(&self) -> BTreeSet<(String, String)> {
        let edges = self.uses.iter().filter_map(|(from, path)| {
            let to = self.home_of(path);
            let shared = from.iter().zip(&to).take_while(|(from, to)| from == to).count();
            let name = |module: &[String]| module[..module.len().min(shared + 1)].join("::");
            (*from != to).then(|| (name(from), name(&to), shared))
        });
        // A folder's own file is a different node from the folder as a whole.
        let node = |name: String, shared: usize| if name.split("::").count() > shared { name } else { name + "::mod" };
        edges.map(|(from, to, shared)| (node(from, shared), node(to, shared))).collect()
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, Vec::new(), !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        let absolute = self.absolute(&segments);
        // A bare name may be a re-exported item, or a variable that happens to have a module's name.
        if segments.len() > 1 || self.aliases.contains_key(&absolute) {
            self.uses.push((self.module.clone(), absolute));
        }
        syn::visit::visit_path(self, path);
    }

    /// Modules within a file are tests, or have only constants and re-exports.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

/// The edges that lie on some circle.
fn circles(edges: &BTreeSet<(String, String)>) -> Vec<String> {
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut pending) = (BTreeSet::from([start]), vec![start]);
        while let Some(node) = pending.pop() {
            pending.extend(edges.iter().filter(|(from, to)| from == node && seen.insert(to)).map(|(_, to)| to));
        }
        seen.contains(goal)
    };
    edges.iter().filter(|(from, to)| reaches(to, from)).map(|(from, to)| format!("{from} imports {to}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_circle_is_found_through_a_reexport() {
        let sources = tempfile::tempdir().unwrap();
        fs::create_dir(sources.path().join("a")).unwrap();
        let circles_with = |b: &str| {
            for (file, text) in [
                ("lib.rs", "mod a; mod b;"),
                ("a/mod.rs", "mod one; mod two; pub use self::{one::One, two::Two};"),
                ("a/one.rs", "use std::fs; use super::Two; pub struct One(Two, crate::b::B);"),
                ("a/two.rs", "pub struct Two;"),
                ("b.rs", b),
            ] {
                fs::write(sources.path().join(file), text).unwrap();
            }
            circles(&Imports::of_crate(sources.path()).unwrap().edges())
        };
        assert_eq!(circles_with("pub struct B;"), [""; 0]);
        assert_eq!(circles_with("use crate::a::Two; pub struct B(Two);"), ["a imports b", "b imports a"]);
    }
}
