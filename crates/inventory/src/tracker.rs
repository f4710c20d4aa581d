//! This module decides which slots each resource lists, given what the resource listed before.
//!
//! The kubelet panics when an ID that it has granted, or is granting, leaves the list. So a slot
//! first turns unhealthy, and is removed only after the config's `forget_after` has passed and no
//! pod may hold the slot.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_sdk::{Edits, Health};

use crate::adoption::{Adopted, Adoptions};
use crate::capacity::{Capacity, MAX_LIST_BYTES, MAX_NODE_SLOTS, list_bytes};
use crate::conflicts::{HoldConflicts, Parents};
use crate::entry::{Entry, EntryState, entry_state, has_literal_entry, taint_effect};
use crate::held_hardware::HeldHardware;
use crate::holds::{HeldSlot, Holds};
use crate::observed_grant::ObservedGrant;
use crate::offer::{Offer, Offers, Unoffered};
use crate::resource::{Cause, Resource, Slot};
use crate::resource_key::{ResourceKey, Via};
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
    listed: BTreeMap<ResourceKey, ListedSlots>,
    parents: Parents,
    hardware: HeldHardware,
    adoptions: Adoptions,
    /// The number of slots that the node's other backends list.
    slots_elsewhere: usize,
    /// The time at which a list is next sent again to refresh the kubelet's checkpoint.
    next_repeat: Option<Instant>,
}

type ListedSlots = SlotMap<SlotHistory>;

/// The history of a listed slot has what is needed to keep the slot listed after its device has
/// left.
#[derive(Debug, Clone, Copy, Default)]
struct SlotHistory {
    numa_node: Option<u32>,
    /// The time at which the device left, or `None` while the device is present.
    left_at: Option<Instant>,
}

impl SlotHistory {
    fn of(slots: &SlotMap<Slot>) -> ListedSlots {
        slots.map(|slot| Self { numa_node: slot.numa_node, left_at: None })
    }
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
        self.listed.entry(key.clone()).or_insert_with(|| SlotHistory::of(&resource.slots));
        for held in holds.iter().filter(|held| held.0 == key && !self.adoptions.contains(held)) {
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
        self.hardware.record_observed_grant(held, observed, &offers.offered);
    }

    /// Returns what each resource should list at `now`.
    pub fn resolve(&mut self, offers: &Offers, holds: &Holds, now: Instant) -> Listing {
        self.update_listed_resources(offers, holds);
        self.hardware.retain(|(resource, slot)| holds.contains(resource, slot));
        self.hardware.follow_former_aliases(holds, &offers.offered);
        let adopted = self.adoptions.update(holds, &self.hardware, offers);
        let conflicts =
            HoldConflicts::new(&self.entries, offers, holds, &mut self.parents, &self.hardware);
        let mut listing = Listing::default();
        let former = former_offers(&conflicts, &self.hardware, offers, &self.listed);
        let mut by_resource: BTreeMap<ResourceKey, Vec<&Arc<Offer>>> = BTreeMap::new();
        let held_ids =
            BTreeSet::from_iter(former.iter().map(|one| (&one.device.id, one.resource_key())));
        let has_own_id = |one: &&Arc<Offer>| {
            held_ids.is_empty() || !held_ids.contains(&(&one.device.id, one.resource_key()))
        };
        for offer in offers.offered.iter().filter(has_own_id).chain(&former) {
            by_resource.entry(offer.resource_key()).or_default().push(offer);
        }
        let unlisted =
            former.iter().filter(|offer| !self.listed.contains_key(&offer.resource_key()));
        listing.unlisted = unlisted.cloned().collect();

        // Each resource starts with the slots of the devices that are present.
        let taken =
            self.slots_elsewhere + self.listed.values().map(ListedSlots::len).sum::<usize>();
        let mut capacity = Capacity { bytes: 0, slots: MAX_NODE_SLOTS.saturating_sub(taken) };
        for (name, listed) in &self.listed {
            let retired = entry_state(&self.entries, name) != EntryState::Live;
            let offered = by_resource.remove(name).unwrap_or_default();
            capacity.bytes = MAX_LIST_BYTES
                .saturating_sub(listed.ranges().map(|(range, _)| list_bytes(range)).sum());
            let left_out = &mut listing.left_out;
            let held = (&conflicts, &adopted);
            let mut slots = present_slots(&offered, retired, listed, held, &mut capacity, left_out);
            for ((_, id), slot) in adopted.slots.iter().filter(|(held, _)| held.0 == *name) {
                slots.insert(&id.clone().into(), slot.clone());
            }
            let (taint, awaited) = (taint_effect(&self.entries, name), BTreeMap::new());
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
        let reasons = LazyCell::new(|| removal_reasons(&self.entries, offers, &listing.left_out));
        let mut due: Vec<Instant> = Vec::new();
        for (Resource { slots, repeat, .. }, (name, listed)) in
            listing.resources.iter_mut().zip(&mut self.listed)
        {
            // A slot that is missing from the new list stays in it as unhealthy until
            // `forget_after` has passed, and after that for as long as a pod may hold it.
            let before = std::mem::replace(listed, SlotHistory::of(slots));
            for (range, history) in before.ranges() {
                for gone in slots.missing(range) {
                    let left_at = history.left_at.unwrap_or(now);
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
                        let (reason, cause) = match reasons.get(range.device()) {
                            Some(reason) => (reason.as_str(), Cause::Daemon),
                            None => ("it is gone", Cause::Device),
                        };
                        let health = Health::Unhealthy(reason.to_owned());
                        slots.insert(
                            &range,
                            Slot { health, cause, numa_node: history.numa_node, offer: None },
                        );
                        listed.insert(&range, SlotHistory { left_at: Some(left_at), ..*history });
                    }
                }
            }
            // A slot that only the checkpoint keeps listed can leave once the kubelet rewrites the
            // checkpoint, so the list is sent again.
            let is_leaving = |(resource, id): &HeldSlot| {
                resource == name && slots.get(id).is_some_and(|slot| slot.is_leaving(id))
            };
            let is_sent = name.via == Via::Plugin && has_literal_entry(&self.entries, name);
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
            .retain(|name, listed| !listed.is_empty() || has_literal_entry(&self.entries, name));
        listing.resources.retain(|resource| self.listed.contains_key(&resource.resource_key()));
        listing
    }

    /// Decides which resources are listed, and adds each resource's held slots. In this way the
    /// first list includes a held device that vanished while the daemon was down.
    fn update_listed_resources(&mut self, offers: &Offers, holds: &Holds) {
        for name in &offers.served {
            self.listed.entry(name.clone()).or_default();
        }
        let held: BTreeSet<&ResourceKey> = holds.resources().collect();
        self.listed.retain(|name, _| match entry_state(&self.entries, name) {
            EntryState::Live => true,
            EntryState::Retired => held.contains(name),
            EntryState::Ceded => false,
        });
        for (resource, slot) in holds.iter() {
            if let Some(listed) = self.listed.get_mut(resource) {
                listed.insert(&slot.clone().into(), SlotHistory::default());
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
    listed: &BTreeMap<ResourceKey, ListedSlots>,
) -> Vec<Arc<Offer>> {
    let held =
        BTreeMap::from_iter(conflicts.all.iter().map(|held| ((held.1.device(), &held.0), *held)));
    let devices = BTreeSet::from_iter(held.keys().map(|(device, _)| *device));
    let present = offers.offered.iter().map(|offer| (offer.device.id.as_str(), offer));
    let present = BTreeMap::from_iter(present.filter(|(id, _)| devices.contains(id)));
    let held_by_alias = BTreeSet::from_iter(conflicts.device_files.holds_by_alias());
    let former = |held: &HeldSlot| match present.get(held.1.device()) {
        Some(offer) if hardware.has_moved(held, offer, &offers.offered) => {
            hardware.former_offer(held, &conflicts.device_files, &offers.offered)
        }
        Some(_) if listed.contains_key(&held.0) => None,
        Some(offer) => hardware.is_ours(held).then(|| {
            let (resource, via) = (held.0.name.clone(), held.0.via.clone());
            let edits = offer.edits.clone().map(|edits| Edits { files: Vec::new(), ..edits });
            Offer { resource, via, edits, ..Offer::clone(offer) }
        }),
        None if held_by_alias.contains(held) => {
            hardware.former_offer(held, &conflicts.device_files, &offers.offered)
        }
        None => None,
    };
    held.into_values().filter_map(former).map(Arc::new).collect()
}

/// Returns the slots of the devices that are present, as far as they fit. A device that gets no
/// slot because of a hold or a limit is added to `left_out`.
fn present_slots(
    offers: &[&Arc<Offer>],
    retired: bool,
    listed: &ListedSlots,
    (conflicts, adopted): (&HoldConflicts, &Adopted),
    capacity: &mut Capacity,
    left_out: &mut Vec<Unoffered>,
) -> SlotMap<Slot> {
    let mut slots = SlotMap::new();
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
            let Offer { device, attributes, .. } = Offer::clone(offer);
            left_out.push(Unoffered { device, attributes, reason: blocked_reason });
        }
        ranges.iter().for_each(|range| slots.insert(range, slot.clone()));
    }
    slots
}

/// Returns, for each device of the scan, the reason to show on a slot that the device has left.
fn removal_reasons<'a>(
    entries: &[Entry],
    offers: &'a Offers,
    left_out: &'a [Unoffered],
) -> BTreeMap<&'a str, String> {
    let moved = offers.offered.iter().map(|offer| {
        let reason = match offer.moving_out
            || entry_state(entries, &offer.resource_key()) != EntryState::Live
        {
            true => LEAVING_REASON.to_owned(),
            false => {
                format!(
                    "it is now offered as {}, replicas = {}",
                    offer.resource_key(),
                    offer.replicas
                )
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
