use devplug_testkit::{FakeNvml, Signal, eventually_eq};
use serde_json::json;

use crate::*;

const GPUS: &str = "nvidia.com/gpu";

/// The list of the first cards, by whether each is healthy.
pub fn list(healthy: &[bool]) -> String {
    let cards = (0..)
        .zip(healthy)
        .map(|(card, healthy)| FakeNvml::uuid(card) + if *healthy { "" } else { "!" });
    cards.collect::<Vec<_>>().join(" ")
}

fn machine(cards: u32, rest: &str) -> (Rig, FakeNvml) {
    let rig = rig();
    rig.config(&format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{rest}"));
    let nvml = rig.nvml(cards);
    nvml.install();
    (rig, nvml)
}

#[test]
fn gpus_have_typed_attributes_and_can_be_chosen_by_them() {
    let big = entry(
        "a.com/big",
        "nvidia",
        "match = { memory = \">=64Gi\", compute_capability = \">=8\" }",
    );
    let (rig, nvml) = machine(2, &(big + &entry("a.com/{model}", "nvidia", "")));
    nvml.set("gpu1/memory", 80u64 << 30);
    rig.tree.pci(&FakeNvml::pci_address(1), (0x10de, 0x20b0), 0x03_0200, 1);
    let survey = rig.devices();
    assert_eq!(ids(&survey, "a.com/NVIDIA-A100-SXM4-40GB"), [FakeNvml::uuid(0)]);
    let attributes = json!({
        "kind": "gpu", "index": 1, "uuid": FakeNvml::uuid(1), "model": "NVIDIA A100-SXM4-40GB", "memory": "80Gi",
        "compute_capability": "8.0", "pci_address": "0000:a1:00.0", "numa_node": 1,
    });
    assert_eq!(survey["resources"][1]["devices"][0]["attributes"], attributes);
}

#[test]
fn a_pod_gets_the_variable_with_no_call_to_the_driver() {
    let (rig, nvml) = machine(3, "scan_interval = \"1h\"");
    rig.tree.pci(&FakeNvml::pci_address(0), (0x10de, 0x20b0), 0x03_0200, -1);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, &list(&[true; 3]));
    assert!(kubelet.seen(GPUS).devices.values().all(|device| device.topology.is_none()));
    nvml.set("hang", "");
    let grant = kubelet.admit("pod", GPUS, 2).unwrap().grant;
    let variable = (
        "NVIDIA_VISIBLE_DEVICES".to_owned(),
        format!("{},{}", FakeNvml::uuid(0), FakeNvml::uuid(1)),
    );
    assert_eq!((Vec::from_iter(grant.env), grant.nodes), (vec![variable], vec![]));
}

#[test]
fn a_fatal_xid_marks_its_card_alone_and_outlives_the_worker() {
    let (rig, nvml) = machine(3, "scan_interval = \"1h\"");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, &list(&[true; 3]));
    [13, 31, 43, 45, 68, 109, 79].into_iter().for_each(|xid| nvml.xid(1, xid));
    kubelet.expect(GPUS, &list(&[true, false, true]));
    daemon.expect_log("device is unhealthy", "reason", "XID");
    assert_eq!(daemon.records("device is unhealthy")[0]["reason"], "XID 79");

    daemon.worker("nvidia").signal(Signal::SIGKILL);
    eventually_eq(2, || daemon.records("the backend is up").len());
    nvml.xid(2, 48);
    kubelet.expect(GPUS, &list(&[true, false, false]));
}

#[test]
fn the_ignored_xids_can_be_chosen_and_a_fault_marks_every_replica() {
    let (rig, nvml) =
        machine(1, &format!("ignore_xids = [79]\n{}", entry(GPUS, "nvidia", "replicas = 2")));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    let uuid = FakeNvml::uuid(0);
    kubelet.expect(GPUS, &format!("{uuid}::0 {uuid}::1"));
    assert_eq!(kubelet.admit("pod", GPUS, 2).unwrap().grant.env["NVIDIA_VISIBLE_DEVICES"], uuid);
    [79, 13].into_iter().for_each(|xid| nvml.xid(0, xid));
    kubelet.expect(GPUS, &format!("{uuid}::0! {uuid}::1!"));
    daemon.expect_log("device is unhealthy", "reason", "XID");
    assert_eq!(daemon.records("device is unhealthy")[0]["reason"], "XID 13");
}

#[test]
fn with_no_driver_it_waits_and_says_so() {
    let rig = rig();
    rig.config("[backend.nvidia]\ndriver_root = \"$RIG/driver\"");
    let nvml = rig.nvml(1);
    assert_eq!(rig.devices()["backends"][0]["status"], "waiting");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_log("the backend is waiting", "reason", "libnvidia-ml.so.1 is not under");
    nvml.set("error.nvmlInit_v2", FakeNvml::DRIVER_NOT_LOADED);
    nvml.install();
    daemon.expect_log("the backend is waiting", "reason", "kernel module is not loaded");
    assert_eq!((kubelet.resources().len(), daemon.records("the backend is waiting").len()), (0, 2));
    nvml.unset("error.nvmlInit_v2");
    kubelet.expect(GPUS, &list(&[true]));
}

#[test]
fn the_loader_finds_the_library_when_no_root_is_set() {
    let (rig, _nvml) = machine(1, "");
    let mut command = rig.config("[backend.nvidia]").command(&["devices", "--json"]);
    let output = command.env("LD_LIBRARY_PATH", rig.path("driver/usr/lib64")).output().unwrap();
    let survey: Value = serde_json::from_slice(&output.stdout).unwrap();
    // A machine with a real driver has that in a standard place, which comes first.
    let has_real_driver = std::path::Path::new("/proc/driver/nvidia").exists();
    assert!(has_real_driver || ids(&survey, GPUS) == [FakeNvml::uuid(0)], "{survey}");
}

#[test]
fn a_card_that_hangs_or_is_lost_costs_only_itself_and_can_return() {
    let (rig, nvml) = machine(3, QUICK);
    nvml.set("gpu1/hang", "");
    nvml.set("gpu2/error", FakeNvml::GPU_LOST);
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, &list(&[true]));
    daemon.expect_log("device is not offered", "reason", "NVML does not answer");
    nvml.unset("gpu1/hang");
    nvml.unset("gpu2/error");
    kubelet.expect(GPUS, &list(&[true; 3]));
    nvml.set("gpu0/error", FakeNvml::GPU_LOST);
    kubelet.expect(GPUS, &list(&[false, true, true]));
}

#[test]
fn slow_calls_do_not_make_the_first_list_partial() {
    let (rig, nvml) = machine(8, "");
    nvml.set("latency_us", 5000);
    nvml.set("gpu7/latency_us.nvmlDeviceGetUUID", 200_000);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, &list(&[true; 8]));
    assert_eq!(kubelet.seen(GPUS).lists, 1);
}

#[test]
fn a_stuck_driver_turns_its_cards_unhealthy_after_the_grace_and_they_recover() {
    let (rig, nvml) = machine(1, &format!("{QUICK}\ntimeout = \"500ms\"\ngrace = \"100ms\""));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, &list(&[true]));
    nvml.set("hang", "");
    kubelet.expect(GPUS, &list(&[false]));
    daemon.expect_log(
        "device is unhealthy",
        "reason",
        "its backend is down: the worker did not answer",
    );
    eventually_eq(true, || {
        nvml.calls().iter().filter(|call| call.starts_with("nvmlInit")).count() > 1
    });
    nvml.unset("hang");
    kubelet.expect(GPUS, &list(&[true]));
}

#[test]
fn a_card_in_mig_mode_is_withheld_and_one_that_lacks_calls_is_offered() {
    let (rig, nvml) = machine(2, "");
    nvml.set("gpu1/mig_mode", 1);
    ["mig_mode", "memory"].iter().for_each(|file| nvml.unset(&format!("gpu0/{file}")));
    nvml.set("gpu0/error.nvmlDeviceRegisterEvents", 3);
    let survey = rig.devices();
    assert_eq!(ids(&survey, GPUS), [FakeNvml::uuid(0)]);
    assert_eq!(survey["unoffered"][0]["reason"], "it is in MIG mode, and cannot be used whole");
    assert!(rig.run(&["devices"]).stderr.contains("its XIDs will go unnoticed"));
}
