//! The backend's options, attributes, checks and triggers.

use devplug_sdk::{Check, Description, Field, Kind, Trigger};

use crate::class;

pub(crate) const LINK: &str = "link";
pub(crate) const DEFAULT_ROUTE: &str = "default_route";
pub(crate) const IOMMU_GROUP: &str = "iommu_group";

pub(crate) fn description() -> Description {
    let subsystems = [
        "pci",
        "auxiliary",
        "vdpa",
        "vhost-vdpa",
        "infiniband",
        "infiniband_mad",
        "infiniband_verbs",
        "misc",
    ];
    let subsystems = subsystems.map(|name| Trigger::Subsystem(name.to_owned()));
    Description {
        options: vec![
            Field::list("classes", Kind::String, "The PCI classes to report. Default `network`.")
                .one_of(class::NAMES),
            Field::list(
                "aux_types",
                Kind::String,
                "The auxiliary devices to report. Default `sf`.",
            ),
        ],
        resource_options: resource_options(),
        attributes: attributes(),
        checks: vec![
            Check::new(LINK, "A device is unhealthy while its link, or its PF's, is down."),
            Check::new(DEFAULT_ROUTE, "A NIC that carries a default route is not offered."),
            Check::new(IOMMU_GROUP, "A VFIO device that shares its IOMMU group is not offered."),
        ],
        triggers: subsystems.into_iter().chain([Trigger::Links, Trigger::Routes]).collect(),
        ..Description::default()
    }
}

fn resource_options() -> Vec<Field> {
    vec![
        Field::new("rdma", Kind::Boolean, "Hands over the RDMA nodes."),
        Field::new("vdpa", Kind::Boolean, "Hands over the vDPA device."),
        Field::new("vhost_net", Kind::Boolean, "Hands over `/dev/vhost-net` and `/dev/net/tun`."),
        Field::new("device_info", Kind::Boolean, "Writes Multus's files. Default `true`."),
        Field::table("extra", &[Kind::String], Kind::String, "The section `extra` of `_INFO`."),
        Field::table(
            "extra_by_address",
            &[Kind::PciAddress, Kind::String],
            Kind::String,
            "Overrides `extra` for one PCI address, key by key.",
        ),
    ]
}

fn attributes() -> Vec<Field> {
    vec![
        Field::new("kind", Kind::String, "What sort of function it is.")
            .one_of(["vf", "pf", "plain", "sf", "aux"]),
        Field::new("class", Kind::String, "Its PCI base class.").one_of(class::NAMES),
        Field::new("class_id", Kind::HexId, "Its PCI class and subclass, such as `0200`."),
        Field::new("pci_address", Kind::PciAddress, "Its address, which is its ID too."),
        Field::new("vendor", Kind::HexId, "Its vendor ID."),
        Field::new("device", Kind::HexId, "Its device ID. A VF's differs from its PF's."),
        Field::new("driver", Kind::String, "Its PCI driver."),
        Field::new("pf_name", Kind::Caseless, "Its PF's network interface."),
        Field::new("pf_address", Kind::PciAddress, "Its PF's address."),
        Field::new("vf_index", Kind::Integer, "A VF's number on its PF, from 0."),
        Field::new("sf_index", Kind::Integer, "A subfunction's `sfnum`."),
        Field::new("aux_type", Kind::String, "The middle part of an auxiliary device's name."),
        Field::new("link_type", Kind::String, "The type of its link.")
            .one_of(["ether", "infiniband"]),
        Field::new("link_speed", Kind::Integer, "The last speed that its link had, in Mb/s."),
        Field::new("acpi_index", Kind::Integer, "The firmware's number for it."),
        Field::new("pkey", Kind::HexId, "Its first InfiniBand partition key."),
        Field::new("rdma", Kind::Boolean, "Whether it has an RDMA device."),
        Field::new("vdpa_type", Kind::String, "The driver of its vDPA device.")
            .one_of(["vhost", "virtio"]),
        Field::new("ddp_profile", Kind::String, "The DDP package that its card runs."),
        Field::new("numa_node", Kind::Integer, "Its NUMA node."),
        Field::new("iommu_group", Kind::Integer, "Its IOMMU group."),
    ]
}
