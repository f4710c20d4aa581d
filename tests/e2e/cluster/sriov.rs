//! These tests check that made-up VFs reach pods. Their VFIO device files are real, with the
//! numbers of harmless devices.

use std::fs;

use devplug_testkit::{Daemon, Signal, entry, eventually_eq, put};
use serde_json::json;

use crate::node::{Node, PF, QUICK};

const VF: &str = "0000:3b:02.0";

/// Returns a node with two VFs on vfio-pci, in the IOMMU groups 100 and 101.
fn node() -> Node {
    let node = Node::new(&["files-root"]);
    fs::create_dir_all("/dev/vfio").unwrap();
    [("vfio", "1:3"), ("100", "1:5"), ("101", "1:7")]
        .iter()
        .for_each(|(name, number)| node.mknod(&format!("/dev/vfio/{name}"), number));
    node.rig.tree.pf(PF, "ens1f0", 0);
    (0..2).for_each(|index| drop(node.rig.tree.vf(PF, index, Some("vfio-pci"))));
    node
}

#[test]
fn a_pod_gets_vfs_through_cdi_and_without_and_cdi_follows_a_renumbered_group() {
    let node = node();
    node.rig.config(&format!(
        "[backend.sriov]\n{QUICK}\n{}{}",
        entry("a.io/cdi", "sriov", "match.vf_index = 0\ncdi = true"),
        entry("a.io/plain", "sriov", "match.vf_index = 1\ncdi = false")
    ));
    let _daemon = node.rig.daemon();
    node.expect("a.io/cdi", 1, 1);
    node.expect("a.io/plain", 1, 1);

    let script =
        "cd /dev/vfio; echo $PCIDEVICE_A_IO_CDI $PCIDEVICE_A_IO_PLAIN $(stat -c %n=%t:%T *)";
    let seen = node.observe(json!({ "a.io/cdi": 1, "a.io/plain": 1 }), script);
    let first = "0000:3b:02.0 0000:3b:02.1 100=1:5 101=1:7 vfio=1:3\n";
    eventually_eq(first, seen);
    let info = fs::read_to_string(format!(
        "/var/run/k8s.cni.cncf.io/devinfo/dp/a.io-cdi-{VF}-device.json"
    ));
    assert!(info.unwrap().contains(VF));

    node.mknod("/dev/vfio/42", "1:5");
    node.rig.tree.group(VF, 42);
    let specs = || {
        fs::read_dir("/var/run/cdi")
            .unwrap()
            .filter_map(|file| fs::read_to_string(file.ok()?.path()).ok())
    };
    eventually_eq(true, || specs().any(|spec| spec.contains("/dev/vfio/42")));
    node.restart_observer();
    eventually_eq(format!("{first}0000:3b:02.0 0000:3b:02.1 101=1:7 42=1:5 vfio=1:3\n"), seen);
}

/// The daemon runs as the operator's pod does: with its arguments, a read-only root, no
/// PodResources and no `/dev` of the host, and only the operator's directories to write in.
#[test]
fn the_operators_entry_point_follows_a_rewritten_file() {
    let node = node();
    let policy = |name: &str, range: &str| {
        let selectors = json!({ "pfNames": [format!("ens1f0#{range}")], "drivers": ["vfio-pci"], "IsRdma": false });
        let pool = json!({ "resourceName": name, "selectors": selectors, "SelectorObjs": null });
        put(&node.rig.path("pcidp/node-1"), json!({ "resourceList": [pool] }).to_string());
    };
    policy("first", "0");
    let confine = r#"writable="/var/lib/kubelet/device-plugins /var/run/cdi /var/run/k8s.cni.cncf.io/devinfo/dp"
        mkdir -p $writable
        for dir in $writable; do mount --bind $dir $dir; done
        for dir in / /run /var/lib /var/lib/kubelet; do mount -o remount,bind,ro $(findmnt -fno TARGET -T $dir); done
        for dir in /var/lib /run; do test ! -w $dir; done
        exec "$@""#;
    let mut command = std::process::Command::new("unshare");
    command.args(["--mount", "sh", "-ec", confine, "sh", &crate::node::binary()]);
    command.args(["--log-level=10", "--resource-prefix=openshift.io", "--use-cdi"]);
    command.arg(format!("--config-file={}", node.rig.path("pcidp/node-1").display()));
    command.env("DEVPLUGD_SYSFS_ROOT", node.rig.path("sys")).env("DEVPLUGD_LOG_FORMAT", "json");
    command.env("DEVPLUGD_DEV_ROOT", "/absent").env("DEVPLUGD_KUBELET_ROOT", "/absent");
    let mut daemon = Daemon::start(command);

    let script =
        "echo $PCIDEVICE_OPENSHIFT_IO_FIRST $PCIDEVICE_OPENSHIFT_IO_SECOND $(ls /dev/vfio)";
    node.expect("openshift.io/first", 1, 1);
    assert_eq!(
        node.output("first", json!({ "openshift.io/first": 1 }), script),
        "0000:3b:02.0 100 vfio"
    );
    policy("second", "0-1");
    node.expect("openshift.io/second", 2, 2);
    eventually_eq(0, || node.counts("openshift.io/first").1);
    let output = node.output("second", json!({ "openshift.io/second": 2 }), script);
    assert!(output.ends_with(" 100 101 vfio") && output.contains(VF), "{output}");
    assert!(daemon.records("cannot").is_empty(), "{}", daemon.log());
    assert!(daemon.stop(Signal::SIGTERM).success());
}
