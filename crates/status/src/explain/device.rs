//! This module explains why one device is or is not in a resource.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use devplug_inventory::{Cordon, Entry, MatchResult};
use serde::{Deserialize, Serialize};

use super::entries::{is_named, live_entries, match_entries, named_entries};
use crate::device::{DeviceView, Disposition, ListedDevice, attribute_json};
use crate::snapshot::NodeSnapshot;
use crate::words::pods_of;

/// Why a device is or is not in a resource.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceExplanation {
    /// The device ID.
    pub id: String,
    /// The name of the device's backend.
    pub backend: String,
    /// The name of the resource that lists the device.
    pub resource: Option<String>,
    /// Whether the kubelet may grant the device.
    pub healthy: bool,
    /// The explanation in one line.
    pub summary: String,
    /// How each entry of the backend treats the device, in the config's order.
    pub entries: Vec<EntryExplanation>,
    /// The device's attributes, by name.
    pub attributes: BTreeMap<String, serde_json::Value>,
}

/// How one entry of the config treats a device.
#[derive(Debug, Serialize, Deserialize)]
pub struct EntryExplanation {
    /// The entry's name, with any placeholders.
    pub name: String,
    /// The entry's line in the config file. A default resource has no line.
    pub line: Option<usize>,
    /// The name of the entry's file, if the config is a directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name_in_directory: Option<String>,
    /// Whether the entry takes the device.
    pub outcome: Outcome,
    /// The outcome in words.
    pub reason: String,
}

/// Whether an entry takes a device, or why it does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The entry takes the device.
    Takes,
    /// The entry would take the device, but an earlier entry does.
    TooLate,
    /// The device does not fit the entry's `match`.
    Mismatch,
    /// The device fits the entry's `exclude`.
    Excluded,
    /// A placeholder in the entry's name needs an attribute that the device lacks.
    Nameless,
}

impl NodeSnapshot {
    /// Explains one device. If `resource` is given, the summary says why the device is or is not in
    /// that resource.
    pub fn explain_device(&self, view: &DeviceView, resource: Option<&str>) -> DeviceExplanation {
        let mut first_match: Option<usize> = None;
        let mut entries = Vec::new();
        let device = view.with_attributes();
        for (index, entry, result) in match_entries(view.backend, device) {
            let (outcome, reason) = match (&result, first_match) {
                (MatchResult::Takes(_), Some(first)) => {
                    let first = self.cite(view.backend, first);
                    (Outcome::TooLate, format!("it matches, but {first} comes first"))
                }
                (MatchResult::Takes(_), None) => {
                    first_match = Some(index);
                    (Outcome::Takes, result.to_string())
                }
                (MatchResult::Mismatch(_), _) => (Outcome::Mismatch, result.to_string()),
                (MatchResult::Excluded(_), _) => (Outcome::Excluded, result.to_string()),
                (MatchResult::MissingNameAttribute(_), _) => {
                    (Outcome::Nameless, result.to_string())
                }
            };
            if resource.is_none_or(|name| is_named(entry, name)) || outcome == Outcome::Takes {
                let (file, line) = self.place(view.backend, index).unzip();
                let (name, name_in_directory) =
                    (entry.name.to_string(), file.flatten().map(Into::into));
                entries.push(EntryExplanation { name, line, name_in_directory, outcome, reason });
            }
        }
        let summary = match resource.filter(|name| !view.is_in(name)) {
            Some(name) => format!(
                "it is not in {name}: {}",
                self.why_not(view, name, &named_entries(view.backend, name)).1
            ),
            None => self.summarize(view),
        };
        let attributes = device.iter().flat_map(|device| &device.attributes);
        DeviceExplanation {
            id: view.id.to_owned(),
            backend: view.backend_name().to_owned(),
            resource: view.listed().map(|listed| listed.resource.name.to_string()),
            healthy: view.listed().is_some_and(|listed| listed.reason().is_none()),
            summary,
            entries,
            attributes: attributes
                .map(|(name, value)| (name.clone(), attribute_json(value)))
                .collect(),
        }
    }

    /// Returns which resource lists the device, or why none does.
    fn summarize(&self, view: &DeviceView) -> String {
        let cordon = |device| Cordon::covering(&self.cordons, view.backend_name(), device);
        let cordon = view.device.and_then(cordon).map(|cordon| cordon.explain(view.id));
        let main = match &view.disposition {
            Disposition::Listed(listed) => {
                format!(
                    "it is in {}, {}",
                    listed.resource.resource_key(),
                    self.describe_alone(listed)
                )
            }
            Disposition::Withheld(reason) => format!("it is not offered: {reason}"),
            Disposition::Unmatched if view.backend.config.entries.is_empty() => {
                format!("the config has no resource for backend {}", view.backend_name())
            }
            Disposition::Unmatched => "no resource takes it".to_owned(),
        };
        // A listed device shows its cordon through its health, but any other device does not.
        match cordon.filter(|cordon| !main.contains(cordon)) {
            Some(cordon) => format!("{main}; {cordon}"),
            None => main,
        }
    }

    /// Describes a listed device among others. Holders are left out for an unhealthy one, so that
    /// all devices with one cause have one description.
    pub(super) fn describe_listed(&self, listed: &ListedDevice) -> String {
        listed
            .reason()
            .map_or_else(|| self.describe_alone(listed), |why| format!("unhealthy: {why}"))
    }

    /// Describes a listed device's health and holders.
    fn describe_alone(&self, listed: &ListedDevice) -> String {
        let mut parts =
            vec![listed.reason().map_or("healthy".to_owned(), |why| format!("unhealthy: {why}"))];
        let (holders, held) = self.holders(listed);
        if held > 0 {
            let pods = pods_of(&holders);
            parts.push(format!("held by {}", if pods.is_empty() { "a pod" } else { &pods }));
        }
        parts.extend(
            self.claims_on(listed).iter().map(|one| format!("in the claim {}", one.label())),
        );
        parts.extend(self.replugged(listed).map(|replugged| replugged.advice()));
        if listed.is_leaving() {
            parts
                .push("its entry or its ID has changed; it stays until its pod lets go".to_owned());
        }
        parts.join("; ")
    }

    /// Returns a distance and the reason why a device is not in `resource`. The distance is 0 if
    /// the config wants the device there, and grows with each attribute that does not match.
    /// `entries` are the entries that have the resource's name.
    pub(super) fn why_not(
        &self,
        view: &DeviceView,
        resource: &str,
        entries: &[(usize, &Entry)],
    ) -> (usize, String) {
        let Some(device) = view.with_attributes() else {
            return (usize::MAX, "it is gone".to_owned());
        };
        let takes = |(_, entry): &(usize, &Entry)| {
            matches!(entry.match_device(device), MatchResult::Takes(_))
        };
        let first_match =
            LazyCell::new(|| live_entries(view.backend).find(takes).map(|(index, _)| index));
        let reasons = entries.iter().map(|(index, entry)| match &entry.match_device(device) {
            MatchResult::Takes(name)
                if name.as_str() != resource && entry.name.to_string() != resource =>
            {
                (2, format!("its attributes name it {name}"))
            }
            MatchResult::Takes(_)
                if let Some(first) = first_match.filter(|first| first != index) =>
            {
                (1, format!("{} takes it first", self.cite(view.backend, first)))
            }
            MatchResult::Takes(_) => match &view.disposition {
                Disposition::Withheld(reason) => (0, (*reason).to_owned()),
                Disposition::Listed(listed) if listed.is_leaving() => {
                    (0, format!("a pod still holds it in {}", listed.resource.name))
                }
                Disposition::Listed(listed) => (0, format!("it is in {}", listed.resource.name)),
                Disposition::Unmatched => {
                    (0, "the backend has not scanned since the config changed".into())
                }
            },
            result @ MatchResult::Mismatch(mismatches) => {
                (2 + mismatches.len(), result.to_string())
            }
            result @ MatchResult::Excluded(_) => (1, result.to_string()),
            result @ MatchResult::MissingNameAttribute(_) => (3, result.to_string()),
        });
        reasons.min_by_key(|(distance, _)| *distance).unwrap_or_else(|| {
            (usize::MAX, format!("backend {} has no such resource", view.backend_name()))
        })
    }
}
