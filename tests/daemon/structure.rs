//! These tests keep the code in the shape that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

use crate::docs::checkout;

const MAX_LINES: usize = 4500;

/// Each crate is listed with those that it may depend on, all of which come before it.
const CRATES: [(&str, &str); 22] = [
    ("sdk", ""),
    ("sysfs", "sdk"),
    ("hotplug", "sdk"),
    ("worker", "sdk"),
    ("health", "sdk"),
    ("matching", "sdk"),
    ("inventory", "sdk matching"),
    ("config", "sdk inventory"),
    ("manifests", "sdk config"),
    ("import", "sdk inventory config manifests"),
    ("node", "sdk sysfs inventory"),
    ("host-files", "sdk inventory node"),
    ("boot-service", "node"),
    ("device-plugin", "sdk inventory node"),
    ("k8s", "sdk inventory"),
    ("dra", "sdk inventory node host-files k8s"),
    ("status", "sdk inventory config node host-files"),
    ("logging", "sdk inventory config host-files device-plugin status"),
    ("cluster", "sdk inventory node k8s status"),
    (
        "daemon",
        "sdk sysfs hotplug worker health inventory config import node host-files device-plugin k8s dra \
         status logging cluster boot-service",
    ),
    ("mps", "mps-files"),
    (
        "devplugd",
        "sdk hotplug worker health inventory config import node host-files status logging boot-service daemon mps \
         amd nvidia rdma sriov udev vfio",
    ),
];

fn directories(parent: &str) -> Vec<PathBuf> {
    fs::read_dir(checkout().join(parent)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn all_crates() -> Vec<PathBuf> {
    [directories("crates"), directories("backends")].concat()
}

/// Returns the project's crates that a crate needs outside its tests.
fn dependencies(dir: &Path) -> BTreeSet<String> {
    let manifest: toml::Table =
        fs::read_to_string(dir.join("Cargo.toml")).unwrap().parse().unwrap();
    let names = manifest["dependencies"].as_table().unwrap().keys();
    names.filter_map(|name| Some(name.strip_prefix("devplug-")?.to_owned())).collect()
}

/// A path starts at the crate's root.
type ItemPath = Vec<String>;

/// Returns the source of each module, without its tests.
fn modules(dir: &Path) -> BTreeMap<ItemPath, String> {
    let src = dir.join("src");
    let files = walkdir::WalkDir::new(&src).into_iter().map(|file| file.unwrap().into_path());
    let module = |file: PathBuf| {
        let name = file.strip_prefix(&src).unwrap().to_str()?.strip_suffix(".rs")?;
        let path = name.split('/').filter(|part| !["lib", "mod"].contains(part));
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next()?.to_owned();
        Some((path.map(str::to_owned).collect::<ItemPath>(), code))
    };
    files.filter_map(module).filter(|(path, _)| !path.contains(&"tests".to_owned())).collect()
}

/// The paths that one module mentions, as they are written.
#[derive(Default)]
struct Paths {
    all: Vec<ItemPath>,
    imported: Vec<ItemPath>,
}

impl Paths {
    fn add_use(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_use(&with(&path.ident), &path.tree),
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|one| self.add_use(prefix, one))
            }
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.imported.push(with(ident));
            }
            syn::UseTree::Glob(_) => self.all.push(prefix.to_vec()),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.all.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// Returns the module that defines what `from` calls `path`, or `None` for another crate's item.
fn resolve(
    crate_paths: &BTreeMap<ItemPath, Paths>,
    from: &ItemPath,
    path: &[String],
) -> Option<ItemPath> {
    let mut module = from.clone();
    for (index, part) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(part)].concat();
        match part.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if crate_paths.contains_key(&child) => module = child,
            _ if index == 0 => return None,
            _ => {
                let import =
                    crate_paths[&module].imported.iter().find(|one| one.last() == Some(part));
                return match import.filter(|import| (&module, &import[..]) != (from, path)) {
                    Some(import) => resolve(crate_paths, &module, import),
                    None => Some(module),
                };
            }
        }
    }
    Some(module)
}

/// Returns the imports that lie on a circle. An import between two directories counts for the
/// directories as wholes.
fn circular_imports(modules: &BTreeMap<ItemPath, String>) -> BTreeSet<(String, String)> {
    let read = |(module, code): (&ItemPath, &String)| {
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(code).unwrap());
        (module.clone(), paths)
    };
    let crate_paths: BTreeMap<ItemPath, Paths> = modules.iter().map(read).collect();
    let mut edges = BTreeSet::new();
    for (from, paths) in &crate_paths {
        let used = paths.all.iter().chain(&paths.imported);
        for to in used.filter_map(|path| resolve(&crate_paths, from, path)).filter(|to| to != from)
        {
            let depth = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let name = |module: &ItemPath| {
                let own = module.get(depth).map_or("self", String::as_str);
                [&module[..depth], &[own.to_owned()]].concat().join("::")
            };
            edges.insert((name(from), name(&to)));
        }
    }
    // Edges that lead nowhere, or come from nowhere, are removed until only circles are left.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|(next, _)| next == to) && before.iter().any(|(_, last)| last == from)
        });
        if edges == before {
            return edges;
        }
    }
}

#[test]
fn crates_depend_on_each_other_one_way() {
    for dir in directories("crates") {
        let (_, allowed) = CRATES.iter().find(|(name, _)| dir.ends_with(name)).unwrap();
        let allowed = BTreeSet::from_iter(allowed.split(' ').map(str::to_owned));
        assert_eq!(&dependencies(&dir) - &allowed, BTreeSet::new(), "{dir:?}");
    }
    for dir in directories("backends") {
        // A backend may have crates of its own in its directory, which depend on nothing of ours.
        for name in dependencies(&dir).iter().filter(|name| *name != "sdk" && *name != "sysfs") {
            assert_eq!(dependencies(&dir.join(name)), BTreeSet::new(), "{dir:?}");
        }
    }
}

#[test]
fn no_crate_outgrows_its_limit() {
    for dir in all_crates() {
        let lines: usize = modules(&dir).values().map(|code| code.lines().count()).sum();
        assert!((1..=MAX_LINES).contains(&lines), "{dir:?} has {lines} lines");
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let circles = all_crates().into_iter().map(|dir| (circular_imports(&modules(&dir)), dir));
    assert_eq!(Vec::from_iter(circles.filter(|(imports, _)| !imports.is_empty())), []);
}

#[test]
fn a_circle_is_found_through_a_reexport_and_between_a_parent_and_its_child() {
    let count = |files: &[(&str, &str)]| {
        let module = |(path, code): &(&str, &str)| {
            (path.split_whitespace().map(str::to_owned).collect(), (*code).to_owned())
        };
        circular_imports(&files.iter().map(module).collect()).len()
    };
    let root = ("", "pub use a::A; pub use b::B;");
    assert_eq!(count(&[root, ("a", "use crate::B;"), ("b", "")]), 0);
    assert_eq!(count(&[root, ("a", "use crate::B;"), ("b", "type B = crate::A;")]), 2);
    assert_eq!(count(&[root, ("a", "use c::C;"), ("a c", "use super::A;"), ("b", "")]), 2);
}
