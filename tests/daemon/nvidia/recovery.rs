//! These tests cover what makes a card healthy again, and what does not.

use std::fs;

use super::*;

const SICK: [bool; 4] = [false, true, true, true];

#[test]
fn after_a_programs_xid_the_card_returns_when_its_hold_down_ends() {
    let (rig, nvml) = machine(1, &format!("{EVENTS_ONLY}\nhold_down = \"200ms\""));
    let (kubelet, daemon) = serve(&rig, GPUS);
    for (round, hold) in [(1, "200ms"), (2, "400ms")] {
        nvml.xid(0, 8);
        daemon.expect_count("device is healthy again", round);
        daemon.expect_log(
            "device is unhealthy",
            "reason",
            &format!("XID 8 (that is over, and it returns after {hold}"),
        );
        kubelet.expect(GPUS, &list(&[true]));
    }
}

#[test]
fn a_fault_that_needs_a_reset_ends_with_evidence_of_one_and_not_when_nvml_answers() {
    type Step = fn(&Rig, &FakeNvml);
    let xid: Step = |_, nvml| nvml.xid(0, 119);
    let energy: Step = |_, nvml| nvml.set("gpu0/energy", 20);
    let rebind: Step = |rig, _| rig.tree.bind(&FakeNvml::pci_address(0), Some("nvidia"));
    let stories: [(Step, Step); 7] = [
        (xid, energy),
        (xid, rebind),
        (|_, nvml| nvml.set("gpu0/error", FakeNvml::GPU_LOST), rebind),
        (|_, nvml| nvml.set("gpu0/error", FakeNvml::GPU_LOST), energy),
        (|_, nvml| nvml.event(0, FakeNvml::ECC_EVENT), energy),
        (
            |_, nvml| {
                nvml.unset("gpu0/recovery_action");
                nvml.set("gpu0/ecc_errors", 2)
            },
            |_, nvml| nvml.set("gpu0/ecc_errors", 0),
        ),
        (
            |_, nvml| {
                nvml.set("gpu0/recovery_action", 1);
                nvml.xid(0, 95);
            },
            |_, nvml| nvml.set("gpu0/recovery_action", 0),
        ),
    ];
    for (fail, mend) in stories {
        let (rig, nvml) = shaped(Gpus::BridgedPairs, EAGER);
        let (kubelet, daemon) = serve(&rig, GPUS);
        fail(&rig, &nvml);
        kubelet.expect(GPUS, &list(&SICK));
        nvml.set("gpu0/error", 0);
        nvml.set("gpu0/energy", 5_000_000);
        nvml.reset(1);
        expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&SICK));
        mend(&rig, &nvml);
        kubelet.expect(GPUS, &list(&[true; 4]));
    }
}

#[test]
fn a_call_that_fails_is_no_evidence_and_a_reset_does_not_mend_a_failed_remap() {
    let (rig, nvml) = machine(4, EAGER);
    nvml.unset("gpu0/recovery_action");
    let files = ["gpu0/ecc_errors", "gpu1/recovery_action", "gpu2/remap_failed"];
    files.iter().for_each(|file| nvml.set(file, 1));
    let (kubelet, daemon) = serve(&rig, GPUS);
    nvml.set("gpu3/error", FakeNvml::RESET_REQUIRED);
    files.iter().for_each(|file| nvml.unset(file));
    (0..3).for_each(|card| expect_lasting(&kubelet, &daemon, &nvml, card, &list(&[false; 4])));
    nvml.unset("gpu3/error");
    expect_lasting(&kubelet, &daemon, &nvml, 3, &list(&[false; 4]));
    (0..4).for_each(|card| nvml.reset(card));
    expect_lasting(&kubelet, &daemon, &nvml, 2, &list(&[true, true, false, true]));
}

#[test]
fn a_card_returns_when_its_fabric_is_ready_or_its_traffic_is_drained() {
    let (rig, nvml) = machine(2, EAGER);
    nvml.set("error.nvmlDeviceGetGpuFabricInfoV", 25);
    nvml.set("gpu0/fabric", "1 0 0");
    nvml.set("gpu1/recovery_action", 3);
    let (kubelet, daemon) = serve(&rig, GPUS);
    expect_lasting(&kubelet, &daemon, &nvml, 1, &list(&[false; 2]));
    nvml.set("gpu0/fabric", "3 0 0");
    nvml.set("gpu1/recovery_action", 0);
    kubelet.expect(GPUS, &list(&[true; 2]));
}

#[test]
fn new_slices_of_a_faulty_card_are_faulty_until_its_reset() {
    let (rig, nvml) = machine(1, &format!("{EAGER}\n{}", entry(GPUS, "nvidia", "")));
    nvml.partition(0, &[MigDevice::large(1)]);
    let (kubelet, daemon) = serve(&rig, GPUS);
    nvml.xid_in(0, 95, (1, 0));
    nvml.xid(0, 120);
    daemon.expect_log("device is unhealthy", "reason", "XID 120");
    nvml.partition(0, &[MigDevice::large(1), MigDevice::small(9)]);
    expect_lasting(&kubelet, &daemon, &nvml, 0, &slices("0.0! 0.1!"));
    nvml.reset(0);
    kubelet.expect(GPUS, &slices("0.0 0.1"));
}

#[test]
fn a_slices_need_for_a_reset_passes_to_its_card_when_it_is_destroyed() {
    let (rig, nvml) =
        machine(1, &format!("{EAGER}\nforget_after = \"1s\"\n{}", entry(GPUS, "nvidia", "")));
    nvml.partition(0, &[MigDevice::small(9), MigDevice::large(1)]);
    let (kubelet, daemon) = serve(&rig, GPUS);
    nvml.xid_in(0, 119, (1, 0));
    kubelet.expect(GPUS, &slices("0.0 0.1!"));
    nvml.set("gpu0/mig_mode", 0);
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[false]));
    nvml.reset(0);
    kubelet.expect(GPUS, &list(&[true]));
}

#[test]
fn one_repair_is_enough_for_a_card_that_failed_before_it_was_first_read() {
    for rebinds in [false, true] {
        let (rig, nvml) = shaped(Gpus::BridgedPairs, EAGER);
        nvml.set("gpu0/error.nvmlDeviceGetMigMode", FakeNvml::GPU_LOST);
        rebinds.then(|| nvml.unset("gpu0/energy"));
        let (kubelet, mut daemon) = serve(&rig, GPUS);
        daemon.await_scans("nvidia");
        daemon.stop(Signal::SIGTERM);
        nvml.unset("gpu0/error.nvmlDeviceGetMigMode");
        assert_eq!(rig.devices()["resources"][0]["devices"][0]["healthy"], false);
        if rebinds {
            rig.tree.bind(&FakeNvml::pci_address(0), Some("nvidia"))
        } else {
            nvml.reset(0)
        }
        let _daemon = rig.daemon();
        kubelet.expect(GPUS, &list(&[true; 4]));
    }
}

#[test]
fn an_earlier_reset_does_not_end_an_xid_that_came_again() {
    let (rig, nvml) = machine(2, &format!("{EAGER}\ntimeout = \"2s\""));
    let (kubelet, mut daemon) = serve(&rig, GPUS);
    nvml.xid(0, 119);
    kubelet.expect(GPUS, &list(&[false, true]));
    daemon.await_scans("nvidia");
    daemon.stop(Signal::SIGTERM);
    nvml.reset(0);
    nvml.set("gpu0/hang.nvmlDeviceGetMigMode", "");
    daemon = rig.daemon();
    daemon.await_scans("nvidia");
    nvml.xid(0, 119);
    daemon.await_scans("nvidia");
    nvml.unset("gpu0/hang.nvmlDeviceGetMigMode");
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[false, true]));
}

#[test]
fn a_fault_outlives_the_worker_the_kubelet_and_the_daemon_and_ends_with_a_reboot() {
    let (rig, nvml) = shaped(Gpus::BridgedPairs, EAGER);
    let (mut kubelet, mut daemon) = serve(&rig, GPUS);
    let state = rig.path("state/default/nvidia.json");
    nvml.xid(0, 79);
    eventually_eq(true, || fs::read_to_string(&state).unwrap().contains("xid:79"));

    daemon.worker("nvidia").signal(Signal::SIGKILL);
    daemon.expect_count("the backend is up", 2);
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&SICK));
    daemon.stop(Signal::SIGKILL);
    kubelet.restart();
    daemon = rig.daemon();
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&SICK));
    assert_eq!(kubelet.seen(GPUS).lists, 1);
    assert_eq!(
        rig.devices()["resources"][0]["devices"][0]["reason"],
        "XID 79, which needs a reset"
    );

    daemon.stop(Signal::SIGTERM);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    put(&state, fs::read_to_string(&state).unwrap().replace(boot.trim(), "an earlier boot"));
    kubelet.restart();
    let _daemon = rig.daemon();
    kubelet.expect(GPUS, &list(&[true; 4]));
    assert_eq!(kubelet.seen(GPUS).lists, 1);
    eventually_eq(false, || fs::read_to_string(&state).unwrap().contains("xid:79"));
}

#[test]
fn a_reset_counts_although_the_daemon_was_down_and_a_hold_down_outlives_it() {
    let (rig, nvml) = machine(2, "scan_interval = \"20ms\"\nhold_down = \"1h\"");
    let (kubelet, mut daemon) = serve(&rig, GPUS);
    nvml.xid(0, 79);
    nvml.xid(1, 8);
    let saved = || fs::read_to_string(rig.path("state/default/nvidia.json")).unwrap();
    eventually_eq(true, || saved().contains("xid:79") && saved().contains("\"cleared\": true"));
    daemon.stop(Signal::SIGKILL);
    nvml.reset(0);
    daemon = rig.daemon();
    daemon.expect_log("device is unhealthy", "reason", "XID 79, which needs a reset (that is over");
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[false; 2]));
    configure(&rig, EAGER);
    kubelet.expect(GPUS, &list(&[true; 2]));
}

/// The newer daemon reads the card before the fault and misses the event, as when it starts at that
/// moment. Its other backend delays the handover until the test is ready.
#[test]
fn a_fault_passes_to_the_daemon_that_takes_over() {
    let (rig, nvml) = machine(1, EAGER);
    let (kubelet, old) = serve(&rig, GPUS);
    let other = "[backend.sriov]\nwait_for = \"$RIG/ready\"\n[[resource]]\nname = \"a.com/vf\"\nbackend = \"sriov\"";
    configure(&rig, &format!("{EAGER}\n{}", other.replace("wait_for", "#")));
    kubelet.expect("a.com/vf", "");
    let config = format!(
        "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\nignore_xids = 79\nscan_interval = \"1h\"\nhold_down = \"0s\"\n{other}"
    );
    let new = rig.daemon_with(&[&rig.other_config("new.toml", &config)]);
    new.expect_log("the backend is up", "backend", "nvidia");

    nvml.set("gpu0/energy", 9_000_000);
    nvml.await_probe(0);
    nvml.xid(0, 79);
    old.expect_log("device is unhealthy", "reason", "XID 79");
    old.await_scans("nvidia");
    let lists = kubelet.seen(GPUS).lists;
    put(&rig.path("ready"), "");
    new.expect_log("registered with the kubelet", "resource", GPUS);
    eventually_eq(true, || kubelet.seen(GPUS).lists > lists);
    kubelet.expect(GPUS, &list(&[false]));
    assert_eq!(
        new.records("offering devices").iter().find(|r| r["resource"] == GPUS).unwrap()["healthy"],
        0
    );
    nvml.reset(0);
    nvml.event(0, FakeNvml::RECOVERY_EVENT);
    kubelet.expect(GPUS, &list(&[true]));
}
