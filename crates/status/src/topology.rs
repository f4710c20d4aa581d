//! This module computes the report of `devplugd topology`: where the devices sit in the machine,
//! and how well they reach each other.

use std::collections::BTreeMap;

use devplug_inventory::{PcieProximity, link_weight};
use devplug_sdk::{Device, DeviceId};
use serde::{Deserialize, Serialize};

use crate::device::DeviceView;
use crate::snapshot::NodeSnapshot;

/// The answer of `devplugd topology`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Topology {
    /// Whether the answer comes from a running daemon, and not from a fresh scan.
    pub live: bool,
    /// The devices, sorted by NUMA node and PCI path.
    pub devices: Vec<TopLevelDevice>,
    /// The links from each device that is placed near others, such as a GPU, to the other devices.
    pub links: Vec<Link>,
}

/// A device that is not a part of another device.
#[derive(Debug, Serialize, Deserialize)]
pub struct TopLevelDevice {
    /// The device ID.
    pub id: String,
    /// The name of the device's backend.
    pub backend: String,
    /// A name by which people know the device, such as its model.
    pub label: Option<String>,
    /// The device's NUMA node.
    pub numa_node: Option<u32>,
    /// The PCI root complex above the device.
    pub pci_root: Option<String>,
    /// The PCI addresses of the bridges from the root down, and then that of the device itself.
    pub pci_path: Vec<String>,
    /// The name of the resource that lists the device.
    pub resource: Option<String>,
    /// Why the device is unhealthy.
    pub reason: Option<String>,
    /// The device's parts.
    pub parts: Vec<Part>,
}

/// A part of a device, such as a VF or a MIG device.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    /// The part's device ID.
    pub id: String,
    /// The name of the resource that lists the part.
    pub resource: Option<String>,
    /// Why the part is unhealthy.
    pub reason: Option<String>,
}

/// How well one device reaches another.
#[derive(Debug, Serialize, Deserialize)]
pub struct Link {
    /// The index of the first device in [`Topology::devices`].
    pub from: usize,
    /// The index of the second device.
    pub to: usize,
    /// The nearest thing on PCIe that the two devices share.
    pub pcie: String,
    /// The weight of the hardware links between them besides PCIe. Each NVLink counts 100.
    pub weight: u32,
}

impl NodeSnapshot {
    /// Returns where the devices sit in the machine, and the links between them.
    pub fn topology(&self) -> Topology {
        let all = self.device_views();
        let shown =
            all.iter().filter_map(|view| Some((view, view.device.filter(|_| is_shown(view))?)));
        // Each group is a device followed by its parts. The key is the backend and the device's ID.
        let mut groups: BTreeMap<(&str, &DeviceId), Vec<(&DeviceView, &Device)>> = BTreeMap::new();
        for (view, device) in shown {
            let top_id = device.parent.as_ref().unwrap_or(&device.id);
            let group = groups.entry((view.backend_name(), top_id)).or_default();
            group.insert(if device.parent.is_none() { 0 } else { group.len() }, (view, device));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, group)| {
            let locality = &group[0].1.locality;
            (
                locality.numa_node.is_none(),
                locality.numa_node,
                locality.pci_root.is_none(),
                &locality.pci_root,
                &locality.pci_path,
            )
        });

        let first_devices: Vec<(&DeviceView, &Device)> =
            groups.iter().map(|(_, group)| group[0]).collect();
        let mut links = Vec::new();
        for (from, (_, a)) in
            first_devices.iter().enumerate().filter(|(_, (view, _))| is_placed_near(view))
        {
            let others = first_devices.iter().enumerate();
            for (to, (view, b)) in others.filter(|(to, _)| *to != from) {
                if is_placed_near(view) || !b.locality.pci_path.is_empty() {
                    let pcie = PcieProximity::between(&a.locality, &b.locality).to_string();
                    links.push(Link { from, to, pcie, weight: link_weight(a, b) });
                }
            }
        }
        let devices = groups.iter().map(|((_, id), group)| top_level_device(id, group)).collect();
        Topology { live: self.live.is_some(), devices, links }
    }
}

/// A backend that requires a `match` reports every device file of the machine, so only its listed
/// devices are shown.
fn is_shown(view: &DeviceView) -> bool {
    let description = view.backend.config.description.as_ref();
    view.listed().is_some() || description.is_some_and(|known| known.match_required.is_none())
}

fn is_placed_near(view: &DeviceView) -> bool {
    view.backend.config.description.as_ref().is_some_and(|known| known.place_near)
}

/// Converts one group for output. A parent that its backend does not report takes the location of
/// its first part.
fn top_level_device(id: &DeviceId, group: &[(&DeviceView, &Device)]) -> TopLevelDevice {
    let part = |view: &DeviceView| Part {
        id: view.id.to_owned(),
        resource: view.listed().map(|listed| listed.resource.name.to_string()),
        reason: view.listed().and_then(|listed| Some(listed.reason()?.to_owned())),
    };
    let (view, device) = group[0];
    let own = device.parent.is_none().then(|| part(view));
    let attribute = |name: &&str| group.iter().find_map(|(view, _)| view.attribute(name));
    TopLevelDevice {
        id: id.to_string(),
        backend: view.backend_name().to_owned(),
        label: ["model", "pf_name", "devnode", "driver"]
            .iter()
            .find_map(attribute)
            .map(ToString::to_string),
        numa_node: device.locality.numa_node,
        pci_root: device.locality.pci_root.clone(),
        pci_path: device.locality.pci_path.iter().map(ToString::to_string).collect(),
        resource: own.as_ref().and_then(|own| own.resource.clone()),
        reason: own.and_then(|own| own.reason),
        parts: group
            .iter()
            .filter(|(_, one)| one.parent.is_some())
            .map(|(view, _)| part(view))
            .collect(),
    }
}
