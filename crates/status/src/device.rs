//! These types show one device to the reports: what its backend says, and where it is listed.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Instant;

use devplug_host_files::NewestFile;
use devplug_inventory::{Attributes, Cordon, HeldSlot, Offer, Resource, Slot, SlotRange};
use devplug_sdk::{Device, Health, Value};
use serde_json::json;

use crate::backend::BackendView;

/// One device, with the list that it is in. A device that moves between resources is in two lists
/// for a while, and then has two views.
pub struct DeviceView<'a> {
    /// The backend that reports the device.
    pub backend: &'a BackendView,
    /// The device ID.
    pub id: &'a str,
    /// The device without its attributes. This is `None` if the device is listed but is gone.
    pub device: Option<&'a Device>,
    pub(crate) attributes: Option<&'a Attributes>,
    /// This caches the result of [`Self::with_attributes`].
    pub(crate) full_device: OnceCell<Option<Device>>,
    /// Whether the device is listed, and where.
    pub disposition: Disposition<'a>,
}

/// Whether a device is in a resource's list, or why it is not.
pub enum Disposition<'a> {
    /// The device is in a resource's list.
    Listed(ListedDevice<'a>),
    /// The device cannot be offered, for this reason.
    Withheld(&'a str),
    /// No entry of the config takes the device.
    Unmatched,
}

/// A device's part of a resource's list.
pub struct ListedDevice<'a> {
    /// The resource that lists the device.
    pub resource: &'a Resource,
    /// The device's slots. Each replica is one slot.
    pub slots: Vec<(&'a SlotRange, &'a Slot)>,
    /// When the device's health last changed, or else when the device was first listed.
    pub since: Option<Instant>,
    /// The cordon on the device or on its parent.
    pub cordon: Option<&'a Cordon>,
    /// The newest device file of each of the backend's held slots.
    pub(crate) newest_files: &'a BTreeMap<HeldSlot, NewestFile>,
}

impl<'a> DeviceView<'a> {
    /// Returns the name of the device's backend.
    pub fn backend_name(&self) -> &'a str {
        &self.backend.config.name
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&'a Value> {
        self.attributes?.get(name)
    }

    /// Returns the device with its attributes, unless the device is gone.
    pub fn with_attributes(&self) -> Option<&Device> {
        let build =
            || Some(Device { attributes: self.attributes?.to_map(), ..self.device?.clone() });
        self.full_device.get_or_init(build).as_ref()
    }

    pub(crate) fn listed(&self) -> Option<&ListedDevice<'a>> {
        if let Disposition::Listed(listed) = &self.disposition { Some(listed) } else { None }
    }

    pub(crate) fn is_in(&self, resource: &str) -> bool {
        self.listed().is_some_and(|listed| listed.resource.name.as_str() == resource)
    }
}

impl<'a> ListedDevice<'a> {
    pub(crate) fn offer(&self) -> Option<&'a Offer> {
        self.slots.iter().find_map(|(_, slot)| slot.offer.as_deref())
    }

    /// Returns how many of the device's slots the kubelet may grant.
    pub fn allocatable(&self) -> usize {
        let healthy = self.slots.iter().filter(|(_, slot)| slot.health == Health::Healthy);
        healthy.map(|(range, _)| range.count()).sum()
    }

    /// Returns how many slots the device has.
    pub fn replicas(&self) -> usize {
        self.slots.iter().map(|(range, _)| range.count()).sum()
    }

    /// Returns why the device is unhealthy. Surplus replicas that are leaving the list do not
    /// count.
    pub fn reason(&self) -> Option<&'a str> {
        let present = self.slots.iter().find(|(_, slot)| slot.offer.is_some());
        present.or(self.slots.first())?.1.health.reason().filter(|_| self.allocatable() == 0)
    }

    /// Returns whether the device stays in this list only until its pod lets go.
    pub fn is_leaving(&self) -> bool {
        self.offer().is_some_and(|offer| offer.moving_out || self.resource.retired)
    }
}

/// Converts an attribute's value to JSON, in the form in which a config would match it.
pub(crate) fn attribute_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Integer(number) => json!(number),
        Value::Boolean(flag) => json!(flag),
        Value::List(items) => items.iter().map(attribute_json).collect(),
        other => json!(other.to_string()),
    }
}
