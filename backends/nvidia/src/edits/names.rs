//! This module has the names by which NVIDIA's toolkit and running pods know a grant.

use devplug_sdk::{CdiKind, Error, Mount};

pub(crate) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
/// NVIDIA's toolkit takes the names of the mounts in this directory as the list of devices.
pub(super) const LIST_DIR: &str = "/var/run/nvidia-container-devices";
const CDI_VENDOR: &str = "k8s.device-plugin.nvidia.com";

pub(super) fn cdi_kind(class: &str) -> Result<CdiKind, Error> {
    Ok(format!("{CDI_VENDOR}/{class}").parse()?)
}

/// Returns the mount that asks NVIDIA's toolkit for the device of this name.
pub(super) fn list_mount(name: &str) -> Result<Mount, Error> {
    let (host_path, container_path) = ("/dev/null".parse()?, format!("{LIST_DIR}/{name}").parse()?);
    Ok(Mount { host_path, container_path, read_only: false })
}
