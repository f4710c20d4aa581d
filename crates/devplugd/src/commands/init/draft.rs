//! This module writes the text of the config, with its comments.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{ResourceName, text};
use devplug_status::escape::printable;
use toml_writer::ToTomlValue;

/// A resource's name has at most 63 characters after the domain, and may need a number.
const MAX_NAME_LEN: usize = 56;

/// The config so far.
pub(super) struct Draft<'a> {
    text: String,
    domain: &'a str,
    /// The backend whose part is being written.
    backend: &'static str,
    /// The backends that have been turned on.
    pub(super) backends: Vec<&'static str>,
    names: BTreeSet<String>,
}

/// One `[[resource]]` table.
#[derive(Default)]
pub(super) struct Entry {
    /// What the entry offers, in one line.
    pub(super) about: String,
    /// The resource's name after the domain. It is made fit and unique. A name that has a
    /// domain is another plugin's, and stays as it is.
    pub(super) name: String,
    /// A device must fit one of these.
    pub(super) matches: Vec<Vec<(&'static str, String)>>,
    /// Further lines of TOML.
    pub(super) rest: &'static str,
    /// Whether the entry is written as a comment, for the admin to turn on.
    pub(super) is_off: bool,
}

impl<'a> Draft<'a> {
    pub(super) fn new(domain: &'a str) -> Self {
        Self {
            text: String::new(),
            domain,
            backend: "",
            backends: Vec::new(),
            names: BTreeSet::new(),
        }
    }

    pub(super) fn text(&self) -> &str {
        self.text.trim_end()
    }

    /// Adds our own words, which may have several lines.
    pub(super) fn comment(&mut self, lines: &'static str) {
        lines.lines().for_each(|line| self.remark(line));
    }

    /// Adds one line of comment, which may contain text from a device.
    pub(super) fn remark(&mut self, line: &str) {
        self.text += &format!("# {}\n", printable(line));
    }

    /// Adds a comment that counts the node's devices, of which `kinds` has one item for each.
    pub(super) fn count(&mut self, kinds: impl Iterator<Item = String>) {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        kinds.for_each(|kind| *counts.entry(kind).or_default() += 1);
        let kinds = counts.iter().map(|(kind, count)| format!("{count} of {kind}"));
        self.remark(&format!("This node has {}.", Vec::from_iter(kinds).join(", ")));
    }

    /// Adds lines of TOML.
    pub(super) fn lines(&mut self, lines: &str) {
        lines.lines().for_each(|line| self.text += &format!("{line}\n"));
    }

    pub(super) fn begin_backend(&mut self, backend: &'static str) {
        self.backend = backend;
        self.text.push('\n');
    }

    pub(super) fn turn_backend_on(&mut self, options: &str) {
        self.backends.push(self.backend);
        self.lines(&format!("[backend.{}]\n{options}", self.backend));
    }

    pub(super) fn leave_backend_off(&mut self, reason: &str) {
        self.remark(&format!("The backend {} is off: {reason}", self.backend));
        self.remark(&format!("[backend.{}]", self.backend));
    }

    pub(super) fn entry(&mut self, entry: &Entry) {
        let table = |selector: &Vec<(&str, String)>| {
            let pairs =
                selector.iter().map(|(key, value)| format!("{key} = {}", value.to_toml_value()));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        };
        let matches = match &*entry.matches {
            [only] => table(only),
            all => format!(
                "[\n{}]",
                String::from_iter(all.iter().map(|one| format!("  {},\n", table(one))))
            ),
        };
        let (name, backend, rest) = (self.unique_name(&entry.name), self.backend, entry.rest);
        let lines = format!(
            "[[resource]]\nname = \"{name}\"\nbackend = \"{backend}\"\nmatch = {matches}\n{rest}"
        );
        self.text.push('\n');
        self.remark(&entry.about);
        match entry.is_off {
            true => lines.lines().for_each(|line| self.text += &format!("# {line}\n")),
            false => self.lines(&lines),
        }
    }

    /// Returns a name with no hyphen, because a shell drops an environment variable that is named
    /// after such a resource.
    fn unique_name(&mut self, wanted: &str) -> String {
        if wanted.parse::<ResourceName>().is_ok() {
            return wanted.to_owned();
        }
        let plain = text::replace_unfit(&wanted.to_lowercase(), "_");
        let base = text::fit(&plain, "-_", MAX_NAME_LEN).replace('-', "_");
        let (mut name, mut number): (String, usize) = (base.clone(), 1);
        while !self.names.insert(name.clone()) {
            number += 1;
            name = format!("{base}_{number}");
        }
        format!("{}/{name}", self.domain)
    }
}
