//! This module declares the backend's attributes, checks and triggers.

use devplug_sdk::{Check, DefaultResource, Description, Field, Kind, Trigger};

pub(crate) const BUS: &str = "bus";
pub(crate) const ECC: &str = "ecc";
pub(crate) const RESET: &str = "reset";

pub(crate) fn description() -> Description {
    let subsystems = ["pci", "drm", "kfd", "devcoredump"];
    Description {
        attributes: attributes(),
        checks: vec![
            Check::new(BUS, "A card is unhealthy while it does not answer."),
            Check::new(ECC, "A card is unhealthy after an uncorrectable error."),
            Check::new(RESET, "A card is unhealthy during a reset, and for `hold_down` after it."),
        ],
        default_resources: vec![DefaultResource::new("amd.com/gpu")],
        place_near: true,
        triggers: subsystems.map(|name| Trigger::Subsystem(name.to_owned())).into(),
        ..Description::default()
    }
}

fn attributes() -> Vec<Field> {
    vec![
        Field::new("kind", Kind::String, "A whole card, or a compute partition.")
            .one_of(["gpu", "partition"]),
        Field::new("pci_address", Kind::PciAddress, "The card's address."),
        Field::new("device", Kind::HexId, "The card's PCI device ID, such as `74a1`."),
        Field::new("model", Kind::String, "The card's product name. Only server cards have one."),
        Field::new(
            "architecture",
            Kind::Caseless,
            "The target that ROCm compiles for, such as `gfx942`.",
        ),
        Field::new(
            "family",
            Kind::Caseless,
            "The family as AMD's labeller names it, such as `AI`.",
        ),
        Field::new(
            "integrated",
            Kind::Boolean,
            "Whether it is the GPU of a desktop or laptop CPU.",
        ),
        Field::new("memory", Kind::Size, "The memory that it can use, which partitions may share."),
        Field::new("compute_units", Kind::Integer, "The number of its compute units."),
        Field::new("compute_partition", Kind::Caseless, "The card's compute mode, such as `CPX`."),
        Field::new("memory_partition", Kind::Caseless, "The card's memory mode, such as `NPS4`."),
        Field::new("partition_mode", Kind::Caseless, "Both modes together, such as `cpx_nps4`."),
        Field::new("partition_index", Kind::Integer, "A partition's number on its card, from 0."),
        Field::new("unique_id", Kind::Caseless, "Its serial number, as 16 hex digits."),
        Field::new(
            "hive_id",
            Kind::Caseless,
            "The ID that cards with XGMI links to each other share.",
        ),
        Field::new("numa_node", Kind::Integer, "The card's NUMA node."),
        Field::new("driver_version", Kind::String, "The version of AMD's own build of the driver."),
    ]
}
