//! This module builds the CDI spec of one CDI kind.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{CdiEntry, CdiHook, DeviceId, Edits, Variable};
use serde::Serialize;

/// This is the oldest CDI version with `hostPath`, chosen so that containerd 1.7 reads the spec.
const VERSION: &str = "0.5.0";
/// CDI refuses a device with no edits, so such a device gets this environment variable.
const FILLER_ENV: &str = "DEVPLUGD_CDI=1";

/// The builder collects the entries of a spec. Of two entries with one name, the first counts.
#[derive(Default)]
pub(crate) struct SpecBuilder<'a> {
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
    device_nodes: Vec<DeviceNode<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mounts: Vec<Mount<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hooks: Vec<Hook<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hook<'a> {
    hook_name: &'static str,
    path: &'a str,
    args: &'a [String],
    env: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DeviceNode<'a> {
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

impl<'a> SpecBuilder<'a> {
    /// Adds the default entry for a device, which has its device files and mounts.
    pub(crate) fn add_device(&mut self, id: &'a DeviceId, edits: &'a Edits) {
        self.devices.entry(id).or_insert_with(|| convert(&edits.nodes, &edits.mounts, &[]));
    }

    /// Adds an entry that also has the environment variables, in place of any with the same name.
    pub(crate) fn add_device_with_env(&mut self, id: &'a DeviceId, edits: &'a Edits) {
        self.devices.insert(id, convert(&edits.nodes, &edits.mounts, &edits.env));
    }

    /// Sets the environment variables that a container gets with its first device of the spec.
    pub(crate) fn set_shared_env(&mut self, env: &[Variable]) {
        self.shared = Some(convert(&[], &[], env));
    }

    /// Adds an entry that a backend has written itself, with those of `hooks` that belong to it. An
    /// entry with no name applies to the whole spec.
    pub(crate) fn add_entry(&mut self, entry: &'a CdiEntry, hooks: &'a [CdiHook]) {
        let edits = || {
            let own =
                hooks.iter().filter(|hook| hook.kind == entry.kind && hook.name == entry.name);
            let own = own.map(|hook| Hook {
                hook_name: "createContainer",
                path: hook.path.as_str(),
                args: &hook.args,
                env: hook.env.iter().map(assignment).collect(),
            });
            ContainerEdits {
                hooks: own.collect(),
                ..convert(&entry.nodes, &entry.mounts, &entry.env)
            }
        };
        match &entry.name {
            Some(name) => self.devices.entry(name).or_insert_with(edits),
            None => self.shared.get_or_insert_with(edits),
        };
    }

    pub(crate) fn names(&self) -> BTreeSet<String> {
        self.devices.keys().map(|id| id.file_name()).collect()
    }

    /// Returns the spec as JSON, or `None` if it has no devices, since a runtime refuses such a
    /// spec.
    pub(crate) fn render(&self, kind: &str) -> Option<serde_json::Result<Vec<u8>>> {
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

/// Returns the host paths of the device files in an entry of a spec that was read back.
pub(crate) fn host_paths(entry: &serde_json::Value) -> impl Iterator<Item = &str> {
    let device_files = entry["containerEdits"]["deviceNodes"].as_array().into_iter().flatten();
    device_files.filter_map(|device_file| device_file["hostPath"].as_str())
}

fn convert<'a>(
    device_files: &'a [devplug_sdk::Node],
    mounts: &'a [devplug_sdk::Mount],
    env: &[Variable],
) -> ContainerEdits<'a> {
    let is_empty = device_files.is_empty() && mounts.is_empty() && env.is_empty();
    let env = env.iter().map(assignment);
    let device_files = device_files.iter().map(|device_file| DeviceNode {
        path: device_file.container_path.as_str(),
        host_path: device_file.host_path.as_str(),
        permissions: device_file.permissions.to_string(),
    });
    let mounts = mounts.iter().map(|mount| Mount {
        host_path: mount.host_path.as_str(),
        container_path: mount.container_path.as_str(),
        options: ["rbind", "rprivate", if mount.read_only { "ro" } else { "rw" }],
    });
    ContainerEdits {
        env: env.chain(is_empty.then(|| FILLER_ENV.to_owned())).collect(),
        device_nodes: device_files.collect(),
        mounts: mounts.collect(),
        hooks: Vec::new(),
    }
}

fn assignment(variable: &Variable) -> String {
    format!("{}={}", variable.name(), variable.value())
}
