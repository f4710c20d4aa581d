//! Where the devices sit in the machine, and how well they reach each other.

use std::collections::BTreeMap;

use devplug_inventory::{PcieProximity, link_weight};
use devplug_sdk::{Device, DeviceId};
use serde::{Deserialize, Serialize};

use crate::device::DeviceView;
use crate::snapshot::NodeSnapshot;

#[derive(Debug, Serialize, Deserialize)]
pub struct Topology {
    /// Whether it is a daemon's own account, and not that of a fresh scan.
    pub live: bool,
    /// In the order of the tree.
    pub devices: Vec<Card>,
    /// From each device that is placed near others, such as a GPU, to every other.
    pub links: Vec<Link>,
}

/// A device that is no part of another.
#[derive(Debug, Serialize, Deserialize)]
pub struct Card {
    pub id: String,
    pub backend: String,
    /// What people know it by, such as its model.
    pub label: Option<String>,
    pub numa_node: Option<u32>,
    pub pci_root: Option<String>,
    /// The bridges from the root down, then the device itself.
    pub pci_path: Vec<String>,
    pub resource: Option<String>,
    /// Why it is unhealthy.
    pub reason: Option<String>,
    pub parts: Vec<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub id: String,
    pub resource: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Link {
    /// Indexes into `devices`.
    pub from: usize,
    pub to: usize,
    /// The nearest thing on PCIe that they share.
    pub pcie: String,
    /// Of their other links: 100 for each NVLink.
    pub weight: u32,
}

impl NodeSnapshot {
    pub fn topology(&self) -> Topology {
        let all = self.device_views();
        let shown =
            all.iter().filter_map(|seen| Some((seen, seen.device.filter(|_| is_shown(seen))?)));
        // By backend and ID, each with the sighting that speaks for it first.
        let mut families: BTreeMap<(&str, &DeviceId), Vec<(&DeviceView, &Device)>> =
            BTreeMap::new();
        for (seen, device) in shown {
            let head = device.parent.as_ref().unwrap_or(&device.id);
            let family = families.entry((seen.backend_name(), head)).or_default();
            family.insert(if device.parent.is_none() { 0 } else { family.len() }, (seen, device));
        }
        let mut families = Vec::from_iter(families);
        families.sort_by_key(|(_, family)| {
            let place = &family[0].1.locality;
            (
                place.numa_node.is_none(),
                place.numa_node,
                place.pci_root.is_none(),
                &place.pci_root,
                &place.pci_path,
            )
        });

        let heads: Vec<(&DeviceView, &Device)> =
            families.iter().map(|(_, family)| family[0]).collect();
        let mut links = Vec::new();
        for (from, (_, a)) in heads.iter().enumerate().filter(|(_, (seen, _))| is_placed_near(seen))
        {
            let others = heads.iter().enumerate();
            for (to, (seen, b)) in others.filter(|(to, _)| *to != from) {
                if is_placed_near(seen) || !b.locality.pci_path.is_empty() {
                    let pcie = format!("{:?}", PcieProximity::between(&a.locality, &b.locality));
                    links.push(Link {
                        from,
                        to,
                        pcie: pcie.to_lowercase(),
                        weight: link_weight(a, b),
                    });
                }
            }
        }
        let devices = families.iter().map(|((_, id), family)| card(id, family)).collect();
        Topology { live: self.live.is_some(), devices, links }
    }
}

/// A backend that needs a `match` reports every node of the machine, so only its offers count.
fn is_shown(seen: &DeviceView) -> bool {
    let description = seen.backend.config.description.as_ref();
    seen.member().is_some() || description.is_some_and(|known| known.match_required.is_none())
}

fn is_placed_near(seen: &DeviceView) -> bool {
    seen.backend.config.description.as_ref().is_some_and(|known| known.place_near)
}

/// A parent that its backend does not report stands where its first part does.
fn card(id: &DeviceId, family: &[(&DeviceView, &Device)]) -> Card {
    let part = |seen: &DeviceView| Part {
        id: seen.id.to_owned(),
        resource: seen.member().map(|member| member.resource.name.to_string()),
        reason: seen.member().and_then(|member| Some(member.reason()?.to_owned())),
    };
    let (seen, device) = family[0];
    let own = device.parent.is_none().then(|| part(seen));
    let known_by = |name: &&str| family.iter().find_map(|(seen, _)| seen.attribute(name));
    Card {
        id: id.to_string(),
        backend: seen.backend_name().to_owned(),
        label: ["model", "pf_name", "devnode", "driver"]
            .iter()
            .find_map(known_by)
            .map(ToString::to_string),
        numa_node: device.locality.numa_node,
        pci_root: device.locality.pci_root.clone(),
        pci_path: device.locality.pci_path.iter().map(ToString::to_string).collect(),
        resource: own.as_ref().and_then(|own| own.resource.clone()),
        reason: own.and_then(|own| own.reason),
        parts: family
            .iter()
            .filter(|(_, one)| one.parent.is_some())
            .map(|(seen, _)| part(seen))
            .collect(),
    }
}
