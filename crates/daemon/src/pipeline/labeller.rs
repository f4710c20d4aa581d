//! This module asks a backend for the node's labels, and drops those that are not valid.

use std::collections::BTreeSet;
use std::sync::Arc;

use devplug_config::BackendConfig;
use devplug_inventory::{Entry, EntryState, Offers, label};
use devplug_sdk::{ConfigEntry, Description, Field, Labels, LabelsRequest, text};
use devplug_worker::{Outage, Supervisor};
use tracing::warn;

/// Every client that watches nodes gets all of their labels.
const MAX_LABELS: usize = 512;

#[derive(Default)]
pub(super) struct Labeller {
    /// The valid labels of the last answer.
    pub(super) labels: Option<Arc<Labels>>,
    warnings: BTreeSet<String>,
}

impl Labeller {
    /// Asks the backend, if the config wants its labels. After an error the last labels stay.
    pub(super) async fn update(
        &mut self,
        supervisor: &mut Supervisor,
        config: &BackendConfig,
        offers: &Offers,
    ) -> Result<(), Outage> {
        if !config.gives_labels {
            self.labels = None;
            return Ok(());
        }
        let mut warnings = BTreeSet::new();
        match supervisor.labels(|known| request(&config.entries, known, offers)).await? {
            Ok(labels) if labels.len() > MAX_LABELS => {
                warnings.insert(format!("the backend has more than {MAX_LABELS} labels"));
            }
            Ok(mut labels) => {
                labels.retain(|key, value| {
                    let problem = label::problem(key, value);
                    let key = text::abridge(key, 320);
                    warnings.extend(problem.map(|problem| format!("{key}: {problem}")));
                    problem.is_none()
                });
                self.labels = Some(labels.into());
            }
            Err(error) => drop(warnings.insert(error.to_string())),
        }
        for reason in warnings.difference(&self.warnings) {
            warn!(backend = config.name, reason, "cannot use a backend's labels");
        }
        self.warnings = warnings;
        Ok(())
    }
}

fn request(entries: &[Entry], description: &Description, offers: &Offers) -> LabelsRequest {
    let describe = |entry: &Entry| {
        let ruled_out = |field: &Field| {
            let is_ruled_out = |choice: &&String| {
                field.kind.parse(choice).is_ok_and(|value| entry.rules_out(&field.name, &value))
            };
            let values = Vec::from_iter(field.choices.iter().filter(is_ruled_out).cloned());
            (!values.is_empty()).then(|| (field.name.clone(), values))
        };
        let mut described = ConfigEntry::new(entry.name.to_string());
        described.replicas = entry.replicas;
        described.options = entry.options.clone();
        described.ruled_out = description.attributes.iter().filter_map(ruled_out).collect();
        described
    };
    let live = entries.iter().take_while(|entry| entry.state == EntryState::Live);
    let mut described = Vec::from_iter(live.map(describe));
    offers.intended(entries).for_each(|(id, index)| described[index].devices.push(id.clone()));
    LabelsRequest::new(described)
}
