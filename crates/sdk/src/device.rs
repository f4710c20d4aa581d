//! This module defines a device, as a scan reports it.

use std::collections::BTreeMap;

use crate::name::{self, DeviceId};
use crate::pci::PciAddress;
use crate::value::Value;

/// One piece of hardware that can be granted to a pod.
///
/// ```
/// use devplug_sdk::{Device, DeviceId, Health, Value};
///
/// // An ID comes from a stable fact such as a serial number, never from the kernel's numbering.
/// let mut card = Device::new(DeviceId::fit("SN 0042/A"));
/// card.set("cores", 64u32);
/// card.health = Health::Unhealthy("it is at 105 °C".into());
/// assert!(card.id.as_str().starts_with("SN-0042-A"));
/// assert_eq!(card.attributes["cores"], Value::Integer(64));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    /// The ID must be stable, and unique within the backend.
    pub id: DeviceId,
    /// The attributes that the config can match on.
    pub attributes: BTreeMap<String, Value>,
    /// The attributes that the device may have but that could not be read. A name may end in `*`.
    /// If an `exclude` depends on one of them, the device is not offered.
    pub unknown: Vec<String>,
    /// Whether the device currently works.
    pub health: Health,
    /// The device that this one is part of, such as the PF of a VF. The parent need not be in the
    /// snapshot.
    pub parent: Option<DeviceId>,
    /// The position of the device in the machine.
    pub locality: Locality,
    /// The reason why the device must not be offered, whatever the config says.
    pub withheld: Option<String>,
    /// The checks that the device failed. They apply unless its resource ignores them.
    pub findings: Vec<Finding>,
}

impl Device {
    /// Creates a healthy device with no attributes.
    pub fn new(id: DeviceId) -> Self {
        Self {
            id,
            attributes: BTreeMap::new(),
            unknown: Vec::new(),
            health: Health::Healthy,
            parent: None,
            locality: Locality::default(),
            withheld: None,
            findings: Vec::new(),
        }
    }

    /// Creates a device for hardware that is present but cannot be offered.
    pub fn withheld(id: DeviceId, reason: impl Into<String>) -> Self {
        Self { withheld: Some(reason.into()), ..Self::new(id) }
    }

    /// Returns whether the attribute could not be read.
    pub fn is_unknown(&self, attribute: &str) -> bool {
        self.unknown.iter().any(|family| name::covers(family, attribute))
    }

    /// Adds a finding.
    pub fn find(&mut self, check: &str, effect: Effect, reason: impl Into<String>) {
        self.findings.push(Finding { check: check.to_owned(), effect, reason: reason.into() });
    }

    /// Sets an attribute.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.attributes.insert(name.to_owned(), value.into());
    }

    /// Sets an attribute if its value is known.
    pub fn set_known(&mut self, name: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }
}

/// The outcome of a [`Check`](crate::Check) that a device failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// The name of the check.
    pub check: String,
    /// The effect on the device.
    pub effect: Effect,
    /// The problem, in words for an admin.
    pub reason: String,
}

/// The effect of a [`Finding`] on its device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// The device is not offered.
    Withheld,
    /// The device is unhealthy, unless the finding lasts only briefly.
    Unhealthy,
    /// The device shares the named thing, and is not offered while another device that shares it is
    /// held or wanted too. The daemon appends to the reason: " with 0000:3b:00.1, which…".
    Shares(String),
}

/// Whether a device works.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    /// The device can be granted to a pod.
    Healthy,
    /// The device cannot be granted, for a reason that an admin can act on.
    Unhealthy(String),
}

impl Health {
    /// Returns the reason if the device is unhealthy.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Unhealthy(reason) => Some(reason),
        }
    }
}

/// The position of a device in the machine.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Locality {
    /// The nearest NUMA node, where the firmware names one.
    pub numa_node: Option<u32>,
    /// The PCI root complex, such as `pci0000:40`.
    pub pci_root: Option<String>,
    /// The bridges from the root down, then the device itself.
    pub pci_path: Vec<PciAddress>,
    /// The weights of the device's hardware links to other devices, besides PCIe. The daemon scores
    /// PCIe and NUMA from 10 to 60, so 100 outranks both. It is enough that one side reports a
    /// link. A link to a parent counts for each of its parts.
    pub links: BTreeMap<DeviceId, u32>,
}
