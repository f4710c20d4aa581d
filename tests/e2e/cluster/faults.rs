//! These tests cover holds in the real kubelet's checkpoint, and disks that are really full.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use devplug_testkit::{Release, Signal, Usb, entry, eventually_eq};
use serde_json::json;

use crate::claims::DRIVER;
use crate::node::{Node, PF, QUICK, VFS, vf_config};

const TTYS: &str = "example.com/tty";

/// A small file system, which is unmounted when this is dropped.
struct Tmpfs(PathBuf);

impl Tmpfs {
    fn at(dir: PathBuf) -> Self {
        fs::create_dir_all(&dir).unwrap();
        let mount =
            Command::new("mount").args(["-ttmpfs", "-osize=1m", "tmpfs"]).arg(&dir).status();
        assert!(mount.unwrap().success());
        Self(dir)
    }

    fn fill(&self) {
        let error = fs::write(self.0.join("filler"), vec![0; 2 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_pod_keeps_its_serial_port_when_the_id_changes_and_all_state_is_lost() {
    let node = Node::new(&[]);
    for (tty, serial) in (0..).zip(["A", "B"]) {
        node.rig.tree.plug(Usb { bus: 1, port: tty + 1, serial: Some(serial), tty });
        node.mknod(&format!("/dev/ttyUSB{tty}"), &format!("188:{tty}"));
    }
    let configure = |group: &str| {
        let ttys = entry(TTYS, "udev", "match.subsystem = \"tty\"");
        node.rig.config(&format!("[backend.udev]\n{QUICK}\ngroup = [{group}]\n{ttys}"));
    };
    configure("\"tty\"");
    let mut daemon = node.rig.daemon();
    node.expect(TTYS, 2, 2);
    let script = "stat -c %T /dev/ttyUSB*";
    let seen = node.observe(json!({ TTYS: 1 }), script);
    eventually_eq("0\n", seen);

    daemon.stop(Signal::SIGKILL);
    fs::remove_dir_all(node.rig.path("state")).unwrap();
    node.remove_copies();
    configure("");
    let daemon = node.rig.daemon();
    let reason = "a pod still holds /dev/ttyUSB0 as usb-0403-6001-A of example.com/tty";
    daemon.expect_log("device is not offered", "reason", reason);
    daemon.expect_count("registered with the kubelet", 1);
    node.expect(TTYS, 2, 2);
    assert_eq!(node.output("second", json!({ TTYS: 1 }), script), "1");
    node.restart_observer();
    eventually_eq("0\n0\n", seen);
}

#[test]
fn a_pod_with_a_claim_ends_after_a_restart_with_its_backend_down_and_the_disk_full() {
    let node = Node::new(&["kubeconfig"]);
    node.rig.tree.pf(PF, "ens1f0", 0);
    node.rig.tree.vf(PF, 0, Some("iavf"));
    let state = Tmpfs::at(node.rig.path("state"));
    let config = format!("dra.driver = \"{DRIVER}\"\n{}", vf_config(VFS, "via = \"dra\""));
    node.rig.config(&config);
    let mut daemon = node.rig.daemon();
    let class = json!({ "apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": { "name": "any" }, "spec": {} });
    node.apply(&class.to_string());
    node.claim("claim", "any", &["0000:3b:02.0"]);
    node.claimant("claimant", ("resourceClaimName", "claim"), "echo $PCIDEVICE_EXAMPLE_COM_VF");
    node.expect_output("claimant", "main", "0000:3b:02.0");

    daemon.stop(Signal::SIGKILL);
    state.fill();
    node.rig.config(&config.replace(QUICK, "wait_for = \"$RIG/never\""));
    let daemon = node.rig.daemon();
    node.lab(&["kubectl", "delete", "pod", "claimant", "--timeout=90s"]);
    daemon.expect_log("cannot write the state", "error", "no storage space");
    assert_eq!(node.rig.json(&["status"])["claims"], json!([]));
    node.lab(&["kubectl", "delete", "resourceclaim/claim", "deviceclass/any"]);
}

#[test]
fn a_full_cdi_directory_costs_only_the_new_device() {
    let node = Node::with_vfs("cdi = true");
    let specs = Tmpfs::at(node.rig.path("cdi"));
    let daemon = node.rig.daemon_with(&["--cdi-dir", specs.0.to_str().unwrap()]);
    node.expect(VFS, 2, 2);
    specs.fill();
    node.rig.tree.remove_vf(PF, 1);
    node.rig.tree.vf(PF, 2, Some("iavf"));
    daemon.expect_log("device is unhealthy", "reason", "no storage space");
    node.expect(VFS, 2, 1);
    let spec = fs::read_dir(&specs.0).unwrap().flatten().find(|file| file.file_name() != "filler");
    let spec: serde_json::Value =
        serde_json::from_slice(&fs::read(spec.unwrap().path()).unwrap()).unwrap();
    assert_eq!(
        (spec["devices"].as_array().unwrap().len(), &spec["devices"][0]["name"]),
        (1, &json!("0000:3b:02.0"))
    );
}

#[test]
fn a_pod_and_a_cordon_outlast_an_update_from_the_last_release_and_its_rollback() {
    let release = Release::all().pop().unwrap().binary();
    let node = Node::with_vfs("");
    let mut daemon = node.rig.daemon_of(&release, &[]);
    node.expect(VFS, 2, 2);
    let seen = node.observe(json!({ VFS: 1 }), "echo $PCIDEVICE_EXAMPLE_COM_VF");
    eventually_eq("0000:3b:02.0\n", seen);
    node.rig.json(&["cordon", "0000:3b:02.1", "--reason=x"]);
    for binary in [crate::node::binary().into(), release] {
        let mut last = std::mem::replace(&mut daemon, node.rig.daemon_of(&binary, &[]));
        daemon.expect_count("registered with the kubelet", 1);
        last.stop(Signal::SIGTERM);
        let resource = &node.rig.json(&["status"])["resources"][0];
        assert_eq!((&resource["allocatable"], &resource["held"]), (&json!(1), &json!(1)));
        node.expect(VFS, 2, 1);
    }
    assert_eq!(node.pod("holder", "{.status.containerStatuses[0].restartCount}"), "0");
    node.restart_observer();
    eventually_eq("0000:3b:02.0\n".repeat(2), seen);
}
