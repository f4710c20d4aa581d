//! What pods' holds forbid: a held device is offered nowhere else, nor is its parent or child.

use std::collections::BTreeMap;

use devplug_sdk::DeviceId;

use crate::plan::entry_of;
use crate::{Entry, Held, Holds, Offer, Offers, SlotId};

/// The parent of each held device, which must be known after the device has vanished.
pub(crate) type Parents = BTreeMap<DeviceId, DeviceId>;

/// The holds on one backend's resources.
pub(crate) struct Claims<'a> {
    by_device: BTreeMap<&'a str, Vec<&'a Held>>,
    /// A held child of each parent.
    children: BTreeMap<&'a str, &'a str>,
}

impl<'a> Claims<'a> {
    /// Brings `parents` up to date.
    pub(crate) fn new(
        entries: &[Entry],
        offers: &Offers,
        holds: &'a Holds,
        parents: &'a mut Parents,
    ) -> Self {
        // The plugin that we replace may have granted what is now DRA's. The checkpoint's word alone
        // does not count there: we send no list under that name, so it could be stale for good.
        let is_inherited = |held: &Held| {
            entries.iter().any(|entry| entry.name.covers(&held.0.name))
                && !holds.doubtful().any(|doubtful| doubtful == held)
        };
        let mut by_device = holds.binding();
        by_device.retain(|_, held| {
            held.retain(|held| entry_of(entries, &held.0).is_some() || is_inherited(held));
            !held.is_empty()
        });
        let devices = offers
            .offered
            .iter()
            .map(|o| &o.device)
            .chain(offers.unoffered.iter().map(|u| &u.device));
        let held = devices.filter(|device| by_device.contains_key(device.id.as_str()));
        parents.extend(held.filter_map(|device| Some((device.id.clone(), device.parent.clone()?))));
        parents.retain(|child, _| by_device.contains_key(child.as_str()));
        let children =
            parents.iter().map(|(child, parent)| (parent.as_str(), child.as_str())).collect();
        Self { by_device, children }
    }

    /// The slots of the offer's device that are held in the offer's resource.
    pub(crate) fn held_slots(&self, offer: &Offer) -> impl Iterator<Item = &SlotId> {
        let outlet = offer.outlet();
        self.on(&offer.device.id).iter().filter(move |held| held.0 == outlet).map(|held| &held.1)
    }

    /// Whether the holds on the offer's device exclude each other. One is then stale, nobody knows
    /// which, and its slot is free in the kubelet's eyes.
    pub(crate) fn is_contested(&self, offer: &Offer) -> bool {
        let held = self.on(&offer.device.id);
        self.kin(offer).is_some()
            || held.windows(2).any(|pair| {
                pair[0].0 != pair[1].0 || pair[0].1.is_replica() != pair[1].1.is_replica()
            })
    }

    /// Why the offer may have no free slots.
    pub(crate) fn obstacle(&self, offer: &Offer) -> Option<String> {
        let clashes = |(resource, slot): &Held| {
            *resource != offer.outlet() || slot.is_replica() != (offer.replicas > 1)
        };
        let clash = self.on(&offer.device.id).iter().find(|held| clashes(held));
        clash
            .map(|(resource, slot)| format!("a pod still holds it as {slot} of {resource}"))
            .or_else(|| self.kin(offer))
    }

    fn kin(&self, offer: &Offer) -> Option<String> {
        match offer.device.parent.as_ref().filter(|parent| !self.on(parent).is_empty()) {
            Some(parent) => Some(format!("a pod holds its parent {parent}")),
            None => self
                .children
                .get(offer.device.id.as_str())
                .map(|child| format!("a pod holds its part {child}")),
        }
    }

    fn on(&self, device: &DeviceId) -> &[&'a Held] {
        self.by_device.get(device.as_str()).map_or(&[], Vec::as_slice)
    }
}
