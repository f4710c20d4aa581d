//! These tests check that a fake NVIDIA driver reaches pods on a node with no container toolkit.

use std::fs;

use devplug_testkit::{FakeNvml, Gpus, Signal, entry, eventually_eq};
use serde_json::json;

use crate::node::{Node, QUICK, container, put_program};

const GPUS: &str = "nvidia.com/gpu";
const LARGE: &str = "nvidia.com/mig-3g.20gb";

/// Returns a machine with whole cards and MIG devices. Its device files are real: a card's is
/// `/dev/zero` under another name.
fn machine(entries: &str) -> (Node, FakeNvml) {
    let node = Node::new(&["dev-root"]);
    let nvml = node.rig.gpus(Gpus::MixedMig);
    fs::create_dir_all("/dev/nvidia-caps").unwrap();
    for name in [
        "nvidia0",
        "nvidia1",
        "nvidia2",
        "nvidiactl",
        "nvidia-uvm",
        "nvidia-caps/nvidia-cap156",
        "nvidia-caps/nvidia-cap157",
    ] {
        node.mknod(&format!("/dev/{name}"), "1:5");
    }
    put_program(&node.rig.path("driver/usr/bin/nvidia-smi"), b"#!/bin/sh\necho smi\n");
    node.rig.config(&format!(
        "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{QUICK}\nhold_down = \"1s\"\n{entries}"
    ));
    (node, nvml)
}

#[test]
fn a_pod_loads_the_driver_by_name_from_two_resources_and_follows_an_upgrade() {
    let entries = entry(GPUS, "nvidia", "match.kind = \"gpu\"\ncdi = true")
        + &entry(LARGE, "nvidia", "match.profile = \"3g.20gb\"\ncdi_annotation = true");
    let (node, nvml) = machine(&entries);
    node.import_glibc_image();
    let daemon = node.rig.daemon();
    node.expect(GPUS, 1, 1);
    node.expect(LARGE, 1, 1);

    let script = "echo $(load libcuda.so.1 libcuda.so libnvidia-ml.so.1) $(nvidia-smi) $(cat /lib/firmware/nvidia/*/*) \
        $(cd /dev && head -qc1 nvidia[0-9] | wc -c && ls -d nvidia[0-9] nvidia-caps/*) $NVIDIA_VISIBLE_DEVICES";
    let seen = node.observe_in("glibc", json!({ GPUS: 1, LARGE: 1 }), script);
    let line = |version: &str| {
        format!(
            "loaded loaded loaded smi {version} 2 nvidia-caps/nvidia-cap156 nvidia-caps/nvidia-cap157 nvidia0 nvidia1 void\n"
        )
    };
    eventually_eq(line(FakeNvml::VERSION), seen);

    nvml.install_version("usr/lib64", "580.65.06");
    daemon.expect_count("the backend is up", 2);
    daemon.await_scans("nvidia");
    node.restart_observer();
    eventually_eq(line(FakeNvml::VERSION) + &line("580.65.06"), seen);

    let mut plain = container("main", json!({}), "load libcuda.so.1");
    plain["image"] = json!("localhost/glibc:test");
    node.create("plain", json!({ "restartPolicy": "Never", "containers": [plain] }));
    eventually_eq("Succeeded", || node.pod("plain", "{.status.phase}"));
    assert!(node.lab(&["kubectl", "logs", "plain"]).contains("cannot open shared object file"));
}

#[test]
fn an_xid_lowers_the_allocatable_count_across_restarts_and_a_reset_restores_it() {
    let (node, nvml) = machine(&entry(GPUS, "nvidia", ""));
    let mut daemon = node.rig.daemon();
    node.expect(GPUS, 5, 5);
    nvml.xid(1, 119);
    node.expect(GPUS, 5, 2);

    daemon.stop(Signal::SIGKILL);
    node.lab(&["restart-kubelet"]);
    daemon = node.rig.daemon();
    daemon.expect_log("registered with the kubelet", "resource", GPUS);
    let granted = node.output("healthy", json!({ GPUS: 2 }), "echo $NVIDIA_VISIBLE_DEVICES");
    assert!(
        granted.contains(&FakeNvml::uuid(0)) && granted.contains(&FakeNvml::mig_uuid(2, 0)),
        "{granted}"
    );
    node.expect(GPUS, 5, 2);
    nvml.reset(1);
    node.expect(GPUS, 5, 5);
}
