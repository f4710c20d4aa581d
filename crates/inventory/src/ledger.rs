//! Decides what each resource lists, given what it listed before.
//!
//! The kubelet panics when an ID that it has granted, or is granting, leaves the list. So a slot
//! turns unhealthy first, and leaves only after a while and when no pod may hold it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_sdk::{Health, ResourceName};

use crate::plan::entry_of;
use crate::{Entry, Held, Holds, Offer, Offers, Resource, Slot, SlotId, Unoffered};

/// The kubelet ends a stream that sends it a larger message.
pub const MAX_LIST_BYTES: usize = 4 << 20;
/// What a slot adds to a list beside its ID, when unhealthy and with the largest NUMA node.
const SLOT_OVERHEAD: usize = 25;

/// One backend's resources over time.
#[derive(Debug)]
pub struct Ledger {
    entries: Arc<[Entry]>,
    linger: Duration,
    listed: BTreeMap<ResourceName, Listed>,
    next_repeat: Option<Instant>,
}

type Listed = BTreeMap<SlotId, Memory>;

#[derive(Debug, Clone, Copy, Default)]
struct Memory {
    numa_node: Option<u32>,
    left: Option<Instant>,
}

/// One backend's resources at one moment.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// By name.
    pub resources: Vec<Resource>,
    /// Devices that an entry took and that are not listed all the same.
    pub left_out: Vec<Unoffered>,
    /// When time alone will change it.
    pub expires: Option<Instant>,
}

impl Listing {
    fn expire_by(&mut self, due: Instant) {
        self.expires = Some(self.expires.map_or(due, |other| other.min(due)));
    }
}

impl Ledger {
    /// A slot whose device left stays listed for at least `linger`.
    pub fn new(entries: Arc<[Entry]>, linger: Duration) -> Self {
        let plain = entries.iter().filter_map(|entry| entry.name.plain());
        Self {
            listed: plain.map(|name| (name, Listed::new())).collect(),
            entries,
            linger,
            next_repeat: None,
        }
    }

    /// What to list now.
    pub fn resolve(&mut self, offers: &Offers, holds: &Holds, now: Instant) -> Listing {
        let mut by_resource: BTreeMap<&ResourceName, Vec<&Arc<Offer>>> = BTreeMap::new();
        for offer in &offers.offered {
            by_resource.entry(&offer.resource).or_default().push(offer);
            self.listed.entry(offer.resource.clone()).or_default();
        }
        // This is how a device that vanished while we were down gets into the first list.
        for (resource, slot) in holds.iter() {
            if let Some(listed) = self.listed.get_mut(resource) {
                listed.entry(slot.clone()).or_default();
            }
        }
        let mut binding = holds.binding();
        binding
            .values_mut()
            .for_each(|held| held.retain(|h| entry_of(&self.entries, &h.0).is_some()));

        let mut listing = Listing::default();
        let mut whereabouts: Option<BTreeMap<&str, String>> = None;
        for (name, listed) in &mut self.listed {
            let offered = by_resource.remove(name).unwrap_or_default();
            let mut slots = present_slots(&offered, listed, &binding, &mut listing.left_out);
            listed.retain(|id, memory| {
                if slots.contains_key(id) {
                    return true;
                }
                let due = *memory.left.get_or_insert(now) + self.linger;
                if now < due {
                    listing.expire_by(due);
                } else if !holds.contains(name, id) {
                    return false;
                }
                let reason = whereabouts.get_or_insert_with(|| explain(offers)).get(id.device());
                let health =
                    Health::Unhealthy(reason.map_or("it is gone", String::as_str).to_owned());
                slots.insert(id.clone(), Slot { health, numa_node: memory.numa_node, offer: None });
                true
            });
            let in_doubt = holds
                .doubtful()
                .any(|(r, id)| r == name && slots.get(id).is_some_and(|slot| slot.is_leaving(id)));
            let repeat = in_doubt.then(|| {
                let next = self.next_repeat.filter(|next| now < *next).unwrap_or(now + self.linger);
                listing.expire_by(next);
                *self.next_repeat.insert(next)
            });
            listing.resources.push(Resource { name: name.clone(), slots, repeat });
        }

        let is_plain = |name: &ResourceName| {
            self.entries.iter().any(|e| e.name.plain().as_ref() == Some(name))
        };
        self.listed.retain(|name, listed| !listed.is_empty() || is_plain(name));
        listing.resources.retain(|resource| self.listed.contains_key(&resource.name));
        listing
    }
}

/// The slots of the devices that are there, as far as they fit. Adds them to `listed`.
fn present_slots(
    offers: &[&Arc<Offer>],
    listed: &mut Listed,
    binding: &BTreeMap<&str, Vec<&Held>>,
    left_out: &mut Vec<Unoffered>,
) -> BTreeMap<SlotId, Slot> {
    let cost = |id: &SlotId| id.as_str().len() + SLOT_OVERHEAD;
    let mut room = MAX_LIST_BYTES.saturating_sub(listed.keys().map(cost).sum());
    let mut slots = BTreeMap::new();
    for offer in offers {
        let held = binding.get(offer.device.id.as_str()).map_or(&[][..], Vec::as_slice);
        let clash = held.iter().find(|(resource, slot)| {
            *resource != offer.resource || slot.is_replica() != (offer.replicas > 1)
        });
        let all = || SlotId::all(&offer.device.id, offer.replicas);
        let obstacle = match clash {
            Some((resource, slot)) => Some(format!("a pod still holds it as {slot} of {resource}")),
            None if offer.draining => None,
            None => {
                let mut new = all().filter(|id| !listed.contains_key(id));
                let left = new.try_fold(room, |room, id| room.checked_sub(cost(&id)));
                // Once one device does not fit, the later ones fail at their first slot.
                room = left.unwrap_or(0);
                left.is_none().then(|| {
                    format!("the list of {} would pass the kubelet's 4 MiB", offer.resource)
                })
            }
        };
        let mut ids: Vec<SlotId> =
            held.iter().filter(|h| h.0 == offer.resource).map(|h| h.1.clone()).collect();
        match obstacle {
            None if !offer.draining => ids.extend(all()),
            Some(_) if ids.is_empty() => {
                left_out.push(Unoffered { device: offer.device.clone(), reason: obstacle });
            }
            _ => {}
        }
        let numa_node = offer.device.locality.numa_node;
        for id in ids {
            listed.insert(id.clone(), Memory { numa_node, left: None });
            let health = offer.device.health.clone();
            slots.insert(id, Slot { health, numa_node, offer: Some(Arc::clone(offer)) });
        }
    }
    slots
}

/// Why a device that is still there is not behind a slot that it had.
fn explain(offers: &Offers) -> BTreeMap<&str, String> {
    let moved = offers.offered.iter().map(|offer| {
        let reason = match offer.draining {
            true => "it is draining".to_owned(),
            false => {
                format!("it is now offered as {}, replicas = {}", offer.resource, offer.replicas)
            }
        };
        (offer.device.id.as_str(), reason)
    });
    let dropped = offers.unoffered.iter().map(|Unoffered { device, reason }| {
        (device.id.as_str(), reason.clone().unwrap_or_else(|| "it no longer matches".to_owned()))
    });
    moved.chain(dropped).collect()
}
