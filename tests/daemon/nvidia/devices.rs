//! These tests cover the discovery and selection of cards and MIG devices.

use super::*;

#[test]
fn cards_and_slices_have_typed_attributes() {
    let (rig, _nvml) = shaped(Gpus::MixedMig, "");
    let survey = rig.devices();
    assert_eq!(counts(&survey), [format!("{GPUS}=1"), format!("{SMALL}=3"), format!("{LARGE}=1")]);
    let card = json!({
        "kind": "gpu", "index": 0, "uuid": FakeNvml::uuid(0), "card_uuid": FakeNvml::uuid(0),
        "model": "NVIDIA A100-SXM4-40GB", "memory": "40Gi", "compute_capability": "8.0",
        "pci_address": "0000:a0:00.0", "numa_node": 0,
    });
    assert_eq!(survey["resources"][0]["devices"][0]["attributes"], card);
    let slice = json!({
        "kind": "mig", "index": 1, "uuid": slices("1.2"), "card_uuid": FakeNvml::uuid(1),
        "model": "NVIDIA A100-SXM4-40GB", "memory": "4864Mi", "compute_capability": "8.0",
        "pci_address": "0000:a1:00.0", "numa_node": 0, "profile": "1g.5gb", "mig_index": 2,
    });
    let found = &survey["resources"][1]["devices"][1];
    assert_eq!((&found["attributes"], &found["parent"]), (&slice, &json!(FakeNvml::uuid(1))));
}

#[test]
fn cards_can_be_chosen_by_each_attribute() {
    let (rig, nvml) = shaped(Gpus::Cloud, "");
    nvml.set("gpu1/memory", 81559u64 << 20);
    nvml.set("gpu2/name", "NVIDIA H100 80GB HBM3");
    nvml.set("gpu2/compute_capability", "9.0");
    for (selector, cards) in [
        ("match.index = \"0,2-3\"".to_owned(), &[0, 2, 3][..]),
        (format!("match.uuid = \"{}\"", FakeNvml::uuid(3).to_uppercase()), &[3]),
        ("match.model = \"*H100*\"".to_owned(), &[2]),
        ("match.memory = \">=64Gi\"".to_owned(), &[1]),
        ("match.compute_capability = \"<=8.6\"".to_owned(), &[0, 1, 3]),
        ("match.pci_address = \"00002000:00:00.0\"".to_owned(), &[1]),
        ("exclude.numa_node = 0".to_owned(), &[2, 3]),
    ] {
        configure(&rig, &entry("a.com/chosen", "nvidia", &selector));
        let expected = Vec::from_iter(cards.iter().map(|card| FakeNvml::uuid(*card)));
        assert_eq!(ids(&rig.devices(), "a.com/chosen"), expected, "{selector}");
    }
}

#[test]
fn the_kubelet_learns_the_numa_node_where_there_is_one() {
    let (rig, nvml) = shaped(Gpus::Cloud, "");
    put(&rig.tree.pci_dir("1000:00:00.0").join("numa_node"), "-1\n");
    nvml.partition(3, &[MigDevice::small(7)]);
    let (kubelet, _daemon) = serve(&rig, SMALL);
    kubelet.expect(GPUS, &list(&[true; 3]));
    let nodes = |resource: &str| {
        Vec::from_iter(
            kubelet.seen(resource).devices.values().map(|d| Some(d.topology.as_ref()?.nodes[0].id)),
        )
    };
    assert_eq!((nodes(GPUS), nodes(SMALL)), (vec![None, Some(0), Some(1)], vec![Some(1)]));
}

#[test]
fn profiles_have_the_names_that_pods_ask_for() {
    let (rig, nvml) = machine(2, "");
    let variant = |(gi, profile)| MigDevice { profile, ..MigDevice::small(gi) };
    let mut first = Vec::from_iter((7..).zip([0x7, 0xa, 0xd, 0xf]).map(variant));
    first.push(MigDevice { profile: 0x9, mebibytes: 9856, ..MigDevice::small(1) });
    nvml.partition(0, &first);
    nvml.partition(
        1,
        &[0, 1].map(|ci| MigDevice { instances: (2, ci), sevenths: (3, 1), ..MigDevice::large(2) }),
    );
    let names = [
        "1c.3g.20gb=2",
        "1g.10gb=1",
        "1g.5gb-me=1",
        "1g.5gb.gfx=1",
        "1g.5gb.me=1",
        "1g.5gb.me.all=1",
    ];
    assert_eq!(counts(&rig.devices())[1..], names.map(|name| format!("nvidia.com/mig-{name}")));
}

#[test]
fn an_old_drivers_slice_keeps_its_id() {
    let (rig, nvml) = machine(1, "");
    let id = format!("MIG-{}/13/0", FakeNvml::uuid(0));
    nvml.partition(0, &[]);
    nvml.set("gpu0/mig3", format!("{id} 13 0 0 1 1 4864"));
    let (kubelet, _daemon) = serve(&rig, SMALL);
    assert_eq!(kubelet.admit("pod", SMALL, 1).unwrap().grant.env[VARIABLE], id);
}

#[test]
fn one_entry_with_no_match_is_the_single_strategy_and_a_mig_card_is_never_whole() {
    let (rig, nvml) = shaped(Gpus::MixedMig, &entry(GPUS, "nvidia", ""));
    nvml.partition(0, &[]);
    nvml.set("gpu2/error.nvmlDeviceGetGpuInstanceById", FakeNvml::NO_PERMISSION);
    nvml.add_card(3);
    nvml.set("gpu3/error.nvmlDeviceGetMigMode", FakeNvml::NO_PERMISSION);
    nvml.add_card(4);
    nvml.set("gpu4/name", "NVIDIA DGX Display");
    let survey = rig.devices();
    assert_eq!(ids(&survey, GPUS).join(" "), slices("1.0 1.1 1.2"));
    let reasons = [
        "has no slices",
        "cannot be used whole",
        "both CAP_SYS_ADMIN and NVIDIA_MIG_MONITOR_DEVICES",
        "permission",
        "display",
    ];
    assert_eq!(survey["unoffered"].as_array().unwrap().len(), reasons.len());
    for (card, reason) in survey["unoffered"].as_array().unwrap().iter().zip(reasons) {
        assert!(card["reason"].as_str().unwrap().contains(reason), "{card}");
    }
}

#[test]
fn repartitioning_shows_by_its_event_and_without_one() {
    for (timing, has_event) in [(EVENTS_ONLY, true), ("scan_interval = \"20ms\"", false)] {
        let (rig, nvml) = machine(1, &format!("{timing}\nforget_after = \"1s\""));
        let (kubelet, _daemon) = serve(&rig, GPUS);
        let partition = |slices: &[MigDevice]| {
            nvml.partition(0, slices);
            has_event.then(|| nvml.event(0, FakeNvml::MIG_EVENT));
        };
        partition(&[MigDevice::small(7), MigDevice::small(8)]);
        kubelet.expect(SMALL, &slices("0.0 0.1"));
        kubelet.expect(GPUS, "");
        partition(&[MigDevice::small(7), MigDevice::large(1)]);
        kubelet.expect(LARGE, &slices("0.1"));
        kubelet.expect(SMALL, &slices("0.0"));
    }
}

#[test]
fn a_held_card_keeps_its_slices_back_and_a_pending_mode_changes_nothing() {
    let (rig, nvml) = machine(1, EAGER);
    let (kubelet, daemon) = serve(&rig, GPUS);
    kubelet.admit("pod", GPUS, 1).unwrap();
    nvml.set("gpu0/mig_mode", "0 1");
    expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&[true]));
    nvml.partition(0, &[MigDevice::small(7)]);
    kubelet.expect(GPUS, &list(&[false]));
    daemon.expect_log("device is not offered", "reason", "a pod holds its parent");
    assert_eq!(kubelet.seen(SMALL).healthy().len(), 0);
    kubelet.end("pod");
    kubelet.expect(SMALL, &slices("0.0"));
}

#[test]
fn slow_calls_do_not_make_the_first_list_partial() {
    let (rig, nvml) = machine(8, "");
    nvml.set("latency_us", 5000);
    nvml.set("gpu7/latency_us.nvmlDeviceGetUUID", 200_000);
    let (kubelet, _daemon) = serve(&rig, GPUS);
    assert_eq!((kubelet.seen(GPUS).summary(), kubelet.seen(GPUS).lists), (list(&[true; 8]), 1));
}
