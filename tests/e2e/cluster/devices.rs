//! These tests check that devices reach pods.

use std::fs;

use crate::node::{Node, PF, QUICK, VFS, container, vf_config};
use devplug_testkit::{FakeNvml, Signal, Usb, eventually_eq};
use serde_json::json;

#[test]
fn pods_get_fuse_and_gpus_before_and_after_a_kubelet_restart() {
    let node = Node::new(&["sysfs-root", "dev-root"]);
    node.mknod("/dev/fuse", fs::read_to_string("/sys/class/misc/fuse/dev").unwrap().trim());
    node.rig.nvml(2).install();
    node.rig.config(
        r#"[backend.nvidia]
           driver_root = "$RIG/driver"
           [backend.udev]
           [[resource]]
           name = "example.com/fuse"
           backend = "udev"
           match = { devnode = "/dev/fuse" }
           replicas = 3"#,
    );
    let daemon = node.rig.daemon();
    let open = "(exec 3</dev/fuse) 2>/dev/null && echo opened || echo refused";
    assert_eq!(node.output("asks-for-nothing", json!({}), open), "refused");

    for round in 1..=2 {
        eventually_eq(2 * round, || daemon.records("registered with the kubelet").len());
        node.expect("example.com/fuse", 3, 3);
        node.expect("nvidia.com/gpu", 2, 2);
        assert_eq!(
            node.output(&format!("fuse-{round}"), json!({ "example.com/fuse": 1 }), open),
            "opened"
        );
        let variable = node.output(
            &format!("gpus-{round}"),
            json!({ "nvidia.com/gpu": 2 }),
            "echo $NVIDIA_VISIBLE_DEVICES",
        );
        let mut uuids: Vec<&str> = variable.split(',').collect();
        uuids.sort_unstable();
        assert_eq!(uuids, [FakeNvml::uuid(0), FakeNvml::uuid(1)]);
        if round == 1 {
            node.lab(&["restart-kubelet"]);
        }
    }
}

/// The device files are real and the adapters are made up. Each adapter's device file has a device
/// number of its own.
#[test]
fn a_restarted_container_gets_its_own_devices_after_renumbering_with_cdi_and_without() {
    let node = Node::new(&[]);
    node.rig.tree.pf(PF, "ens1f0", 0);
    node.rig.tree.vf(PF, 0, Some("iavf"));
    node.rig.config(&format!(
        r#"[backend.sriov]
           [backend.udev]
           {QUICK}
           [[resource]]
           name = "example.com/plain"
           backend = "udev"
           match = {{ subsystem = "tty", serial = "A" }}
           [[resource]]
           name = "example.com/by.cdi"
           backend = "udev"
           match = {{ subsystem = "tty", serial = "B" }}
           options = {{ container_path = "/dev/modem" }}
           mounts = [{{ host_path = "$RIG/config.toml", container_path = "/mounted", read_only = true }}]
           cdi = true
           [[resource]]
           name = "example.com/no-nodes"
           backend = "sriov"
           cdi = true"#
    ));
    let plug = |port: u32, serial: &str, tty: u32, number: &str| {
        node.mknod(&format!("/dev/ttyUSB{tty}"), number);
        node.rig.tree.plug(Usb { bus: 1, port, serial: Some(serial), tty })
    };
    let plugged = [plug(1, "A", 0, "1:5"), plug(2, "B", 1, "1:7")];
    let daemon = node.rig.daemon();
    let limits =
        json!({ "example.com/plain": 1, "example.com/by.cdi": 1, "example.com/no-nodes": 1 });
    let offered = |allocatable| {
        ["example.com/plain", "example.com/by.cdi"].map(|name| node.expect(name, 1, allocatable))
    };
    offered(1);
    node.expect("example.com/no-nodes", 1, 1);

    let script = "echo $(stat -c %t:%T /dev/ttyUSB0 /dev/modem) $DEVPLUGD_CDI $(test -s /mounted && touch /mounted 2>&1)";
    let seen = node.observe(limits, script);
    let line = "1:5 1:7 1 touch: /mounted: Read-only file system\n";
    eventually_eq(line, seen);

    plugged.iter().for_each(|dir| node.rig.tree.unplug(dir));
    offered(0);
    plug(2, "B", 0, "1:7");
    plug(1, "A", 1, "1:5");
    offered(1);
    node.restart_observer();
    eventually_eq(line.repeat(2), seen);
    assert_eq!(daemon.records("allocated").len(), 3, "the kubelet replayed its replies");
}

#[test]
fn vanished_devices_stay_listed_while_held_and_the_kubelet_survives() {
    let node = Node::new(&[]);
    node.rig.tree.pf(PF, "ens1f0", 0);
    (0..3).for_each(|index| drop(node.rig.tree.vf(PF, index, Some("iavf"))));
    node.rig.config(&vf_config(VFS, "match.kind = \"vf\""));
    let mut daemon = node.rig.daemon();
    node.expect(VFS, 3, 3);
    let (one, forever) = (json!({ VFS: 1 }), "exec sleep 9999");
    node.create("holder", json!({ "containers": [container("main", one.clone(), forever)] }));
    // PodResources does not show an init container's device; only the checkpoint does.
    let init = json!({ "initContainers": [container("init", one, forever)], "containers": [container("main", json!({}), forever)] });
    node.create("init", init);
    eventually_eq("Running", || node.pod("holder", "{.status.phase}"));
    eventually_eq(false, || {
        node.pod("init", "{.status.initContainerStatuses[0].state.running}").is_empty()
    });

    (0..3).for_each(|index| node.rig.tree.remove_vf(PF, index));
    node.expect(VFS, 2, 0);
    let lists_both = |daemon: &devplug_testkit::Daemon| {
        daemon.expect_log("registered with the kubelet", "resource", VFS);
        assert_eq!(daemon.records("offering devices")[0]["total"], 2);
    };
    daemon.stop(Signal::SIGKILL);
    daemon = node.rig.daemon();
    lists_both(&daemon);

    node.lab(&["stop-kubelet"]);
    daemon.stop(Signal::SIGKILL);
    daemon = node.rig.daemon();
    daemon.expect_log("waiting for the kubelet", "resource", VFS);
    node.lab(&["start-kubelet"]);
    lists_both(&daemon);
    assert_eq!(node.output("afterwards", json!({}), "echo admitted"), "admitted");
    assert_eq!(node.pod("holder", "{.status.phase}"), "Running");

    node.delete_pods();
    node.expect(VFS, 0, 0);
    assert!(!fs::read_to_string("/var/log/kubelet.log").unwrap().contains("\npanic:"));
}
