//! These functions look at the kubelet and at other plugins for `doctor`. They register nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use devplug_inventory::SlotId;
use devplug_sdk::ResourceName;

use crate::layout::Layout;
use crate::pod_resources::PodResourcesClient;
use crate::socket;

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
    let ours = socket::list(&layout.plugin_dir, &layout.socket_prefix());
    !socket::listening(ours.unwrap_or_default()).await.is_empty()
}

/// Returns the live sockets of other plugins and instances. This makes no call on the sockets,
/// because a second stream can make a plugin lose the health events that the kubelet should get.
pub async fn other_plugins(layout: &Layout) -> Vec<PathBuf> {
    socket::listening(layout.other_plugins_sockets()).await
}
