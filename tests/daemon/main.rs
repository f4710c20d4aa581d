//! These tests run the real `devplugd` binary against the stand-in kubelet, the fake NVML and
//! made-up sysfs trees.
#![allow(clippy::unwrap_used, clippy::panic)]

mod amd;
mod boot;
mod bridge;
mod cdi;
mod chaos;
mod clean;
mod commands;
mod compat;
mod docs;
mod dra;
mod faults;
mod fleet;
mod handover;
mod holds;
mod import;
mod init;
mod nvidia;
mod operate;
mod probes;
mod rdma;
mod registration;
mod reload;
mod service;
mod sriov;
mod structure;
mod swap;
mod udev;
mod vendors;
mod vfio;
mod workers;

use devplug_testkit::proto::ContainerAllocateResponse;
use devplug_testkit::{Rig, entry};
use serde_json::Value;

/// Settings for frequent scans. A made-up tree sends no events, so only the timer finds changes.
const QUICK: &str = "scan_interval = \"20ms\"\nforget_after = \"1s\"\ndamping = \"0s\"";
const PF: &str = "0000:3b:00.0";
const BOTH: &str = "0000:3b:02.0 0000:3b:02.1";
const VFS: &str = "example.com/vf";

/// Returns an empty rig. `TEST_BINARY` can name another build, such as a release in which a test
/// should fail.
fn rig() -> Rig {
    Rig::new(std::env::var("TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_devplugd").to_owned()))
}

/// Returns a rig with a PF, its VFs `0000:3b:02.0` and `.1`, and the entry [`VFS`], which ends with
/// `rest`.
fn rig_with_vfs(rest: &str) -> Rig {
    let rig = rig();
    rig.tree.pf(PF, "ens1f0", 1);
    (0..2).for_each(|index| drop(rig.tree.vf(PF, index, Some("iavf"))));
    rig.config(&sriov(&entry(VFS, "sriov", rest)));
    rig
}

fn sriov(entries: &str) -> String {
    format!("[backend.sriov]\n{QUICK}\n{entries}")
}

fn sockets(rig: &Rig) -> usize {
    file_names(&rig.path("kubelet/device-plugins"))
        .iter()
        .filter(|name| name.starts_with("devplugd-"))
        .count()
}

/// Returns each granted device file as `host:container:permissions`.
fn nodes(grant: &ContainerAllocateResponse) -> Vec<String> {
    grant
        .nodes
        .iter()
        .map(|n| format!("{}:{}:{}", n.host_path, n.container_path, n.permissions))
        .collect()
}

/// Returns the host's files behind the device files that a container gets if it starts now. A
/// symbolic link or a CDI name that leads nowhere adds none.
fn host_files(rig: &Rig, grant: &ContainerAllocateResponse) -> Vec<String> {
    let direct = grant.nodes.iter().filter_map(|node| match node.host_path.starts_with("/dev/") {
        true => Some(node.host_path.clone()),
        false => Some(std::fs::read_link(&node.host_path).ok()?.display().to_string()),
    });
    let specs = grant.cdi_devices.iter().filter_map(|device| cdi::resolve(rig, &device.name));
    let nodes =
        specs.flat_map(|edits| edits["deviceNodes"].as_array().cloned().unwrap_or_default());
    direct.chain(nodes.map(|node| node["hostPath"].as_str().unwrap().to_owned())).collect()
}

/// Returns the IDs of a resource in the output of `devices --json`.
fn ids(survey: &Value, resource: &str) -> Vec<String> {
    let resource =
        survey["resources"].as_array().unwrap().iter().find(|r| r["name"] == resource).unwrap();
    resource["devices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|d| d["id"].as_str().unwrap().to_owned())
        .collect()
}

fn file_names(dir: &std::path::Path) -> Vec<String> {
    let entries = std::fs::read_dir(dir).into_iter().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
