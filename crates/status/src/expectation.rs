//! This module compares the devices that were found with each entry's `expect`.

use std::cell::LazyCell;

use devplug_inventory::{Entry, EntryState};
use serde::{Deserialize, Serialize};

use crate::backend::{BackendStatus, BackendView};

/// How many devices the config expects for a resource, and how many the node has.
#[derive(Debug, Serialize, Deserialize)]
pub struct Expectation {
    /// The resource's name, as the config has it.
    pub resource: String,
    /// The name of the resource's backend.
    pub backend: String,
    /// The value of `expect`.
    pub expected: usize,
    /// The number of devices that the config gives to the resource, whether healthy or not.
    pub found: usize,
}

impl Expectation {
    /// Returns the expectations of a backend, once it has tried to scan.
    pub(crate) fn of(view: &BackendView) -> Vec<Self> {
        let entries = &view.config.entries;
        let intended = LazyCell::new(|| {
            let all = view.report.offers.iter().flat_map(|offers| offers.intended(entries));
            Vec::from_iter(all.map(|(_, index)| index))
        });
        // An earlier entry for some nodes may take all devices there, and then none is missing.
        let is_shadowed = |index: usize, entry: &Entry| {
            entries[..index].iter().any(|other| other.name != entry.name && other.shadows(entry))
        };
        let mut all: Vec<Self> = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let resource = entry.name.to_string();
            if let Some(expected) = entry.expect
                && view.status() != BackendStatus::Starting
                && entry.state == EntryState::Live
                && !is_shadowed(index, entry)
                && all.iter().all(|known| known.resource != resource)
            {
                let found = intended.iter().filter(|at| entries[**at].name == entry.name).count();
                all.push(Self { resource, backend: view.config.name.clone(), expected, found });
            }
        }
        all
    }

    /// Returns how many devices are missing.
    pub fn missing(&self) -> usize {
        self.expected.saturating_sub(self.found)
    }

    /// Returns the problem in words, if devices are missing.
    pub fn problem(&self) -> Option<String> {
        let Self { resource, expected, found, .. } = self;
        (self.missing() > 0)
            .then(|| format!("{resource} has {found} of {expected} expected devices"))
    }
}
