//! This module defines a resource and its device list, as the front ends publish them.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use devplug_sdk::{Health, ResourceName};

use crate::entry::TaintEffect;
use crate::offer::Offer;
use crate::resource_key::{ResourceKey, Via};
use crate::slots::{SlotId, SlotMap, SlotRange, SlotSet};

/// What has made a slot unhealthy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cause {
    /// The daemon cannot grant the device, or cannot see it. The device itself may work.
    #[default]
    Daemon,
    /// The device has failed, or is gone.
    Device,
    /// An admin has cordoned the device.
    Cordon,
}

/// The state of one slot in a resource's list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    /// The health of the slot. Only a healthy slot may be granted.
    pub health: Health,
    /// What has made the slot unhealthy, if it is.
    pub cause: Cause,
    /// The NUMA node that is reported for the slot.
    pub numa_node: Option<u32>,
    /// The device behind the slot, or `None` if the device has left and the slot must stay listed.
    pub offer: Option<Arc<Offer>>,
}

impl Slot {
    /// Returns a slot that has the health of the offer's device.
    pub(crate) fn of(offer: &Arc<Offer>) -> Self {
        Self {
            health: offer.device.health.clone(),
            cause: if offer.is_broken { Cause::Device } else { Cause::Daemon },
            numa_node: offer.device.locality.numa_node.filter(|_| offer.topology),
            offer: Some(Arc::clone(offer)),
        }
    }

    /// Returns whether this slot, whose ID is `id`, is due to be removed because the config or the
    /// hardware has changed.
    pub fn is_leaving(&self, id: &SlotId) -> bool {
        self.offer.as_ref().is_none_or(|offer| offer.moving_out || !id.is_among(offer.replicas))
    }
}

/// The state of a slot that a pod has held since before the boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// The container may start, even if the device is cordoned.
    Usable,
    /// The device is missing or unhealthy.
    Late,
    /// The reply that the kubelet replays names a device file that is no longer this device's.
    Renumbered,
}

/// A resource is everything that one front end lists under one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    /// The name by which pods request the resource.
    pub name: ResourceName,
    /// The front end that serves the resource.
    pub via: Via,
    /// The device list.
    pub slots: SlotMap<Slot>,
    /// Each new value asks the front end to send the list again, even if the list is unchanged.
    /// That is the only way to make the kubelet rewrite a stale checkpoint, which may be keeping a
    /// device in a resource for no reason.
    pub repeat: Option<Instant>,
    /// Whether the resource has left the config, and is listed only for the pods that hold its
    /// devices.
    pub retired: bool,
    /// The effect of the taints on unhealthy devices, if the front end is DRA.
    pub taint: TaintEffect,
    /// The slots whose containers may still have to start for the first time since the boot.
    pub awaited: BTreeMap<SlotId, Awaited>,
}

impl Resource {
    /// Returns the key by which holds refer to the resource.
    pub fn resource_key(&self) -> ResourceKey {
        ResourceKey { name: self.name.clone(), via: self.via.clone() }
    }

    /// Returns the slots that may be granted.
    pub fn healthy(&self) -> SlotSet {
        let healthy = self.slots.ranges().filter(|(_, slot)| slot.health == Health::Healthy);
        healthy.map(|(range, _)| range.clone()).collect()
    }

    /// Returns whether any slot may be granted.
    pub fn has_healthy(&self) -> bool {
        self.slots.values().any(|slot| slot.health == Health::Healthy)
    }

    /// Returns the devices behind the slots, each once.
    pub fn offers(&self) -> impl Iterator<Item = &Arc<Offer>> {
        let offers = self.slots.values().filter_map(|slot| slot.offer.as_ref());
        offers.map(|offer| (&offer.device.id, offer)).collect::<BTreeMap<_, _>>().into_values()
    }

    /// Makes all slots unhealthy, because the last scan is too old to trust. A device file that the
    /// kernel can renumber may have passed to another device, so a device with such a file also
    /// loses its offer, and with it its symbolic links and CDI spec.
    pub fn suspend(&mut self, reason: &str) {
        self.mark_unhealthy(|_| Some(reason.to_owned()));
        self.slots.replace_values(|slot| {
            let mut files = slot.offer.as_ref()?.edits.iter().flat_map(|edits| &edits.nodes);
            files.any(|file| file.alias.is_some()).then(|| Slot { offer: None, ..slot.clone() })
        });
    }

    /// Returns the slots, grouped by the ID of their device.
    pub fn by_device(&self) -> BTreeMap<&str, Vec<(&SlotRange, &Slot)>> {
        let mut devices: BTreeMap<&str, Vec<(&SlotRange, &Slot)>> = BTreeMap::new();
        self.slots.ranges().for_each(|slot| devices.entry(slot.0.device()).or_default().push(slot));
        devices
    }

    /// Makes a device's slots unhealthy if `reason` returns that of a cordon on the device. A slot
    /// that is already unhealthy shows the new reason before its own.
    pub(crate) fn cordon(&mut self, reason: impl Fn(&Offer) -> Option<String>) {
        self.slots.replace_values(|slot| {
            let reason = reason(slot.offer.as_deref()?)?;
            let other = slot.health.reason().map(|other| format!("; {other}"));
            let cause = if other.is_none() || slot.cause == Cause::Device {
                Cause::Cordon
            } else {
                slot.cause
            };
            let health = Health::Unhealthy(reason + &other.unwrap_or_default());
            Some(Slot { health, cause, ..slot.clone() })
        });
    }

    /// Makes a device's healthy slots unhealthy if `reason` returns a reason for the device. A slot
    /// that is already unhealthy keeps its reason.
    pub fn mark_unhealthy(&mut self, reason: impl Fn(&Offer) -> Option<String>) {
        self.slots.replace_values(|slot| {
            let offer = slot.offer.as_deref().filter(|_| slot.health == Health::Healthy)?;
            Some(Slot { health: Health::Unhealthy(reason(offer)?), ..slot.clone() })
        });
    }

    /// Returns the resource that has this one's key. `all` must be sorted by key, as a listing is.
    pub fn counterpart<'a, R: Borrow<Self>>(&self, all: &'a [R]) -> Option<&'a R> {
        let key = (&self.name, &self.via);
        all.get(all.binary_search_by(|one| (&one.borrow().name, &one.borrow().via).cmp(&key)).ok()?)
    }

    /// Returns the slots that this resource's [counterpart](Self::counterpart) among `others` lacks,
    /// or has in another state.
    pub fn difference<'a>(
        &'a self,
        others: &'a [impl Borrow<Self>],
    ) -> Vec<(&'a SlotRange, &'a Slot)> {
        match self.counterpart(others) {
            Some(other) => self.slots.difference(&other.borrow().slots).collect(),
            None => self.slots.ranges().collect(),
        }
    }
}
