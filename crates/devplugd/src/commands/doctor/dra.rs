//! This module checks what DRA needs of the node. Only a running daemon can say whether the API
//! server is in reach.

use devplug_daemon::Settings;
use devplug_status::NodeSnapshot;
use devplug_status::status::Status;

use super::access::may_write;
use super::report::Check;

pub(super) fn examine(
    mut check: Check,
    settings: &Settings,
    node: &NodeSnapshot,
    status: Option<&Status>,
) {
    let drivers = status.map_or(&[][..], |status| &status.drivers);
    let mut entries = node.backends.iter().flat_map(|(view, _)| &view.config.entries);
    if drivers.is_empty() && entries.all(|entry| entry.via.driver().is_none()) {
        return check.skip("no resource uses DRA");
    }
    let dir = settings.layout.registry_dir();
    if let Err(error) = dir.read_dir().and_then(|_| may_write(&dir)) {
        check.fail(
            format!("cannot write {}: {error}", dir.display()),
            "mount the kubelet's plugins_registry there, writable, or name its parent with --kubelet-root",
        );
    }
    if status.is_none() && settings.node_name.is_none() {
        check.fail("NODE_NAME is not set", "set it to this node's name in the cluster");
    }
    for driver in drivers {
        match (driver.obstacle(), driver.registration.registered) {
            (None, _) => check.ok(format!("{} is registered, and its ResourceSlices are up to date", driver.name)),
            (Some(why), false) => check.fail(why, "DRA needs a running kubelet of 1.34 or later"),
            (Some(why), true) => check.fail(
                why,
                "see that the API server is up and in reach, and that the daemon has NODE_NAME, and an account or KUBECONFIG with the chart's ClusterRole",
            ),
        }
        for one in driver.limitations.iter().filter(|one| one.needs_action) {
            check.warn(
                format!("{}: {}", one.feature, one.message),
                "turn the feature gate on in every component or change the config, and give the daemon the chart's ClusterRole",
            );
        }
    }
    check.otherwise_ok(format!("{} can be written", dir.display()));
}
