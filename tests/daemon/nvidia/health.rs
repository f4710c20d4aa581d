//! These tests cover what makes a card unhealthy, and what does not.

use super::*;

#[test]
fn a_fatal_xid_marks_its_card_alone() {
    let (rig, nvml) = machine(3, EVENTS_ONLY);
    let (kubelet, daemon) = serve(&rig, GPUS);
    [13, 31, 43, 45, 68, 109, 79].into_iter().for_each(|xid| nvml.xid(1, xid));
    kubelet.expect(GPUS, &list(&[true, false, true]));
    daemon.expect_log("device is unhealthy", "reason", "XID");
    assert_eq!(daemon.records("device is unhealthy")[0]["reason"], "XID 79, which needs a reset");
}

#[test]
fn the_ignored_xids_can_be_chosen_and_a_fault_marks_every_replica() {
    let (rig, nvml) =
        machine(1, &format!("ignore_xids = [79]\n{}", entry(GPUS, "nvidia", "replicas = 2")));
    let (kubelet, daemon) = serve(&rig, GPUS);
    [79, 13].into_iter().for_each(|xid| nvml.xid(0, xid));
    kubelet.expect(GPUS, &format!("{0}::0! {0}::1!", FakeNvml::uuid(0)));
    daemon.expect_log("device is unhealthy", "reason", "XID");
    assert_eq!(daemon.records("device is unhealthy")[0]["reason"], "XID 13");
}

#[test]
fn an_xid_marks_the_slices_that_it_names_or_all_of_the_card() {
    let (rig, nvml) =
        machine(2, &format!("{EVENTS_ONLY}\nhold_down = \"1h\"\n{}", entry(GPUS, "nvidia", "")));
    let shared =
        |gi, ci| MigDevice { instances: (gi, ci), sevenths: (3, 1), ..MigDevice::large(gi) };
    nvml.partition(
        0,
        &[shared(1, 0), shared(1, 1), shared(2, 0), shared(2, 1), MigDevice::small(9)],
    );
    nvml.partition(1, &[shared(1, 0), shared(1, 1), MigDevice::small(9)]);
    let (kubelet, _daemon) = serve(&rig, GPUS);
    for (card, xid, instances, expected) in [
        (0, 94, (1, 1), "0.0 0.1! 0.2 0.3 0.4 1.0 1.1 1.2"),
        (0, 94, (5, 0), "0.0 0.1! 0.2 0.3 0.4 1.0 1.1 1.2"),
        (0, 95, (2, 0), "0.0 0.1! 0.2! 0.3! 0.4 1.0 1.1 1.2"),
        (1, 94, (1, u32::MAX), "0.0 0.1! 0.2! 0.3! 0.4 1.0! 1.1! 1.2"),
        (0, 119, (u32::MAX, u32::MAX), "0.0! 0.1! 0.2! 0.3! 0.4! 1.0! 1.1! 1.2"),
        (1, 95, (5, 0), "0.0! 0.1! 0.2! 0.3! 0.4! 1.0! 1.1! 1.2!"),
    ] {
        nvml.xid_in(card, xid, instances);
        kubelet.expect(GPUS, &slices(expected));
    }
}

/// Each symptom has a file of the fake NVML, a value that is a fault, the health check's name, and
/// a part of the reason. The first is a fault only if the driver has no recovery action to tell.
const SYMPTOMS: [(&str, &str, &str, &str); 9] = [
    ("ecc_errors", "1", "ecc", "uncorrectable error"),
    ("remap_failed", "1", "remap", "could not be remapped"),
    ("recovery_action", "1", "reset", "asks for a reset"),
    ("recovery_action", "2", "reset", "asks for a reboot"),
    ("recovery_action", "3", "reset", "be drained"),
    ("recovery_action", "4", "reset", "asks for a reset"),
    ("fabric", "2 0 0", "fabric", "is not ready"),
    ("fabric", "3 999 0", "fabric", "could not join"),
    ("fabric", "3 0 2", "fabric", "fabric unhealthy"),
];

#[test]
fn each_symptom_shows_in_the_first_list_unless_its_check_is_ignored() {
    let (rig, nvml) = machine(12, "");
    nvml.unset("gpu0/recovery_action");
    for (card, (file, value, ..)) in SYMPTOMS.iter().enumerate() {
        nvml.set(&format!("gpu{card}/{file}"), value);
    }
    nvml.set("gpu9/fabric", "3 0 1");
    nvml.set("gpu10/fabric", "3 3 0");
    for call in
        ["TotalEccErrors", "RemappedRows", "FieldValues", "GpuFabricInfo", "TotalEnergyConsumption"]
    {
        nvml.set(&format!("gpu11/error.nvmlDeviceGet{call}"), FakeNvml::UNKNOWN);
    }
    let (kubelet, _daemon) = serve(&rig, GPUS);
    let expected = Vec::from_iter((0..12).map(|card| card >= SYMPTOMS.len()));
    assert_eq!((kubelet.seen(GPUS).summary(), kubelet.seen(GPUS).lists), (list(&expected), 1));

    for ignored in ["ecc", "remap", "reset", "fabric"] {
        configure(&rig, &entry(GPUS, "nvidia", &format!("ignore = \"{ignored}\"")));
        let survey = rig.devices();
        for (device, (.., check, reason)) in
            survey["resources"][0]["devices"].as_array().unwrap().iter().zip(SYMPTOMS)
        {
            assert_eq!(
                device["reason"].as_str().map(|why| why.contains(reason)),
                (check != ignored).then_some(true),
                "{device}"
            );
        }
    }
}

#[test]
fn each_symptom_is_found_with_no_event() {
    let (rig, nvml) = machine(10, "scan_interval = \"100ms\"\ndamping = \"0s\"");
    nvml.unset("gpu0/recovery_action");
    let (kubelet, _daemon) = serve(&rig, GPUS);
    for (card, (file, value, ..)) in SYMPTOMS.iter().enumerate() {
        nvml.set(&format!("gpu{card}/{file}"), value);
        kubelet.expect(GPUS, &list(&Vec::from_iter((0..10).map(|other| other > card))));
    }
}

#[test]
fn the_events_of_ecc_and_of_recovery_count_at_once_and_for_all_slices() {
    let (rig, nvml) =
        shaped(Gpus::MixedMig, &format!("{EVENTS_ONLY}\n{}", entry(GPUS, "nvidia", "")));
    nvml.unset("gpu1/ecc_errors");
    nvml.set("gpu1/fabric", "2 0 0");
    let (kubelet, _daemon) = serve(&rig, GPUS);
    let expect =
        |short: &str| kubelet.expect(GPUS, &format!("{} {}", FakeNvml::uuid(0), slices(short)));
    expect("1.0 1.1 1.2 2.0");
    nvml.event(1, FakeNvml::ECC_EVENT);
    expect("1.0! 1.1! 1.2! 2.0");
    nvml.set("gpu2/recovery_action", 4);
    nvml.event(2, FakeNvml::RECOVERY_EVENT);
    expect("1.0! 1.1! 1.2! 2.0!");
}

#[test]
fn a_card_that_vanishes_with_no_event_costs_only_itself() {
    let ways: [fn(&Rig, &FakeNvml); 5] = [
        |_, nvml| nvml.set("gpu1/error", FakeNvml::GPU_LOST),
        |_, nvml| nvml.set("gpu1/error", FakeNvml::UNKNOWN),
        |_, nvml| nvml.set("gpu1/error", FakeNvml::DRIVER_NOT_LOADED),
        |_, nvml| nvml.unset("gpu1/uuid"),
        |rig, _| rig.tree.bind(&FakeNvml::pci_address(1), None),
    ];
    for vanish in ways {
        let (rig, nvml) = shaped(Gpus::BridgedPairs, EAGER);
        let (kubelet, daemon) = serve(&rig, GPUS);
        vanish(&rig, &nvml);
        expect_lasting(&kubelet, &daemon, &nvml, 3, &list(&[true, false, true, true]));
        assert_eq!(kubelet.seen(GPUS).lists, 2);
    }
}

#[test]
fn a_card_that_hangs_or_fails_at_the_start_costs_only_itself_and_can_return() {
    let (rig, nvml) = machine(4, &format!("{EAGER}\ntimeout = \"2s\""));
    let scripts = [
        ("gpu1/hang", 0),
        ("gpu2/error", FakeNvml::GPU_LOST),
        ("gpu3/error.nvmlDeviceRegisterEvents", FakeNvml::UNKNOWN),
    ];
    scripts.iter().for_each(|(file, value)| nvml.set(file, value));
    let (kubelet, daemon) = serve(&rig, GPUS);
    kubelet.expect(GPUS, &list(&[true]));
    daemon.expect_log("device is not offered", "reason", "NVML does not answer");
    scripts.iter().for_each(|(file, _)| nvml.unset(file));
    kubelet.expect(GPUS, &list(&[true; 4]));
    nvml.xid(3, 79);
    kubelet.expect(GPUS, &list(&[true, true, true, false]));
}

#[test]
fn a_card_that_hangs_later_costs_only_itself_and_the_others_are_still_watched() {
    let (rig, nvml) = machine(3, &format!("{EAGER}\ntimeout = \"4s\""));
    let (kubelet, daemon) = serve(&rig, GPUS);
    let worker = daemon.worker("nvidia");
    nvml.set("gpu0/hang", "");
    kubelet.expect(GPUS, &list(&[false, true, true]));
    daemon.expect_log("device is unhealthy", "reason", "NVML does not answer");
    nvml.xid(2, 79);
    expect_lasting(&kubelet, &daemon, &nvml, 1, &list(&[false, true, false]));
    nvml.unset("gpu0/hang");
    kubelet.expect(GPUS, &list(&[true, true, false]));
    assert_eq!(daemon.worker("nvidia"), worker);
}

#[test]
fn a_failed_wait_blames_no_card_and_is_mended() {
    let (rig, nvml) = machine(2, EAGER);
    let (kubelet, daemon) = serve(&rig, GPUS);
    nvml.set("spoilt_sets", 2);
    daemon.expect_count("the backend warns", 2);
    eventually_eq(2, || {
        nvml.calls().iter().filter(|call| *call == "nvmlDeviceRegisterEvents 1").count()
    });
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[true; 2]));
    nvml.xid(1, 79);
    kubelet.expect(GPUS, &list(&[true, false]));
}

#[test]
fn polling_calls_nothing_while_a_card_is_suspended_and_events_still_count() {
    let (rig, nvml) = shaped(Gpus::BridgedPairs, EAGER);
    let power = rig.tree.pci_dir(&FakeNvml::pci_address(2)).join("power/runtime_status");
    put(&power, "suspended\n");
    let (kubelet, daemon) = serve(&rig, GPUS);
    let polls = || nvml.calls().iter().filter(|call| !call.contains("EventSetWait")).count();
    let before = polls();
    (0..3).for_each(|_| daemon.await_scans("nvidia"));
    assert_eq!((polls(), kubelet.seen(GPUS).summary()), (before, list(&[true; 4])));

    nvml.xid(0, 79);
    kubelet.expect(GPUS, &list(&[false, true, true, true]));
    nvml.set("gpu2/remap_failed", 1);
    put(&power, "active\n");
    kubelet.expect(GPUS, &list(&[false, true, false, true]));
}
