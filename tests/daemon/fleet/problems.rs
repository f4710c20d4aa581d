use super::*;

#[test]
fn a_wrong_kubelet_root_is_reported_and_devices_are_served_all_the_same() {
    let rig = rig_with_vfs("");
    // A pod's volume creates the directory wherever it is told to.
    std::fs::create_dir_all(rig.path("wrong/pod-resources")).unwrap();
    let root = format!("--kubelet-root={}", rig.path("wrong").display());
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon_with(&[&root]));
    kubelet.expect(VFS, BOTH);
    daemon.expect_log("installed wrongly", "reason", "kubeletRoot");
    assert!(
        rig.run(&["metrics"]).stdout.contains("devplugd_node_problem{problem=\"kubelet_root\"} 1")
    );
    assert!(rig.run(&["status"]).stdout.contains("wrong/pod-resources/kubelet.sock is missing"));
    assert_eq!(status(&rig)["ready"], true);
}

#[test]
fn a_node_in_two_groups_is_not_ready_until_one_of_them_has_left() {
    let rig = rig_with_vfs("");
    let (kubelet, gpu) = (rig.kubelet(), rig.daemon_with(&["--group=gpu"]));
    kubelet.expect(VFS, BOTH);
    let mut telco = rig.daemon_with(&["--group=telco"]);
    gpu.expect_log("installed wrongly", "reason", "groups gpu and telco");
    telco.expect_log("installed wrongly", "reason", "groups telco and gpu");
    assert_eq!(rig.run(&["probe", "ready", "--timeout=200ms"]).status, 1);
    telco.stop(Signal::SIGTERM);
    eventually_eq(true, || status(&rig)["ready"].clone());
}

#[test]
fn only_a_device_that_is_broken_or_gone_has_failed() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("holder", VFS, &[FIRST]).unwrap();
    let expect = |reason: &str, failed: bool| {
        eventually_eq((true, json!(failed)), || {
            let device = status(&rig)["resources"][0]["devices"][0].take();
            (device["reason"].to_string().contains(reason), device["failed"].clone())
        });
    };
    rig.config(&sriov(&entry(VFS, "sriov", "nodes = \"/dev/typo\"")));
    expect("/dev/typo", false);
    rig.tree.carrier(PF, "ens1f0", false);
    expect("no carrier", true);
    (0..2).for_each(|index| rig.tree.remove_vf(PF, index));
    expect("it is gone", true);
}
