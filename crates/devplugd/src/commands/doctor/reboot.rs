//! This module checks whether the node's pods would survive a reboot.

use devplug_boot_service::{BootService, Condition};
use devplug_daemon::Settings;
use devplug_node::is_in_container;
use devplug_status::NodeSnapshot;

use super::report::Check;

/// The unit of `deploy/` has this name.
const HOST_UNIT: &str = "devplugd.service";
const WOULD_FAIL: &str = "pods with devices would fail at a reboot";

pub(super) fn examine(mut check: Check, settings: &Settings, node: &NodeSnapshot) {
    let mut entries = node.backends.iter().flat_map(|(view, _)| &view.config.entries).peekable();
    if entries.peek().is_none() {
        return check.skip("there is no resource");
    } else if entries.all(|entry| entry.via.driver().is_some()) {
        return check
            .ok("pods would survive a reboot, because those with claims wait for the daemon");
    }
    let service = BootService::new(&settings.layout);
    let unit = &service.name;
    let survive =
        |unit: &str| format!("pods would survive a reboot: {unit} starts before the kubelet");
    match service.condition() {
        Condition::Ready { has_run: true } => check.ok(survive(unit) + ", as it did in this boot"),
        Condition::Ready { has_run: false } => check.ok(survive(unit) + ", but has had no boot yet"),
        Condition::Absent if !is_in_container() && service.is_enabled(HOST_UNIT) => {
            check.ok(survive(HOST_UNIT))
        }
        Condition::Absent => check.warn(
            format!("{WOULD_FAIL}, because no daemon starts before the kubelet"),
            "set the chart's bootService to true; if it is, the pod's log says what is wrong",
        ),
        Condition::Incomplete(path) => check.warn(
            format!("{WOULD_FAIL}, because {} is missing", path.display()),
            "a ready pod with bootService mends that within a minute, or logs why it cannot",
        ),
        Condition::DidNotStart => check.warn(
            format!("{WOULD_FAIL}, because {unit} did not start in this boot"),
            format!("on the host, run `journalctl -b -u {unit}`"),
        ),
        Condition::UnknownKubelet => check.warn(
            format!("pods may fail at a reboot, because {unit} knows none of this node's units as the kubelet's"),
            format!("add a drop-in to {unit}, with the kubelet's unit in `Before=`"),
        ),
    }
}
