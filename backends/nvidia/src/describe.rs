//! The backend's options, attributes and checks.

use devplug_sdk::{Check, DefaultResource, Description, Field, Kind, ListVariable, Trigger};

pub(crate) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

pub(crate) fn description() -> Description {
    let default = |name: &str, kind: &str| DefaultResource {
        name: name.to_owned(),
        matches: vec![("kind".to_owned(), kind.into())],
    };
    Description {
        options: vec![
            Field::new(
                "driver_root",
                Kind::Path,
                "Where this process sees the root that the driver is installed in.",
            ),
            Field::new("host_driver_root", Kind::Path, "Where the host has that root."),
            Field::new(
                "host_dev_root",
                Kind::Path,
                "The host's directory whose `dev` holds the driver's nodes.",
            ),
            Field::list("ignore_xids", Kind::Integer, "The XIDs that leave a card healthy."),
        ],
        resource_options: vec![
            Field::list(
                "hand_over",
                Kind::String,
                "The ways besides CDI by which a container gets its devices.",
            )
            .one_of(["variable", "mounts", "nodes"]),
            Field::new("ids", Kind::String, "How the reply names devices.")
                .one_of(["uuid", "index"]),
            Field::new("gds", Kind::Boolean, "Adds GPUDirect Storage."),
            Field::new("mofed", Kind::Boolean, "Adds the node's InfiniBand devices."),
            Field::new("gdrcopy", Kind::Boolean, "Adds GDRCopy."),
        ],
        attributes: vec![
            Field::new("kind", Kind::String, "A whole card or a MIG slice.").one_of(["gpu", "mig"]),
            Field::new("index", Kind::Integer, "The card's number in `nvidia-smi`."),
            Field::new("uuid", Kind::Caseless, "The device's UUID, which is its ID too."),
            Field::new("card_uuid", Kind::Caseless, "The card's UUID."),
            Field::new("model", Kind::String, "The card's product name."),
            Field::new("memory", Kind::Size, "The device's total memory."),
            Field::new("compute_capability", Kind::Version, "Its CUDA compute capability."),
            Field::new("pci_address", Kind::PciAddress, "The card's address."),
            Field::new("numa_node", Kind::Integer, "The card's NUMA node."),
            Field::new("profile", Kind::String, "A slice's MIG profile."),
            Field::new("mig_index", Kind::Integer, "A slice's number on its card."),
        ],
        checks: vec![
            Check::new("xid", "No XID occurred that is not ignored."),
            Check::new("ecc", "Its memory had no uncorrectable error."),
            Check::new("remap", "No memory row failed to be remapped."),
            Check::new("reset", "The driver asks for no reset or other recovery."),
            Check::new("fabric", "Its NVLink fabric is ready."),
        ],
        default_resources: vec![
            default("nvidia.com/gpu", "gpu"),
            default("nvidia.com/mig-{profile}", "mig"),
        ],
        place_near: true,
        list_variable: Some(ListVariable {
            name: VISIBLE_DEVICES.to_owned(),
            option: "hand_over".to_owned(),
            alternatives: vec!["mounts".to_owned(), "nodes".to_owned()],
        }),
        triggers: vec![Trigger::Subsystem("pci".to_owned())],
        ..Default::default()
    }
}
