//! These functions look at the kubelet and at other plugins for `doctor`. They register nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use devplug_inventory::SlotId;
use devplug_sdk::ResourceName;

use crate::layout::Layout;
use crate::pod_resources::PodResourcesClient;
use crate::socket::is_listening;

/// Returns the slots that the kubelet counts as healthy, for every plugin on the node.
pub async fn allocatable(
    layout: &Layout,
) -> Result<BTreeMap<ResourceName, BTreeSet<SlotId>>, String> {
    let client = PodResourcesClient::new(layout.pod_resources_socket());
    let healthy = client.get_allocatable(&mut None).await?;
    Ok(healthy.into_iter().map(|(name, slots)| (name, slots.ids().collect())).collect())
}

/// Returns whether a daemon of this instance has a socket for the kubelet.
pub async fn is_instance_listening(layout: &Layout) -> bool {
    let is_ours = |name: &str| name.starts_with(&layout.socket_prefix());
    !live_sockets(&layout.plugin_dir, is_ours).await.is_empty()
}

/// Returns the live sockets of other plugins and instances. This makes no call on the sockets,
/// because a second stream can make a plugin lose the health events that the kubelet should get.
pub async fn other_plugins(layout: &Layout) -> Vec<PathBuf> {
    let is_other =
        |name: &str| name != "kubelet.sock" && !name.starts_with(&layout.socket_prefix());
    // The registry has storage drivers too. A device plugin's socket there is named for its
    // resource.
    let in_registry = live_sockets(&layout.registry_dir(), |name| name.contains('_')).await;
    [live_sockets(&layout.plugin_dir, is_other).await, in_registry].concat()
}

async fn live_sockets(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut live = Vec::new();
    for file in fs::read_dir(dir).into_iter().flatten().flatten() {
        let is_socket = file.file_type().is_ok_and(|kind| kind.is_socket());
        if is_socket
            && is_wanted(&file.file_name().to_string_lossy())
            && is_listening(&file.path()).await
        {
            live.push(file.path());
        }
    }
    live.sort();
    live
}
