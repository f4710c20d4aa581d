//! This module goes through all of a file, and through the texts that are embedded in it, and
//! collects what a plugin recognizes. It goes by the shape of each value and not by its path, so
//! that it finds the values of a subchart or an object inside another one too.

use std::collections::BTreeSet;

use devplug_config::Problem;

use super::release;
use crate::installation::Installation;
use crate::place::{self, Owner, Place};
use crate::plugin::Plugin;
use crate::sources::Sources;
use crate::tree::{Node, Value};

/// These keys have copies of an object, or describe something other than the running plugin.
const SKIPPED_KEYS: [&str; 3] = ["metadata", "status", "initContainers"];
/// The walk recurses, so it does not follow embedded texts below this depth of maps.
const MAX_DEPTH: usize = 64;
const MAX_INSTALLATIONS: usize = 100;

/// A plugin's config, as text or as a tree.
#[derive(Debug, Clone)]
pub(super) struct Config {
    pub(super) key: String,
    pub(super) node: Node,
    pub(super) owner: Owner,
    /// The data of the ConfigMap that it is a key of.
    pub(super) map: Option<Node>,
}

#[derive(Default)]
pub(super) struct Found {
    pub(super) installations: Vec<(Installation, Owner)>,
    /// The values that look like the plugin's config, wherever they are.
    pub(super) configs: Vec<Config>,
    /// The texts of all ConfigMaps, whatever they look like.
    pub(super) texts: Vec<Config>,
    /// The first reference of any release to values that are not in the file.
    pub(super) missing_values: Option<Node>,
}

struct Walk<'a, P> {
    plugin: &'a P,
    sources: &'a mut Sources,
    found: Found,
    objects: Vec<Node>,
    merged_texts: BTreeSet<usize>,
}

pub(super) fn walk(
    plugin: &impl Plugin,
    documents: &[Node],
    sources: &mut Sources,
) -> Result<Found, Problem> {
    // A `List` is what `kubectl get` prints for several objects.
    let tops = documents.iter().flat_map(|document| match document.text_at("kind") {
        Some(kind) if kind.ends_with("List") => document.items_at("items"),
        _ => document.items(),
    });
    let mut tops = Vec::from_iter(tops.zip(1..));
    let is_referable =
        |top: &&Node| place::data(top).is_some() || top.text_at("kind") == Some("OCIRepository");
    let referable = Vec::from_iter(tops.iter().map(|(top, _)| *top).filter(is_referable).cloned());
    // ConfigMaps come last, so that the values that a release takes from one are not found twice.
    tops.sort_by_key(|(top, _)| place::data(top).is_some());
    let mut walk = Walk {
        plugin,
        sources,
        found: Found::default(),
        objects: Vec::new(),
        merged_texts: BTreeSet::new(),
    };
    for (node, number) in tops {
        let number: usize = number;
        let owner = Owner { start: node.span.start, name: number.to_string(), ..Owner::default() };
        let (owner, referable) = (&owner, &referable[..]);
        walk.visit(
            &Place { node, key: "", parent: None, owner, may_be_values: true, referable },
            false,
        )?;
    }
    for installation in plugin.across(&walk.objects) {
        walk.add(installation, &Owner { is_named: true, ..Owner::default() })?;
    }
    Ok(walk.found)
}

impl<P: Plugin> Walk<'_, P> {
    /// Visits a value. Within an installation, only configs are looked for.
    fn visit(&mut self, place: &Place, is_within: bool) -> Result<(), Problem> {
        let node = place.node;
        match &node.value {
            Value::List(items) => items.iter().try_for_each(|node| {
                self.visit(&Place { node, may_be_values: false, ..*place }, is_within)
            }),
            Value::Text(text) => self.visit_text(place, text, is_within),
            Value::Map(_) if node.text_at("kind").is_some() && is_object(place) => {
                self.visit_object(place)
            }
            Value::Map(_) if self.plugin.is_config(place) => {
                self.found.configs.push(config(place));
                Ok(())
            }
            Value::Map(_) => match release::read(place, self.sources)? {
                Some(release::Release { owner, values, merged_texts }) => {
                    self.sources.count(values.size())?;
                    self.merged_texts.extend(merged_texts);
                    let missing = &mut self.found.missing_values;
                    *missing = missing.take().or(owner.missing_values.first().cloned());
                    let (node, owner, parent) = (&values, &owner, Some(place));
                    let values =
                        Place { node, key: "values", owner, parent, may_be_values: true, ..*place };
                    if is_too_deep(place) { Ok(()) } else { self.visit(&values, false) }
                }
                None => self.visit_map(place, is_within),
            },
            _ => Ok(()),
        }
    }

    fn visit_object(&mut self, place: &Place) -> Result<(), Problem> {
        let node = place.node;
        if node.text_at("kind") == Some("CustomResourceDefinition") {
            return Ok(());
        }
        let name = node.text_at("metadata.name").unwrap_or(&place.owner.name).to_owned();
        let owner = Owner { start: node.span.start, name, is_named: true, ..Owner::default() };
        self.objects.push(node.clone());
        for pair in place::data(node).map_or(&[][..], Node::pairs) {
            if matches!(pair.value.value, Value::Text(_)) {
                let (key, node) = (pair.key.to_string(), pair.value.clone());
                let map = place::data(place.node).cloned();
                self.found.texts.push(Config { key, node, owner: owner.clone(), map });
            }
        }
        self.visit_children(&Place { owner: &owner, may_be_values: false, ..*place }, false)
    }

    fn visit_map(&mut self, place: &Place, is_within: bool) -> Result<(), Problem> {
        if is_within {
            return self.visit_children(place, true);
        }
        let (before, installation) =
            (self.found.installations.len(), self.plugin.by_settings(place));
        self.visit_children(place, installation.is_some())?;
        let has_inner = self.found.installations.len() > before;
        match installation.or_else(|| (!has_inner).then(|| self.plugin.by_name(place)).flatten()) {
            Some(installation) => self.add(installation, place.owner),
            None => Ok(()),
        }
    }

    fn visit_children(&mut self, place: &Place, is_within: bool) -> Result<(), Problem> {
        let pairs = place.node.pairs().iter().filter(|pair| !SKIPPED_KEYS.contains(&&*pair.key));
        for pair in pairs {
            let (node, key, parent) = (&pair.value, &*pair.key, Some(place));
            self.visit(&Place { node, key, parent, may_be_values: false, ..*place }, is_within)?;
        }
        Ok(())
    }

    fn visit_text(&mut self, place: &Place, text: &str, is_within: bool) -> Result<(), Problem> {
        let may_be_embedded =
            data_around(place).is_some() || text.contains('\n') || text.starts_with('{');
        if !may_be_embedded
            || is_too_deep(place)
            || self.merged_texts.contains(&place.node.span.start)
        {
            return Ok(());
        }
        let Ok(documents) = self.sources.documents(place.node, place.key) else {
            if self.plugin.resembles_config(&text.to_lowercase()) {
                self.found.configs.push(config(place));
            }
            // The text may have been refused only for the limit on all of them.
            return self.sources.count(0);
        };
        let may_be_values = place.key.starts_with("values");
        // A JSON patch is a list of maps.
        let mut maps = documents.iter().flat_map(Node::items).filter(|item| item.is_map());
        maps.try_for_each(|node| self.visit(&Place { node, may_be_values, ..*place }, is_within))
    }

    fn add(&mut self, installation: Installation, owner: &Owner) -> Result<(), Problem> {
        self.found.installations.push((installation, owner.clone()));
        if self.found.installations.len() <= MAX_INSTALLATIONS {
            return Ok(());
        }
        let message =
            format!("this file runs the plugin more than the limit of {MAX_INSTALLATIONS} times");
        Err(Problem::new(None, message).help("put the right one in a file of its own"))
    }
}

/// Returns whether a map with a `kind` is a Kubernetes object. Charts use that key for other
/// things.
fn is_object(place: &Place) -> bool {
    place.node.has_any(&["apiVersion", "metadata"])
        || (place.parent.is_none() && place.node.has_any(&["data", "spec"]))
}

fn is_too_deep(place: &Place) -> bool {
    place.outwards().nth(MAX_DEPTH).is_some()
}

fn data_around<'a>(place: &Place<'a>) -> Option<&'a Node> {
    Some(place.parent.filter(|parent| ["data", "stringData"].contains(&parent.key))?.node)
}

fn config(place: &Place) -> Config {
    let (node, owner) = (place.node.clone(), place.owner.clone());
    Config { key: place.key.to_owned(), node, owner, map: data_around(place).cloned() }
}
