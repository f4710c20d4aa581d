//! This module checks that the kernel's events can reach this process.

use std::fs;

use devplug_daemon::Settings;
use devplug_hotplug::Hotplug;

use super::report::Report;

const WITHOUT_EVENTS: &str = "changes show only after `scan_interval`";

pub(super) async fn examine(report: &mut Report, settings: &Settings) {
    let [uevents, links] = Hotplug::try_sources().await;
    let allow = "allow AF_NETLINK sockets in the seccomp profile or the unit";
    let mut check = report.check("uevents");
    // Only the initial user namespace maps every UID.
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if let Err(error) = uevents {
        check.warn(format!("cannot listen: {error}; {WITHOUT_EVENTS}"), allow);
    } else if !map.is_empty() && !map.split_whitespace().eq(["0", "0", "4294967295"]) {
        check.warn(
            format!("a user namespace of its own may get no uevents, and then {WITHOUT_EVENTS}"),
            "set `hostUsers: true`",
        );
    }
    check.otherwise_ok("uevents can be received");

    let mut check = report.check("rtnetlink");
    if let Err(error) = links {
        check.warn(format!("cannot listen: {error}; {WITHOUT_EVENTS}"), allow);
    } else if let Some(evidence) = evidence_of_pod_network(settings) {
        check.warn(
            format!("this is not the host's network namespace: {evidence}; {WITHOUT_EVENTS}"),
            "set `hostNetwork: true`",
        );
    }
    check.otherwise_ok("link changes can be received");
}

/// Returns evidence that this process is in a pod's network namespace. A NIC whose interface is in
/// another namespace has an empty `net` directory in sysfs.
fn evidence_of_pod_network(settings: &Settings) -> Option<String> {
    let functions = fs::read_dir(settings.sysfs_root.join("bus/pci/devices")).ok()?.flatten();
    let nets = functions.filter_map(|function| fs::read_dir(function.path().join("net")).ok());
    let counts: Vec<usize> = nets.map(Iterator::count).collect();
    let sees_no_interface = !counts.is_empty() && counts.iter().all(|count| *count == 0);
    sees_no_interface.then(|| "no NIC shows an interface".to_owned())
}
