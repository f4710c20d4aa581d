//! These tests cover held devices. The stand-in kubelet fails any test in which a held ID leaves
//! its list.

use devplug_testkit::{Daemon, Kubelet, Signal};

use crate::*;

/// A selector for VFs alone, because a PF that loses its last VF could be offered itself.
const ONLY_VFS: &str = "match.kind = \"vf\"";

/// Gives VF 0 to a pod, and removes both VFs. Once the free VF has left the list, the held one has
/// had its chance to leave too.
fn hold_and_remove(rig: &Rig, kubelet: &Kubelet) {
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    (0..2).for_each(|index| rig.tree.remove_vf(PF, index));
    kubelet.expect(VFS, "0000:3b:02.0!");
}

#[test]
fn a_vanished_device_stays_listed_until_its_pod_ends() {
    let rig = rig_with_vfs(ONLY_VFS);
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    hold_and_remove(&rig, &kubelet);
    assert_eq!(
        daemon.records("device is unhealthy").len(),
        2,
        "the free one turned unhealthy first"
    );
    kubelet.end("pod");
    kubelet.expect(VFS, "");
}

fn restart(rig: &Rig, kubelet: &mut Kubelet, mut daemon: Daemon) -> Daemon {
    daemon.stop(Signal::SIGKILL);
    kubelet.restart();
    rig.daemon()
}

#[test]
fn it_is_in_the_first_list_after_both_restart_while_pod_resources_is_empty() {
    let rig = rig_with_vfs(ONLY_VFS);
    let (mut kubelet, daemon) = (rig.kubelet(), rig.daemon());
    hold_and_remove(&rig, &kubelet);
    kubelet.faults(|faults| faults.pods_unknown = true);
    let _daemon = restart(&rig, &mut kubelet, daemon);
    kubelet.expect(VFS, "0000:3b:02.0!");
}

#[test]
fn pod_resources_alone_is_enough_for_the_first_list() {
    let rig = rig_with_vfs(ONLY_VFS);
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    hold_and_remove(&rig, &kubelet);
    daemon.stop(Signal::SIGTERM);
    kubelet.restart();
    std::fs::write(
        rig.path("kubelet/device-plugins/kubelet_internal_checkpoint"),
        "a later format",
    )
    .unwrap();
    let _daemon = rig.daemon();
    kubelet.expect(VFS, "0000:3b:02.0!");
}

#[test]
fn an_init_containers_device_is_held_until_its_pod_ends() {
    let rig = rig_with_vfs(ONLY_VFS);
    let (mut kubelet, daemon) = (rig.kubelet(), rig.daemon());
    hold_and_remove(&rig, &kubelet);
    kubelet.as_init_container("pod");
    let _daemon = restart(&rig, &mut kubelet, daemon);
    kubelet.expect(VFS, "0000:3b:02.0!");
    // Repeated lists show that the daemon is past waiting for PodResources.
    devplug_testkit::eventually_eq(true, || kubelet.seen(VFS).lists > 1);
    kubelet.end("pod");
    kubelet.expect(VFS, "");
}

#[test]
fn with_no_pod_resources_it_warns_once_and_keeps_what_it_granted() {
    let rig = rig_with_vfs(ONLY_VFS);
    let mut kubelet = Kubelet::new(&rig.path("kubelet"));
    kubelet.faults(|faults| faults.no_pod_resources = true);
    kubelet.start();
    let daemon = rig.daemon();
    hold_and_remove(&rig, &kubelet);
    assert_eq!(daemon.records("PodResources is missing").len(), 1);
}

#[test]
fn a_held_device_that_moves_is_offered_again_only_after_its_pod_ends() {
    let rig = rig_with_vfs(&format!(
        "match.driver = \"iavf\"\n{}",
        entry("example.com/dpdk", "sriov", "")
    ));
    let (mut kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    // A new daemon is certain to have seen the pod in PodResources.
    let daemon = restart(&rig, &mut kubelet, daemon);
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
    ["0000:3b:02.0", "0000:3b:02.1"].iter().for_each(|vf| rig.tree.bind(vf, Some("vfio-pci")));
    kubelet.expect(VFS, "0000:3b:02.0");
    kubelet.expect("example.com/dpdk", "0000:3b:02.1");
    daemon.expect_log("stays until its pod lets go", "device", "0000:3b:02.0");
    kubelet.end("pod");
    kubelet.expect("example.com/dpdk", "0000:3b:02.0 0000:3b:02.1");
    kubelet.expect(VFS, "");
}

#[test]
fn the_stand_in_notices_what_would_crash_the_real_kubelet() {
    let rig = rig_with_vfs(ONLY_VFS);
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    hold_and_remove(&rig, &kubelet);
    daemon.stop(Signal::SIGTERM);
    kubelet.faults(|faults| faults.pods_unknown = true);
    kubelet.restart();
    // With both of the kubelet's records gone, no plugin can know of the pod.
    std::fs::remove_file(rig.path("kubelet/device-plugins/kubelet_internal_checkpoint")).unwrap();
    let _daemon = rig.daemon();
    kubelet.expect(VFS, "");
    assert_eq!(kubelet.take_panics(), ["example.com/vf dropped 0000:3b:02.0, which pod holds"]);
}
