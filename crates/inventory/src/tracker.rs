//! This module decides which slots each resource lists, given what the resource listed before.
//!
//! The kubelet panics when an ID that it has granted, or is granting, leaves the list. So a slot
//! first turns unhealthy, and is removed only after the config's `forget_after` has passed and no
//! pod may hold the slot.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_sdk::{Edits, Health};

use crate::adoption::{Adopted, Adoptions};
use crate::capacity::{Capacity, MAX_LIST_BYTES, MAX_NODE_SLOTS, list_bytes};
use crate::conflicts::{HoldConflicts, Parents};
use crate::entry::{Entry, EntryState, entry_state};
use crate::held_hardware::HeldHardware;
use crate::holds::{HeldSlot, Holds};
use crate::listed::{ListSettings, ListUpdate, Listed};
use crate::observed_grant::ObservedGrant;
use crate::offer::{Offer, Unoffered};
use crate::offers::{Offers, Outcome};
use crate::resource::{Cause, Resource, Slot};
use crate::resource_key::{ResourceKey, Via};
use crate::shared::Ranked;
use crate::slots::{SlotMap, SlotRange};

/// A free slot is unhealthy with this reason when its entry is retired or its device is moving out
/// of the resource.
pub const LEAVING_REASON: &str = "it is leaving this resource";

/// The tracker works out the device list of each of one backend's resources over time.
#[derive(Debug)]
pub struct DeviceListTracker {
    entries: Arc<[Entry]>,
    /// The least time for which a slot stays listed after its device has left.
    forget_after: Duration,
    /// The slots that each resource listed last time.
    listed: BTreeMap<ResourceKey, Listed>,
    /// The hash of the holds and their conflicts as they were last time.
    holds_hash: u64,
    hasher: RandomState,
    parents: Parents,
    hardware: HeldHardware,
    adoptions: Adoptions,
    /// The number of slots that the node's other backends list.
    slots_elsewhere: usize,
    /// The time at which a list is next sent again to refresh the kubelet's checkpoint.
    next_repeat: Option<Instant>,
}

/// A listing is the state of one backend's resources at one moment.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// The resources, sorted by name.
    pub resources: Vec<Resource>,
    /// The devices that an entry took but that are not listed, because of a hold or a size limit.
    pub left_out: Vec<Unoffered>,
    /// The devices that pods hold under resource names that are not served. The symbolic links and
    /// CDI specs of these devices must stay.
    pub unlisted: Vec<Arc<Offer>>,
    /// The time at which the listing changes even if no input does.
    pub expires: Option<Instant>,
}

impl DeviceListTracker {
    /// Returns a tracker that keeps a slot listed for at least `forget_after` after its device has
    /// left.
    pub fn new(entries: Arc<[Entry]>, forget_after: Duration) -> Self {
        Self {
            entries,
            forget_after,
            listed: BTreeMap::new(),
            holds_hash: 0,
            hasher: RandomState::new(),
            parents: Parents::new(),
            hardware: HeldHardware::default(),
            adoptions: Adoptions::default(),
            slots_elsewhere: 0,
            next_repeat: None,
        }
    }

    /// Applies a new config. A resource that left the config is retired at once, and a new resource
    /// is listed with the next offers.
    pub fn configure(&mut self, entries: Arc<[Entry]>, forget_after: Duration) {
        (self.entries, self.forget_after) = (entries, forget_after);
        for (name, listed) in &mut self.listed {
            (listed.settings, listed.batches) = (ListSettings::of(&self.entries, name), None);
        }
    }

    /// Sets the number of slots that the node's other backends list.
    pub fn set_slots_elsewhere(&mut self, count: usize) {
        self.slots_elsewhere = count;
    }

    /// Records that `resource` is being served, and which hardware is behind its held slots.
    pub fn record_served(&mut self, resource: &Resource, holds: &Holds) {
        let key = resource.resource_key();
        // A slot may have been granted just before a listing withdrew its resource. The resource's
        // slots must then still turn unhealthy before they are removed.
        let settings = || ListSettings::of(&self.entries, &key);
        self.listed
            .entry(key.clone())
            .or_insert_with(|| Listed::new(settings(), resource.slots.clone()));
        for held in holds.in_resource(&key).filter(|held| !self.adoptions.contains(held)) {
            if let Some(offer) = resource.slots.get(&held.1).and_then(|slot| slot.offer.as_ref()) {
                self.hardware.record_offer(held, offer);
            }
        }
    }

    /// Records what the container that holds a slot was granted. `offers` must be from the latest
    /// scan.
    pub fn record_observed_grant(
        &mut self,
        held: HeldSlot,
        observed: ObservedGrant,
        offers: &Offers,
    ) {
        self.hardware.record_observed_grant(held, observed, offers);
    }

    /// Returns what each resource should list at `now`.
    pub fn resolve(&mut self, offers: &Offers, holds: &Holds, now: Instant) -> Listing {
        self.update_listed_resources(offers, holds);
        self.hardware.retain(|(resource, slot)| holds.contains(resource, slot));
        self.hardware.follow_former_aliases(holds, offers);
        let adopted = self.adoptions.update(holds, &self.hardware, offers);
        let conflicts =
            HoldConflicts::new(&self.entries, offers, holds, &mut self.parents, &self.hardware);
        let mut listing = Listing::default();
        let former = former_offers(&conflicts, &self.hardware, offers, &self.listed);
        let holds_hash = self.hasher.hash_one((Vec::from_iter(holds.iter()), &conflicts));
        let are_holds_same = std::mem::replace(&mut self.holds_hash, holds_hash) == holds_hash;
        let mut by_resource: BTreeMap<&ResourceKey, Vec<Ranked<Offer>>> = BTreeMap::new();
        for ((_, resource), batch) in &offers.batches {
            by_resource.entry(resource).or_default().push(Arc::clone(batch));
        }
        let unlisted =
            former.iter().filter(|offer| !self.listed.contains_key(&offer.resource_key()));
        listing.unlisted = unlisted.cloned().collect();

        // Each resource starts with the slots of the devices that are present.
        let taken =
            self.slots_elsewhere + self.listed.values().map(|one| one.slots.len()).sum::<usize>();
        let mut capacity = Capacity { bytes: 0, slots: MAX_NODE_SLOTS.saturating_sub(taken) };
        let mut dropped_slots = Vec::new();
        for (name, listed) in &mut self.listed {
            let retired = listed.settings.state != EntryState::Live;
            let batches = by_resource.remove(name).unwrap_or_default();
            let own_former =
                Vec::from_iter(former.iter().filter(|one| one.resource_key() == *name));
            let own_adopted =
                Vec::from_iter(adopted.slots.iter().filter(|(held, _)| held.0 == *name));
            // Otherwise a device's slots depend on more than its own offer and the holds.
            let is_plain = own_former.is_empty() && own_adopted.is_empty();
            listed.batches.take_if(|_| !(is_plain && are_holds_same));
            let ListUpdate { mut slots, mut offers, dropped } = listed.plan(&batches);
            offers.retain(|one| own_former.iter().all(|former| former.device.id != one.device.id));
            offers.extend(own_former);

            let (left_out, held) = (listing.left_out.len(), (&conflicts, &adopted));
            let room = (&listed.slots, &mut capacity);
            listing.left_out.extend(add_present_slots(&mut slots, &offers, retired, held, room));
            for ((_, id), slot) in own_adopted {
                slots.insert(&id.clone().into(), slot.clone());
            }
            listed.batches = (is_plain && listing.left_out.len() == left_out).then_some(batches);
            dropped_slots.push(dropped);
            let (taint, awaited) = (listed.settings.taint, BTreeMap::new());
            let ResourceKey { name, via } = name.clone();
            listing.resources.push(Resource {
                name,
                via,
                slots,
                repeat: None,
                retired,
                taint,
                awaited,
            });
        }

        // Any list makes the kubelet rewrite its checkpoint, so one resource repeats its list on
        // behalf of all resources that are not served.
        let is_unserved = |held: &&HeldSlot| !self.listed.contains_key(&held.0);
        let mut waits_for_checkpoint = !listing.left_out.is_empty()
            && conflicts.all.iter().copied().filter(is_unserved).any(|held| {
                holds.is_checkpoint_only(held) && conflicts.blocks_any_offer(held, offers)
            });
        let left_out = LazyCell::new(|| {
            BTreeMap::from_iter(listing.left_out.iter().map(|one| (one.device.id.as_str(), one)))
        });
        let mut due: Vec<Instant> = Vec::new();
        for ((Resource { slots, repeat, .. }, (name, listed)), dropped) in
            listing.resources.iter_mut().zip(&mut self.listed).zip(dropped_slots)
        {
            // A slot that is missing from the new list stays in it as unhealthy until
            // `forget_after` has passed, and after that for as long as a pod may hold it.
            let times = std::mem::take(&mut listed.left_at);
            for (range, numa_node) in dropped {
                for gone in slots.missing(&range) {
                    let left_at = times.get(range.first()).copied().unwrap_or(now);
                    let kept: Vec<SlotRange> = match now < left_at + self.forget_after {
                        true => {
                            due.push(left_at + self.forget_after);
                            vec![gone]
                        }
                        false => {
                            holds.among(name, &gone).map(|held| held.1.clone().into()).collect()
                        }
                    };
                    for range in kept {
                        let reason = match left_out.get(range.device()) {
                            Some(one) => one.reason.clone(),
                            None => removal_reason(&self.entries, offers, range.device()),
                        };
                        slots.insert(&range, Slot { numa_node, ..absent_slot(reason) });
                        listed.left_at.insert(range.first().clone(), left_at);
                    }
                }
            }
            // Whoever gets the listing can then tell at once that this list is the same.
            if *slots == listed.slots {
                slots.clone_from(&listed.slots);
            }
            listed.slots.clone_from(slots);
            // A slot that only the checkpoint keeps listed can leave once the kubelet rewrites the
            // checkpoint, so the list is sent again.
            let is_leaving = |(resource, id): &HeldSlot| {
                resource == name && slots.get(id).is_some_and(|slot| slot.is_leaving(id))
            };
            let is_sent = name.via == Via::Plugin && listed.settings.has_literal_entry;
            if holds.checkpoint_only().any(is_leaving)
                || (is_sent && std::mem::take(&mut waits_for_checkpoint))
            {
                *repeat =
                    self.next_repeat.filter(|next| now < *next).or(Some(now + self.forget_after));
                self.next_repeat = *repeat;
                due.extend(*repeat);
            }
        }
        listing.expires = due.into_iter().min();

        self.listed
            .retain(|_, listed| !listed.slots.is_empty() || listed.settings.has_literal_entry);
        listing.resources.retain(|resource| self.listed.contains_key(&resource.resource_key()));
        listing
    }

    /// Decides which resources are listed, and adds each resource's held slots. In this way the
    /// first list includes a held device that vanished while the daemon was down.
    fn update_listed_resources(&mut self, offers: &Offers, holds: &Holds) {
        for name in &offers.served {
            let new = || Listed::new(ListSettings::of(&self.entries, name), SlotMap::new());
            self.listed.entry(name.clone()).or_insert_with(new);
        }
        let held: BTreeSet<&ResourceKey> = holds.resources().collect();
        self.listed.retain(|name, listed| match listed.settings.state {
            EntryState::Live => true,
            EntryState::Retired => held.contains(name),
            EntryState::Ceded => false,
        });
        for (resource, slot) in holds.iter() {
            if let Some(listed) = self.listed.get_mut(resource) {
                listed.slots.insert(&slot.clone().into(), absent_slot(None));
            }
        }
    }
}

/// Returns an offer for each held device that the scan has under another ID, or whose hold is in a
/// resource that is not served.
fn former_offers(
    conflicts: &HoldConflicts,
    hardware: &HeldHardware,
    offers: &Offers,
    listed: &BTreeMap<ResourceKey, Listed>,
) -> Vec<Arc<Offer>> {
    let held =
        BTreeMap::from_iter(conflicts.all.iter().map(|held| ((held.1.device(), &held.0), *held)));
    let held_by_alias = BTreeSet::from_iter(conflicts.device_files.holds_by_alias());
    let former = |held: &HeldSlot| match offers.offer(held.1.device()) {
        Some(offer) if hardware.has_moved(held, offer, offers) => {
            hardware.former_offer(held, &conflicts.device_files, offers)
        }
        Some(_) if listed.contains_key(&held.0) => None,
        Some(offer) => hardware.is_ours(held).then(|| {
            let (resource, via) = (held.0.name.clone(), held.0.via.clone());
            let edits = offer.edits.clone().map(|edits| Edits { files: Vec::new(), ..edits });
            Offer { resource, via, edits, ..Offer::clone(offer) }
        }),
        None if held_by_alias.contains(held) => {
            hardware.former_offer(held, &conflicts.device_files, offers)
        }
        None => None,
    };
    held.into_values().filter_map(former).map(Arc::new).collect()
}

/// Adds the slots of the devices that are present, as far as they fit beside the `listed` ones.
/// Returns the devices that get no slot because of a hold or a limit.
fn add_present_slots(
    slots: &mut SlotMap<Slot>,
    offers: &[&Arc<Offer>],
    retired: bool,
    (conflicts, adopted): (&HoldConflicts, &Adopted),
    (listed, capacity): (&SlotMap<Slot>, &mut Capacity),
) -> Vec<Unoffered> {
    let mut left_out = Vec::new();
    let has_new_slots = |offer: &&Arc<Offer>| {
        !listed.missing(&SlotRange::all(&offer.device.id, offer.replicas)).is_empty()
    };
    if offers.iter().any(has_new_slots) {
        let bytes = listed.ranges().map(|(range, _)| list_bytes(range)).sum();
        capacity.bytes = MAX_LIST_BYTES.saturating_sub(bytes);
    }
    for offer in offers {
        let is_leaving = offer.moving_out || retired;
        let free =
            SlotRange::all(&offer.device.id, offer.replicas).take(adopted.replicas_left(offer));
        let mut blocked_reason = conflicts.conflict_reason(offer).or_else(|| {
            free.is_none().then(|| "pods hold it under another plugin's IDs".to_owned())
        });
        if let Some(free) = free.as_ref().filter(|_| blocked_reason.is_none() && !is_leaving) {
            blocked_reason = capacity.reserve(&listed.missing(free), offer).err();
        }
        let mut slot = Slot::of(offer);
        if let Some(reason) = blocked_reason.clone().filter(|_| conflicts.is_contested(offer)) {
            (slot.health, slot.cause) = (Health::Unhealthy(reason), Cause::Daemon);
        }
        let held = conflicts.held_slots(offer).cloned().map(SlotRange::from);
        let free = free.filter(|_| blocked_reason.is_none() && !is_leaving);
        let ranges = Vec::from_iter(free.into_iter().chain(held));
        if ranges.is_empty() && blocked_reason.is_some() {
            let Offer { device, attributes, rank, .. } = Offer::clone(offer);
            left_out.push(Unoffered { device, attributes, rank, reason: blocked_reason });
        }
        ranges.iter().for_each(|range| slots.insert(range, slot.clone()));
    }
    left_out
}

/// Returns the slot of a device that has left for `reason`, or else is gone.
fn absent_slot(reason: Option<String>) -> Slot {
    let cause = if reason.is_some() { Cause::Daemon } else { Cause::Device };
    let health = Health::Unhealthy(reason.unwrap_or_else(|| "it is gone".to_owned()));
    Slot { health, cause, numa_node: None, offer: None }
}

/// Returns the reason to show on a slot that a device has left, if the scan has the device.
fn removal_reason(entries: &[Entry], offers: &Offers, device: &str) -> Option<String> {
    Some(match offers.outcome(device)? {
        Outcome::Unoffered(one) => {
            one.reason.as_deref().unwrap_or("it no longer matches").to_owned()
        }
        Outcome::Offered(_, offer)
            if offer.moving_out
                || entry_state(entries, &offer.resource_key()) != EntryState::Live =>
        {
            LEAVING_REASON.to_owned()
        }
        Outcome::Offered(_, offer) => {
            format!("it is now offered as {}, replicas = {}", offer.resource_key(), offer.replicas)
        }
    })
}
