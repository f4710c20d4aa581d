//! This module writes the Node's labels by server-side apply.
//!
//! Each backend has a field manager of its own. The API server thus remembers which labels are
//! ours, and removes one only if no other manager has it too.

use std::collections::{BTreeMap, BTreeSet};

use devplug_inventory::label::BackendLabels;
use devplug_sdk::Labels;
use kube::api::Patch;
use kube::core::Request;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::info;

use super::context::{MANAGER_PREFIX, Writing, managed_fields, patch_params};
use super::model::NodeReport;
use super::writer::Writer;
use crate::client::ApiError;

#[derive(Default)]
pub(super) struct LabelWriter {
    /// The keys that another program has set to another value, which are logged once.
    contested: BTreeSet<String>,
}

/// A Node's labels, with the field managers of each.
struct Stored<'a>(BTreeMap<&'a str, (&'a str, Vec<&'a str>)>);

impl<'a> Stored<'a> {
    fn of(node: &'a Value) -> Self {
        let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
        let mut all: BTreeMap<&str, (&str, Vec<&str>)> = labels
            .filter_map(|(key, value)| Some((key.as_str(), (value.as_str()?, Vec::new()))))
            .collect();
        for (manager, fields) in managed_fields(node) {
            let keys = fields["f:metadata"]["f:labels"].as_object().into_iter().flatten();
            for key in keys.filter_map(|(key, _)| key.strip_prefix("f:")) {
                all.entry(key).and_modify(|(_, managers)| managers.push(manager));
            }
        }
        Self(all)
    }

    fn with_managers(&self, is_wanted: impl Fn(&[&str]) -> bool) -> Labels {
        let wanted = self.0.iter().filter(|(_, (_, managers))| is_wanted(managers));
        wanted.map(|(key, (value, _))| ((*key).to_owned(), (*value).to_owned())).collect()
    }

    /// Returns whether `manager` can give the label this value without overriding anybody.
    fn may_set(&self, manager: &str, key: &str, value: &str) -> bool {
        self.0.get(key).is_none_or(|(stored, managers)| *stored == value || *managers == [manager])
    }
}

/// Returns the labels that do not come from devplugd alone. A selector must not depend on ours,
/// because those depend on what it selects.
pub(super) fn of_others(node: &Value) -> Labels {
    let is_ours = |manager: &&str| manager.starts_with(MANAGER_PREFIX);
    Stored::of(node).with_managers(|managers| managers.is_empty() || !managers.iter().all(is_ours))
}

impl Writer for LabelWriter {
    const OBJECT: &str = "labels";

    async fn write(
        &mut self,
        writing: &Writing<'_>,
        report: &NodeReport,
    ) -> Result<Option<Instant>, ApiError> {
        let context = writing.context;
        let Some(node) = context.node.get() else { return Ok(None) };
        let (stored, prefix) = (Stored::of(&node), context.manager() + ".");
        let former = managed_fields(&node).filter_map(|(manager, _)| manager.strip_prefix(&prefix));
        let backends = BTreeSet::from_iter(former.chain(report.labels.keys().map(String::as_str)));
        let none = BackendLabels { is_complete: true, ..BackendLabels::default() };
        let (mut outcome, mut contested) = (Ok(None), BTreeSet::new());
        for backend in backends {
            let manager = format!("{prefix}{backend}");
            let owned = stored.with_managers(|managers| managers.contains(&&*manager));
            let mut wanted = report.labels.get(backend).unwrap_or(&none).replacing(owned.clone());
            let taken = wanted.extract_if(.., |key, value| !stored.may_set(&manager, key, value));
            contested.extend(taken.map(|(key, _)| key));
            if wanted == owned {
                continue;
            }
            let (name, uid) = (&context.identity.node, &node["metadata"]["uid"]);
            let mut patch = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "uid": uid } });
            if !wanted.is_empty() {
                patch["metadata"]["labels"] = json!(wanted);
            }
            let request = Request::new(&context.node.collection).patch(
                name,
                &patch_params(manager),
                &Patch::Apply(patch),
            );
            // A refusal of one backend's labels leaves the other backends' alone.
            match writing.send(&format!("set the labels of backend {backend}"), request).await {
                Ok(node) => context.node.update(node),
                Err(error) => outcome = Err(error),
            }
        }
        for label in contested.difference(&self.contested) {
            info!(label, "another program has given a label another value, which stays");
        }
        self.contested = contested;
        outcome
    }
}
