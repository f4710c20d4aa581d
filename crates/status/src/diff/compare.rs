//! This module works out what would happen to each ID that the kubelet has.

use std::collections::{BTreeMap, BTreeSet};

use devplug_host_files::{KubeletDevices, KubeletResource};
use devplug_inventory::{Resource, Slot, SlotId, Via};
use devplug_sdk::{PciAddress, ResourceName};

use super::report::{Change, DiffReport, NotCompared, ResourceDiff};
use super::scope;
use crate::backend::DeviceLists;
use crate::device::{DeviceView, Disposition};
use crate::filter::Names;
use crate::snapshot::NodeSnapshot;
use crate::words::counted;

/// A digest has at least this many hex digits.
const DIGEST_LEN: usize = 32;

struct Comparison<'a> {
    node: &'a NodeSnapshot,
    kubelet: &'a KubeletDevices,
    /// The devices of the scan, by ID.
    devices: BTreeMap<&'a str, &'a DeviceView<'a>>,
    /// The lists that a daemon would send while the present pods run. Those of `node` are the lists
    /// after all of these pods have ended.
    first_lists: Vec<DeviceLists>,
}

impl DiffReport {
    /// Compares a scan with the kubelet's devices. If `only` has names or globs, exactly those
    /// resources are compared. `served` are the resources of this instance's running daemon.
    pub fn of(
        node: &NodeSnapshot,
        kubelet: &KubeletDevices,
        only: &[String],
        served: &[String],
    ) -> Result<Self, String> {
        let mut known = node.resource_names();
        known.extend(kubelet.resources.keys().map(ToString::to_string));
        let only = Names::new(only, &known, "neither the config nor the kubelet has a resource")?;
        let mut all = node.device_views();
        // If two backends report one ID, the map keeps the last view, which is then a listed one.
        all.sort_by_key(|view| view.listed().is_some());
        let first_lists = node.backends.iter().map(|(view, _)| {
            view.predict_lists(0, &kubelet.holds, kubelet.observed_grants(&view.config.name))
        });
        let comparison = Comparison {
            node,
            kubelet,
            devices: all.iter().map(|view| (view.id, view)).collect(),
            first_lists: first_lists.collect(),
        };

        let mut compared = scope::replaced(node, &comparison.devices, kubelet, served);
        let mut not_compared = Vec::new();
        for (name, resource) in &kubelet.resources {
            if !only.is_empty() {
                compared.entry(name).or_default();
            } else if !compared.contains_key(name) {
                let (name, allocatable) = (name.to_string(), resource.healthy.len());
                not_compared.push(NotCompared { name, driver: None, allocatable });
            }
        }
        for resource in node.backends.iter().flat_map(|(_, lists)| &lists.resources) {
            match resource.via.driver() {
                None => _ = compared.entry(&resource.name).or_default(),
                Some(driver) => not_compared.push(NotCompared {
                    name: resource.name.to_string(),
                    driver: Some(driver.to_owned()),
                    allocatable: resource.healthy().len(),
                }),
            }
        }
        compared.retain(|name, _| only.accepts(name.as_str()));
        not_compared.retain(|one| only.accepts(&one.name));
        let resources =
            Vec::from_iter(compared.into_iter().map(|(name, why)| comparison.resource(name, why)));
        Ok(Self {
            lost: resources.iter().map(|resource| resource.lost.len()).sum(),
            backends: node.backends.iter().map(|(view, _)| view.into()).collect(),
            resources,
            not_compared,
        })
    }
}

impl Comparison<'_> {
    fn resource(&self, name: &ResourceName, reason: Option<String>) -> ResourceDiff {
        let none = KubeletResource::default();
        let KubeletResource { healthy, held, is_from_checkpoint } =
            self.kubelet.resources.get(name).unwrap_or(&none);
        let first = find(self.first_lists.iter(), name);
        let last = find(self.node.backends.iter().map(|(_, lists)| &**lists), name);
        let after = last.map(Resource::healthy).unwrap_or_default();
        // If the scan knows none of the IDs, the other plugin has IDs of its own. Those can only be
        // counted, unless they are addresses.
        let is_foreign = healthy.union(held).all(|id| !self.devices.contains_key(id.device()));
        let is_counted = |id: &SlotId| {
            is_digest(id) || (is_foreign && id.device().parse::<PciAddress>().is_err())
        };
        let is_new = |id: &SlotId| !healthy.contains(id) && !held.contains(id);
        let mut added = BTreeSet::from_iter(after.ids().filter(is_new));
        let (mut unchanged, mut renamed, mut lost) = (0, Vec::new(), Vec::new());
        // The held IDs come first, so that a shortfall is put down to free ones.
        for id in held.iter().chain(healthy.difference(held)) {
            let holders = self.kubelet.holders.slots.get(&(name.clone().into(), id.clone()));
            let change = |reason: String| Change {
                id: id.to_string(),
                reason,
                holders: holders.into_iter().flatten().map(|one| (**one).clone()).collect(),
            };
            let is_kept_for_pod = held.contains(id)
                && slot(first, id).is_some_and(|slot| slot.health.reason().is_none());
            match slot(last, id).map(|slot| slot.health.reason()) {
                Some(Some(reason)) if healthy.contains(id) => {
                    lost.push(change(format!("it would be unhealthy: {reason}")));
                }
                Some(_) => unchanged += 1,
                None if is_kept_for_pod => match take_successor(&mut added, id, true) {
                    true => renamed.push(change("its ID changes once its pod lets go".into())),
                    false => lost.push(change(format!(
                        "{}; it stays only until its pod lets go",
                        self.absence(name, id, is_counted(id))
                    ))),
                },
                None if !held.contains(id) && take_successor(&mut added, id, is_counted(id)) => {
                    renamed.push(change("a new ID takes its place".into()));
                }
                None => lost.push(change(self.absence(name, id, is_counted(id)))),
            }
        }
        ResourceDiff {
            name: name.to_string(),
            now: healthy.len(),
            after: after.len(),
            from_checkpoint: *is_from_checkpoint,
            added: added.iter().map(ToString::to_string).collect(),
            reason,
            unchanged,
            renamed,
            lost,
        }
    }

    /// Returns why the resource `name` would not list `id`.
    fn absence(&self, name: &ResourceName, id: &SlotId, is_counted: bool) -> String {
        match self.devices.get(id.device()).map(|view| &view.disposition) {
            Some(Disposition::Listed(listed))
                if listed.resource.resource_key() == name.clone().into() =>
            {
                match listed.reason() {
                    Some(reason) => format!("it would be unhealthy: {reason}"),
                    None => {
                        format!("its device would have {}", counted(listed.replicas(), "replica"))
                    }
                }
            }
            Some(Disposition::Listed(listed)) => {
                format!("it would move to {}", listed.resource.resource_key())
            }
            Some(Disposition::Withheld(reason)) => format!("it would not be offered: {reason}"),
            Some(Disposition::Unmatched) => "no entry would take it".to_owned(),
            None => {
                let mut backends = self.node.backends.iter().map(|(view, _)| view);
                match backends
                    .find(|view| view.config.entries.iter().any(|one| one.name.covers(name)))
                {
                    None => "the config has no such resource".to_owned(),
                    Some(view) if view.reason().is_some() => {
                        format!("backend {} does not scan", view.config.name)
                    }
                    Some(_) if is_counted => "no device would take its place".to_owned(),
                    Some(view) => {
                        format!("backend {} reports no device with this ID", view.config.name)
                    }
                }
            }
        }
    }
}

/// Returns the resource `name` of the device plugin API. The kubelet lists no other.
fn find<'a>(
    lists: impl Iterator<Item = &'a DeviceLists>,
    name: &ResourceName,
) -> Option<&'a Resource> {
    let mut resources = lists.flat_map(|lists| &lists.resources);
    resources.find(|one| one.name == *name && one.via == Via::Plugin).map(|one| &**one)
}

fn slot<'a>(resource: Option<&'a Resource>, id: &SlotId) -> Option<&'a Slot> {
    resource?.slots.get(id)
}

/// Returns whether the ID is a digest. Such an ID names no hardware, so it can only be counted.
fn is_digest(id: &SlotId) -> bool {
    id.as_str().len() >= DIGEST_LEN && id.as_str().bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Removes the new ID that replaces `id` from `added`, and returns whether there was one. That is
/// another slot of the same device or, if `may_be_any`, a slot of any device.
fn take_successor(added: &mut BTreeSet<SlotId>, id: &SlotId, may_be_any: bool) -> bool {
    let next = added.range(SlotId::from(id.device())..).next();
    let own = next.filter(|other| other.device() == id.device());
    own.or(added.first().filter(|_| may_be_any)).cloned().is_some_and(|new| added.remove(&new))
}
