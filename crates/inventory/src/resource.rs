//! A resource as the kubelet sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use devplug_sdk::{DeviceId, Health, ResourceName};

use crate::{Offer, Outlet, Via};

/// What the kubelet counts and grants: a whole device (`<id>`) or a share of one (`<id>::<n>`).
/// It holds any text, because the kubelet may remember IDs from another plugin.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotId(Arc<str>);

impl SlotId {
    /// The slots of a device with this many replicas.
    pub fn all(device: &DeviceId, replicas: u32) -> impl Iterator<Item = Self> {
        (0..replicas).map(move |n| match replicas {
            1 => Self::from(device.as_str()),
            _ => Self(format!("{device}::{n}").into()),
        })
    }

    /// The ID of its device.
    pub fn device(&self) -> &str {
        self.0.rsplit_once("::").map_or(&self.0, |(device, _)| device)
    }

    /// Whether it is a share.
    pub fn is_replica(&self) -> bool {
        self.0.contains("::")
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for SlotId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for SlotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One line of a resource's list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    /// Whether the kubelet may grant it.
    pub health: Health,
    /// Its NUMA node.
    pub numa_node: Option<u32>,
    /// The device behind it. `None` once that has left, while the slot must stay listed.
    pub offer: Option<Arc<Offer>>,
}

impl Slot {
    /// Whether the config and the hardware no longer call for this slot, whose ID is `id`.
    pub fn is_leaving(&self, id: &SlotId) -> bool {
        self.offer.as_ref().is_none_or(|offer| {
            let number = id.0.rsplit_once("::").map(|(_, number)| number.parse::<u32>());
            let is_own = number.map_or(offer.replicas == 1, |n| {
                offer.replicas > 1 && n.is_ok_and(|n| n < offer.replicas)
            });
            offer.draining || !is_own
        })
    }
}

/// All that is listed under one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    /// What pods ask for.
    pub name: ResourceName,
    /// How they get it.
    pub via: Via,
    /// The list.
    pub slots: BTreeMap<SlotId, Slot>,
    /// Each new value asks for the list to be sent even if it is the same. That is the only way to
    /// make the kubelet rewrite a checkpoint that may be keeping a device here in vain.
    pub repeat: Option<Instant>,
    /// It has left the config, and is listed only for the pods that hold its devices.
    pub retired: bool,
}

impl Resource {
    /// What holds name it by.
    pub fn outlet(&self) -> Outlet {
        Outlet { name: self.name.clone(), via: self.via.clone() }
    }

    /// The slots that the kubelet may grant.
    pub fn healthy(&self) -> impl Iterator<Item = &SlotId> {
        self.slots.iter().filter(|(_, slot)| slot.health == Health::Healthy).map(|(id, _)| id)
    }

    /// The devices behind its slots, each once.
    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        let offers = self.slots.values().filter_map(|slot| slot.offer.as_deref());
        offers.map(|offer| (&offer.device.id, offer)).collect::<BTreeMap<_, _>>().into_values()
    }

    /// Makes all slots unhealthy, because the snapshot is too old to trust. A node that can be
    /// renumbered may be another device's by now, so such devices lose their links and specs too.
    pub fn suspend(&mut self, reason: &str) {
        self.disable(|_| Some(reason.to_owned()));
        for slot in self.slots.values_mut() {
            slot.offer.take_if(|offer| {
                offer.edits.iter().flat_map(|e| &e.nodes).any(|node| node.alias.is_some())
            });
        }
    }

    /// Its slots by the ID of their device.
    pub fn by_device(&self) -> BTreeMap<&str, Vec<(&SlotId, &Slot)>> {
        let mut devices: BTreeMap<&str, Vec<(&SlotId, &Slot)>> = BTreeMap::new();
        self.slots.iter().for_each(|slot| devices.entry(slot.0.device()).or_default().push(slot));
        devices
    }

    /// Makes slots unhealthy, for devices that `reason` has a reason for. It comes before any other.
    pub fn overrule(&mut self, reason: impl Fn(&Offer) -> Option<String>) {
        for slot in self.slots.values_mut() {
            if let Some(reason) = slot.offer.as_deref().and_then(&reason) {
                let other = slot.health.reason().map(|other| format!("; {other}"));
                slot.health = Health::Unhealthy(reason + &other.unwrap_or_default());
            }
        }
    }

    /// Makes healthy slots unhealthy, for devices that `reason` has a reason for.
    pub fn disable(&mut self, reason: impl Fn(&Offer) -> Option<String>) {
        for slot in self.slots.values_mut().filter(|slot| slot.health == Health::Healthy) {
            if let Some(reason) = slot.offer.as_deref().and_then(&reason) {
                slot.health = Health::Unhealthy(reason);
            }
        }
    }
}
