//! This module declares the backend's options, attributes, checks and triggers.

use devplug_sdk::{Check, Description, Field, Kind, Trigger};
use devplug_sysfs::pci_class as class;

pub(crate) const LINK: &str = "link";
pub(crate) const DEFAULT_ROUTE: &str = "default_route";
pub(crate) const IN_USE: &str = "in_use";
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
            Field::list(
                "classes",
                Kind::String,
                "The PCI base classes to report. Default: `[\"network\"]`.",
            )
            .one_of(class::NAMES),
            Field::list(
                "aux_types",
                Kind::String,
                "The types of auxiliary device to report. Default: `[\"sf\"]`.",
            ),
        ],
        resource_options: resource_options(),
        attributes: attributes(),
        checks: vec![
            Check::new(LINK, "A device is unhealthy while its link, or its PF's, is down."),
            Check::new(DEFAULT_ROUTE, "A NIC that carries a default route is not offered."),
            Check::new(IN_USE, "A NIC or VF that the node itself uses is not offered."),
            Check::new(IOMMU_GROUP, "A VFIO device that shares its IOMMU group is not offered."),
        ],
        triggers: subsystems.into_iter().chain([Trigger::Links, Trigger::Routes]).collect(),
        ..Description::default()
    }
}

fn resource_options() -> Vec<Field> {
    vec![
        Field::new("rdma", Kind::Boolean, "Grants the RDMA device files."),
        Field::new("vdpa", Kind::Boolean, "Grants the vDPA device."),
        Field::new("vhost_net", Kind::Boolean, "Grants `/dev/vhost-net` and `/dev/net/tun`."),
        Field::new("device_info", Kind::Boolean, "Writes Multus's files. Default `true`."),
        Field::table(
            "extra",
            &[Kind::String],
            Kind::String,
            "The section `extra` of the `_INFO` environment variable.",
        ),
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
        Field::new(
            "kind",
            Kind::String,
            "A `pf` can have VFs, and a `plain` function cannot, like a cloud VM's NIC. \
             `aux` is an auxiliary device that is no subfunction.",
        )
        .one_of(["vf", "pf", "plain", "sf", "aux"]),
        Field::new("class", Kind::String, "Its PCI base class.").one_of(class::NAMES),
        Field::new("class_id", Kind::HexId, "Its PCI class and subclass, such as `0200`."),
        Field::new("pci_address", Kind::PciAddress, "Its address. An auxiliary device has none."),
        Field::new("vendor", Kind::HexId, "Its vendor ID."),
        Field::new("device", Kind::HexId, "Its device ID. A VF's differs from its PF's."),
        Field::new("driver", Kind::String, "The PCI driver."),
        Field::new(
            "interface",
            Kind::Caseless,
            "The name that a whole NIC's own interface has on the host, also while a pod has it. \
             A VF has none.",
        ),
        Field::new(
            "pf_name",
            Kind::Caseless,
            "The PF's interface: the uplink in switchdev mode, or else the first by name. \
             A PF has none itself.",
        ),
        Field::new(
            "pf_port",
            Kind::Integer,
            "If its PF has several ports and the VF is on one of them, that port's number, from 1.",
        ),
        Field::new("pf_port_name", Kind::Caseless, "The PF's interface on that port."),
        Field::new("pf_address", Kind::PciAddress, "Its PF's address."),
        Field::new("vf_index", Kind::Integer, "A VF's number on its PF, from 0."),
        Field::new("sf_index", Kind::Integer, "A subfunction's `sfnum`."),
        Field::new("aux_type", Kind::String, "The middle part of an auxiliary name."),
        Field::new("link_type", Kind::String, "The type of its link.")
            .one_of(["ether", "infiniband"]),
        Field::new(
            "link_speed",
            Kind::Integer,
            "The speed of its port in Mb/s. While the link is down, the last known speed.",
        ),
        Field::new("acpi_index", Kind::Integer, "The firmware's number for it."),
        Field::new("pkey", Kind::HexId, "The first partition key, on InfiniBand links."),
        Field::new(
            "rdma",
            Kind::Boolean,
            "Whether it has an RDMA device. The option `rdma` grants its device files.",
        ),
        Field::new(
            "vdpa_type",
            Kind::String,
            "The driver of its vDPA device. The option `vdpa` grants its device file.",
        )
        .one_of(["vhost", "virtio"]),
        Field::new(
            "ddp_profile",
            Kind::String,
            "The card's running package, from devlink's `fw.app.name` (Intel E800).",
        ),
        Field::new("numa_node", Kind::Integer, "Its NUMA node."),
        Field::new("iommu_group", Kind::Integer, "Its IOMMU group."),
    ]
}
