use super::*;

const DEV: &str = "--node-labels=pool=dev,zone=a";
const NO_LABELS: &str = "--node-labels=";

fn pools() -> String {
    let shared = entry(SHARED, "sriov", "node_selector = \"pool=dev\"\nreplicas = 2");
    "[cluster]\n".to_owned() + &sriov(&(shared + &entry(VFS, "sriov", "expect = 2")))
}

#[test]
fn each_node_gets_the_entries_that_its_labels_select() {
    let rig = rig_with_vfs("");
    rig.config(&pools());
    assert_eq!(rig.run(&["check"]).stderr, "");
    assert_eq!(ids(&rig.json(&["devices", DEV]), SHARED), [FIRST, SECOND]);
    assert_eq!(ids(&rig.json(&["devices", NO_LABELS]), VFS), [FIRST, SECOND]);
    assert!(!rig.run(&["check", NO_LABELS]).stdout.contains(SHARED));
    let explained = rig.run(&["explain", "--scan", SHARED, NO_LABELS]);
    assert!(explained.stderr.contains("only for nodes with `pool=dev`"), "{explained:?}");
    assert!(rig.run(&["explain", "--scan", FIRST, NO_LABELS]).stdout.contains(" 12 "));
    let unknown = rig.run(&["devices"]);
    assert!(unknown.stderr.contains("--node-labels") && !unknown.stdout.contains(FIRST));
}

#[test]
fn mistakes_are_refused_on_every_node_but_entries_for_different_nodes_may_differ() {
    let rig = rig_with_vfs("");
    let with = |one: &str, other: &str| {
        rig.config(
            &("[cluster]\n".to_owned()
                + &sriov(&(entry(VFS, "sriov", one) + &entry(VFS, "sriov", other)))),
        );
    };
    let (dev, others) = ("node_selector = \"pool=dev\"\n", "node_selector = \"pool!=dev\"\n");
    with(&format!("{dev}max_request = 1"), &format!("{others}max_request = 2"));
    assert_eq!(rig.run(&["check"]).stderr, "");
    with(&format!("{dev}max_request = 1"), "max_request = 2");
    assert!(refusal(&rig, &[]).contains("another `max_request`"));
    for (line, expected) in [
        ("node_selector = \"pool=dev\"\nreplicas = 0", "`replicas` must be"),
        ("node_selector = \"pool: dev\"", "write conditions like"),
        ("node_selector = { pool = \"dev\" }", "as for `kubectl get -l`"),
        ("node_selector = \"pool=a,pool=b\"", "pool in (a,b)"),
        ("expect = 0", "1 or more"),
    ] {
        with(line, "");
        assert!(refusal(&rig, &[NO_LABELS]).contains(expected), "{line}");
    }
    for line in ["node_selector = \"a\"", "evict_after = \"5m\""] {
        rig.config(&sriov(&entry(VFS, "sriov", line)));
        assert!(refusal(&rig, &[]).contains("add the table `[cluster]`"), "{line}");
    }
}

#[test]
fn a_backend_waits_for_unknown_labels_and_the_others_serve() {
    let rig = rig_with_vfs("");
    rig.tree.node(None, "misc", "fuse", "10:229");
    let fuse = entry("example.com/fuse", "udev", "match.devnode = \"/dev/fuse\"");
    rig.config(&format!("{}[backend.udev]\n{fuse}", pools()));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("example.com/fuse", "fuse");
    eventually_eq("waiting", || status(&rig)["backends"][0]["status"].clone());
    assert_eq!(kubelet.resources(), ["example.com/fuse"]);
    assert!(rig.run(&["doctor"]).stdout.contains("node: cannot use KUBECONFIG"));
    assert!(
        rig.run(&["status"])
            .stdout
            .contains("Cluster (node, node_devices_spec): cannot use KUBECONFIG")
    );
}

#[test]
fn a_daemon_that_cannot_get_the_labels_keeps_the_config_that_it_serves() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    rig.config(&pools());
    daemon.expect_log("needs the node's labels", "help", "once the API server");
    daemon.await_scans("sriov");
    assert_eq!((kubelet.seen(VFS).lists, &status(&rig)["ready"]), (1, &json!(true)));
}

#[test]
fn the_last_labels_serve_after_a_restart_and_a_held_device_stays_in_its_old_resource() {
    let rig = rig_with_vfs("");
    let (kubelet, mut daemon) = (rig.config(&pools()).kubelet(), rig.daemon_with(&[NO_LABELS]));
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("holder", VFS, &[FIRST]).unwrap();
    let saved = || {
        std::fs::read_to_string(rig.path("state/default/config.history.json")).unwrap_or_default()
    };
    eventually_eq(true, || saved().contains("node_labels"));
    daemon.stop(Signal::SIGTERM);

    let moved = format!("{SECOND}::0 {SECOND}::1");
    let mut daemon = rig.daemon_with(&[DEV]);
    kubelet.expect(SHARED, &moved);
    eventually_eq(true, || saved().contains("\"zone\""));
    daemon.stop(Signal::SIGKILL);
    eventually_eq(0, || kubelet.seen(SHARED).streams);

    let _daemon = rig.daemon();
    eventually_eq(1, || kubelet.seen(SHARED).streams);
    kubelet.expect(SHARED, &moved);
    eventually_eq([FIRST], || kubelet.seen(VFS).healthy());
    assert_eq!(status(&rig)["expectations"], json!([]), "an earlier entry takes all devices");
    assert_eq!(ids(&rig.devices(), SHARED), [FIRST, SECOND]);
    kubelet.end("holder");
    kubelet.expect(SHARED, &format!("{FIRST}::0 {FIRST}::1 {moved}"));
}

#[test]
fn a_node_with_no_backend_is_ready_and_leaves_another_plugins_resource_alone() {
    let rig = rig_with_vfs("");
    rig.config(&format!(
        "[cluster]\n[backend.sriov]\nnode_selector = \"pool=nic\"\n{}",
        entry(VFS, "sriov", "")
    ));
    let kubelet = rig.kubelet();
    kubelet.admit_elsewhere("theirs", VFS, FIRST, &[]);
    let _daemon = rig.daemon_with(&[DEV]);
    eventually_eq(true, || status(&rig)["ready"].clone());
    let status = status(&rig);
    assert_eq!(status["backends"], json!([]));
    assert_eq!(
        status["config"]["unselected"],
        json!([{ "backend": "sriov", "resource": VFS, "node_selector": "pool=nic" }])
    );
    assert_eq!(kubelet.seen(VFS).registrations, 0);
}

#[test]
fn a_node_without_the_driver_is_ready_and_lacks_what_it_expects() {
    let rig = rig();
    let gpus = entry("nvidia.com/gpu", "nvidia", "expect = 8");
    rig.config(&format!("[cluster]\n[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{gpus}"));
    let (_kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || status(&rig)["ready"].clone());
    let missing = |count: u32| {
        let line = format!("devplugd_missing_devices{{resource=\"nvidia.com/gpu\"}} {count}");
        eventually_eq(true, || rig.run(&["metrics"]).stdout.contains(&line));
    };
    missing(8);
    rig.nvml(7).install();
    missing(1);
    assert!(rig.run(&["status"]).stdout.contains("nvidia.com/gpu has 7 of 8 expected devices"));
}
