//! This module recognizes other plugins by their sockets. Many that devplugd replaces list
//! the same device IDs as it does, so only the names of their sockets show that they run.

use base64::prelude::{BASE64_STANDARD, Engine};
use devplug_sdk::ResourceName;

/// Returns the resource that another plugin serves on a socket of this file name.
pub fn resource_of_socket(socket: &str) -> Option<ResourceName> {
    let stem = socket.strip_suffix(".sock").unwrap_or(socket);
    let name = match stem.split_once('-') {
        // generic-device-plugin follows the encoded name with the time of its start.
        Some(("gdp", rest)) => {
            String::from_utf8(BASE64_STANDARD.decode(rest.split_once('-')?.0).ok()?).ok()?
        }
        Some(("nvidia", name)) => format!("nvidia.com/{name}"),
        Some((domain, name)) if domain.ends_with(".intel.com") && !domain.contains('_') => {
            format!("{domain}/{name}")
        }
        _ => stem.replacen('_', "/", 1),
    };
    name.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_other_plugins_sockets_name_their_resources() {
        for (socket, resource) in [
            ("nvidia-mig-1g.5gb.sock", Some("nvidia.com/mig-1g.5gb")),
            ("intel.com_sriov_net-a.sock", Some("intel.com/sriov_net-a")),
            ("gdp-c3F1YXQuYWkvZnVzZQ==-1767225600.sock", Some("squat.ai/fuse")),
            ("amd.com_cpx_nps4", Some("amd.com/cpx_nps4")),
            ("gpu.intel.com-i915.sock", Some("gpu.intel.com/i915")),
            ("gdp-%%-1.sock", None),
            ("kubevirt-kvm.sock", None),
        ] {
            assert_eq!(super::resource_of_socket(socket).as_ref().map(|r| r.as_str()), resource);
        }
    }
}
