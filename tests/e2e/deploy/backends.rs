//! These tests run the backends other than NVIDIA's in the chart's pod.

use std::fs;

use devplug_testkit::{AmdModel, Usb, entry, eventually_eq};
use serde_json::json;

use crate::node::{Node, PF, QUICK, VFS, vf_config};
use crate::release::{CHECKOUT, Release};

const FUSE: &str = "example.com/fuse";
pub const OPEN_FUSE: &str = "(exec 3</dev/fuse) 2>/dev/null && echo opened || echo refused";

/// Returns a node with the real `/dev/fuse`, and the edge sample, which offers that device.
pub fn edge() -> (Node, String) {
    let node = Node::new(&[]);
    node.mknod("/dev/fuse", fs::read_to_string("/sys/class/misc/fuse/dev").unwrap().trim());
    (node, fs::read_to_string(format!("{CHECKOUT}/deploy/samples/edge.toml")).unwrap())
}

/// Returns the PID of the release's daemon, and the contents of its `/proc/PID/<file>`.
pub fn daemon_proc(instance: &str, file: &str) -> (i32, String) {
    let read = |pid: i32, file: &str| {
        fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
    };
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let mut daemons = pids.filter(|pid| read(*pid, "cmdline") == "/usr/bin/devplugd\0run\0");
    let pid =
        daemons.find(|pid| read(*pid, "environ").contains(&format!("={instance}\0"))).unwrap();
    (pid, read(pid, file))
}

#[test]
fn udev_gives_a_pod_the_real_fuse_from_a_container_with_no_privilege() {
    let (node, config) = edge();
    let release = Release::new(&node, "edge").install(&config);
    node.expect(FUSE, 20, 20);
    assert_eq!(node.output("asks", json!({ FUSE: 1 }), OPEN_FUSE), "opened");
    assert!(release.exec(&["devices"]).contains(FUSE));
    release.expect_no_complaint();

    let (_, status) = daemon_proc("edge-kube-system", "status");
    for line in ["CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
    assert!(daemon_proc("edge-kube-system", "mounts").1.contains(" / overlay ro,"));
}

/// The runtime follows the symbolic link on the host, so the link must name the host's `/dev` and
/// not the pod's mount.
#[test]
fn udev_follows_an_adapter_that_is_plugged_in_later() {
    let (node, config) = edge();
    node.rig.tree.pf(PF, "ens1f0", 0);
    let config = config.replace("[backend.udev]", &format!("[backend.udev]\n{QUICK}"));
    let release = Release::new(&node, "plugged").with_made_up_sysfs(true).install(&config);
    node.mknod("/dev/ttyUSB0", "188:0");
    node.rig.tree.plug(Usb { bus: 1, port: 1, serial: Some("A"), tty: 0 });
    node.expect("example.com/serial", 1, 1);
    let seen =
        node.output("asks", json!({ "example.com/serial": 1 }), "stat -c %t:%T /dev/ttyUSB0");
    assert_eq!(seen, "bc:0");
    release.expect_no_complaint();
}

#[test]
fn sriov_gives_a_pod_a_vf_through_cdi_and_tells_multus() {
    let node = Node::new(&[]);
    fs::create_dir_all("/dev/vfio").unwrap();
    node.mknod("/dev/vfio/vfio", "1:3");
    node.mknod("/dev/vfio/100", "1:5");
    node.rig.tree.pf(PF, "ens1f0", 0);
    let vf = node.rig.tree.vf(PF, 0, Some("vfio-pci"));
    let config = fs::read_to_string(format!("{CHECKOUT}/deploy/samples/telco.toml")).unwrap();
    let release = Release::new(&node, "telco").with_made_up_sysfs(true).install(&config);
    node.expect("example.com/dpdk_ens1f0", 1, 1);

    let script = "echo $PCIDEVICE_EXAMPLE_COM_DPDK_ENS1F0 $(ls /dev/vfio)";
    assert_eq!(
        node.output("asks", json!({ "example.com/dpdk_ens1f0": 1 }), script),
        format!("{vf} 100 vfio")
    );
    let info =
        format!("/var/run/k8s.cni.cncf.io/devinfo/dp/example.com-dpdk_ens1f0-{vf}-device.json");
    assert!(fs::read_to_string(info).unwrap().contains(&vf));
    assert_eq!(
        release.pod()["spec"]["containers"][0]["securityContext"]["capabilities"],
        json!({ "drop": ["ALL"] })
    );
    release.expect_no_complaint();
}

#[test]
fn amd_gives_a_pod_a_partition_and_labels_the_node() {
    let node = Node::new(&[]);
    node.rig.tree.amd_cards(AmdModel::Mi300x, &["DPX"]);
    fs::create_dir_all("/dev/dri").unwrap();
    for name in ["kfd", "dri/card1", "dri/card2", "dri/renderD128", "dri/renderD129"] {
        node.mknod(&format!("/dev/{name}"), "1:3");
    }
    let release =
        Release::new(&node, "amd").with_made_up_sysfs(true).install("[cluster]\n[backend.amd]");
    node.expect("amd.com/gpu", 2, 2);
    let files = node.output("asks", json!({ "amd.com/gpu": 1 }), "echo /dev/kfd* /dev/dri/*");
    assert_eq!(files, "/dev/kfd /dev/dri/card1 /dev/dri/renderD128");
    let selector = "-lamd.com/gpu.present,amd.com/gpu.cu-count=152,beta.amd.com/gpu.family.AI=2";
    eventually_eq("node/127.0.0.1", || node.lab(&["kubectl", "get", "nodes", "-oname", selector]));
    assert_eq!(release.pod()["spec"]["containers"][0]["securityContext"]["privileged"], true);
    release.expect_no_complaint();
}

#[test]
fn the_plain_manifest_serves_once_its_config_is_edited() {
    let (node, _) = edge();
    // This value is used only to look at the pods, which are labelled as this release's would be.
    let release = Release::new(&node, "devplugd");
    let manifest = fs::read_to_string(format!("{CHECKOUT}/deploy/devplugd.yaml")).unwrap();
    let image = format!("devplugd:{}", env!("CARGO_PKG_VERSION"));
    let fuse = entry(FUSE, "udev", "match.devnode = \"/dev/fuse\"").replace('\n', "\n    ");
    let manifest = manifest
        .replace(&image, "localhost/devplugd:test")
        .replace("[backend.udev]", &format!("[backend.udev]\n    {fuse}"));
    let file = node.rig.path("devplugd.yaml");
    fs::write(&file, manifest).unwrap();
    release.kubectl(&["apply", "-f", file.to_str().unwrap()]);
    release.await_rollout();
    node.expect(FUSE, 1, 1);
    assert_eq!(node.output("asks", json!({ FUSE: 1 }), OPEN_FUSE), "opened");
    release.kubectl(&["delete", "-f", file.to_str().unwrap()]);
}

#[test]
fn a_node_that_changes_its_group_gets_the_other_config() {
    let node = Node::with_vfs("");
    let mut release = Release::new(&node, "grouped").with_made_up_sysfs(true);
    release.values["groups"] = json!({
        "a": { "nodeSelector": { "role": "a" } },
        "b": { "nodeSelector": { "role": "b" }, "config": vf_config("example.com/other", "") },
    });
    let label = |role: &str| node.lab(&["kubectl", "label", "node", "--all", "--overwrite", role]);
    label("role=a");
    let _release = release.install(&vf_config(VFS, ""));
    node.expect(VFS, 2, 2);
    node.hold("holder");

    label("role=b");
    // The held VF stays in its old resource, which shows that the groups share their state.
    node.expect("example.com/other", 1, 1);
    node.delete_pods();
    node.expect("example.com/other", 2, 2);
    eventually_eq(0, || node.counts(VFS).1);
}
