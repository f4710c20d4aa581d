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
