//! The CDI spec of one kind.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{CdiEntry, DeviceId, Edits, Variable};
use serde::Serialize;

/// The oldest version with `hostPath`, so that containerd 1.7 reads it.
const VERSION: &str = "0.5.0";
/// CDI refuses a device with no edits, so one with no nodes or mounts gets this.
const MARKER: &str = "DEVPLUGD_CDI=1";

/// What goes into a spec. Of two entries with one name, the first counts.
#[derive(Default)]
pub(super) struct Draft<'a> {
    shared: Option<ContainerEdits<'a>>,
    devices: BTreeMap<&'a DeviceId, ContainerEdits<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec<'a> {
    cdi_version: &'static str,
    kind: &'a str,
    devices: Vec<Device<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container_edits: Option<&'a ContainerEdits<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Device<'a> {
    name: String,
    container_edits: &'a ContainerEdits<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ContainerEdits<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    env: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    device_nodes: Vec<Node<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mounts: Vec<Mount<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    path: &'a str,
    host_path: &'a str,
    permissions: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Mount<'a> {
    host_path: &'a str,
    container_path: &'a str,
    options: [&'static str; 3],
}

impl<'a> Draft<'a> {
    /// Adds a device as the core makes it, of its nodes and mounts.
    pub(super) fn add_device(&mut self, id: &'a DeviceId, edits: &'a Edits) {
        self.devices.entry(id).or_insert_with(|| convert(&edits.nodes, &edits.mounts, &[]));
    }

    pub(super) fn add_with_variables(&mut self, id: &'a DeviceId, edits: &'a Edits) {
        self.devices.insert(id, convert(&edits.nodes, &edits.mounts, &edits.env));
    }

    pub(super) fn add_entry(&mut self, entry: &'a CdiEntry) {
        let edits = || convert(&entry.nodes, &entry.mounts, &entry.env);
        match &entry.name {
            Some(name) => self.devices.entry(name).or_insert_with(edits),
            None => self.shared.get_or_insert_with(edits),
        };
    }

    pub(super) fn names(&self) -> BTreeSet<String> {
        self.devices.keys().map(|id| id.file_name()).collect()
    }

    /// `None` with no devices, since a runtime refuses such a spec.
    pub(super) fn render(&self, kind: &str) -> Option<serde_json::Result<Vec<u8>>> {
        let devices = self.devices.iter();
        let devices =
            devices.map(|(id, edits)| Device { name: id.file_name(), container_edits: edits });
        let spec = Spec {
            cdi_version: VERSION,
            kind,
            devices: devices.collect(),
            container_edits: self.shared.as_ref(),
        };
        (!spec.devices.is_empty()).then(|| serde_json::to_vec_pretty(&spec))
    }
}

/// The host's nodes in an entry of a spec that was read back.
pub(super) fn host_paths(entry: &serde_json::Value) -> impl Iterator<Item = &str> {
    let nodes = entry["containerEdits"]["deviceNodes"].as_array().into_iter().flatten();
    nodes.filter_map(|node| node["hostPath"].as_str())
}

fn convert<'a>(
    nodes: &'a [devplug_sdk::Node],
    mounts: &'a [devplug_sdk::Mount],
    env: &[Variable],
) -> ContainerEdits<'a> {
    let is_empty = nodes.is_empty() && mounts.is_empty() && env.is_empty();
    let env = env.iter().map(|variable| format!("{}={}", variable.name(), variable.value()));
    let nodes = nodes.iter().map(|node| Node {
        path: node.container_path.as_str(),
        host_path: node.host_path.as_str(),
        permissions: node.permissions.to_string(),
    });
    let mounts = mounts.iter().map(|mount| Mount {
        host_path: mount.host_path.as_str(),
        container_path: mount.container_path.as_str(),
        options: ["rbind", "rprivate", if mount.read_only { "ro" } else { "rw" }],
    });
    ContainerEdits {
        env: env.chain(is_empty.then(|| MARKER.to_owned())).collect(),
        device_nodes: nodes.collect(),
        mounts: mounts.collect(),
    }
}
