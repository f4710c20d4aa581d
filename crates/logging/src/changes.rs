//! This module logs each change of a backend's resources once, with its cause.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_host_files::NewestFile;
use devplug_inventory::{
    HeldSlot, LEAVING_REASON, Resource, ResourceKey, Slot, SlotMap, Unoffered, unshared,
};
use devplug_sdk::Health;
use tracing::{info, warn};

/// This remembers what has been logged of one backend.
pub struct ChangeLogger {
    backend: String,
    resources: BTreeMap<ResourceKey, (Arc<Resource>, Summary)>,
    unoffered: Arc<[Arc<Unoffered>]>,
    left_out: Vec<Unoffered>,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Summary {
    /// The number of healthy slots, and the number of all slots.
    counts: Option<(usize, usize)>,
    /// Why each unhealthy device is unhealthy, by device ID.
    unhealthy: BTreeMap<String, String>,
    /// The slots that stay in the list only until their pods let go.
    leaving: BTreeSet<String>,
}

impl ChangeLogger {
    /// Creates a logger that knows of no resource yet.
    pub fn new(backend: &str) -> Self {
        let (resources, unoffered, left_out) = Default::default();
        Self { backend: backend.to_owned(), resources, unoffered, left_out }
    }

    /// Logs how the resources, and the devices that are in none, differ from those of the last call.
    pub fn record(
        &mut self,
        resources: &[Arc<Resource>],
        unoffered: &Arc<[Arc<Unoffered>]>,
        left_out: &[Unoffered],
    ) {
        let mut before = std::mem::take(&mut self.resources);
        for resource in resources {
            let summary = match before.remove(&resource.resource_key()) {
                Some((last, summary)) if Arc::ptr_eq(&last, resource) => summary,
                last => {
                    let (slots, before) = last
                        .map(|(last, summary)| (last.slots.clone(), summary))
                        .unwrap_or_default();
                    let summary = before.updated(&slots, &resource.slots);
                    summary.log_changes(resource, &before, resources);
                    summary
                }
            };
            self.resources.insert(resource.resource_key(), (Arc::clone(resource), summary));
        }
        for ResourceKey { name: resource, via } in before.keys() {
            info!(%resource, via = via.name(), "the resource is withdrawn");
        }

        let (old, new) = unshared(&self.unoffered, unoffered);
        let [old, new] =
            [(old, &self.left_out[..]), (new, left_out)].map(|(unoffered, left_out)| {
                let all = unoffered.into_iter().map(Arc::as_ref).chain(left_out);
                BTreeSet::from_iter(
                    all.filter_map(|one| Some((one.device.id.as_str(), one.reason.as_ref()?))),
                )
            });
        for (device, reason) in new.difference(&old) {
            info!(backend = self.backend, device, reason, "device is not offered");
        }
        (self.unoffered, self.left_out) = (Arc::clone(unoffered), left_out.to_vec());
    }
}

/// Logs each device once, however many of its replicas are held.
pub fn log_replugs(slots: &[HeldSlot], files: &BTreeMap<HeldSlot, NewestFile>) {
    let devices = slots.iter().map(|held| {
        (&held.0.name, held.1.device(), files.get(held).is_some_and(|file| file.needs_new_pod))
    });
    for (resource, device, needs_new_pod) in BTreeSet::from_iter(devices) {
        let advice = if needs_new_pod { "delete the pod" } else { "restart the container" };
        warn!(%resource, device, "a held device was replugged; {advice} that has it");
    }
}

impl Summary {
    /// Returns the summary of the `new` slots, given that this is the summary of the `old` ones.
    fn updated(&self, old: &SlotMap<Slot>, new: &SlotMap<Slot>) -> Self {
        let (mut summary, mut healthy) = (self.clone(), self.counts.map_or(0, |counts| counts.0));
        let mut unhealthy = BTreeSet::new();
        for (range, slot) in old.difference(new) {
            match slot.health {
                Health::Healthy => healthy -= range.count(),
                Health::Unhealthy(_) => _ = unhealthy.insert(range.device()),
            }
            summary.leaving.remove(range.first().as_str());
        }
        for (range, slot) in new.difference(old) {
            match slot.health {
                Health::Healthy => healthy += range.count(),
                Health::Unhealthy(_) => _ = unhealthy.insert(range.device()),
            }
            if slot.offer.is_some() && slot.is_leaving(range.first()) {
                summary.leaving.insert(range.first().to_string());
            }
        }
        for device in unhealthy {
            match new.of_device(device).filter_map(|(_, slot)| slot.health.reason()).last() {
                Some(reason) => summary.unhealthy.insert(device.to_owned(), reason.to_owned()),
                None => summary.unhealthy.remove(device),
            };
        }
        Self { counts: Some((healthy, new.len())), ..summary }
    }

    fn log_changes(&self, now: &Resource, before: &Self, all: &[Arc<Resource>]) {
        if self == before {
            return;
        }
        let resource = &now.name;
        let is_elsewhere = |device: &str| {
            let others =
                all.iter().filter(|other| (&other.name, &other.via) != (&now.name, &now.via));
            let mut slots = others.flat_map(|other| other.slots.of_device(device));
            slots.any(|(_, slot)| slot.health == Health::Healthy)
        };
        for (device, reason) in &self.unhealthy {
            if before.unhealthy.get(device) == Some(reason) {
                continue;
            } else if reason == LEAVING_REASON || is_elsewhere(device) {
                info!(%resource, device, reason, "device is moving out");
            } else {
                warn!(%resource, device, reason, "device is unhealthy");
            }
        }
        for device in before.unhealthy.keys().filter(|device| !self.unhealthy.contains_key(*device))
        {
            if now.slots.of_device(device).next().is_some() {
                info!(%resource, device, "device is healthy again");
            } else {
                info!(%resource, device, "device has left the list");
            }
        }
        for device in self.leaving.difference(&before.leaving) {
            info!(%resource, device, "device no longer belongs here, and stays until its pod lets go");
        }
        if let Some((healthy, total)) = self.counts.filter(|_| self.counts != before.counts) {
            info!(%resource, via = now.via.name(), healthy, total, "offering devices");
        }
    }
}
