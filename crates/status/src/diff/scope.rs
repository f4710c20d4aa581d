//! This module decides which of the kubelet's resources a config is meant to replace.
//!
//! The kubelet does not say which plugin serves a resource. A resource that the config has dropped
//! or renamed must still count as lost, and one of a plugin that stays on the node must not.

use std::collections::{BTreeMap, BTreeSet};

use devplug_host_files::{KubeletDevices, KubeletResource};
use devplug_inventory::SlotId;
use devplug_sdk::{PciAddress, ResourceName};

use crate::device::DeviceView;
use crate::snapshot::NodeSnapshot;

/// A shorter ID, such as `0`, can equal another plugin's by chance.
const UNIQUE_ID_LEN: usize = 12;

/// Returns the resources that the config replaces. Each that it does not name comes with the
/// evidence. `served` are the resources of a daemon of this instance that is running.
pub(super) fn replaced<'a>(
    node: &NodeSnapshot,
    devices: &BTreeMap<&str, &DeviceView>,
    kubelet: &'a KubeletDevices,
    served: &[String],
) -> BTreeMap<&'a ResourceName, Option<String>> {
    let entries = node.backends.iter().flat_map(|(view, _)| &view.config.entries);
    let own_names = node.resource_names();
    let is_new = |own: &&String| kubelet.resources.keys().all(|name| name.as_str() != *own);
    let new_names = Vec::from_iter(own_names.iter().filter(is_new));
    let evidence = |name: &ResourceName, resource: &KubeletResource| {
        if served.iter().any(|one| one == name.as_str()) {
            return Some("this instance of devplugd serves it now".to_owned());
        }
        let is_ours = |slot: &&SlotId| {
            devices.get(slot.device()).is_some_and(|view| view.id.len() >= UNIQUE_ID_LEN)
        };
        if let Some(slot) = slots(resource).find(is_ours) {
            let backend = devices[slot.device()].backend_name();
            return Some(format!("backend {backend} reports its device {}", slot.device()));
        }
        let twin = new_names.iter().find(|own| split(own).1 == split(name.as_str()).1)?;
        Some(format!("the config has {twin}, which differs only in its domain"))
    };
    let mut replaced = BTreeMap::new();
    for (name, resource) in &kubelet.resources {
        if entries.clone().any(|entry| entry.name.covers(name)) {
            replaced.insert(name, None);
        } else if let Some(evidence) = evidence(name, resource) {
            replaced.insert(name, Some(evidence));
        }
    }

    // A plugin's resources share a domain. Two plugins can share one too, as those for one vendor's
    // GPUs and NICs do, and then only one of them has PCI addresses as IDs.
    let theirs = replaced
        .keys()
        .flat_map(|name| slots(&kubelet.resources[*name]).map(|slot| family(name, slot.device())));
    let ours =
        devices.values().filter_map(|view| Some(family(&view.listed()?.resource.name, view.id)));
    let families = BTreeSet::from_iter(theirs.chain(ours));
    for (name, resource) in &kubelet.resources {
        if slots(resource).any(|slot| families.contains(&family(name, slot.device()))) {
            let reason = "the config takes over other resources of its domain";
            replaced.entry(name).or_insert_with(|| Some(reason.to_owned()));
        }
    }
    replaced
}

fn slots(resource: &KubeletResource) -> impl Iterator<Item = &SlotId> {
    resource.healthy.iter().chain(&resource.held)
}

/// Returns a resource's domain, and whether its device's ID is a PCI address.
fn family<'a>(name: &'a ResourceName, device: &str) -> (&'a str, bool) {
    (split(name.as_str()).0, device.parse::<PciAddress>().is_ok())
}

fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or_default()
}
