//! Decides what each resource lists, given what it listed before.
//!
//! The kubelet panics when an ID that it has granted, or is granting, leaves the list. So a slot
//! turns unhealthy first, and leaves only after a while and when no pod may hold it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_sdk::Health;

use crate::claims::{Claims, Parents};
use crate::plan::{entry_of, is_plain};
use crate::{Entry, Holds, Offer, Offers, Outlet, Resource, Slot, SlotId, Standing, Unoffered};

/// The kubelet ends a stream that sends it a larger message.
pub const MAX_LIST_BYTES: usize = 4 << 20;
/// Why a free slot of a resource or a device that is on its way out is unhealthy.
pub const DRAINING: &str = "it is draining";
/// What a slot adds to a list beside its ID, when unhealthy and with the largest NUMA node.
const SLOT_OVERHEAD: usize = 25;

/// One backend's resources over time.
#[derive(Debug)]
pub struct Ledger {
    entries: Arc<[Entry]>,
    linger: Duration,
    listed: BTreeMap<Outlet, Listed>,
    parents: Parents,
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

impl Ledger {
    /// A slot whose device left stays listed for at least `linger`.
    pub fn new(entries: Arc<[Entry]>, linger: Duration) -> Self {
        Self {
            entries,
            linger,
            listed: BTreeMap::new(),
            parents: Parents::new(),
            next_repeat: None,
        }
    }

    /// Takes a new config. Names that left it drain at once; new ones wait for the next offers.
    pub fn configure(&mut self, entries: Arc<[Entry]>, linger: Duration) {
        (self.entries, self.linger) = (entries, linger);
    }

    /// What to list now.
    pub fn resolve(&mut self, offers: &Offers, holds: &Holds, now: Instant) -> Listing {
        self.update_names(offers, holds);
        let claims = Claims::new(&self.entries, offers, holds, &mut self.parents);
        let mut by_resource: BTreeMap<Outlet, Vec<&Arc<Offer>>> = BTreeMap::new();
        offers
            .offered
            .iter()
            .for_each(|offer| by_resource.entry(offer.outlet()).or_default().push(offer));

        let mut listing = Listing::default();
        for (name, listed) in &mut self.listed {
            let retired = standing(&self.entries, name) != Standing::Live;
            let offered = by_resource.remove(name).unwrap_or_default();
            let slots = present_slots(&offered, retired, listed, &claims, &mut listing.left_out);
            let Outlet { name, via } = name.clone();
            listing.resources.push(Resource { name, via, slots, repeat: None, retired });
        }

        let reasons = LazyCell::new(|| explain(&self.entries, offers, &listing.left_out));
        let mut due: Vec<Instant> = Vec::new();
        for (Resource { slots, repeat, .. }, (name, listed)) in
            listing.resources.iter_mut().zip(&mut self.listed)
        {
            listed.retain(|id, memory| {
                if slots.contains_key(id) {
                    return true;
                }
                let end = *memory.left.get_or_insert(now) + self.linger;
                if now < end {
                    due.push(end);
                } else if !holds.contains(name, id) {
                    return false;
                }
                let health = Health::Unhealthy(
                    reasons.get(id.device()).map_or("it is gone", String::as_str).to_owned(),
                );
                slots.insert(id.clone(), Slot { health, numa_node: memory.numa_node, offer: None });
                true
            });
            if holds
                .doubtful()
                .any(|(r, id)| r == name && slots.get(id).is_some_and(|slot| slot.is_leaving(id)))
            {
                *repeat = self.next_repeat.filter(|next| now < *next).or(Some(now + self.linger));
                self.next_repeat = *repeat;
                due.extend(*repeat);
            }
        }
        listing.expires = due.into_iter().min();

        self.listed.retain(|name, listed| !listed.is_empty() || is_plain(&self.entries, name));
        listing.resources.retain(|resource| self.listed.contains_key(&resource.outlet()));
        listing
    }

    /// Settles which names are listed, and that each lists its held slots. That is how a device
    /// that vanished while we were down gets into the first list.
    fn update_names(&mut self, offers: &Offers, holds: &Holds) {
        for name in &offers.served {
            self.listed.entry(name.clone()).or_default();
        }
        let held: BTreeSet<&Outlet> = holds.resources().collect();
        self.listed.retain(|name, _| match standing(&self.entries, name) {
            Standing::Live => true,
            Standing::Retired => held.contains(name),
            Standing::Ceded => false,
        });
        for (resource, slot) in holds.iter() {
            if let Some(listed) = self.listed.get_mut(resource) {
                listed.entry(slot.clone()).or_default();
            }
        }
    }
}

fn standing(entries: &[Entry], name: &Outlet) -> Standing {
    entry_of(entries, name).map_or(Standing::Ceded, |index| entries[index].standing)
}

/// The slots of the devices that are there, as far as they fit. Adds them to `listed`.
fn present_slots(
    offers: &[&Arc<Offer>],
    retired: bool,
    listed: &mut Listed,
    claims: &Claims,
    left_out: &mut Vec<Unoffered>,
) -> BTreeMap<SlotId, Slot> {
    let cost = |id: &SlotId| id.as_str().len() + SLOT_OVERHEAD;
    let mut room = MAX_LIST_BYTES.saturating_sub(listed.keys().map(cost).sum());
    let mut slots = BTreeMap::new();
    for offer in offers {
        let draining = offer.draining || retired;
        let all = || SlotId::all(&offer.device.id, offer.replicas);
        let mut obstacle = claims.obstacle(offer);
        if obstacle.is_none() && !draining {
            let mut new = all().filter(|id| !listed.contains_key(id));
            let left = new.try_fold(room, |room, id| room.checked_sub(cost(&id)));
            // Once one device does not fit, the later ones fail at their first slot.
            room = left.unwrap_or(0);
            obstacle = left
                .is_none()
                .then(|| format!("the list of {} would pass the kubelet's 4 MiB", offer.resource));
        }
        let health = match obstacle.clone().filter(|_| claims.is_contested(offer)) {
            Some(reason) => Health::Unhealthy(reason),
            None => offer.device.health.clone(),
        };
        let mut ids: Vec<SlotId> = claims.held_slots(offer).cloned().collect();
        match obstacle {
            None if !draining => ids.extend(all()),
            Some(_) if ids.is_empty() => {
                let Offer { device, attributes, .. } = Offer::clone(offer);
                left_out.push(Unoffered { device, attributes, reason: obstacle });
            }
            _ => {}
        }
        let numa_node = offer.device.locality.numa_node.filter(|_| offer.topology);
        for id in ids {
            listed.insert(id.clone(), Memory { numa_node, left: None });
            slots.insert(
                id,
                Slot { health: health.clone(), numa_node, offer: Some(Arc::clone(offer)) },
            );
        }
    }
    slots
}

/// Why a device that is still there is not behind a slot that it had.
fn explain<'a>(
    entries: &[Entry],
    offers: &'a Offers,
    left_out: &'a [Unoffered],
) -> BTreeMap<&'a str, String> {
    let moved = offers.offered.iter().map(|offer| {
        let reason = match offer.draining || standing(entries, &offer.outlet()) != Standing::Live {
            true => DRAINING.to_owned(),
            false => {
                format!("it is now offered as {}, replicas = {}", offer.outlet(), offer.replicas)
            }
        };
        (offer.device.id.as_str(), reason)
    });
    let dropped =
        offers.unoffered.iter().chain(left_out).map(|Unoffered { device, reason, .. }| {
            (
                device.id.as_str(),
                reason.clone().unwrap_or_else(|| "it no longer matches".to_owned()),
            )
        });
    moved.chain(dropped).collect()
}
