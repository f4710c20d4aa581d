//! This module reads an entry's `cdi` and `cdi_annotation`, and warns of a conflict that can arise
//! without CDI.

use devplug_inventory::{Cdi, Entry};
use devplug_sdk::{Kind, ListVariable, ResourceName, Value};

use crate::item::{Item, Table};
use crate::problem::Problem;

/// Container runtimes look for annotations with this prefix.
const STANDARD_PREFIX: &str = "cdi.k8s.io/";

pub(crate) fn read(entry: &Table) -> Result<Cdi, Problem> {
    Ok(Cdi {
        field: entry.get("cdi").map_or(Ok(false), Item::boolean)?,
        annotation: entry
            .get("cdi_annotation")
            .map_or(Ok(None), annotation_prefix)?
            .map(Into::into),
    })
}

/// Returns the prefix that `cdi_annotation` asks for, or `None` if the annotation is turned off.
fn annotation_prefix(item: Item) -> Result<Option<String>, Problem> {
    if let Ok(is_on) = item.boolean() {
        return Ok(is_on.then(|| STANDARD_PREFIX.to_owned()));
    }
    let text = item.text(Kind::String)?;
    let domain = text.strip_suffix('/').unwrap_or(&text);
    match format!("{domain}/a").parse::<ResourceName>() {
        Ok(_) if domain.contains('.') => Ok(Some(format!("{domain}/"))),
        _ => Err(item
            .problem("this is no prefix of an annotation")
            .help("write `true`, or a domain such as \"cdi.example.com/\"")),
    }
}

/// Returns a warning if two resources set the backend's environment variable for listing devices,
/// and one of them has no other way to grant its devices. The kubelet keeps only one of the two
/// values. `entries` has the backend's entries, each with its location in the file.
pub(crate) fn check_list_variable(
    ListVariable { name, option, alternatives }: &ListVariable,
    entries: &[(&Entry, Item)],
) -> Option<Problem> {
    let is_alternative =
        |value: &Value| alternatives.iter().any(|other| value.as_str() == Some(other));
    let needs_variable = |entry: &Entry| {
        let chosen = entry.options.get(option).map(Value::items).unwrap_or_default();
        !entry.cdi.is_on() && !chosen.iter().any(is_alternative)
    };
    let can_share_a_node = |one: usize, other: usize| {
        let (earlier, later) = (entries[one.min(other)].0, entries[one.max(other)].0);
        let takes_all = !earlier.node_selector.is_empty() && earlier.shadows(later);
        earlier.name != later.name
            && !takes_all
            && earlier.node_selector.overlaps(&later.node_selector)
    };
    let mut candidates = entries.iter().enumerate().filter(|(_, (entry, _))| needs_variable(entry));
    let (resources, location) = candidates.find_map(|(index, (entry, location))| {
        match (0..entries.len()).find(|other| can_share_a_node(index, *other)) {
            Some(other) => {
                Some((format!("`{}` and `{}`", entry.name, entries[other].0.name), location))
            }
            None if entry.name.as_literal().is_some() => None,
            None => Some((format!("two resources of `{}`", entry.name), location)),
        }
    })?;
    let message = format!(
        "a container that asks for {resources} may get only one: the kubelet keeps one value of {name}"
    );
    let alternative =
        alternatives.first().map(|first| format!(" or `options.{option} = {first:?}`"));
    let help = format!(
        "if pods do that, set `cdi = true`{} on each entry",
        alternative.unwrap_or_default()
    );
    Some(location.problem(message).help(help))
}
