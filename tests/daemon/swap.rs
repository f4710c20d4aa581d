//! These tests swap between devplugd and another plugin, on the kubelets up to 1.36 and on later
//! ones.

use devplug_testkit::{Kubelet, OtherPlugin, Signal, beside, eventually_eq};

use crate::bridge::kubelet;
use crate::*;

const REGISTERED: &str = "registered with the kubelet";
/// The name of this socket tells which resource it serves.
const KNOWN: &str = "example.com_vf.sock";
const SAME_IDS: [&str; 2] = ["0000:3b:02.0", "0000:3b:02.1"];

fn other_plugin(rig: &Rig, socket: &str, ids: &[&str]) -> OtherPlugin {
    OtherPlugin::start(&rig.path("kubelet/device-plugins").join(socket), VFS, ids)
}

/// Admits a pod and ends it. Returns whether devplugd answered.
fn is_ours(kubelet: &Kubelet) -> tonic::Result<bool> {
    let admitted = kubelet.admit("pod", VFS, 1)?;
    kubelet.end("pod");
    Ok(!admitted.grant.env.contains_key("PLUGIN"))
}

#[test]
fn a_swap_and_a_swap_back_have_no_gap() {
    for overlaps in [false, true] {
        let rig = rig_with_vfs("");
        let kubelet = kubelet(&rig, overlaps);
        let other = other_plugin(&rig, KNOWN, &SAME_IDS);
        kubelet.expect(VFS, BOTH);
        kubelet.admit("running", VFS, 1).unwrap();

        let mut daemon = rig.daemon();
        daemon.expect_log("took over from another plugin", "socket", KNOWN);
        eventually_eq(1, || kubelet.seen(VFS).failed_registrations);
        beside(
            1,
            || assert!(is_ours(&kubelet).unwrap()),
            || {
                drop(other);
                daemon.expect_count(REGISTERED, 2);
                eventually_eq(1, || kubelet.seen(VFS).streams);
            },
        );

        let _other = other_plugin(&rig, KNOWN, &SAME_IDS);
        daemon.await_scans("sriov");
        beside(
            1,
            || assert!(!is_ours(&kubelet).unwrap()),
            || {
                assert!(daemon.stop(Signal::SIGTERM).success());
                eventually_eq(1, || kubelet.seen(VFS).streams);
            },
        );
        assert_eq!((is_ours(&kubelet).unwrap(), kubelet.seen(VFS).stops), (false, 0));
        assert!(daemon.records("lost the kubelet").is_empty());
    }
}

#[test]
fn after_a_swap_the_kubelet_notices_the_daemons_exit() {
    for is_other_stopped in [false, true] {
        let rig = rig_with_vfs("");
        let kubelet = rig.kubelet();
        let mut other = Some(other_plugin(&rig, KNOWN, &SAME_IDS));
        let mut daemon = rig.daemon();
        eventually_eq(1, || kubelet.seen(VFS).failed_registrations);
        if other.take_if(|_| is_other_stopped).is_some() {
            daemon.expect_count(REGISTERED, 2);
        }
        daemon.stop(if is_other_stopped { Signal::SIGKILL } else { Signal::SIGTERM });
        eventually_eq(0, || kubelet.seen(VFS).healthy().len());
    }
}

#[test]
fn a_resource_that_leaves_the_config_leaves_its_name_to_a_later_plugin() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    daemon.await_scans("sriov");
    let _other = other_plugin(&rig, KNOWN, &SAME_IDS);
    daemon.await_scans("sriov");
    rig.config(&sriov(""));
    eventually_eq((0, 1), || (sockets(&rig), kubelet.seen(VFS).streams));
    assert_eq!((is_ours(&kubelet).unwrap(), kubelet.seen(VFS).stops), (false, 0));
}

#[test]
fn the_name_comes_back_as_soon_as_a_later_plugin_leaves() {
    for (overlaps, socket) in [(false, KNOWN), (true, KNOWN), (false, "x.sock"), (true, "x.sock")] {
        let rig = rig_with_vfs("");
        let (kubelet, daemon) = (kubelet(&rig, overlaps), rig.daemon());
        kubelet.expect(VFS, BOTH);
        daemon.await_scans("sriov");
        let other = other_plugin(&rig, socket, &["theirs"]);
        let wait = if socket == KNOWN { "300s" } else { "10s" };
        daemon.expect_log("another plugin claims this name", "retry_in", wait);
        // With PodResources unreachable, only the socket can show the exit.
        std::fs::remove_file(rig.path("kubelet/pod-resources/kubelet.sock")).unwrap();
        drop(other);
        daemon.expect_log("lost the kubelet", "cause", "another plugin took the name");
        kubelet.expect(VFS, BOTH);
        assert!(is_ours(&kubelet).unwrap());
        assert_eq!(kubelet.seen(VFS).stops, usize::from(!overlaps));
    }
}

#[test]
fn a_later_kubelets_call_shows_that_a_plugin_with_no_visible_socket_has_left() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (kubelet(&rig, true), rig.daemon());
    kubelet.expect(VFS, BOTH);
    daemon.process().freeze();
    let other = other_plugin(&rig, "x.sock", &["theirs"]);
    std::fs::remove_file(rig.path("kubelet/device-plugins/x.sock")).unwrap();
    daemon.process().signal(Signal::SIGCONT);
    daemon.expect_log("another plugin claims this name", "resource", VFS);
    std::fs::remove_file(rig.path("kubelet/pod-resources/kubelet.sock")).unwrap();
    // A pod that the other plugin admits at its last moment would hold an ID that nobody lists.
    let streams = kubelet.seen(VFS).streams;
    drop(other);
    eventually_eq(streams - 1, || kubelet.seen(VFS).streams);
    eventually_eq(true, || is_ours(&kubelet).is_ok_and(|is_ours| is_ours));
}
