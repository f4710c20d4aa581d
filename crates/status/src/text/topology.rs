//! This module lays out the report of `devplugd topology` for a terminal.

use std::collections::{BTreeMap, BTreeSet};

use termtree::Tree;

use super::table::wide_table;
use super::tone::Tone;
use crate::topology::{Link, TopLevelDevice, Topology};
use crate::words::counted;

const LEGEND: &str = "A pair shares a bus, a switch, a root port, a root, a NUMA node or only the machine. \
                      `12x` is twelve links besides PCIe, such as NVLinks.";
/// The weight of one NVLink.
const NVLINK_WEIGHT: u32 = 100;

/// Returns the topology as a tree of devices, followed by a matrix of their links.
pub fn render(topology: &Topology) -> String {
    if topology.devices.is_empty() {
        return "No devices were found.".to_owned();
    }
    let mut machine = Tree::new(String::new());
    for (number, device) in topology.devices.iter().enumerate() {
        let branch = branches(device).into_iter().fold(&mut machine, |tree, name| {
            let at = tree.leaves.iter().position(|leaf| leaf.root == name).unwrap_or_else(|| {
                tree.push(Tree::new(name));
                tree.leaves.len() - 1
            });
            &mut tree.leaves[at]
        });
        branch.push(leaf(number, device));
    }
    let mut sections =
        Vec::from_iter(machine.leaves.iter().map(|tree| tree.to_string().trim_end().to_owned()));
    if !topology.links.is_empty() {
        sections.push(format!("{}\n{LEGEND}", matrix(&topology.links)));
    }
    sections.join("\n\n")
}

/// Returns the labels of the tree from the NUMA node down to a device. A PCIe switch is shown by
/// its upstream port, and its downstream ports are left out.
fn branches(device: &TopLevelDevice) -> Vec<String> {
    let numa_node = device
        .numa_node
        .map_or("No NUMA node".to_owned(), |numa_node| format!("NUMA node {numa_node}"));
    let root = device.pci_root.iter().map(|root| format!("root {root}"));
    let bridges = device.pci_path.split_last().map_or(&[][..], |(_, bridges)| bridges);
    let (port, below) = bridges.split_at(bridges.len().min(1));
    let port = port.iter().map(|address| format!("port {address}"));
    let switches =
        below.chunks(2).map(|pair| format!("{} {}", ["bridge", "switch"][pair.len() - 1], pair[0]));
    let rest = root.chain(port).chain(switches).map(|name| Tone::Plain.paint(&name));
    [Tone::Heading.paint(&numa_node)].into_iter().chain(rest).collect()
}

fn leaf(number: usize, device: &TopLevelDevice) -> Tree<String> {
    let address = device.pci_path.last().filter(|address| **address != device.id);
    let words = [Some(&device.id), address, device.label.as_ref()].into_iter().flatten();
    let name = format!("[{number}] {}", Vec::from_iter(words.map(String::as_str)).join("  "));
    let line = |name: &str, resource: Option<&str>, reason: Option<&str>| {
        let resource = resource.unwrap_or("not offered");
        match reason {
            Some(reason) => Tone::Bad.paint(&format!("{name}: {resource}, unhealthy: {reason}")),
            None => Tone::Plain.paint(&format!("{name}: {resource}")),
        }
    };
    let mut parts: BTreeMap<(Option<&str>, Option<&str>), usize> = BTreeMap::new();
    for part in &device.parts {
        *parts.entry((part.resource.as_deref(), part.reason.as_deref())).or_default() += 1;
    }
    let head = match device.resource.is_none() && !parts.is_empty() {
        true => Tone::Plain.paint(&name),
        false => line(&name, device.resource.as_deref(), device.reason.as_deref()),
    };
    let parts = parts
        .into_iter()
        .map(|((resource, reason), count)| line(&counted(count, "part"), resource, reason));
    Tree::new(head).with_leaves(parts)
}

fn matrix(links: &[Link]) -> String {
    let cells: BTreeMap<(usize, usize), &Link> =
        links.iter().map(|link| ((link.from, link.to), link)).collect();
    let numbers = |ends: &mut dyn Iterator<Item = usize>| BTreeSet::from_iter(ends);
    let rows = numbers(&mut links.iter().map(|link| link.from));
    let rest = numbers(&mut links.iter().map(|link| link.to));
    let columns = Vec::from_iter(rows.iter().chain(rest.difference(&rows)));
    let cell = |from: usize, to: usize| match cells.get(&(from, to)) {
        Some(link) if link.weight > 0 => {
            format!("{}x", f64::from(link.weight) / f64::from(NVLINK_WEIGHT))
        }
        Some(link) => link.pcie.clone(),
        None => "-".to_owned(),
    };
    let header = ["LINKS".to_owned()].into_iter().chain(columns.iter().map(|to| format!("[{to}]")));
    let row = |from: &usize| {
        [format!("[{from}]")]
            .into_iter()
            .chain(columns.iter().map(|to| cell(*from, **to)))
            .collect()
    };
    wide_table(header.collect(), rows.iter().map(row))
}
