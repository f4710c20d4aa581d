//! This module converts scan requests and snapshots to and from protobuf.

use super::convert::{DecodeError, decode_all, encode_all};
use super::pb;
use super::pb::device::{AttributesEntry, Health as WireHealth};
use super::pb::event::{Event as WireEvent, Uevent};
use super::pb::finding::Effect as WireEffect;
use crate::device::{Device, Effect, Finding, Health, Locality};
use crate::name::DeviceId;
use crate::scan::{Event, Fault, ScanRequest, Snapshot};
use crate::value::Value;

/// This prefix starts the reason for a device that is withheld because it breaks a rule of the
/// model.
pub const INVALID_DEVICE: &str = "the backend's report of it is invalid: ";

impl From<ScanRequest> for pb::ScanRequest {
    fn from(request: ScanRequest) -> Self {
        let encode = |event: Event| match event {
            Event::Uevent(properties) => WireEvent::Uevent(Uevent { properties }),
            Event::Link(name) => WireEvent::Link(name),
            Event::Routes => WireEvent::Routes(pb::Empty {}),
        };
        let events = request.events.into_iter().map(encode);
        Self {
            events: events.map(|event| pb::Event { event: Some(event) }).collect(),
            full: request.full,
            faults: encode_all(request.faults),
            notes: request.notes,
            changes: None,
        }
    }
}

impl TryFrom<pb::ScanRequest> for ScanRequest {
    type Error = DecodeError;

    fn try_from(request: pb::ScanRequest) -> Result<Self, DecodeError> {
        let decode = |event: WireEvent| match event {
            WireEvent::Uevent(uevent) => Event::Uevent(uevent.properties),
            WireEvent::Link(name) => Event::Link(name),
            WireEvent::Routes(_) => Event::Routes,
        };
        Ok(Self {
            events: request.events.into_iter().filter_map(|e| e.event).map(decode).collect(),
            full: request.full,
            faults: decode_all(request.faults)?,
            notes: request.notes,
        })
    }
}

impl From<Fault> for pb::Fault {
    fn from(Fault { device, name, reason, notes }: Fault) -> Self {
        Self { device: device.to_string(), name, reason, notes }
    }
}

impl TryFrom<pb::Fault> for Fault {
    type Error = DecodeError;

    fn try_from(pb::Fault { device, name, reason, notes }: pb::Fault) -> Result<Self, DecodeError> {
        Ok(Self { device: device.parse()?, name, reason, notes })
    }
}

impl From<Snapshot> for pb::Snapshot {
    fn from(Snapshot { devices, raise, clear, notes }: Snapshot) -> Self {
        Self {
            devices: encode_all(devices),
            raise: encode_all(raise),
            clear: encode_all(clear),
            notes,
        }
    }
}

impl TryFrom<pb::Snapshot> for Snapshot {
    type Error = DecodeError;

    fn try_from(snapshot: pb::Snapshot) -> Result<Self, DecodeError> {
        // The fields that outlive the attributes are allocated first, so that they pin none of the
        // attributes' memory pages.
        let partial = Vec::from_iter(snapshot.devices.iter().map(without_attributes));
        // An invalid device is withheld, and does not affect the others.
        let device = |(partial, wire): (Result<Device, DecodeError>, pb::Device)| {
            let attributes =
                wire.attributes.into_iter().map(decode_attribute).collect::<Result<_, _>>();
            partial
                .and_then(|partial| Ok(Device { attributes: attributes?, ..partial }))
                .unwrap_or_else(|error| {
                    Device::withheld(reported_id(&wire.id), format!("{INVALID_DEVICE}{error}"))
                })
        };
        Ok(Self {
            devices: partial.into_iter().zip(snapshot.devices).map(device).collect(),
            raise: decode_all(snapshot.raise)?,
            clear: decode_all(snapshot.clear)?,
            notes: snapshot.notes,
        })
    }
}

/// Returns the ID under which the daemon knows a device, even one whose own ID is invalid.
pub(super) fn reported_id(text: &str) -> DeviceId {
    text.parse().unwrap_or_else(|_| DeviceId::fit(text))
}

impl From<Device> for pb::Device {
    fn from(device: Device) -> Self {
        let (health, health_reason) = match device.health {
            Health::Healthy => (WireHealth::Healthy, String::new()),
            Health::Unhealthy(reason) => (WireHealth::Unhealthy, reason),
        };
        Self {
            id: device.id.to_string(),
            attributes: device
                .attributes
                .into_iter()
                .map(|(key, value)| AttributesEntry { key, value: Some(value.into()) })
                .collect(),
            unknown: device.unknown,
            health: health.into(),
            health_reason,
            parent: device.parent.map(|id| id.to_string()),
            withheld: device.withheld,
            findings: encode_all(device.findings),
            numa_node: device.locality.numa_node,
            pci_root: device.locality.pci_root,
            pci_path: device.locality.pci_path.iter().map(ToString::to_string).collect(),
            links: device.locality.links.iter().map(|(id, n)| (id.to_string(), *n)).collect(),
        }
    }
}

fn decode_attribute(
    AttributesEntry { key, value }: AttributesEntry,
) -> Result<(String, Value), DecodeError> {
    Ok((key, value.unwrap_or_default().try_into()?))
}

fn without_attributes(device: &pb::Device) -> Result<Device, DecodeError> {
    let health = match device.health() {
        WireHealth::Healthy => Health::Healthy,
        WireHealth::Unhealthy if device.health_reason.is_empty() => {
            Health::Unhealthy("the backend does not call it healthy".to_owned())
        }
        WireHealth::Unhealthy => Health::Unhealthy(device.health_reason.clone()),
    };
    let pci_path = device.pci_path.iter().map(|hop| hop.parse()).collect::<Result<_, _>>()?;
    // A link with an invalid ID leads to no device, so it is ignored like any other such link.
    let links = device.links.iter().filter_map(|(id, n)| Some((id.parse().ok()?, *n)));
    let (numa_node, pci_root) = (device.numa_node, device.pci_root.clone());
    Ok(Device {
        unknown: device.unknown.clone(),
        health,
        parent: device.parent.as_deref().map(str::parse).transpose()?,
        locality: Locality { numa_node, pci_root, pci_path, links: links.collect() },
        withheld: device.withheld.clone(),
        findings: device.findings.iter().cloned().map(Into::into).collect(),
        ..Device::new(device.id.parse()?)
    })
}

impl From<Finding> for pb::Finding {
    fn from(Finding { check, effect, reason }: Finding) -> Self {
        let effect = match effect {
            Effect::Withheld => WireEffect::Withheld(pb::Empty {}),
            Effect::Unhealthy => WireEffect::Unhealthy(pb::Empty {}),
            Effect::Shares(thing) => WireEffect::Shares(thing),
        };
        Self { check, reason, effect: Some(effect) }
    }
}

impl From<pb::Finding> for Finding {
    fn from(pb::Finding { check, reason, effect }: pb::Finding) -> Self {
        let effect = match effect {
            Some(WireEffect::Withheld(_)) | None => Effect::Withheld,
            Some(WireEffect::Unhealthy(_)) => Effect::Unhealthy,
            Some(WireEffect::Shares(thing)) => Effect::Shares(thing),
        };
        Self { check, effect, reason }
    }
}
