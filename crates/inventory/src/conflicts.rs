//! This module finds the conflicts between what pods hold and what a scan offers. A held device is
//! not offered under another ID or resource, and neither is its parent or part.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::DeviceId;

use crate::entry::{Entry, EntryState, covering_entry};
use crate::held_hardware::{HeldDeviceFiles, HeldHardware};
use crate::holds::{HeldSlot, Holds};
use crate::offer::Offer;
use crate::offers::Offers;
use crate::resource_key::Via;
use crate::slots::SlotId;

/// An ID of at least this length, such as a PCI address or a UUID, does not equal another plugin's
/// ID by chance.
pub(crate) const UNIQUE_ID_LEN: usize = 12;

/// This map gives the parent of each held device. It outlives a scan, because the parent must stay
/// known after the device has vanished.
pub(crate) type Parents = BTreeMap<DeviceId, DeviceId>;

/// This index of the holds on one backend's devices tells which offers conflict with a hold.
#[derive(Hash)]
pub(crate) struct HoldConflicts<'a> {
    /// The holds that count, by device ID.
    by_device: BTreeMap<&'a str, Vec<&'a HeldSlot>>,
    /// This map gives one held part for each parent that has any.
    parts: BTreeMap<&'a str, &'a str>,
    /// This list has every hold that may be on a device of this backend, under any ID.
    pub(crate) all: Vec<&'a HeldSlot>,
    /// The holds of `all`, by device file.
    pub(crate) device_files: HeldDeviceFiles<'a>,
}

impl<'a> HoldConflicts<'a> {
    /// Indexes the holds that concern this backend, and brings `parents` up to date.
    pub(crate) fn new(
        entries: &[Entry],
        offers: &Offers,
        holds: &'a Holds,
        parents: &'a mut Parents,
        hardware: &'a HeldHardware,
    ) -> Self {
        let mut by_device = holds.blocking_by_device();
        let served = BTreeSet::from_iter(
            holds.resources().filter(|name| covering_entry(entries, name).is_some()),
        );
        // The front end is ignored here, because the plugin that devplugd replaces may have granted
        // a resource that the config serves through DRA.
        let is_ours = |held: &HeldSlot| {
            served.contains(&held.0) || entries.iter().any(|entry| entry.name.covers(&held.0.name))
        };
        // A hold that only the checkpoint names could stay stale forever, unless this backend sends
        // a list, which makes the kubelet rewrite the checkpoint.
        let sends_lists = entries.iter().any(|entry| {
            entry.state == EntryState::Live
                && entry.via == Via::Plugin
                && entry.literal_key().is_some()
        });
        let counts = |held: &&HeldSlot| {
            served.contains(&held.0)
                || ((sends_lists || !holds.is_checkpoint_only(held))
                    && !holds.is_of_other_instance(held))
        };
        by_device.values_mut().for_each(|held| held.retain(counts));
        let all = Vec::from_iter(by_device.values().flatten().copied());
        let device_files = hardware.index(all.iter().map(|held| (*held, is_ours(held))), offers);

        by_device.retain(|id, held| {
            let is_confirmed = |held: &HeldSlot| {
                offers.offer(id).is_some_and(|offer| {
                    !(offer.replicas > 1 && held.1.is_replica()) && hardware.confirms(held, offer)
                })
            };
            // Another plugin's short ID may equal one of this backend's by chance.
            held.retain(|held| id.len() >= UNIQUE_ID_LEN || is_ours(held) || is_confirmed(held));
            !held.is_empty()
        });
        let held = by_device.keys().filter_map(|id| Some(offers.outcome(id)?.device()));
        parents.extend(held.filter_map(|device| Some((device.id.clone(), device.parent.clone()?))));
        parents.retain(|part, _| by_device.contains_key(part.as_str()));
        let parts = parents.iter().map(|(part, parent)| (parent.as_str(), part.as_str())).collect();
        Self { by_device, parts, all, device_files }
    }

    /// Returns the slots of the offer's device that are held in the offer's resource.
    pub(crate) fn held_slots(&self, offer: &Offer) -> impl Iterator<Item = &SlotId> {
        let key = offer.resource_key();
        self.holds_on(&offer.device.id).iter().filter(move |held| held.0 == key).map(|held| &held.1)
    }

    /// Returns whether the holds on the offer's device exclude each other. One of those holds is
    /// then stale, but nothing tells which, and the kubelet regards its slot as free.
    pub(crate) fn is_contested(&self, offer: &Offer) -> bool {
        let held = self.holds_on(&offer.device.id);
        self.held_relative(offer).is_some()
            || held.windows(2).any(|pair| {
                pair[0].0 != pair[1].0 || pair[0].1.is_replica() != pair[1].1.is_replica()
            })
    }

    /// Returns the reason why the offer must not have free slots, if a hold conflicts with it.
    pub(crate) fn conflict_reason(&self, offer: &Offer) -> Option<String> {
        let conflicts = |(resource, slot): &HeldSlot| {
            *resource != offer.resource_key() || slot.is_replica() != (offer.replicas > 1)
        };
        let conflict = self.holds_on(&offer.device.id).iter().find(|held| conflicts(held));
        conflict
            .map(|(resource, slot)| format!("a pod still holds it as {slot} of {resource}"))
            .or_else(|| self.held_relative(offer))
            .or_else(|| {
                let (path, (resource, slot)) = self.device_files.conflict(offer)?;
                Some(format!("a pod still holds {path} as {slot} of {resource}"))
            })
    }

    /// Returns whether `held` keeps some device of the scan from being offered.
    pub(crate) fn blocks_any_offer(&self, held: &HeldSlot, offers: &Offers) -> bool {
        let is_this_hold = |(_, other): (&str, &HeldSlot)| other == held;
        self.by_device.get(held.1.device()).is_some_and(|all| all.contains(&held))
            || offers
                .offered()
                .filter_map(|offer| self.device_files.conflict(offer))
                .any(is_this_hold)
    }

    /// Returns a reason if a pod holds the parent or a part of the offer's device.
    fn held_relative(&self, offer: &Offer) -> Option<String> {
        match offer.device.parent.as_ref().filter(|parent| !self.holds_on(parent).is_empty()) {
            Some(parent) => Some(format!("a pod holds its parent {parent}")),
            None => self
                .parts
                .get(offer.device.id.as_str())
                .map(|part| format!("a pod holds its part {part}")),
        }
    }

    fn holds_on(&self, device: &DeviceId) -> &[&'a HeldSlot] {
        self.by_device.get(device.as_str()).map_or(&[], Vec::as_slice)
    }
}
