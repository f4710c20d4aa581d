//! This module turns a card into devices, with their attributes and links.

use std::collections::BTreeMap;

use devplug_sdk::{Device, DeviceId, Size, Value};

use crate::card::{Card, Gpu};
use crate::gfx::GfxTarget;
use crate::topology::{KfdNode, Topology};

/// An XGMI link weighs this much for each 50 GB/s of its bandwidth, or once if that is unknown.
const XGMI_WEIGHT: u32 = 100;
const XGMI_BANDWIDTH: u64 = 50_000;
/// Partitions of one card outweigh any links between cards, so that they are packed.
const SAME_CARD_WEIGHT: u32 = 10_000;
const NODE_ATTRIBUTES: [&str; 7] =
    ["architecture", "family", "integrated", "memory", "compute_units", "unique_id", "hive_id"];

/// Returns the whole card, or else its partitions. `all` are the node's cards.
pub(crate) fn of(card: &Card, all: &[Card], topology: &Topology) -> Vec<Device> {
    let mut common = Device::new(card.id());
    common.locality = card.locality.clone();
    common.locality.links = links(card, all, topology);
    common.parent = card.is_partitioned().then(|| card.id());
    common.set("kind", if card.is_partitioned() { "partition" } else { "gpu" });
    common.set("pci_address", card.address());
    common.set("device", Value::HexId(card.device));
    common.set_known("model", card.model.as_deref());
    common.set_known("compute_partition", card.compute_partition.as_deref());
    common.set_known("memory_partition", card.memory_partition.as_deref());
    common.set_known("partition_mode", card.partition_mode());
    common.set_known("numa_node", card.locality.numa_node);

    let device = |Gpu { id, device_files, node }: &Gpu| {
        let mut device = Device { id: id.clone(), ..common.clone() };
        match (node, &topology.problem) {
            (Some(node), _) => set_from_node(&mut device, node),
            (None, Some(problem)) if card.is_partitioned() => {
                device.withheld = Some(problem.clone())
            }
            (None, Some(_)) => device.unknown = NODE_ATTRIBUTES.map(str::to_owned).into(),
            (None, None) => {}
        }
        if !device_files.iter().any(|name| name.starts_with("renderD")) {
            device.withheld = Some("its driver has made no render file for it".to_owned());
        }
        device
    };
    card.gpus.iter().map(device).collect()
}

fn set_from_node(device: &mut Device, node: &KfdNode) {
    let integer = |number: u64| i64::try_from(number).ok();
    // These IDs use all 64 bits, which an integer attribute does not have.
    let hex = |id: u64| (id != 0).then(|| format!("{id:016x}"));
    let target = GfxTarget(node.gfx_target_version);
    device.set_known("architecture", target.name());
    device.set_known("family", target.family());
    device.set_known("integrated", target.is_integrated());
    device.set_known("memory", node.memory.map(Size));
    device.set_known("compute_units", node.compute_units.and_then(integer));
    device.set_known("unique_id", hex(node.unique_id));
    device.set_known("hive_id", hex(node.hive_id));
    let index = integer(node.partition_index).filter(|_| device.parent.is_some());
    device.set_known("partition_index", index);
}

fn links(card: &Card, all: &[Card], topology: &Topology) -> BTreeMap<DeviceId, u32> {
    let link = |other: &Card| {
        let lanes = topology.xgmi_bandwidth(card.node()?, other.node()?)? / XGMI_BANDWIDTH;
        Some((other.id(), XGMI_WEIGHT * u32::try_from(lanes.clamp(1, 8)).ok()?))
    };
    let own = card.is_partitioned().then(|| (card.id(), SAME_CARD_WEIGHT));
    all.iter().filter_map(link).chain(own).collect()
}
