//! This module recognizes other plugins by their sockets. NVIDIA's plugin and the SR-IOV plugin
//! list the same device IDs as devplugd, so only the names of their sockets show that they run.

use devplug_sdk::ResourceName;

/// Returns the resource that another plugin serves on a socket of this file name.
pub fn resource_of_socket(socket: &str) -> Option<ResourceName> {
    let stem = socket.strip_suffix(".sock")?;
    let nvidia_name = stem.strip_prefix("nvidia-").map(|name| format!("nvidia.com/{name}"));
    nvidia_name.unwrap_or_else(|| stem.replacen('_', "/", 1)).parse().ok()
}
