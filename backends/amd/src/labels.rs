//! This module gives the node the labels of AMD's node labeller, which counts each partition as a
//! GPU.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{Labels, text};

use crate::card::Card;
use crate::gfx::GfxTarget;
use crate::topology::KfdNode;

const PREFIX: &str = "amd.com/gpu";

/// Returns the labels for these cards, given the driver's `version` and `srcversion`.
pub(crate) fn of(cards: &[Card], [version, source_version]: [Option<String>; 2]) -> Labels {
    let mut labels = Labels::new();
    let Some(first) = cards.first() else { return labels };
    let gpus = || cards.iter().flat_map(|card| card.gpus.iter().map(move |gpu| (card, gpu)));
    let of_nodes = |value: fn(&KfdNode) -> Option<String>| {
        Vec::from_iter(gpus().filter_map(|(_, gpu)| value(gpu.node.as_ref()?)))
    };
    let product = |card: &Card| {
        let name = card.model.as_ref()?.replace(' ', "_").replace(['(', ')'], "");
        Some(text::replace_unfit(&name, "-_."))
    };
    for (kind, values) in [
        // The labeller finds a device ID only for a card's first partition.
        ("device-id", cards.iter().map(|card| format!("{:04x}", card.device)).collect()),
        ("product-name", gpus().filter_map(|(card, _)| product(card)).collect()),
        ("family", of_nodes(|node| Some(GfxTarget(node.gfx_target_version).family()?.to_owned()))),
        ("vram", of_nodes(|node| Some(format!("{}G", ((node.memory? >> 20) + 512) >> 10)))),
        ("simd-count", of_nodes(|node| Some(node.simd_count.to_string()))),
        ("cu-count", of_nodes(|node| Some(node.compute_units?.to_string()))),
    ] {
        add_counted(&mut labels, kind, values);
    }

    let modes = BTreeSet::from_iter(cards.iter().filter_map(Card::partition_mode));
    let supports = |file: &str| Some(first.pci.dir().has(file).to_string());
    for (kind, value) in [
        ("driver-version", Some(version.unwrap_or_default())),
        ("driver-src-version", Some(source_version.unwrap_or_default())),
        ("compute-memory-partition", modes.first().filter(|_| modes.len() == 1).cloned()),
        ("compute-partitioning-supported", supports("available_compute_partition")),
        ("memory-partitioning-supported", supports("available_memory_partition")),
    ] {
        labels.extend(value.map(|value| (format!("{PREFIX}.{kind}"), value)));
    }
    labels
}

/// Adds the value if all GPUs agree, and otherwise a count for each value. The older keys under
/// `beta.` always have the counts.
fn add_counted(labels: &mut Labels, kind: &str, values: Vec<String>) {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    let key = format!("{PREFIX}.{kind}");
    for (value, count) in &counts {
        labels.insert(format!("beta.{key}.{value}"), count.to_string());
        match counts.len() {
            1 => {
                labels.extend([key.clone(), format!("beta.{key}")].map(|key| (key, value.clone())))
            }
            _ => drop(labels.insert(format!("{key}.{value}"), count.to_string())),
        }
    }
}
