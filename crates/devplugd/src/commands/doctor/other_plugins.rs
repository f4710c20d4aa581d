//! This module checks whether another device plugin serves one of the config's resource names.

use std::collections::{BTreeMap, BTreeSet};

use devplug_import::resource_of_socket;
use devplug_inventory::SlotId;
use devplug_node::{Layout, diagnostics};
use devplug_sdk::ResourceName;
use devplug_status::status::Status;
use devplug_status::{NodeSnapshot, counted, some_of};

use super::report::Check;

/// Runs the check. `allocatable` has the devices that the kubelet takes to be healthy, if
/// PodResources answered.
pub(super) async fn examine(
    mut check: Check<'_>,
    layout: &Layout,
    node: Option<&NodeSnapshot>,
    status: Option<&Status>,
    allocatable: Option<BTreeMap<ResourceName, BTreeSet<SlotId>>>,
) {
    let sockets = diagnostics::other_plugins(layout).await;
    let sockets = Vec::from_iter(sockets.iter().flat_map(|path| path.file_name()?.to_str()));
    // The control socket of a daemon in a pod may be out of reach, but its sockets for the kubelet
    // are not.
    let has_no_daemon = status.is_none() && !diagnostics::is_instance_listening(layout).await;
    let is_foreign = |name: &ResourceName, slots: &BTreeSet<SlotId>| {
        let mut resources = status.iter().flat_map(|status| &status.resources);
        resources.find(|ours| ours.name == name.as_str() && ours.driver.is_none()).map_or(
            has_no_daemon,
            |ours| {
                let listed = BTreeSet::from_iter(ours.devices.iter().map(|device| &*device.id));
                slots.iter().any(|slot| !listed.contains(slot.device()))
            },
        )
    };
    let foreign = allocatable.iter().flatten().filter(|(name, slots)| is_foreign(name, slots));
    let named = sockets.iter().filter_map(|socket| resource_of_socket(socket));
    let backends = node.iter().flat_map(|node| &node.backends);
    let entries = backends.flat_map(|(view, _)| &view.config.entries);
    let others = some_of(sockets.iter().copied());
    for name in BTreeSet::from_iter(foreign.map(|(name, _)| name.clone()).chain(named)) {
        if entries.clone().any(|entry| entry.name.covers(&name)) {
            let hint = if others.is_empty() { String::new() } else { format!(" (see {others})") };
            let fix = format!("stop that plugin{hint}, or rename the resource");
            check.fail(format!("another plugin serves {name}"), fix);
        }
    }
    check.otherwise_ok(match (counted(sockets.len(), "socket"), allocatable) {
        _ if sockets.is_empty() => "no other plugin has a socket".to_owned(),
        (count, Some(_)) => format!("{count} under other names: {others}"),
        (count, None) => format!("{count} under names that are not known: {others}"),
    });
}
