//! This module logs each change of a backend's resources once, with its cause.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_host_files::NewestFile;
use devplug_inventory::{HeldSlot, LEAVING_REASON, Resource, ResourceKey, Unoffered};
use devplug_sdk::{DeviceId, Health};
use tracing::{info, warn};

pub(super) struct ChangeLogger {
    backend: String,
    resources: BTreeMap<ResourceKey, Summary>,
    withheld: BTreeSet<(DeviceId, String)>,
}

#[derive(Default, PartialEq, Eq)]
struct Summary {
    /// The number of healthy slots, and the number of all slots.
    counts: Option<(usize, usize)>,
    /// Why each unhealthy device is unhealthy, by device ID.
    unhealthy: BTreeMap<String, String>,
    /// The slots that stay in the list only until their pods let go.
    leaving: BTreeSet<String>,
}

impl ChangeLogger {
    pub(super) fn new(backend: &str) -> Self {
        Self { backend: backend.to_owned(), resources: BTreeMap::new(), withheld: BTreeSet::new() }
    }

    pub(super) fn record<'a>(
        &mut self,
        resources: &[Arc<Resource>],
        unoffered: impl Iterator<Item = &'a Unoffered>,
    ) {
        let mut before = std::mem::take(&mut self.resources);
        for resource in resources {
            let summary = Summary::of(resource);
            let last = before.remove(&resource.resource_key()).unwrap_or_default();
            summary.log_changes(resource, &last, resources);
            self.resources.insert(resource.resource_key(), summary);
        }
        for ResourceKey { name: resource, via } in before.keys() {
            info!(%resource, via = via.name(), "the resource is withdrawn");
        }

        let withheld: BTreeSet<(DeviceId, String)> = unoffered
            .filter_map(|unoffered| Some((unoffered.device.id.clone(), unoffered.reason.clone()?)))
            .collect();
        for (device, reason) in withheld.difference(&self.withheld) {
            info!(
                backend = self.backend,
                device = device.as_str(),
                reason,
                "device is not offered"
            );
        }
        self.withheld = withheld;
    }
}

/// Logs each device once, however many of its replicas are held.
pub(super) fn log_replugs(slots: &[HeldSlot], files: &BTreeMap<HeldSlot, NewestFile>) {
    let devices = slots.iter().map(|held| {
        (&held.0.name, held.1.device(), files.get(held).is_some_and(|file| file.needs_new_pod))
    });
    for (resource, device, needs_new_pod) in BTreeSet::from_iter(devices) {
        let advice = if needs_new_pod { "delete the pod" } else { "restart the container" };
        warn!(%resource, device, "a held device was replugged; {advice} that has it");
    }
}

impl Summary {
    fn of(resource: &Resource) -> Self {
        let mut summary = Self::default();
        let mut healthy = 0;
        for (range, slot) in resource.slots.ranges() {
            let id = range.first();
            match &slot.health {
                Health::Healthy => healthy += range.count(),
                Health::Unhealthy(reason) => {
                    summary.unhealthy.extend([(id.device().to_owned(), reason.clone())])
                }
            }
            if slot.offer.is_some() && slot.is_leaving(id) {
                summary.leaving.insert(id.to_string());
            }
        }
        Self { counts: Some((healthy, resource.slots.len())), ..summary }
    }

    fn log_changes(&self, now: &Resource, before: &Self, all: &[Arc<Resource>]) {
        if self == before {
            return;
        }
        let resource = &now.name;
        let elsewhere = LazyCell::new(|| {
            let others = all.iter().filter(|other| other.resource_key() != now.resource_key());
            let slots = others.flat_map(|other| other.slots.ranges());
            let healthy = slots.filter(|(_, slot)| slot.health == Health::Healthy);
            BTreeSet::from_iter(healthy.map(|(range, _)| range.device()))
        });
        for (device, reason) in &self.unhealthy {
            if before.unhealthy.get(device) == Some(reason) {
                continue;
            } else if reason == LEAVING_REASON || elsewhere.contains(device.as_str()) {
                info!(%resource, device, reason, "device is moving out");
            } else {
                warn!(%resource, device, reason, "device is unhealthy");
            }
        }
        let listed: BTreeSet<&str> = now.slots.ranges().map(|(range, _)| range.device()).collect();
        for device in before.unhealthy.keys().filter(|device| !self.unhealthy.contains_key(*device))
        {
            if listed.contains(device.as_str()) {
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
