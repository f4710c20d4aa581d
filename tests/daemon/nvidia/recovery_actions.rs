//! These tests cover how XIDs and ECC counts are weighed against the driver's recovery action.

use super::*;

/// A card that was taken out for a moment would stay out for this long.
const UNFORGIVING: &str = "scan_interval = \"20ms\"\ndamping = \"0s\"\nhold_down = \"1h\"";

fn reasons(rig: &Rig) -> Vec<String> {
    let status = rig.json(&["status"]);
    let devices = status["resources"][0]["devices"].as_array().unwrap().iter();
    devices.map(|device| device["reason"].as_str().unwrap_or_default().to_owned()).collect()
}

#[test]
fn the_catalogs_harmless_xids_leave_a_card_healthy_even_with_an_old_driver() {
    let (rig, nvml) = machine(2, UNFORGIVING);
    nvml.unset("gpu0/recovery_action");
    let (kubelet, daemon) = serve(&rig, GPUS);
    let to_ignore = [
        14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160,
        161,
    ];
    to_ignore
        .into_iter()
        .chain([11, 13, 25, 31, 32, 45, 68, 69, 80])
        .for_each(|xid| nvml.xid(0, xid));
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[true; 2]));
}

#[test]
fn the_catalogs_xids_that_need_a_reset_count_whatever_the_driver_says() {
    let xids =
        [46, 48, 54, 62, 64, 78, 79, 95, 110, 119, 120, 136, 140, 142, 143, 151, 155, 156, 158];
    let (rig, nvml) = machine(19, EVENTS_ONLY);
    let _served = serve(&rig, GPUS);
    (0..).zip(xids).for_each(|(card, xid)| nvml.xid(card, xid));
    eventually_eq(xids.map(|xid| format!("XID {xid}, which needs a reset")), || reasons(&rig));
}

#[test]
fn the_driver_is_believed_over_an_old_count_and_an_unclear_xid_and_caution_rules_without_it() {
    let (rig, nvml) = machine(3, UNFORGIVING);
    nvml.set("gpu0/ecc_errors", 3);
    nvml.unset("gpu1/recovery_action");
    let (kubelet, daemon) = serve(&rig, GPUS);
    [74, 109, 144, 154, 159, 163, 171, 175, 999].into_iter().for_each(|xid| nvml.xid(0, xid));
    nvml.xid(1, 175);
    nvml.set("gpu2/error.nvmlDeviceGetFieldValues", FakeNvml::UNKNOWN);
    nvml.xid(2, 109);
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[true, false, false]));
    assert_eq!(reasons(&rig)[1], "XID 175, which may need a reset");

    configure(&rig, EAGER);
    nvml.set("gpu1/energy", 5);
    nvml.unset("gpu2/error.nvmlDeviceGetFieldValues");
    kubelet.expect(GPUS, &list(&[true; 3]));
}

#[test]
fn an_unknown_xid_takes_a_card_out_while_the_driver_does_not_answer() {
    let (rig, nvml) = machine(1, &format!("{EVENTS_ONLY}\nhold_down = \"0s\"\ntimeout = \"3s\""));
    let (kubelet, daemon) = serve(&rig, GPUS);
    nvml.set("hang.nvmlDeviceGetFieldValues", "");
    nvml.xid(0, 999);
    daemon.expect_log("device is unhealthy", "reason", "XID 999");
    nvml.unset("hang.nvmlDeviceGetFieldValues");
    kubelet.expect(GPUS, &list(&[true]));
}

#[test]
fn each_recovery_action_has_its_advice_and_a_dead_imex_daemon_costs_no_card() {
    let (rig, nvml) = machine(9, EAGER);
    nvml.set("gpu5/ecc_errors", 1);
    (0..9).for_each(|card| nvml.set(&format!("gpu{card}/recovery_action"), card));
    let (kubelet, daemon) = serve(&rig, GPUS);
    let asks = |what: &str| format!("the driver asks {what}");
    let expected = [
        String::new(),
        asks("for a reset"),
        asks("for a reboot"),
        asks("that its peer-to-peer traffic be drained"),
        asks("for a reset once its running work has ended"),
        String::new(),
        asks("for a reset of its bus"),
        asks("for a reboot"),
        asks("for a reset"),
    ];
    eventually_eq(expected, || reasons(&rig));
    daemon.expect_log("the backend warns", "warning", "start nvidia-imex");
    (0..9).for_each(|card| nvml.set(&format!("gpu{card}/recovery_action"), 0));
    kubelet.expect(GPUS, &list(&[true; 9]));
    assert_eq!(daemon.records("the backend warns").len(), 1);
}

#[test]
fn an_xid_counts_for_the_card_that_it_names_whichever_thread_gets_it() {
    let (rig, nvml) = machine(3, UNFORGIVING);
    nvml.set("stray_events", "");
    let (kubelet, daemon) = serve(&rig, GPUS);
    nvml.xid(1, 79);
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[true, false, true]));
}

#[test]
fn a_contained_error_takes_out_only_its_slice_with_any_driver_and_during_a_stall() {
    for is_old in [false, true] {
        let (rig, nvml) = machine(1, &format!("{UNFORGIVING}\n{}", entry(GPUS, "nvidia", "")));
        is_old.then(|| nvml.unset("gpu0/recovery_action"));
        nvml.partition(0, &[MigDevice::large(1), MigDevice::small(9)]);
        let (kubelet, daemon) = serve(&rig, GPUS);
        nvml.set("gpu0/hang", "");
        nvml.contained_error(0, (9, 0));
        kubelet.expect(GPUS, &slices("0.0 0.1!"));
        nvml.set("gpu0/ecc_errors", 1);
        nvml.unset("gpu0/hang");
        expect_lasting(&kubelet, &daemon, &nvml, 0, &slices("0.0 0.1!"));
    }
}

#[test]
fn an_old_drivers_count_of_contained_errors_is_remembered_and_a_further_error_is_not_excused() {
    let (rig, nvml) = machine(1, &format!("{EAGER}\n{}", entry(GPUS, "nvidia", "")));
    nvml.unset("gpu0/recovery_action");
    nvml.partition(0, &[MigDevice::large(1), MigDevice::small(9)]);
    let (kubelet, mut daemon) = serve(&rig, GPUS);
    nvml.xid_in(0, 94, (9, 0));
    daemon.expect_count("device is healthy again", 1);
    nvml.set("gpu0/ecc_errors", 2);
    expect_lasting(&kubelet, &daemon, &nvml, 0, &slices("0.0 0.1"));

    daemon.stop(Signal::SIGTERM);
    daemon = rig.daemon();
    daemon.expect_log("registered with the kubelet", "resource", GPUS);
    expect_lasting(&kubelet, &daemon, &nvml, 0, &slices("0.0 0.1"));
    nvml.set("gpu0/ecc_errors", 3);
    kubelet.expect(GPUS, &slices("0.0! 0.1!"));
}
