//! This module works out the node's labels.

use std::collections::BTreeMap;

use devplug_inventory::label::{self, BackendLabels};

use crate::snapshot::NodeSnapshot;

impl NodeSnapshot {
    /// Returns the labels of each backend, by its name.
    pub fn labels(&self) -> BTreeMap<String, BackendLabels> {
        let mut all = BTreeMap::new();
        for (view, lists) in &self.backends {
            let mut labels = view.report.labels.as_deref().cloned().unwrap_or_default();
            let listed = lists.resources.iter().filter(|resource| !resource.slots.is_empty());
            labels.extend(listed.map(|one| (label::present(&one.name), "true".to_owned())));
            // A leader's predicted lists lack the resources that only pods' holds keep alive.
            let is_listed = view.lists.is_some() || self.live.is_none();
            let is_complete = is_listed && view.report.labels.is_some();
            all.insert(view.config.name.clone(), BackendLabels { labels, is_complete });
        }
        all
    }
}
