use std::fs;

use devplug_testkit::{Daemon, Kubelet, Signal, eventually_eq, put};

use crate::*;

const FIRST: &str = "0000:3b:02.0";
const AWAIT: &[&str] = &["--await-devices"];

/// Gives a pod this slot, and stops the daemon and the kubelet. At its next start, the kubelet does
/// not know the pod until [`readmit`].
fn shut_down_with_a_pod(rig: &Rig, slot: &str) -> Kubelet {
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || kubelet.seen(VFS).healthy().iter().any(|id| id == slot));
    kubelet.allocate("pod", VFS, &[slot]).unwrap();
    daemon.stop(Signal::SIGTERM);
    kubelet.stop();
    kubelet.faults(|faults| faults.pods_unknown = true);
    kubelet
}

fn boot(rig: &Rig, kubelet: &mut Kubelet) -> Daemon {
    let daemon = rig.daemon_with(AWAIT);
    daemon.expect_log("waiting for the kubelet", "resource", VFS);
    kubelet.start();
    daemon
}

fn readmit(kubelet: &Kubelet) {
    kubelet.faults(|faults| faults.pods_unknown = false);
}

fn refusal(kubelet: &Kubelet, slot: &str) -> String {
    kubelet.start_container(VFS, &[slot]).err().map_or(String::new(), |e| e.message().to_owned())
}

#[test]
fn a_missing_device_is_healthy_until_its_pod_is_admitted_and_its_container_waits_for_it() {
    let rig = rig_with_vfs("");
    let mut kubelet = shut_down_with_a_pod(&rig, FIRST);
    rig.tree.remove_vf(PF, 0);
    let mut first = boot(&rig, &mut kubelet);
    kubelet.expect(VFS, BOTH);
    assert!(refusal(&kubelet, FIRST).contains("since the node booted: it is gone"));
    assert!(kubelet.allocate("new", VFS, &[FIRST]).is_err());
    readmit(&kubelet);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1");

    // The next daemon goes on refusing the container, and a new kubelet admits the pod again.
    let second = rig.daemon_with(AWAIT);
    second.expect_count("registered with the kubelet", 1);
    first.stop(Signal::SIGTERM);
    assert!(refusal(&kubelet, FIRST).contains("since the node booted"));
    kubelet.faults(|faults| faults.pods_unknown = true);
    kubelet.restart();
    kubelet.expect(VFS, BOTH);
    readmit(&kubelet);

    rig.tree.vf(PF, 0, Some("iavf"));
    eventually_eq("", || refusal(&kubelet, FIRST));
    // A failure after that is an ordinary one, which keeps no container from restarting.
    eventually_eq(false, || {
        fs::read_to_string(rig.path("state/default/sriov.awaited.json")).unwrap().contains(FIRST)
    });
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    kubelet.restart();
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    assert!(!kubelet.seen(VFS).pre_start);
}

#[test]
fn a_backend_that_cannot_scan_yet_lists_only_the_held_replica_with_its_numa_node() {
    const SLOT: &str = "0000:3b:02.0::1";
    let rig = rig_with_vfs("");
    rig.config(&sriov(&format!(
        "wait_for = \"$RIG/driver\"\n{}",
        entry(VFS, "sriov", "replicas = 2")
    )));
    put(&rig.path("driver"), "");
    let mut kubelet = shut_down_with_a_pod(&rig, SLOT);
    let topology = |kubelet: &Kubelet| kubelet.seen(VFS).devices[SLOT].topology.clone();
    fs::remove_file(rig.path("driver")).unwrap();
    let _daemon = boot(&rig, &mut kubelet);
    kubelet.expect(VFS, SLOT);
    assert_eq!(topology(&kubelet).unwrap().nodes[0].id, 1);
    assert!(refusal(&kubelet, SLOT).contains("driver does not exist"));
    put(&rig.path("driver"), "");
    eventually_eq(4, || kubelet.seen(VFS).healthy().len());
    assert_eq!((refusal(&kubelet, SLOT).as_str(), kubelet.seen(VFS).stops), ("", 0));
}

#[test]
fn a_link_that_is_down_makes_the_container_wait_and_a_cordon_does_not() {
    let rig = rig_with_vfs("");
    let mut kubelet = shut_down_with_a_pod(&rig, FIRST);
    rig.tree.carrier(PF, "ens1f0", false);
    let _daemon = boot(&rig, &mut kubelet);
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1!");
    assert!(refusal(&kubelet, FIRST).contains("no carrier"));
    assert_eq!(rig.run(&["cordon", FIRST, "--reason=test"]).status, 0);
    rig.tree.carrier(PF, "ens1f0", true);
    kubelet.expect(VFS, BOTH);
    assert_eq!(refusal(&kubelet, FIRST), "");
    readmit(&kubelet);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1");
}

#[test]
fn a_container_never_starts_on_a_vfio_group_that_has_another_number_now() {
    for cdi in [false, true] {
        let rig = rig_with_vfs(&format!("cdi = {cdi}"));
        rig.tree.bind(FIRST, Some("vfio-pci"));
        let mut kubelet = shut_down_with_a_pod(&rig, FIRST);
        rig.tree.group(FIRST, 7);
        let _daemon = boot(&rig, &mut kubelet);
        kubelet.expect(VFS, if cdi { BOTH } else { "0000:3b:02.0! 0000:3b:02.1" });
        let reason = "its pod was granted /dev/vfio/100, and it is /dev/vfio/7 now";
        assert_eq!(refusal(&kubelet, FIRST).contains(reason), !cdi);
        kubelet.end("pod");
        readmit(&kubelet);
        kubelet.expect(VFS, BOTH);
    }
}

#[test]
fn nothing_is_awaited_without_the_flag_or_for_a_pod_that_runs() {
    for (args, is_running) in [(&[][..], false), (AWAIT, true)] {
        let rig = rig_with_vfs("");
        let mut kubelet = shut_down_with_a_pod(&rig, FIRST);
        rig.tree.remove_vf(PF, 0);
        kubelet.faults(|faults| faults.pods_unknown = !is_running);
        kubelet.start();
        let _daemon = rig.daemon_with(args);
        kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1");
        assert_eq!((kubelet.seen(VFS).lists, kubelet.seen(VFS).pre_start), (1, false));
    }
}

#[test]
fn a_starting_kubelet_waits_at_its_checkpoint_and_another_reader_is_not_taken_for_one() {
    const DELAYING: &str = "delaying the kubelet";
    let rig = rig_with_vfs("");
    let mut kubelet = shut_down_with_a_pod(&rig, FIRST);
    let daemon = rig.daemon_with(AWAIT);
    let checkpoint = rig.path("kubelet/device-plugins/kubelet_internal_checkpoint");
    let inode =
        format!(":{} ", std::os::unix::fs::MetadataExt::ino(&checkpoint.metadata().unwrap()));
    let is_leased = || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks.lines().any(|line| line.contains("LEASE") && line.contains(&inode))
    };
    eventually_eq(true, is_leased);
    fs::read(&checkpoint).unwrap();
    assert!(daemon.records(DELAYING).is_empty());

    eventually_eq(true, is_leased);
    kubelet.start();
    kubelet.expect(VFS, BOTH);
    daemon.expect_count(DELAYING, 1);
    assert!(!is_leased());
}
