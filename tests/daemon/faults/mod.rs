//! These tests check that, under faults, no device is granted twice, admission never waits and
//! nothing is lost.

mod admission;
mod config;
mod disks;
mod hardware;
mod process;

use std::fs;

use devplug_testkit::{Daemon, FakeNvml, Gpus, Kubelet, Signal, Usb, eventually_eq, put};

use crate::operate::{expect_all, text};
use crate::*;

const FIRST: &str = "0000:3b:02.0";
const SECOND: &str = "0000:3b:02.1";
const GPUS: &str = "nvidia.com/gpu";
const NVIDIA: &str = "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n";
/// The state directory, and the one that has the copies of its files.
const STATE: [&str; 2] = ["state", "kubelet/device-plugins/devplugd/default"];

/// Starts a daemon and waits until it has registered its first resource.
fn start(rig: &Rig) -> Daemon {
    let daemon = rig.daemon();
    eventually_eq(false, || daemon.records("registered with the kubelet").is_empty());
    daemon
}

/// Restarts the daemon and the kubelet, so that the kubelet has only the new daemon's lists, and
/// waits for a registration.
fn restart(rig: &Rig, kubelet: &mut Kubelet, daemon: &mut Daemon) {
    daemon.kill();
    kubelet.restart();
    *daemon = start(rig);
}

/// Removes or damages each file of saved state, and its copy too.
fn ruin_state(rig: &Rig, is_removed: bool) {
    for dir in [rig.path("state/default"), rig.path(STATE[1])] {
        for name in file_names(&dir).iter().filter(|name| name.ends_with(".json")) {
            match is_removed {
                true => fs::remove_file(dir.join(name)).unwrap(),
                false => put(&dir.join(name), "{\"version\": 1, \"no"),
            }
        }
    }
}

fn metric(rig: &Rig, name: &str) -> Option<u64> {
    let metrics = rig.run(&["metrics"]).stdout;
    metrics.lines().find_map(|line| line.strip_prefix(name)?.split(' ').next_back()?.parse().ok())
}
