//! The story of one device.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use devplug_inventory::{Cordon, Entry, MatchResult};
use serde::{Deserialize, Serialize};

use super::entries::{is_named, live_entries, named_entries, verdicts};
use crate::device::{DeviceView, Disposition, ListedDevice, attribute_json};
use crate::snapshot::NodeSnapshot;
use crate::words::some_of;

#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceExplanation {
    pub id: String,
    pub backend: String,
    /// The resource that lists it.
    pub resource: Option<String>,
    /// Whether the kubelet may grant it.
    pub healthy: bool,
    pub summary: String,
    /// What each of its backend's entries makes of it, in the config's order.
    pub entries: Vec<EntryExplanation>,
    pub attributes: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EntryExplanation {
    pub name: String,
    pub line: Option<usize>,
    pub outcome: Outcome,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Takes,
    /// It would, and an earlier entry did.
    TooLate,
    Mismatch,
    Excluded,
    /// Its name needs an attribute that the device lacks.
    Nameless,
}

impl NodeSnapshot {
    /// With a `resource`, the summary says why the device is or is not in that.
    pub fn explain_device(&self, seen: &DeviceView, resource: Option<&str>) -> DeviceExplanation {
        let mut taker: Option<usize> = None;
        let mut entries = Vec::new();
        let device = seen.whole();
        for (index, entry, verdict) in verdicts(seen.backend, device) {
            let (outcome, reason) = match (&verdict, taker) {
                (MatchResult::Takes(_), Some(first)) => {
                    let first = self.cite(seen.backend, first);
                    (Outcome::TooLate, format!("it matches, but {first} comes first"))
                }
                (MatchResult::Takes(_), None) => {
                    taker = Some(index);
                    (Outcome::Takes, verdict.to_string())
                }
                (MatchResult::Mismatch(_), _) => (Outcome::Mismatch, verdict.to_string()),
                (MatchResult::Excluded(_), _) => (Outcome::Excluded, verdict.to_string()),
                (MatchResult::MissingNameAttribute(_), _) => {
                    (Outcome::Nameless, verdict.to_string())
                }
            };
            if resource.is_none_or(|name| is_named(entry, name)) || outcome == Outcome::Takes {
                let (name, line) = (entry.name.to_string(), self.line(seen.backend, index));
                entries.push(EntryExplanation { name, line, outcome, reason });
            }
        }
        let summary = match resource.filter(|name| !seen.is_in(name)) {
            Some(name) => format!(
                "it is not in {name}: {}",
                self.why_not(seen, name, &named_entries(seen.backend, name)).1
            ),
            None => self.whereabouts(seen),
        };
        let attributes = device.iter().flat_map(|device| &device.attributes);
        DeviceExplanation {
            id: seen.id.to_owned(),
            backend: seen.backend_name().to_owned(),
            resource: seen.member().map(|member| member.resource.name.to_string()),
            healthy: seen.member().is_some_and(|member| member.reason().is_none()),
            summary,
            entries,
            attributes: attributes.map(|(k, value)| (k.clone(), attribute_json(value))).collect(),
        }
    }

    fn whereabouts(&self, seen: &DeviceView) -> String {
        let cordon = |device| Cordon::covering(&self.cordons, seen.backend_name(), device);
        let cordon = seen.device.and_then(cordon).map(|cordon| cordon.explain(seen.id));
        let main = match &seen.place {
            Disposition::Listed(member) => {
                format!("it is in {}, {}", member.resource.resource_key(), self.membership(member))
            }
            Disposition::Withheld(reason) => format!("it is not offered: {reason}"),
            Disposition::Unmatched if seen.backend.config.entries.is_empty() => {
                format!("the config has no resource for backend {}", seen.backend_name())
            }
            Disposition::Unmatched => "no resource takes it".to_owned(),
        };
        // A device in no list has no health to show it.
        match cordon.filter(|cordon| !main.contains(cordon)) {
            Some(cordon) => format!("{main}; {cordon}"),
            None => main,
        }
    }

    /// How a listed device is.
    pub(super) fn membership(&self, member: &ListedDevice) -> String {
        let mut parts =
            vec![member.reason().map_or("healthy".to_owned(), |why| format!("unhealthy: {why}"))];
        let (holders, held) = self.holders(member);
        let pods = Vec::from_iter(holders.iter().map(|t| format!("{}/{}", t.namespace, t.pod)));
        if held > 0 {
            let who = some_of(pods.iter().map(String::as_str));
            parts.push(format!("held by {}", if who.is_empty() { "a pod" } else { &who }));
        }
        parts.extend(
            self.claims_on(member).iter().map(|one| format!("in the claim {}", one.label())),
        );
        if member.is_draining() {
            parts.push("the config has moved it, and it stays until its pod lets go".to_owned());
        }
        parts.join("; ")
    }

    /// Why a device is not in `resource`, and how far it is from being: 0 if the config wants it
    /// there, and more for each key that fails. `entries` are those with that name.
    pub(super) fn why_not(
        &self,
        seen: &DeviceView,
        resource: &str,
        entries: &[(usize, &Entry)],
    ) -> (usize, String) {
        let Some(device) = seen.whole() else { return (usize::MAX, "it is gone".to_owned()) };
        let takes = |(_, entry): &(usize, &Entry)| {
            matches!(entry.match_device(device), MatchResult::Takes(_))
        };
        let taker =
            LazyCell::new(|| live_entries(seen.backend).find(takes).map(|(index, _)| index));
        let reasons = entries.iter().map(|(index, entry)| match &entry.match_device(device) {
            MatchResult::Takes(name)
                if name.as_str() != resource && entry.name.to_string() != resource =>
            {
                (2, format!("its attributes name it {name}"))
            }
            MatchResult::Takes(_) if let Some(first) = taker.filter(|first| first != index) => {
                (1, format!("{} takes it first", self.cite(seen.backend, first)))
            }
            MatchResult::Takes(_) => match &seen.place {
                Disposition::Withheld(reason) => (0, (*reason).to_owned()),
                Disposition::Listed(member) if member.is_draining() => {
                    (0, format!("a pod still holds it in {}", member.resource.name))
                }
                Disposition::Listed(member) => (0, format!("it is in {}", member.resource.name)),
                Disposition::Unmatched => {
                    (0, "the backend has not scanned since the config changed".into())
                }
            },
            verdict @ MatchResult::Mismatch(misses) => (2 + misses.len(), verdict.to_string()),
            verdict @ MatchResult::Excluded(_) => (1, verdict.to_string()),
            verdict @ MatchResult::MissingNameAttribute(_) => (3, verdict.to_string()),
        });
        reasons.min_by_key(|(distance, _)| *distance).unwrap_or_else(|| {
            (usize::MAX, format!("backend {} has no such resource", seen.backend_name()))
        })
    }
}
