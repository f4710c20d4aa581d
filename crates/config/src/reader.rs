//! This module reads a whole config, and checks its tables against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;

use devplug_inventory::{Entry, MAX_RESOURCES};
use devplug_sdk::Labels;
use toml::de::DeTable;

use crate::backend::{self, BackendConfig, Descriptions};
use crate::cluster::{self, ClusterConfig};
use crate::config::Config;
use crate::directory::{self, Conflict};
use crate::dra::{self, DraConfig};
use crate::features::Features;
use crate::item::{Item, Table};
use crate::keys::VERSION;
use crate::problem::{Diagnostic, Problem, Severity};
use crate::selection::{self, Selection};
use crate::{cdi, file, metrics, misplaced, resource};

/// At most this many errors are reported, because later ones mostly follow from the first. The same
/// limit applies to warnings.
const MAX_ERRORS: usize = 10;
/// Each change that is tried on its own parses the whole config.
const MAX_SEPARATE_CHANGES: usize = 32;

/// Parses and checks `text`, which came from `path`. This function loads no library, so the keys
/// that depend on one are checked later, by [`Config::apply_descriptions`]. The result has the
/// backends and entries of all nodes until [`Config::select`] is called.
pub fn parse(text: &str, path: &Path, features: Features) -> Result<Config, Vec<Diagnostic>> {
    parse_with(text, path, features, &Selection::default(), &Descriptions::new())
}

impl Config {
    /// Returns the config for a node with these labels, or for one whose labels are unknown. The
    /// result is `None` if that is this config. Otherwise the descriptions must be applied to it.
    pub fn select(&self, labels: Option<&Labels>) -> Option<Self> {
        let selection = Selection::new(&self.node_selectors, labels);
        let is_new = selection != self.selection;
        is_new.then(|| self.parse_again(&selection, &Descriptions::new()).ok())?
    }

    /// Takes the `text` of a directory that is refused with `errors`. Returns the config in which
    /// the files whose changes do not fit are as in this config, so that they block no other
    /// change.
    pub fn with_good_files_of(&self, text: &str, errors: &[Diagnostic]) -> Option<Self> {
        let (old, new) = (directory::by_name(&self.text)?, directory::by_name(text)?);
        let parse_with_changes = |applied: &[&str]| {
            let mut files = old.clone();
            files.retain(|name, _| !applied.contains(name));
            files.extend(applied.iter().filter_map(|name| Some((*name, *new.get(name)?))));
            let text =
                String::from_iter(files.iter().map(|(name, text)| directory::part(name, text)));
            parse(&text, &self.path, self.features).ok()
        };
        let is_refused =
            |name: &str| errors.iter().any(|one| one.name_in_directory.as_deref() == Some(name));
        let names = BTreeSet::from_iter(old.keys().chain(new.keys()).copied());
        let changed =
            names.into_iter().filter(|name| old.get(name) != new.get(name) && !is_refused(name));
        let changed = Vec::from_iter(changed);
        // Changes may depend on each other, so they are first tried together.
        parse_with_changes(&changed).or_else(|| {
            let mut applied = Vec::new();
            for name in changed.into_iter().take(MAX_SEPARATE_CHANGES) {
                applied.push(name);
                if parse_with_changes(&applied).is_none() {
                    applied.pop();
                }
            }
            parse_with_changes(&applied)
        })
    }

    pub(crate) fn parse_again(
        &self,
        selection: &Selection,
        descriptions: &Descriptions,
    ) -> Result<Self, Vec<Diagnostic>> {
        parse_with(&self.text, &self.path, self.features, selection, descriptions)
    }
}

/// Works like [`parse`], and also checks the keys of the libraries that are in `descriptions`.
pub(crate) fn parse_with(
    text: &str,
    path: &Path,
    features: Features,
    selection: &Selection,
    descriptions: &Descriptions,
) -> Result<Config, Vec<Diagnostic>> {
    file::check_size(text.len(), path)?;
    let mut reader = Reader::default();
    let result = parse_files(text)
        .and_then(|root| reader.read(&Table::new(&root, 0..0, text), features, descriptions));
    reader.errors.extend(result.err());
    let to_diagnostics = |problems: Vec<Problem>, severity: Severity| -> Vec<Diagnostic> {
        problems
            .into_iter()
            .take(MAX_ERRORS)
            .map(|p| p.into_diagnostic(severity, path, text))
            .collect()
    };
    if reader.errors.is_empty() {
        let line_breaks = Vec::from_iter(text.match_indices('\n').map(|(at, _)| at));
        let line = |offset: usize| line_breaks.partition_point(|at| *at < offset) + 1;
        let mut lines = reader
            .name_offsets
            .into_iter()
            .map(|(name, all)| (name, all.into_iter().map(line).collect()))
            .collect();
        let node_selectors = selection::selectors(&reader.backends);
        let unselected = selection.apply(&mut reader.backends, &mut lines);
        reader.backends.iter_mut().for_each(resource::apply_default_placement);
        Ok(Config {
            lines,
            cluster: reader.cluster,
            node_selectors,
            selection: selection.clone(),
            unselected,
            metrics: reader.metrics,
            dra: reader.dra,
            text: text.to_owned(),
            path: path.to_owned(),
            features,
            backends: reader.backends,
            warnings: to_diagnostics(reader.warnings, Severity::Warning),
        })
    } else {
        Err(to_diagnostics(reader.errors, Severity::Error))
    }
}

/// Parses each file of a config, and merges them into one table.
fn parse_files(text: &str) -> Result<DeTable<'_>, Problem> {
    let mut root = DeTable::new();
    for part in directory::parts(text) {
        let parsed = DeTable::parse(part.text).map_err(|error| {
            let problem = syntax_problem(&error, part.text);
            match problem.span().or(part.name.map(|_| 0..0)) {
                Some(span) => problem.with_span(span.start + part.start..span.end + part.start),
                None => problem,
            }
        })?;
        let mut table = directory::shift(parsed.into_inner(), part.start);
        directory::list_entries(&mut table);
        directory::merge(&mut root, table).map_err(|Conflict { key, earlier, later }| {
            let other = directory::part_at(text, earlier).and_then(|part| part.name);
            let message = format!("{} gives `{key}` another value", other.unwrap_or_default());
            Problem::new(Some(later), message).help("set it in one file, or give it the same value")
        })?;
    }
    Ok(root)
}

fn syntax_problem(error: &toml::de::Error, text: &str) -> Problem {
    if error.message().contains("recurs") {
        return Problem::new(error.span(), "this is nested deeper than the limit of 80 levels");
    }
    let problem = Problem::new(error.span(), error.message());
    let needs_quotes = error.message().contains("leading zero");
    (if needs_quotes { problem.help("put it in quotes") } else { problem }).with_paste_help(text)
}

/// This struct collects the parts of a config, and its problems, as they are read.
#[derive(Default)]
struct Reader {
    backends: Vec<BackendConfig>,
    /// The byte offset of each entry's `name`, by backend name.
    name_offsets: BTreeMap<String, Vec<usize>>,
    metrics: Option<SocketAddr>,
    dra: Option<DraConfig>,
    cluster: Option<ClusterConfig>,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Reader {
    fn read(
        &mut self,
        root: &Table,
        features: Features,
        descriptions: &Descriptions,
    ) -> Result<(), Problem> {
        // The version is checked first, because a later version's keys would be reported as
        // unknown.
        if let Some(version) = root.get("version")
            && version.integer()? != VERSION
        {
            return Err(version.problem(format!("this release reads only `version = {VERSION}`")));
        }
        let known = ["version", "backend", "resource", "cluster", "dra", "metrics"];
        misplaced::check_keys(root, &known, None)?;
        self.cluster = root.get("cluster").map(|item| cluster::read(item, features)).transpose()?;
        self.dra = root.get("dra").map(|item| dra::read(item, features)).transpose()?;
        self.metrics = root.get("metrics").map(metrics::read).transpose()?;
        let tables =
            root.get("backend").map(Item::table).transpose()?.filter(|tables| !tables.is_empty());
        let tables = tables.ok_or_else(|| {
            let first = root
                .get("resource")
                .and_then(|all| all.items().first()?.table().ok()?.get("backend"));
            let name = first.and_then(|name| name.string().ok()).unwrap_or("NAME");
            Problem::new(None, "no backend is turned on")
                .help(format!("add the table `[backend.{name}]`"))
        })?;
        for (name, table) in tables.iter() {
            match backend::read(&name, table, features, descriptions, self.cluster.as_ref()) {
                Ok(backend) => self.backends.push(backend),
                Err(problem) => self.errors.push(problem),
            }
        }
        if !self.errors.is_empty() {
            return Ok(());
        }

        let entries = root.get("resource").map(Item::items).unwrap_or_default();
        if let Some(extra) = entries.get(MAX_RESOURCES) {
            return Err(extra.problem(format!(
                "a config may have {MAX_RESOURCES} `[[resource]]` entries at most"
            )));
        }
        // For each backend, this list has the `name` value of each entry.
        let mut name_items: Vec<Vec<Item>> = vec![Vec::new(); self.backends.len()];
        for item in entries {
            match self.add_entry(item, features) {
                Ok((index, location)) => name_items[index].push(location),
                Err(problem) => self.errors.push(problem),
            }
        }
        if self.errors.is_empty() {
            for (index, ((_, table), name_items)) in tables.iter().zip(name_items).enumerate() {
                let BackendConfig { name, description, entries, .. } = &self.backends[index];
                self.name_offsets
                    .insert(name.clone(), name_items.iter().map(|at| at.span().start).collect());
                let entries: Vec<(&Entry, Item)> = entries.iter().zip(name_items).collect();
                let variable = description.as_ref().and_then(|d| d.list_variable.as_ref());
                self.warnings.extend(variable.and_then(|v| cdi::check_list_variable(v, &entries)));
                self.add_defaults(index, table)?;
            }
        }
        Ok(())
    }

    /// Reads one `[[resource]]` table. Returns the index of its backend, and its `name` value.
    fn add_entry<'a>(
        &mut self,
        item: Item<'a>,
        features: Features,
    ) -> Result<(usize, Item<'a>), Problem> {
        let table = item.table()?;
        let (index, mut entry) =
            resource::read(&table, &self.backends, features, &mut self.warnings)?;
        for key in ["node_selector", "evict_after"] {
            cluster::require_for(&table, key, self.cluster.is_some())?;
        }
        let name = table.require("name")?;
        let backend = &self.backends[index];
        self.warnings.extend(dra::read_via(&table, &mut entry, backend, self.dra.as_ref())?);
        let (location, earlier) = (table.get("via").unwrap_or(name), &self.backends[index].entries);
        resource::check_same_setting(location, "`via`", &entry, earlier, |entry| {
            Some(entry.via.clone())
        })?;
        let shadows = |earlier: &&Entry| {
            earlier.shadows(&entry) && earlier.node_selector.includes(&entry.node_selector)
        };
        if let Some(earlier) = self.backends[index].entries.iter().find(shadows) {
            let message =
                format!("this entry will get no device: `{}` takes them first", earlier.name);
            self.warnings.push(name.problem(message).help("put the narrower entry first"));
        }
        if let Some(replicas) = table.get("replicas").filter(|_| entry.replicas > 1)
            && self.backends[index].description.as_ref().is_some_and(|d| d.prepares)
        {
            let message = "this backend resets devices before a container starts, but shared \
                           ones go without a reset";
            self.warnings.push(replicas.problem(message));
        }
        self.push_entry(index, entry, name).map(|()| (index, name))
    }

    /// Gives a backend its default resources if it has no entry.
    fn add_defaults(&mut self, index: usize, table: Item) -> Result<(), Problem> {
        let backend = &self.backends[index];
        let (Some(description), []) = (&backend.description, &*backend.entries) else {
            return Ok(());
        };
        if description.default_resources.is_empty() {
            let message =
                format!("backend `{}` has no resource, so it offers nothing", backend.name);
            let help = "add a `[[resource]]`; `devplugd devices` shows what it can match";
            self.warnings.push(table.problem(message).help(help));
        }
        for default in description.default_resources.clone() {
            let entry = Entry::try_from(&default).map_err(|error| table.problem(error))?;
            let node_selector = self.backends[index].node_selector.clone();
            self.push_entry(index, Entry { node_selector, ..entry }, table)?;
        }
        Ok(())
    }

    /// Adds `entry` to the backend at `index`, unless another backend has the same resource name.
    /// The kubelet keeps one device list for each name, so on each node a name belongs to one
    /// backend.
    fn push_entry(&mut self, index: usize, entry: Entry, location: Item) -> Result<(), Problem> {
        for (_, other) in self.backends.iter().enumerate().filter(|(n, _)| *n != index) {
            let clashes = |other: &&Entry| {
                other.name.overlaps(&entry.name)
                    && other.node_selector.overlaps(&entry.node_selector)
            };
            if let Some(clashing) = other.entries.iter().find(clashes) {
                let message = format!(
                    "`{}` clashes with `{}` of backend `{}`",
                    entry.name, clashing.name, other.name
                );
                return Err(location.problem(message).help("two backends cannot serve one name"));
            }
        }
        self.backends[index].entries.push(entry);
        Ok(())
    }
}
