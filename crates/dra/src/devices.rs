//! This module picks a driver's devices out of what the backends offer.

use std::collections::BTreeMap;

use devplug_inventory::{Slot, SlotId};
use devplug_node::BackendResources;

/// The DRA resources of each backend. A backend has `None` while its resources are not known, as
/// before its first scan.
pub(crate) type Backends = BTreeMap<String, Option<BackendResources>>;

/// Returns each of the driver's devices once. A device that has moved between resources is listed
/// in both for a while, and the resource that offers it counts.
pub(crate) fn devices_of<'a>(
    offered: &'a BackendResources,
    driver: &str,
) -> BTreeMap<&'a SlotId, &'a Slot> {
    let ours = offered.resources.iter().filter(|resource| resource.via.driver() == Some(driver));
    let mut devices: BTreeMap<&SlotId, &Slot> = BTreeMap::new();
    // DRA has no replicas, so each range is one slot.
    for (range, slot) in ours.flat_map(|resource| resource.slots.ranges()) {
        let id = range.first();
        if slot.offer.is_some() || !devices.contains_key(id) {
            devices.insert(id, slot);
        }
    }
    devices
}
