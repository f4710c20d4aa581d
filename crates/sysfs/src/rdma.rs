//! RDMA devices and their nodes.

use std::collections::BTreeMap;

use crate::dir::{Dir, Result, SlowFile};
use crate::root::Sysfs;

impl Sysfs {
    /// The names of the nodes in `/dev/infiniband`, by RDMA device.
    pub fn rdma_nodes(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut nodes: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for class in ["class/infiniband_cm", "class/infiniband_mad", "class/infiniband_verbs"] {
            for (node, device) in self.root.join(class).rdma_users()? {
                nodes.entry(device).or_default().push(node);
            }
        }
        Ok(nodes)
    }
}

impl Dir {
    /// The names of this device's RDMA devices. One that is in a pod's namespace is hidden, but its
    /// verbs node still names it.
    pub fn rdma_devices(&self) -> Result<Vec<String>> {
        let names = self.entries("infiniband")?;
        if !names.is_empty() {
            return Ok(names);
        }
        Ok(self.join("infiniband_verbs").rdma_users()?.into_iter().map(|(_, name)| name).collect())
    }

    /// The first partition key of the RDMA device `name`, in hex.
    pub fn partition_key(&self, name: &str) -> Option<SlowFile> {
        self.join("infiniband").join(name).slow("ports/1/pkeys/0")
    }

    /// Each node in this directory, with its RDMA device.
    fn rdma_users(&self) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        for node in self.entries("")? {
            found.extend(self.join(&node).optional("ibdev")?.map(|device| (node, device)));
        }
        Ok(found)
    }
}
