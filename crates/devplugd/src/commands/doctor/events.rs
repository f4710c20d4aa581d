//! Whether the kernel's events can reach this process.

use std::fs;

use devplug_daemon::Settings;
use devplug_hotplug::Hotplug;

use super::report::Report;

const TIMER: &str = "changes show only after `scan_interval`";

pub(super) fn examine(report: &mut Report, settings: &Settings) {
    let [uevents, links] = Hotplug::try_sources();
    let allow = "allow AF_NETLINK sockets in the seccomp profile or the unit";
    let mut check = report.check("uevents");
    // Only the first user namespace maps every ID.
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if let Err(error) = uevents {
        check.warn(format!("cannot listen: {error}; {TIMER}"), allow);
    } else if !map.is_empty() && !map.split_whitespace().eq(["0", "0", "4294967295"]) {
        check.warn(
            format!("a user namespace of its own may get none, and then {TIMER}"),
            "set `hostUsers: true`",
        );
    }
    check.otherwise_ok("they can be received");

    let mut check = report.check("rtnetlink");
    if let Err(error) = links {
        check.warn(format!("cannot listen: {error}; {TIMER}"), allow);
    } else if let Some(sign) = sign_of_a_pods_network(settings) {
        check.warn(
            format!("this is not the host's network namespace: {sign}; {TIMER}"),
            "set `hostNetwork: true`",
        );
    }
    check.otherwise_ok("link changes can be received");
}

/// A NIC whose interface is in another namespace keeps an empty `net`.
fn sign_of_a_pods_network(settings: &Settings) -> Option<String> {
    let functions = fs::read_dir(settings.sysfs_root.join("bus/pci/devices")).ok()?.flatten();
    let nets = functions.filter_map(|function| fs::read_dir(function.path().join("net")).ok());
    let counts: Vec<usize> = nets.map(Iterator::count).collect();
    let is_blind = !counts.is_empty() && counts.iter().all(|count| *count == 0);
    is_blind.then(|| "no NIC shows an interface".to_owned())
}
