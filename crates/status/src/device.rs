//! These types show one device as the reports see it: what its backend says, and where it is listed.

use std::cell::OnceCell;
use std::time::Instant;

use devplug_inventory::{Attributes, Cordon, Offer, Resource, Slot, SlotRange};
use devplug_sdk::{Device, Health, Value};
use serde_json::json;

use crate::backend::BackendView;

/// One device in one place. One that moves is in two lists for a while.
pub struct DeviceView<'a> {
    pub backend: &'a BackendView,
    pub id: &'a str,
    /// `None` if it is listed and no longer there.
    pub device: Option<&'a Device>,
    pub(crate) attributes: Option<&'a Attributes>,
    pub(crate) whole: OnceCell<Option<Device>>,
    pub place: Disposition<'a>,
}

pub enum Disposition<'a> {
    Listed(ListedDevice<'a>),
    /// With the reason why no config could have it.
    Withheld(&'a str),
    Unmatched,
}

/// A device's part of a resource's list.
pub struct ListedDevice<'a> {
    pub resource: &'a Resource,
    pub slots: Vec<(&'a SlotRange, &'a Slot)>,
    pub since: Option<Instant>,
    pub cordon: Option<&'a Cordon>,
}

impl<'a> DeviceView<'a> {
    pub fn backend_name(&self) -> &'a str {
        &self.backend.config.name
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Value> {
        self.attributes?.get(name)
    }

    /// The device with its attributes.
    pub fn whole(&self) -> Option<&Device> {
        let whole =
            || Some(Device { attributes: self.attributes?.to_map(), ..self.device?.clone() });
        self.whole.get_or_init(whole).as_ref()
    }

    pub fn member(&self) -> Option<&ListedDevice<'a>> {
        if let Disposition::Listed(member) = &self.place { Some(member) } else { None }
    }

    pub fn is_in(&self, resource: &str) -> bool {
        self.member().is_some_and(|member| member.resource.name.as_str() == resource)
    }
}

impl<'a> ListedDevice<'a> {
    pub(crate) fn offer(&self) -> Option<&'a Offer> {
        self.slots.iter().find_map(|(_, slot)| slot.offer.as_deref())
    }

    /// How many of its slots the kubelet may grant.
    pub fn allocatable(&self) -> usize {
        let healthy = self.slots.iter().filter(|(_, slot)| slot.health == Health::Healthy);
        healthy.map(|(range, _)| range.count()).sum()
    }

    /// How many slots it has.
    pub fn replicas(&self) -> usize {
        self.slots.iter().map(|(range, _)| range.count()).sum()
    }

    /// Why it is unhealthy. Surplus replicas that are on their way out do not count.
    pub fn reason(&self) -> Option<&'a str> {
        let present = self.slots.iter().find(|(_, slot)| slot.offer.is_some());
        present.or(self.slots.first())?.1.health.reason().filter(|_| self.allocatable() == 0)
    }

    /// Whether it stays here only until a pod lets go.
    pub fn is_draining(&self) -> bool {
        self.offer().is_some_and(|offer| offer.moving_out || self.resource.retired)
    }
}

/// As the config would match it.
pub fn attribute_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Integer(number) => json!(number),
        Value::Boolean(flag) => json!(flag),
        Value::List(items) => items.iter().map(attribute_json).collect(),
        other => json!(other.to_string()),
    }
}
