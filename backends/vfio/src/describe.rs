//! This module declares the backend's options, attributes, checks and triggers.

use devplug_sdk::{Check, Description, Field, Kind, Trigger};
use devplug_sysfs::pci_class;

pub(crate) const IOMMU_GROUP: &str = "iommu_group";
pub(crate) const SIBLING_RESOURCE: &str = "sibling_resource";

pub(crate) fn description() -> Description {
    Description {
        resource_options: vec![Field::new(
            SIBLING_RESOURCE,
            Kind::String,
            "The resource under whose name KubeVirt is told the group's other functions, such as \
             a GPU's audio.",
        )],
        attributes: attributes(),
        checks: vec![Check::new(
            IOMMU_GROUP,
            "A group is not offered while a driver of the host has one of its functions.",
        )],
        triggers: ["pci", "mdev", "vfio"].map(|name| Trigger::Subsystem(name.to_owned())).into(),
        ..Description::default()
    }
}

fn attributes() -> Vec<Field> {
    vec![
        Field::new("kind", Kind::String, "A VF, any other PCI function, or a mediated device.")
            .one_of(["vf", "pci", "mdev"]),
        Field::new("pci_address", Kind::PciAddress, "The address of the group's main function."),
        Field::list("siblings", Kind::PciAddress, "The group's other functions that VFIO has."),
        Field::new("class", Kind::String, "The PCI base class.").one_of(pci_class::NAMES),
        Field::new("vendor", Kind::HexId, "The vendor ID. A mediated device has its parent's."),
        Field::new("device", Kind::HexId, "The device ID. A mediated device has its parent's."),
        Field::new("driver", Kind::String, "The PCI driver."),
        Field::new(
            "parent_address",
            Kind::PciAddress,
            "The address of a mediated device's parent.",
        ),
        Field::new("mdev_type", Kind::String, "A mediated device's type, such as `nvidia-222`."),
        Field::new("mdev_name", Kind::String, "The name of that type, such as `GRID T4-1B`."),
        Field::new(
            "mdevUUID",
            Kind::Caseless,
            "A mediated device's UUID, as KubeVirt reads it with DRA.",
        ),
        Field::new("numa_node", Kind::Integer, "The NUMA node."),
        Field::new(
            "iommu_group",
            Kind::Integer,
            "The group's number, which can change with a reboot.",
        ),
    ]
}
