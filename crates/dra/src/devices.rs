//! This module picks a driver's devices out of what the backends offer.

use std::collections::BTreeMap;

use devplug_inventory::{Resource, Slot, SlotRange};
use devplug_k8s::names;
use devplug_k8s::resource_slices::ListedDevice;
use devplug_node::BackendResources;

/// The DRA resources of each backend. A backend has `None` while its resources are not known, as
/// before its first scan.
pub(crate) type Backends = BTreeMap<String, Option<BackendResources>>;

/// Returns each of the driver's devices once, by its ID.
pub(crate) fn devices_of<'a>(
    offered: &'a BackendResources,
    driver: &'a str,
) -> BTreeMap<&'a str, ListedDevice<'a>> {
    let mut devices: BTreeMap<&str, ListedDevice> = BTreeMap::new();
    for resource in resources_of(offered, driver) {
        for (range, slot) in resource.slots.ranges() {
            let new = listed(resource, (range, slot));
            let known = devices.entry(range.device()).or_insert(new);
            *known = std::cmp::max_by_key(*known, new, precedence);
        }
    }
    devices
}

/// Returns one of the driver's devices, as [`devices_of`] has it.
pub(crate) fn device<'a>(
    offered: &'a BackendResources,
    driver: &'a str,
    id: &'a str,
) -> Option<ListedDevice<'a>> {
    let of_resource =
        |resource: &'a Resource| resource.slots.of_device(id).map(|one| listed(resource, one));
    resources_of(offered, driver).flat_map(of_resource).max_by_key(precedence)
}

/// Returns the ID of the driver's device that has this name in the API.
pub(crate) fn id_of<'a>(
    offered: &'a BackendResources,
    driver: &'a str,
    name: &str,
) -> Option<&'a str> {
    let ranges = resources_of(offered, driver).flat_map(|resource| resource.slots.ranges());
    ranges.map(|(range, _)| range.device()).find(|id| names::is_device(name, id))
}

pub(crate) fn resources_of<'a>(
    offered: &'a BackendResources,
    driver: &'a str,
) -> impl Iterator<Item = &'a Resource> {
    offered.resources.iter().map(|one| &**one).filter(move |one| one.via.driver() == Some(driver))
}

fn listed<'a>(resource: &'a Resource, (range, slot): (&SlotRange, &'a Slot)) -> ListedDevice<'a> {
    ListedDevice { resource, slot, is_leaving: slot.is_leaving(range.first()) }
}

/// A device whose resource or replicas have changed keeps its former slots for a while. Those that
/// still offer it count.
fn precedence(device: &ListedDevice) -> (bool, bool) {
    (!device.is_leaving, device.slot.offer.is_some())
}
