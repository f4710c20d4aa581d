//! These tests cover drivers that are late, old, stuck or replaced.

use std::fs;

use super::*;

#[test]
fn with_no_driver_it_waits_and_says_so() {
    let rig = rig();
    configure(&rig, "");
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
fn the_loader_finds_the_library_when_no_root_is_set_and_the_others_lie_beside_it() {
    let (rig, _nvml) = shaped(Gpus::BridgedPairs, "");
    rig.config(&format!("[backend.nvidia]\n{}", entry(GPUS, "nvidia", "cdi = true")));
    let output = rig
        .command(&["devices", "--json"])
        .env("LD_LIBRARY_PATH", rig.path("driver/usr/lib64"))
        .output();
    let survey: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let first = &survey["resources"][0]["devices"][0];
    // A machine's real driver is in a standard place, which is searched before the fake's.
    let has_real_driver = std::path::Path::new("/proc/driver/nvidia").exists();
    assert!(
        has_real_driver || (first["id"] == FakeNvml::uuid(0) && first["healthy"] == true),
        "{survey}"
    );
}

#[test]
fn a_driver_that_lacks_the_newer_calls_serves_and_is_watched() {
    let (rig, nvml) = shaped(Gpus::BridgedPairs, "");
    nvml.install_old();
    nvml.set("gpu0/event_types", 8);
    nvml.set("gpu1/error.nvmlDeviceRegisterEvents", 3);
    let (kubelet, daemon) = serve(&rig, GPUS);
    assert_eq!(rig.devices()["resources"][0]["devices"][0]["attributes"]["memory"], "40Gi");
    daemon.expect_log(
        "the backend warns",
        "warning",
        &format!("{} reports no events", FakeNvml::uuid(1)),
    );
    nvml.xid(0, 79);
    kubelet.expect(GPUS, &list(&[false, true, true, true]));
    assert_eq!(kubelet.admit("pod", GPUS, 2).unwrap().ids, [2, 3].map(FakeNvml::uuid));
}

#[test]
fn a_driver_that_restarts_is_waited_for_and_blames_no_card() {
    let (rig, nvml) = machine(2, "scan_interval = \"20ms\"\ngrace = \"0s\"\nhold_down = \"1h\"");
    let (kubelet, daemon) = serve(&rig, GPUS);
    for (error, reason) in [
        (FakeNvml::DRIVER_NOT_LOADED, "is not loaded"),
        (FakeNvml::VERSION_MISMATCH, "differ in version"),
    ] {
        nvml.set("error", error);
        kubelet.expect(GPUS, &list(&[false; 2]));
        daemon.expect_log("the backend is waiting", "reason", reason);
        nvml.unset("error");
        kubelet.expect(GPUS, &list(&[true; 2]));
    }
    assert_eq!(daemon.records("the backend is down").len(), 0);
}

#[test]
fn a_card_that_is_added_is_offered_and_the_others_never_waver() {
    let (rig, nvml) = machine(1, EAGER);
    let (kubelet, _daemon) = serve(&rig, GPUS);
    nvml.add_card(1);
    kubelet.expect(GPUS, &list(&[true; 2]));
    assert_eq!(kubelet.seen(GPUS).lists, 2);
}

#[test]
fn a_stuck_driver_turns_its_cards_unhealthy_and_an_xid_from_meanwhile_is_kept() {
    let (rig, nvml) = machine(2, &format!("{EAGER}\ntimeout = \"2s\"\ngrace = \"100ms\""));
    let (kubelet, daemon) = serve(&rig, GPUS);
    let count = |name: &str| nvml.calls().iter().filter(|call| call.starts_with(name)).count();
    nvml.set("hang", "");
    nvml.set("hang.nvmlEventSetWait_v2", -1);
    daemon.await_scans("nvidia");
    nvml.xid(1, 119);
    daemon.expect_log("the backend is down", "reason", "the NVIDIA driver does not answer");
    kubelet.expect(GPUS, &list(&[false; 2]));
    eventually_eq(true, || count("nvmlInit") > 1);
    nvml.unset("hang");
    expect_lasting(&kubelet, &daemon, &nvml, 1, &list(&[true, false]));
}

#[test]
fn the_worker_lets_go_even_in_a_call_that_hangs() {
    let (rig, nvml) = machine(1, "timeout = \"1h\"\nwait_for = \"$RIG/ready\"");
    nvml.set("hang", "");
    put(&rig.path("ready"), "");
    let daemon = rig.daemon();
    let worker = daemon.worker("nvidia");
    fs::remove_file(rig.path("ready")).unwrap();
    eventually_eq(false, || worker.is_alive());
}

#[test]
fn the_worker_lets_go_for_a_reset_and_a_change_of_mode_while_other_backends_serve_on() {
    let settings =
        format!("{EVENTS_ONLY}\nwait_for = \"$RIG/ready\"\ngrace = \"0s\"\nhold_down = \"0s\"");
    let rig = rig_with_vfs("");
    configure(&rig, &format!("{settings}\n{}", sriov(&entry(VFS, "sriov", ""))));
    let nvml = rig.nvml(2);
    nvml.install();
    put(&rig.path("ready"), "");
    let (kubelet, daemon) = serve(&rig, GPUS);
    kubelet.expect(VFS, BOTH);
    nvml.xid(0, 119);
    kubelet.expect(GPUS, &list(&[false, true]));

    let worker = daemon.worker("nvidia");
    fs::remove_file(rig.path("ready")).unwrap();
    eventually_eq(false, || worker.is_alive());
    kubelet.expect(GPUS, &list(&[false; 2]));
    let calls = nvml.calls().len();
    kubelet.admit("pod", VFS, 1).unwrap();
    daemon.await_scans("sriov");
    assert_eq!((nvml.calls().len(), kubelet.seen(VFS).lists), (calls, 1));

    nvml.reset(0);
    nvml.partition(1, &[MigDevice::large(1)]);
    put(&rig.path("ready"), "");
    kubelet.expect(GPUS, &list(&[true, false]));
    kubelet.expect(LARGE, &slices("1.0"));
}
