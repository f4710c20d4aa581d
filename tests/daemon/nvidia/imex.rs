//! These tests cover IMEX channels.

use super::cdi::paths;
use super::*;
use crate::cdi::resolve;

const CHANNEL: &str = "/dev/nvidia-caps-imex-channels/channel0";

#[test]
fn each_way_of_granting_brings_the_channel_and_a_missing_one_is_left_out() {
    let options = "cdi = true\noptions = { hand_over = [\"variable\", \"mounts\", \"nodes\"], imex_channels = [0, 5] }";
    let (rig, _nvml) =
        shaped(Gpus::BridgedPairs, &format!("{EAGER}\n{}", entry(GPUS, "nvidia", options)));
    put(&rig.path(&CHANNEL[1..]), "");
    let (kubelet, daemon) = serve(&rig, GPUS);
    let grant = kubelet.admit("pod", GPUS, 2).unwrap().grant;
    let name = "k8s.device-plugin.nvidia.com/imex-channel=0";
    assert_eq!(grant.env["NVIDIA_IMEX_CHANNELS"], "0");
    assert_eq!(
        grant
            .nodes
            .iter()
            .filter(|node| node.host_path.contains("imex"))
            .map(|node| &node.container_path)
            .collect::<Vec<_>>(),
        [CHANNEL]
    );
    assert!(
        grant
            .mounts
            .iter()
            .any(|mount| mount.container_path == "/var/run/nvidia-container-devices/imex/0")
    );
    assert_eq!(grant.cdi_devices.iter().filter(|device| device.name == name).count(), 1);
    assert_eq!(paths(&resolve(&rig, name).unwrap()), [CHANNEL]);
    daemon.await_scans("nvidia");
    daemon.expect_log("the backend warns", "warning", "channel5 does not exist");
    assert_eq!(daemon.records("the backend warns").len(), 1);
}

#[test]
fn a_required_channel_keeps_the_cards_unhealthy_until_it_exists() {
    let options = "options = { imex_channels = 0, imex_required = true }";
    let (rig, _nvml) = machine(2, &format!("{EAGER}\n{}", entry(GPUS, "nvidia", options)));
    let (kubelet, daemon) = serve(&rig, GPUS);
    daemon.expect_log("device is unhealthy", "reason", &format!("{CHANNEL} does not exist"));
    put(&rig.path(&CHANNEL[1..]), "");
    kubelet.expect(GPUS, &list(&[true; 2]));
    assert_eq!(kubelet.admit("pod", GPUS, 1).unwrap().grant.env["NVIDIA_IMEX_CHANNELS"], "0");
}
