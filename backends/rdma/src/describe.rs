//! This module declares the backend's options, attributes, checks and triggers.

use devplug_sdk::{Check, Description, Field, Kind, Shape, Trigger};

pub(crate) const LINK: &str = "link";
pub(crate) const NETNS_MODE: &str = "netns_mode";

pub(crate) fn description() -> Description {
    let subsystems = ["infiniband", "infiniband_mad", "infiniband_verbs", "misc"];
    let subsystems = subsystems.map(|name| Trigger::Subsystem(name.to_owned()));
    let name = Field::new("name", Kind::String, "The value of the attribute `bundle`.");
    let conditions = adapter_attributes().into_iter().map(|field| Field {
        shape: Shape::List,
        help: format!("The values of the attribute `{}` that an adapter may have.", field.name),
        ..field
    });
    let bundle =
        Field::new("bundle", Kind::String, "The name of the bundle, if the device is one.");
    let members =
        Field::list("members", Kind::String, "The `rdma_name` of each adapter of a bundle.");
    Description {
        options: Field::tables(
            "bundle",
            "Devices that each give a container all adapters that fit.",
            [name].into_iter().chain(conditions),
            &["name"],
        ),
        attributes: adapter_attributes().into_iter().chain([bundle, members]).collect(),
        checks: vec![
            Check::new(LINK, "A device is unhealthy while none of its ports is active."),
            Check::new(NETNS_MODE, "A device is unhealthy while pods cannot see RDMA devices."),
        ],
        triggers: subsystems.into_iter().chain([Trigger::Links]).collect(),
        ..Description::default()
    }
}

fn adapter_attributes() -> Vec<Field> {
    vec![
        Field::new("rdma_name", Kind::String, "The kernel's name for it, such as `mlx5_0`."),
        Field::new("kind", Kind::String, "A PCI function that is no VF, a VF, or anything else.")
            .one_of(["pf", "vf", "other"]),
        Field::list("interface", Kind::String, "Its network interfaces on the host."),
        Field::list("link_type", Kind::String, "The types of its ports.")
            .one_of(["ether", "infiniband"]),
        Field::new("driver", Kind::String, "The driver of its hardware."),
        Field::new("vendor", Kind::HexId, "Its PCI vendor ID."),
        Field::new("device", Kind::HexId, "Its PCI device ID."),
        Field::new("pci_address", Kind::PciAddress, "Its PCI address."),
        Field::new("numa_node", Kind::Integer, "Its NUMA node."),
    ]
}
