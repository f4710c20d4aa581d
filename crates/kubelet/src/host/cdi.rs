//! The CDI spec of one kind.

use devplug_inventory::Offer;
use devplug_sdk::Edits;
use serde::Serialize;

use crate::layout::file_name;

/// The oldest version with `hostPath`, so that containerd 1.7 reads it.
const VERSION: &str = "0.5.0";
/// CDI refuses a device with no edits, so one with no nodes or mounts gets this.
const MARKER: &str = "DEVPLUGD_CDI=1";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec<'a> {
    cdi_version: &'static str,
    kind: &'a str,
    devices: Vec<Device<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Device<'a> {
    name: String,
    container_edits: ContainerEdits<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ContainerEdits<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    env: Vec<&'static str>,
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

pub(super) fn spec<'a>(kind: &'a str, offers: &[&'a Offer]) -> Spec<'a> {
    let devices = offers.iter().filter_map(|offer| {
        Some(Device {
            name: file_name(&offer.device.id),
            container_edits: convert(offer.edits.as_ref()?),
        })
    });
    Spec { cdi_version: VERSION, kind, devices: devices.collect() }
}

fn convert(edits: &Edits) -> ContainerEdits<'_> {
    let nodes = edits.nodes.iter().map(|node| Node {
        path: node.container_path.as_str(),
        host_path: node.host_path.as_str(),
        permissions: node.permissions.to_string(),
    });
    let mounts = edits.mounts.iter().map(|mount| Mount {
        host_path: mount.host_path.as_str(),
        container_path: mount.container_path.as_str(),
        options: ["rbind", "rprivate", if mount.read_only { "ro" } else { "rw" }],
    });
    let is_empty = edits.nodes.is_empty() && edits.mounts.is_empty();
    ContainerEdits {
        env: if is_empty { vec![MARKER] } else { Vec::new() },
        device_nodes: nodes.collect(),
        mounts: mounts.collect(),
    }
}
