//! This module scores how close two devices are, by their PCIe topology and their hardware links.

use devplug_sdk::{Device, Locality};

/// The nearest level of the PCIe topology that two devices share. The discriminant is the level's
/// score.
///
/// `devplugd topology` prints the levels' names, so those are public.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum PcieProximity {
    /// The devices are not known to share more than the machine.
    Machine = 10,
    /// The devices share a NUMA node.
    #[strum(serialize = "node")]
    NumaNode = 20,
    /// The devices share a PCI root complex.
    Root = 30,
    /// The devices share a root port, through several switches.
    Port = 40,
    /// The devices share one switch.
    Switch = 50,
    /// The devices share one bus, as the functions of a card do.
    Bus = 60,
}

impl PcieProximity {
    /// Returns the nearest level that the two localities share.
    pub fn between(a: &Locality, b: &Locality) -> Self {
        let same_numa_node = a.numa_node.zip(b.numa_node).map(|(a, b)| a == b);
        // A virtual machine may attach the devices of all its sockets to one PCI root.
        if same_numa_node == Some(false) || a.pci_root.is_none() || a.pci_root != b.pci_root {
            return if same_numa_node == Some(true) { Self::NumaNode } else { Self::Machine };
        }
        let shared = a.pci_path.iter().zip(&b.pci_path).take_while(|(a, b)| a == b).count();
        // The path below a switch's upstream port has two elements: a downstream port and the
        // device.
        match (shared, a.pci_path.len().max(b.pci_path.len()) - shared) {
            (0, _) => Self::Root,
            (_, 3..) => Self::Port,
            (_, 2) => Self::Switch,
            _ => Self::Bus,
        }
    }
}

/// Returns the weight of the hardware link between two devices. If the two report different
/// weights, the higher one counts. A link to a parent counts for each of its parts.
pub fn link_weight(a: &Device, b: &Device) -> u32 {
    let link = |from: &Device, to: &Device| {
        let links = &from.locality.links;
        links.get(&to.id).or_else(|| links.get(to.parent.as_ref()?)).copied()
    };
    link(a, b).max(link(b, a)).unwrap_or(0)
}

/// Returns the score of a pair of devices, which is higher the closer they are.
pub(super) fn score(a: &Device, b: &Device) -> u64 {
    PcieProximity::between(&a.locality, &b.locality) as u64 + u64::from(link_weight(a, b))
}

#[cfg(test)]
mod tests {
    use devplug_sdk::DeviceId;

    use super::*;

    fn device(numa_node: Option<u32>, root: &str, buses: &[u32]) -> Device {
        let mut device = Device::new(DeviceId::fit(&format!("{buses:?}")));
        device.locality = Locality {
            numa_node,
            pci_root: Some(root.to_owned()).filter(|root| !root.is_empty()),
            pci_path: buses.iter().map(|bus| format!("{bus}:00.0").parse().unwrap()).collect(),
            ..Default::default()
        };
        device
    }

    #[test]
    fn the_level_rises_with_all_that_two_devices_share() {
        let first = device(Some(0), "a", &[1, 2, 3, 4]);
        for (other, level) in [
            (device(None, "", &[]), 10),
            (device(Some(1), "a", &[5]), 10),
            (device(Some(0), "b", &[5]), 20),
            (device(None, "a", &[5, 6]), 30),
            (device(Some(0), "a", &[1, 2, 5, 6, 7, 8]), 40),
            (device(Some(0), "a", &[1, 2, 5, 6]), 50),
            (device(Some(0), "a", &[1, 2, 3, 5]), 60),
        ] {
            assert_eq!((score(&first, &other), score(&other, &first)), (level, level));
        }
    }

    #[test]
    fn a_link_counts_if_either_side_reports_it() {
        let (mut a, mut b) = (device(None, "", &[1]), device(None, "", &[2]));
        a.locality.links.insert(b.id.clone(), 200);
        assert_eq!((score(&a, &b), score(&b, &a)), (210, 210));
        b.locality.links.insert(a.id.clone(), 100);
        assert_eq!((score(&a, &b), score(&b, &a)), (210, 210));
    }
}
