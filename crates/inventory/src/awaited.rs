//! This module keeps a pod alive whose device comes late after a boot.
//!
//! The kubelet admits its pods again when it starts, and fails each one whose slots are not all
//! healthy. Once a pod is admitted, a failed PreStartContainer only makes its container wait. So
//! such a slot is listed as healthy until its pod is admitted, and the container is refused until
//! the device is there.

use devplug_sdk::Health;

use crate::offer::Offer;
use crate::resource::{Awaited, Resource, Slot};
use crate::slots::{SlotId, SlotMap};

/// What the kubelet's checkpoint says of a slot that was granted before the boot.
#[derive(Debug)]
pub struct EarlierGrant<'a> {
    /// The slot.
    pub id: &'a SlotId,
    /// The host paths of the device files in the reply.
    pub paths: Vec<&'a str>,
    /// The slot's NUMA node. A topology policy rejects the pod if the list has another.
    pub numa_node: Option<u32>,
}

impl Resource {
    /// Works out the state of each of these slots. One that has no device gets `missing` as its
    /// reason, if that is given.
    pub fn await_slots(&mut self, grants: &[EarlierGrant], missing: Option<&str>) {
        let mut changed = SlotMap::new();
        for EarlierGrant { id, paths, numa_node } in grants {
            let Some(mut slot) = self.slots.get(id).cloned() else { continue };
            let state = match slot.offer.as_deref().and_then(|offer| renumbering(offer, paths)) {
                Some(reason) => {
                    slot.health = Health::Unhealthy(reason);
                    Awaited::Renumbered
                }
                None if slot.health == Health::Healthy => Awaited::Usable,
                None => Awaited::Late,
            };
            if slot.offer.is_none() {
                slot.numa_node = *numa_node;
                slot.health = missing.map_or(slot.health, |why| Health::Unhealthy(why.to_owned()));
            }
            self.awaited.insert((*id).clone(), state);
            changed.insert(&(*id).clone().into(), slot);
        }
        self.replace_slots(changed);
    }

    /// Returns the list with which the kubelet admits the pods of the awaited slots, if that differs
    /// from this one. The pod of a renumbered device is better failed, so that it is replaced.
    pub fn for_readmission(&self) -> Option<Self> {
        let mut changed = SlotMap::new();
        for (id, _) in self.awaited.iter().filter(|(_, state)| **state != Awaited::Renumbered) {
            if let Some(slot) = self.slots.get(id).filter(|slot| slot.health != Health::Healthy) {
                changed
                    .insert(&id.clone().into(), Slot { health: Health::Healthy, ..slot.clone() });
            }
        }
        let mut resource = (!changed.is_empty()).then(|| self.clone())?;
        resource.replace_slots(changed);
        Some(resource)
    }

    /// Returns why a container with these slots must not start yet.
    pub fn start_obstacle(&self, ids: &[SlotId]) -> Option<String> {
        ids.iter().find_map(|id| {
            self.awaited.get(id).filter(|state| **state != Awaited::Usable)?;
            let reason = self.slots.get(id)?.health.reason()?;
            Some(format!("{id} has not been usable since the node booted: {reason}"))
        })
    }

    fn replace_slots(&mut self, mut changed: SlotMap<Slot>) {
        if !changed.is_empty() {
            self.slots.ranges().for_each(|(range, slot)| changed.insert(range, slot.clone()));
            self.slots = changed;
        }
    }
}

/// Describes a device file of `offer` that a reply with these `paths` names by another number.
fn renumbering(offer: &Offer, paths: &[&str]) -> Option<String> {
    let unnumbered = |path: &str| path.replace(|c: char| c.is_ascii_digit(), "");
    let current = offer.device_files().map(|file| file.host_path.as_str());
    current.filter(|path| !paths.contains(path)).find_map(|path| {
        let old = paths.iter().find(|old| unnumbered(old) == unnumbered(path))?;
        Some(format!("its pod was granted {old}, and it is {path} now; delete the pod"))
    })
}
