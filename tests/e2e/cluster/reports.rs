//! These tests run `[cluster]` against the real API server, with an administrator's rights.

use std::ops::Deref;
use std::time::UNIX_EPOCH;

use devplug_testkit::{Daemon, FakeNvml, Signal, Usb, entry, eventually, eventually_eq, put};
use serde_json::json;

use crate::fleet::{NAME, kubectl};
use crate::node::{Node, PF, QUICK, VFS, container, vf_config};

const OTHER_PF: &str = "0000:5e:00.0";
const FIRST: &str = "0000:3b:02.0";
const PRESENT: &str = "example.com/vf.present";

/// A node with one VF on one card, and three on another. Dropping it removes the reports.
struct Reporting(Node);

impl Deref for Reporting {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Drop for Reporting {
    fn drop(&mut self) {
        self.delete_pods();
        self.rig.run(&["clean", "--force"]);
    }
}

impl Reporting {
    fn new(cluster: &str, entries: &str) -> Self {
        let node = Self(Node::new(&["kubeconfig"]));
        node.define_node_devices();
        node.delete_events();
        for (pf, name, vfs) in [(PF, "ens1f0", 1), (OTHER_PF, "ens2f0", 3)] {
            node.rig.tree.pf(pf, name, 0);
            (0..vfs).for_each(|index| drop(node.rig.tree.vf(pf, index, Some("iavf"))));
        }
        node.configure(cluster, entries);
        node
    }

    fn configure(&self, cluster: &str, entries: &str) {
        self.rig.config(&format!(
            "[cluster]\n{cluster}\n[backend.sriov]\n{QUICK}\ndamping = \"0s\"\n{entries}"
        ));
    }

    fn start(&self) -> Daemon {
        let daemon = self.rig.daemon();
        self.expect_health("True");
        daemon
    }

    #[track_caller]
    fn expect_health(&self, status: &str) {
        eventually_eq((json!(status), json!(status)), || {
            (self.condition()["status"].take(), self.node_devices()["status"]["healthy"].take())
        });
    }

    #[track_caller]
    fn expect_problem(&self, text: &str) {
        eventually(text, || {
            let problems = self.node_devices()["status"]["problems"].to_string();
            if problems.contains(text) { Ok(()) } else { Err(problems) }
        });
    }

    fn set_cordons(&self, cordons: serde_json::Value) {
        let patch = json!({ "spec": { "cordons": cordons } }).to_string();
        kubectl(&["patch", "nodedevices", NAME, "--type=merge", "-p", &patch]);
    }

    fn pods(&self) -> String {
        kubectl(&["get", "pods", "-ojsonpath={.items[*].metadata.name}"])
    }
}

fn writes(daemon: &Daemon) -> Vec<String> {
    let records = daemon.records("writing to the cluster");
    records.iter().map(|record| record["what"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_handover_and_a_restart_write_nothing_and_other_programs_labels_stay() {
    let other = "example.com/other";
    let entries = |rest: &str| entry(VFS, "sriov", "match.pf_name = \"ens1f0\"") + rest;
    let node = Reporting::new("", &entries(&entry(other, "sriov", "expect = 3")));
    kubectl(&["label", "node", NAME, "example.com/other.present=true"]);
    let mut first = node.start();
    eventually_eq("true", || node.label(PRESENT));
    node.rig.tree.carrier(PF, "ens1f0", false);
    node.expect_health("False");
    eventually_eq(1, || node.events(NAME).len());

    // A cordon is the first change after each, so anything before its write would be a flap.
    let mut second = node.rig.daemon();
    second.expect_count("registered with the kubelet", 2);
    first.stop(Signal::SIGTERM);
    node.set_cordons(json!([{ "device": "0000:5e:02.0" }]));
    eventually_eq(1, || node.node_devices()["status"]["counts"]["cordoned"].take());
    second.stop(Signal::SIGKILL);
    let third = node.rig.daemon();
    third.expect_count("registered with the kubelet", 2);
    node.set_cordons(json!([]));
    eventually_eq(0, || node.node_devices()["status"]["counts"]["cordoned"].take());
    assert_eq!([writes(&second), writes(&third)], [["update the NodeDevices object"]; 2]);

    // A label that somebody deletes comes back, and one that somebody changes is theirs.
    kubectl(&["label", "node", NAME, &format!("{PRESENT}-")]);
    eventually_eq("true", || node.label(PRESENT));
    kubectl(&["label", "node", NAME, "--overwrite", &format!("{PRESENT}=no")]);
    third.expect_log("another program has given", "label", PRESENT);

    node.rig.tree.carrier(PF, "ens1f0", true);
    node.rig.tree.remove_vf(OTHER_PF, 2);
    let missing = "example.com/other has 2 of 3 expected devices";
    eventually_eq(missing, || node.condition()["message"].take());
    assert_eq!(node.condition()["reason"], "DevicesMissing");
    assert!(node.events(NAME).contains(&format!("DevicesMissing: {missing}")));

    node.configure("typo = true", "");
    eventually_eq(true, || {
        node.node_devices()["status"]["config"]["refused"]
            .to_string()
            .contains("line 2: unknown key `typo`")
    });
    node.rig.config(&format!("[backend.sriov]\n{}", entries("")));
    eventually_eq((json!(null), json!(null)), || (node.condition(), node.node_devices()));
    assert_eq!(
        (node.label(PRESENT), node.label("example.com/other.present")),
        (json!("no"), json!("true"))
    );
    kubectl(&["label", "node", NAME, &format!("{PRESENT}-"), "example.com/other.present-"]);
}

#[test]
fn cordons_and_labels_hold_while_the_api_server_is_away_and_a_second_instance_stands_back() {
    let selected = entry("example.com/dev", "sriov", "node_selector = \"example.com/pool=dev\"");
    let node = Reporting::new("", "");
    kubectl(&["label", "node", NAME, "example.com/pool=dev"]);
    node.rig.config(&vf_config(VFS, ""));
    let mut daemon = node.rig.daemon();
    node.expect(VFS, 4, 4);
    node.configure("", &(selected + &entry(VFS, "sriov", "")));
    node.expect_health("True");
    node.set_cordons(
        json!([{ "device": OTHER_PF, "reason": "new optics" }, { "device": "0000:99:00.0" }]),
    );
    node.expect("example.com/dev", 4, 1);
    node.expect_problem("cannot cordon \\\"0000:99:00.0\\\"");
    let status = node.node_devices()["status"].take();
    assert_eq!(status["cordoned"][0]["reason"], "its parent 0000:5e:00.0 is cordoned: new optics");
    assert_eq!(status["healthy"], "True");
    assert!(node.rig.run(&["uncordon", OTHER_PF]).stderr.contains("spec.cordons"));

    let second = node.rig.daemon_with(&[
        "--instance=second",
        &node.rig.other_config("second.toml", "[cluster]\n[backend.udev]"),
    ]);
    for object in ["condition", "node_devices"] {
        second.expect_log("cannot keep the cluster", "object", object);
    }
    assert_eq!(writes(&second), [""; 0]);
    drop(second);

    daemon.stop(Signal::SIGKILL);
    node.expect("example.com/dev", 4, 0);
    let mut command = node.rig.command(&["run"]);
    command.env("KUBECONFIG", node.rig.path("missing"));
    let _daemon = Daemon::start(command);
    node.expect("example.com/dev", 4, 1);
    kubectl(&["label", "node", NAME, "example.com/pool-"]);
}

#[test]
fn eviction_honours_a_budget_and_holds_back_when_many_devices_or_nodes_fail() {
    let node =
        Reporting::new("max_evicting_nodes = 1", &entry(VFS, "sriov", "evict_after = \"1s\""));
    let _daemon = node.start();
    node.set_cordons(json!([{ "device": OTHER_PF }]));
    node.expect(VFS, 4, 1);
    node.hold("holder");
    node.set_cordons(json!([]));
    node.expect(VFS, 4, 4);
    node.hold("bystander");
    kubectl(&["label", "pod", "holder", "app=guarded"]);
    kubectl(&["create", "pdb", "guard", "--selector=app=guarded", "--min-available=1"]);
    let other = json!({
        "apiVersion": "devplugd.io/v1", "kind": "NodeDevices",
        "metadata": { "name": "other", "labels": { "devplugd.io/evicting": UNIX_EPOCH.elapsed().unwrap().as_secs().to_string() } },
    });
    put(&node.rig.path("other.json"), other.to_string());
    kubectl(&["create", "-f", node.rig.path("other.json").to_str().unwrap()]);

    node.rig.tree.carrier(OTHER_PF, "ens2f0", false);
    node.expect_problem("held back: 3 of the 4 devices of example.com/vf have failed");
    node.rig.tree.carrier(OTHER_PF, "ens2f0", true);
    eventually_eq(json!(null), || node.node_devices()["status"]["problems"].take());
    node.rig.tree.carrier(PF, "ens1f0", false);
    node.expect_problem("held back: more than 1 nodes");
    // A node that has long stopped renewing its label does not count.
    kubectl(&["label", "nodedevices", "other", "--overwrite", "devplugd.io/evicting=1"]);
    node.expect_problem("disruption budget");
    kubectl(&["delete", "nodedevices", "other"]);
    assert_eq!(node.pods(), "bystander holder");
    kubectl(&["delete", "pdb", "guard"]);
    eventually_eq("bystander", || node.pods());
    assert!(
        node.events("holder")[0]
            .starts_with(&format!("DeviceEviction: evicted, because a device has failed: {FIRST}"))
    );
    eventually_eq(json!(null), || node.node_devices()["metadata"]["labels"].take());
}

#[test]
fn a_pod_hears_of_a_replug_and_of_an_xid_which_evicts_it() {
    let node = Reporting::new("", "");
    let nvml = node.rig.nvml(2);
    nvml.install();
    let modem = entry("example.com/modem", "udev", "match.subsystem = \"tty\"");
    let gpus = entry("nvidia.com/gpu", "nvidia", "evict_after = \"2s\"");
    let backends =
        format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n[backend.udev]\n{QUICK}\n");
    node.configure("", &(backends + &modem + &gpus));
    node.mknod("/dev/ttyUSB0", "1:5");
    let adapter = Usb { bus: 1, port: 1, serial: Some("A"), tty: 0 };
    let plugged = node.rig.tree.plug(adapter);
    let _daemon = node.start();
    eventually_eq("NVIDIA-A100-SXM4-40GB", || node.label("nvidia.com/gpu.product"));
    node.expect("nvidia.com/gpu", 2, 2);
    node.expect("example.com/modem", 1, 1);
    let limits = json!({ "nvidia.com/gpu": 2, "example.com/modem": 1 });
    node.create("holder", json!({ "containers": [container("main", limits, "exec sleep 9999")] }));
    eventually_eq("Running", || node.pod("holder", "{.status.phase}"));
    let expect_event = |text: &str| {
        eventually(text, || {
            let events = node.events("holder");
            if events.iter().any(|event| event.contains(text)) { Ok(()) } else { Err(events) }
        });
    };

    node.rig.tree.unplug(&plugged);
    expect_event("of example.com/modem: it is gone");
    node.rig.tree.plug(adapter);
    expect_event("of example.com/modem: it was replugged");
    node.expect_health("True");
    nvml.xid(1, 79);
    expect_event(&format!("DeviceUnhealthy: {} of nvidia.com/gpu: ", FakeNvml::uuid(1)));
    expect_event(&format!(
        "DeviceEviction: evicted, because a device has failed: {}",
        FakeNvml::uuid(1)
    ));
    eventually_eq("", || node.pods());
}
