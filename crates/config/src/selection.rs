//! This module leaves out the backends and entries whose `node_selector` is not for this node.
//!
//! A config is checked whole on every node, so that a mistake shows on the first node that gets it.

use std::collections::{BTreeMap, BTreeSet};

use devplug_inventory::NodeSelector;
use devplug_sdk::Labels;
use serde::{Deserialize, Serialize};

use crate::backend::BackendConfig;

/// A selection says which of a config's selectors fit a node. By default all of them do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The text of each selector that does not fit.
    pub unmatched: BTreeSet<String>,
    /// Whether the node's labels are unknown, so that no selector counts as fitting.
    #[serde(skip)]
    pub awaits_labels: bool,
}

/// A backend or an entry that does not apply to this node. This type is JSON output, so fields may
/// only be added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unselected {
    /// The name of the backend.
    pub backend: String,
    /// The name of the entry. A backend that has no entry appears without one.
    pub resource: Option<String>,
    /// The selector that the node does not fit.
    pub node_selector: String,
}

impl Selection {
    pub(crate) fn new(selectors: &BTreeSet<NodeSelector>, labels: Option<&Labels>) -> Self {
        let unmatched = selectors.iter().filter(|one| !labels.is_some_and(|all| one.matches(all)));
        Self {
            unmatched: unmatched.map(ToString::to_string).collect(),
            awaits_labels: labels.is_none() && !selectors.is_empty(),
        }
    }

    /// Removes what does not apply from `backends`, and its lines from `lines`. Returns what was
    /// removed.
    pub(crate) fn apply(
        &self,
        backends: &mut Vec<BackendConfig>,
        lines: &mut BTreeMap<String, Vec<usize>>,
    ) -> Vec<Unselected> {
        let fits = |selector: &NodeSelector| !self.unmatched.contains(&selector.to_string());
        let mut unselected = Vec::new();
        for backend in backends.iter_mut() {
            let describe = |resource: Option<String>, selector: &NodeSelector| Unselected {
                backend: backend.name.clone(),
                resource,
                node_selector: selector.to_string(),
            };
            let before = unselected.len();
            if backend.entries.is_empty() && !fits(&backend.node_selector) {
                unselected.push(describe(None, &backend.node_selector));
            }
            if let Some(lines) = lines.get_mut(&backend.name) {
                let mut entries = backend.entries.iter();
                lines.retain(|_| entries.next().is_some_and(|entry| fits(&entry.node_selector)));
            }
            let removed = backend.entries.extract_if(.., |entry| !fits(&entry.node_selector));
            unselected.extend(
                removed.map(|one| describe(Some(one.name.to_string()), &one.node_selector)),
            );
            // The entries that are left would take the devices of those that may yet apply.
            backend.awaits_labels = self.awaits_labels && unselected.len() > before;
        }
        if self.awaits_labels {
            return Vec::new();
        }
        backends.retain(|backend| fits(&backend.node_selector));
        unselected
    }
}

/// Returns every selector that has a requirement.
pub(crate) fn selectors(backends: &[BackendConfig]) -> BTreeSet<NodeSelector> {
    let of_entries = backends.iter().flat_map(|one| &one.entries).map(|one| &one.node_selector);
    let all = backends.iter().map(|one| &one.node_selector).chain(of_entries);
    all.filter(|selector| !selector.is_empty()).cloned().collect()
}
