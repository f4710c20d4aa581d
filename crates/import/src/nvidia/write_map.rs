//! This module writes the TOML for a map of configs, with node selectors that exclude each other.

use std::collections::BTreeMap;

use devplug_sdk::text::abridge;
use toml::Table;

use super::settings::Settings;
use super::sidecar::{Unlabelled, is_label_value};
use super::write::entries;
use crate::toml_text::section;

/// The configs that have the same entries.
struct Group<'a> {
    keys: Vec<&'a str>,
    entries: Vec<Table>,
    /// Whether nodes without the label get these entries.
    is_default: bool,
}

/// `empty` has the settings of the plugin without a config.
pub(super) fn write(
    label: &str,
    backend: &Table,
    configs: &[(&str, &Settings)],
    unlabelled: Unlabelled,
    empty: &Settings,
) -> String {
    let mut groups: Vec<Group> = Vec::new();
    let mut indexes = BTreeMap::new();
    let configs = configs.iter().map(|(key, settings)| (Some(*key), *settings));
    for (key, settings) in configs.chain((unlabelled == Unlabelled::Empty).then_some((None, empty)))
    {
        let entries = entries(settings);
        let text = String::from_iter(entries.iter().map(|entry| section("", entry)));
        let index = *indexes.entry(text).or_insert_with(|| {
            groups.push(Group { keys: Vec::new(), entries, is_default: false });
            groups.len() - 1
        });
        groups[index].keys.extend(key);
        groups[index].is_default |= key.map_or(Unlabelled::Empty, Unlabelled::Config) == unlabelled;
    }

    let mut sections = vec![
        format!(
            "# A node's label {label} chooses its entries.\n\
             # A node that no entry selects offers no GPUs.\n"
        ),
        "# This needs access to the API server, and also writes GPU Feature Discovery's labels.\n\
         [cluster]\n"
            .to_owned(),
        section("[backend.nvidia]", backend),
    ];
    for group in &groups {
        let mut values =
            Vec::from_iter(group.keys.iter().copied().filter(|key| is_label_value(key)));
        values.extend(group.is_default.then_some(""));
        let selector = match values[..] {
            [only] => format!("{label}={only}"),
            _ => format!("{label} in ({})", values.join(",")),
        };
        let nodes = if group.is_default { ", also for an empty label" } else { "" };
        let comment = match group.keys.is_empty() {
            true => "The plugin's defaults, for nodes with an empty label".to_owned(),
            false => format!("{}{nodes}", source(&group.keys)),
        };
        sections.push(selected(&comment, &selector, &group.entries));
        // One selector cannot match both a missing label and some values, unless it matches unknown
        // values too.
        if group.is_default {
            let source = match unlabelled {
                Unlabelled::Config(key) => source(&[key]),
                _ => "The plugin's defaults".to_owned(),
            };
            let comment = format!("{source}, for nodes without the label");
            sections.push(selected(&comment, &format!("!{label}"), &group.entries));
        }
    }
    sections.join("\n")
}

fn source(keys: &[&str]) -> String {
    let plural = if keys.len() == 1 { "" } else { "s" };
    format!("The config{plural} {}", Vec::from_iter(keys.iter().map(|key| quoted(key))).join(", "))
}

/// Returns the entries under a comment, each with the selector after its name and its backend.
fn selected(comment: &str, selector: &str, entries: &[Table]) -> String {
    let with_selector = |entry: &Table| {
        let mut pairs = Vec::from_iter(entry.clone());
        pairs.insert(2, ("node_selector".to_owned(), selector.into()));
        section("[[resource]]", &Table::from_iter(pairs))
    };
    format!("# {comment}.\n{}", Vec::from_iter(entries.iter().map(with_selector)).join("\n"))
}

/// Returns a text from the file in a form that fits a comment or a message.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", abridge(text, 253))
}
