//! Whether another plugin serves a name of ours.

use std::collections::{BTreeMap, BTreeSet};

use devplug_inventory::SlotId;
use devplug_kubelet::Layout;
use devplug_sdk::ResourceName;

use super::Check;
use crate::inspect::status::Status;
use crate::inspect::{Node, counted, some_of};

/// `believed` is what the kubelet has healthy, if it says.
pub(super) async fn examine(
    mut check: Check<'_>,
    layout: &Layout,
    node: Option<&Node>,
    status: Option<&Status>,
    believed: Option<BTreeMap<ResourceName, BTreeSet<SlotId>>>,
) {
    let sockets = layout.other_plugins().await;
    let sockets = Vec::from_iter(sockets.iter().flat_map(|path| path.file_name()?.to_str()));
    // A daemon in a pod has its control socket out of sight, and not those for the kubelet.
    let is_ours_absent = status.is_none() && !layout.is_in_use().await;
    let is_foreign = |name: &ResourceName, slots: &BTreeSet<SlotId>| {
        let mut resources = status.iter().flat_map(|status| &status.resources);
        resources.find(|ours| ours.name == name.as_str() && ours.driver.is_none()).map_or(
            is_ours_absent,
            |ours| {
                let listed = BTreeSet::from_iter(ours.devices.iter().map(|device| &*device.id));
                slots.iter().any(|slot| !listed.contains(slot.device()))
            },
        )
    };
    let foreign = believed.iter().flatten().filter(|(name, slots)| is_foreign(name, slots));
    let named = sockets.iter().filter_map(|socket| resource_of(socket));
    let backends = node.iter().flat_map(|node| &node.backends);
    let entries = backends.flat_map(|(view, _)| &view.config.entries);
    let others = some_of(sockets.iter().copied());
    for name in BTreeSet::from_iter(foreign.map(|(name, _)| name.clone()).chain(named)) {
        if entries.clone().any(|entry| entry.name.covers(&name)) {
            let clue = if others.is_empty() { String::new() } else { format!(" (see {others})") };
            let fix = format!("stop that plugin{clue}, or rename the resource");
            check.fail(format!("another plugin serves {name}"), fix);
        }
    }
    check.otherwise_ok(match (counted(sockets.len(), "socket"), believed) {
        _ if sockets.is_empty() => "no other plugin has a socket".to_owned(),
        (count, Some(_)) => format!("{count} under other names: {others}"),
        (count, None) => format!("{count} under names that are not known: {others}"),
    });
}

/// NVIDIA's plugin and the SR-IOV plugin list the same IDs as we do, so only their sockets tell.
fn resource_of(socket: &str) -> Option<ResourceName> {
    let stem = socket.strip_suffix(".sock")?;
    let nvidias = stem.strip_prefix("nvidia-").map(|name| format!("nvidia.com/{name}"));
    nvidias.unwrap_or_else(|| stem.replacen('_', "/", 1)).parse().ok()
}
