//! This module reads KFD's topology, which has one node for each GPU or partition.

use std::collections::BTreeMap;

use devplug_sysfs::{Dir, Result, Sysfs};

/// This is the `type` of an XGMI link.
const XGMI: u64 = 11;

/// The topology as of the latest scan.
pub(crate) struct Topology {
    dir: Dir,
    /// The nodes of GPUs, by the minor number of their render file.
    pub(crate) nodes: BTreeMap<u64, KfdNode>,
    /// Why a node could not be read, if one could not.
    pub(crate) problem: Option<String>,
    /// The bandwidth in MB/s of each XGMI link, by the numbers of its nodes. The partitions of a
    /// card have the same links, so only those of the first are read.
    links: BTreeMap<(u64, u64), u64>,
}

/// One GPU or partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct KfdNode {
    number: u64,
    /// The PCI domain, and the bus and slot. A partition's index is in place of the function.
    pub(crate) slot: (u64, u64),
    pub(crate) partition_index: u64,
    pub(crate) gfx_target_version: u64,
    pub(crate) simd_count: u64,
    pub(crate) compute_units: Option<u64>,
    pub(crate) memory: Option<u64>,
    pub(crate) unique_id: u64,
    pub(crate) hive_id: u64,
}

/// The content of a `properties` file.
struct Properties(String);

impl Properties {
    fn read(dir: &Dir) -> Result<Self> {
        Ok(Self(dir.optional("properties")?.unwrap_or_default()))
    }

    /// Returns the key's value. Like the kernel, this gives 0 for what a node does not have.
    fn get(&self, key: &str) -> u64 {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        value.and_then(|value| value.trim().parse().ok()).unwrap_or(0)
    }
}

impl Topology {
    pub(crate) fn new(sysfs: &Sysfs) -> Self {
        let dir = sysfs.dir("class/kfd/kfd/topology/nodes");
        Self { dir, nodes: BTreeMap::new(), problem: None, links: BTreeMap::new() }
    }

    /// Reads the nodes, and their links if the nodes have changed.
    pub(crate) fn read(&mut self) -> Result<()> {
        let mut nodes = BTreeMap::new();
        for number in self.dir.entries("")?.iter().filter_map(|name| name.parse().ok()) {
            match KfdNode::read(&self.node_dir(number), number) {
                Ok(node) => nodes.extend(node),
                Err(error) => {
                    self.problem = Some(format!(
                        "{error}; the kernel shows a GPU only to a container that may open its \
                         render file, such as a privileged one"
                    ));
                }
            }
        }
        if nodes != self.nodes {
            let firsts =
                BTreeMap::from_iter(nodes.values().rev().map(|node| (node.slot, node.number)));
            self.links = firsts.into_values().flat_map(|from| self.read_links(from)).collect();
            self.nodes = nodes;
        }
        Ok(())
    }

    /// Returns the bandwidth of the XGMI link between two cards' first nodes, which is 0 if the
    /// kernel does not tell it.
    pub(crate) fn xgmi_bandwidth(&self, from: &KfdNode, to: &KfdNode) -> Option<u64> {
        self.links.get(&(from.number, to.number)).copied()
    }

    fn node_dir(&self, number: u64) -> Dir {
        self.dir.join(&number.to_string())
    }

    /// A link that cannot be read costs only a preference.
    fn read_links(&self, from: u64) -> Vec<((u64, u64), u64)> {
        let dir = self.node_dir(from).join("io_links");
        let names = dir.entries("").unwrap_or_default();
        let links = names.iter().filter_map(|name| Properties::read(&dir.join(name)).ok());
        let xgmi = links.filter(|link| link.get("type") == XGMI);
        xgmi.map(|link| ((from, link.get("node_to")), link.get("max_bandwidth"))).collect()
    }
}

impl KfdNode {
    /// Returns the node with the minor number of its render file, or `None` for a CPU.
    fn read(dir: &Dir, number: u64) -> Result<Option<(u64, Self)>> {
        let properties = Properties::read(dir)?;
        let minor @ 1.. = properties.get("drm_render_minor") else { return Ok(None) };
        let (location, simd_count) = (properties.get("location_id"), properties.get("simd_count"));
        let memory = Properties::read(&dir.join("mem_banks/0"))?.get("size_in_bytes");
        let node = Self {
            number,
            slot: (properties.get("domain"), location >> 3),
            partition_index: location & 7,
            gfx_target_version: properties.get("gfx_target_version"),
            simd_count,
            compute_units: simd_count.checked_div(properties.get("simd_per_cu")),
            memory: (memory > 0).then_some(memory),
            unique_id: properties.get("unique_id"),
            hive_id: properties.get("hive_id"),
        };
        Ok(Some((minor, node)))
    }
}
