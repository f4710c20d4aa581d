//! These tests check which ResourceSlices are published, and how they are written.

use devplug_testkit::{FakeNvml, Gpus, Usb};

use super::*;

#[test]
fn attributes_are_typed_and_within_the_limits() {
    let rig = rig();
    let _nvml = rig.gpus(Gpus::TwoRoots);
    rig.tree.pf(PF, "ens1f0", 0);
    rig.tree.plug(Usb { bus: 1, port: 1, serial: Some(&"Ü".repeat(40)), tty: 0 });
    let entries = entry("nvidia.com/gpu", "nvidia", VIA)
        + &entry("a.io/tty", "udev", &format!("match.subsystem = \"tty\"\n{VIA}"));
    rig.config(&format!(
        "{DRA}[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n[backend.udev]\n{entries}"
    ));
    let cluster = Cluster::start(rig);
    eventually_eq(3, || cluster.devices().len());
    let (gpu, spec) = cluster.devices().remove(1);
    assert_eq!(
        spec["pool"],
        json!({ "name": "127.0.0.1/nvidia", "generation": 1, "resourceSliceCount": 1 })
    );
    for (name, value) in [
        ("id", json!({ "string": FakeNvml::uuid(1) })),
        ("resource", json!({ "string": "nvidia.com/gpu" })),
        ("resource.kubernetes.io/pcieRoot", json!({ "string": "pci0000:5e" })),
        ("resource.kubernetes.io/pciBusID", json!({ "string": FakeNvml::pci_address(1) })),
        ("resource.kubernetes.io/numaNode", json!({ "int": 1 })),
        ("k8s.cni.cncf.io/deviceID", json!({ "string": FakeNvml::uuid(1) })),
        ("k8s.cni.cncf.io/resourceName", json!({ "string": "nvidia.com/gpu" })),
        ("numa_node", json!({ "int": 1 })),
        ("compute_capability", json!({ "version": "8.0.0" })),
    ] {
        assert_eq!(gpu["attributes"][name], value, "{gpu}");
    }
    assert_eq!(gpu["capacity"]["memory"]["value"], "40Gi");
    let tty = cluster.devices().remove(2).0["attributes"].take();
    assert_eq!((&tty["subsystem"]["string"], &tty["serial"]), (&json!("tty"), &Value::Null));
    assert_eq!(cluster.api.slices()[0]["metadata"]["ownerReferences"][0]["uid"], "node-uid");
    assert_eq!(cluster.kubelet.resources(), [""; 0]);
}

#[test]
fn a_large_pool_is_split_and_follows_hotplug_and_health_with_few_writes() {
    let cluster = cluster("");
    let far = "0000:5e:00.0";
    let shape = || {
        let shape = |slice: &Value| {
            let (spec, pool) = (&slice["spec"], &slice["spec"]["pool"]);
            (
                spec["devices"].as_array().map_or(0, Vec::len),
                pool["resourceSliceCount"].as_u64().unwrap(),
            )
        };
        let slices = cluster.api.slices();
        let generation = |slice: &Value| slice["spec"]["pool"]["generation"].as_u64();
        let is_one = slices.iter().all(|slice| generation(slice) == generation(&slices[0]));
        slices.iter().map(shape).filter(|_| is_one).collect::<Vec<_>>()
    };
    cluster.rig.tree.pf(far, "ens2f0", 0);
    (0..128).for_each(|index| drop(cluster.rig.tree.vf(far, index, Some("iavf"))));
    eventually_eq([(128, 2), (2, 2)], shape);
    cluster.daemon.await_scans("sriov");

    let before = cluster.relay.writes().len();
    cluster.rig.tree.carrier(PF, "ens1f0", false);
    eventually_eq([(126, 2), (2, 2)], shape);
    cluster.daemon.await_scans("sriov");
    assert_eq!(cluster.relay.writes()[before..], ["PUT"]);

    cluster.rig.tree.carrier(PF, "ens1f0", true);
    (126..128).for_each(|index| cluster.rig.tree.remove_vf(far, index));
    eventually_eq([(128, 1)], shape);
}

#[test]
fn an_idle_node_makes_no_call_and_a_restart_no_write() {
    let mut cluster = cluster("");
    let before = cluster.relay.requests();
    cluster.daemon.await_scans("sriov");
    assert_eq!(cluster.relay.requests(), before);
    eventually_eq(true, || {
        cluster.api.end_watches();
        cluster.relay.watches() > 3
    });
    assert!(!cluster.daemon.log().contains("WARN"), "{}", cluster.daemon.log());
    cluster.daemon.stop(Signal::SIGTERM);
    cluster.revive();
    cluster.daemon.expect_count("the slices are published", 1);
    assert_eq!(cluster.relay.writes(), ["POST"]);
}

#[test]
fn a_lost_reply_leaves_no_duplicate_and_a_conflict_is_read_again() {
    let cluster = cluster("");
    cluster.relay.lose_reply("POST");
    cluster.api.wipe();
    cluster.expect(BOTH);
    let api = cluster.api.clone();
    cluster.relay.before("PUT", move || {
        let mut slice = api.slices().remove(0);
        slice["metadata"]["labels"] = json!({ "a": "b" });
        api.put_slice(slice);
    });
    cluster.relay.lose_reply("PUT");
    cluster.rig.tree.remove_vf(PF, 1);
    cluster.expect(FIRST);
    assert_eq!(cluster.relay.writes(), ["POST", "POST", "PUT", "PUT"]);
    assert_eq!(cluster.api.slices()[0]["metadata"]["labels"]["a"], "b");
}

#[test]
fn a_strangers_slice_of_our_driver_goes_and_another_drivers_stays() {
    let cluster = cluster("");
    for (name, driver) in [("a", "other.example.com"), ("b", DRIVER)] {
        let pool = json!({ "name": "stray", "generation": 9, "resourceSliceCount": 1 });
        cluster.api.put_slice(
            json!({ "metadata": { "name": name }, "spec": { "driver": driver, "pool": pool } }),
        );
    }
    eventually_eq(2, || cluster.api.slices().len());
    assert_eq!(cluster.api.slices()[1]["metadata"]["name"], "a");
}

#[test]
fn an_outage_is_logged_once_and_leaves_the_device_plugin_and_prepared_claims_alone() {
    let cluster =
        cluster(&format!("match.vf_index = [0, 1]\n{}", entry("a.io/plain", "sriov", "")));
    cluster.prepare("old", &[FIRST]).unwrap();
    cluster.allocate("new", &[SECOND]);
    cluster.relay.set_down(true);
    cluster.daemon.expect_count("cannot keep the slices true", 1);

    let third = cluster.rig.tree.vf(PF, 2, Some("iavf"));
    cluster.kubelet.expect("a.io/plain", &third);
    cluster.kubelet.admit("pod", "a.io/plain", 1).unwrap();
    assert_eq!(cluster.rig.run(&["probe", "ready"]).status, 0);
    expect_refusal(cluster.registry.prepare("new"), "cannot read the claim");
    cluster.registry.prepare("old").unwrap();
    cluster.registry.unprepare("old").unwrap();
    cluster.rig.tree.remove_vf(PF, 0);

    cluster.relay.set_down(false);
    cluster.expect(SECOND);
    cluster.registry.prepare("new").unwrap();
    cluster.daemon.expect_count("cannot keep the slices true", 1);
}

#[test]
fn it_registers_again_after_the_kubelet_and_after_its_socket() {
    let mut cluster = cluster("");
    drop(std::mem::replace(&mut cluster.registry, Registry::start(&cluster.rig.path("elsewhere"))));
    cluster.daemon.expect_log("the registration ended", "cause", "hung up");
    cluster.registry = Registry::start(&cluster.rig.path("kubelet"));
    cluster.daemon.expect_count("registered with the kubelet", 2);

    let dir = cluster.rig.path("kubelet/plugins_registry");
    std::fs::remove_file(dir.join(&file_names(&dir)[0])).unwrap();
    cluster.daemon.expect_count("registered with the kubelet", 3);
    eventually_eq([DRIVER], || cluster.registry.drivers());
    cluster.prepare("claim", &[FIRST]).unwrap();
}

#[test]
fn the_health_stream_has_each_device_with_its_reason() {
    let cluster = cluster("");
    let mut next = cluster.registry.health();
    assert_eq!(next(), ["", ""]);
    cluster.rig.json(&["cordon", SECOND, "--reason=optics"]);
    let list = next();
    assert!(list[0].is_empty() && list[1].contains("optics"), "{list:?}");
    cluster.expect(FIRST);
}

#[test]
fn the_health_is_sent_again_as_soon_as_another_daemon_has_ended() {
    let cluster = cluster("");
    let mut standby = cluster.rig.daemon_with(&[&cluster.rig.other_config("bad.toml", "[")]);
    standby.expect_log("standing by", "reason", "until our config is mended");
    let mut next = cluster.registry.health();
    assert_eq!(next(), ["", ""]);
    // The leader cannot miss a daemon that it has never seen.
    cluster.daemon.await_scans("sriov");
    standby.stop(Signal::SIGKILL);
    cluster.daemon.expect_count("sending the devices' health again", 1);
    assert_eq!([next(), next()], [["", ""], ["", ""]]);
}

#[test]
fn a_name_that_is_too_long_for_an_attribute_is_reported_and_can_be_selected() {
    let (rig, tail) = (rig_with_vfs(""), format!("{}-iavf", "n".repeat(50)));
    rig.config(
        &config("").replace(VFS, &format!("example.com/{}", tail.replace("iavf", "{driver}"))),
    );
    let cluster = Cluster::start(rig);
    cluster.expect(BOTH);
    assert_eq!(cluster.devices()[0].0["attributes"]["resource_name"]["string"], tail);
    cluster.expect_limitation("LongResourceNames", &format!("cannot hold example.com/{tail}"));
    cluster.prepare("claim", &[FIRST]).unwrap();
}

#[test]
fn amd_partitions_and_mediated_devices_have_the_attributes_that_claims_select_by() {
    let rig = rig();
    rig.tree.amd_cards(devplug_testkit::AmdModel::Mi300x, &["DPX"]);
    vfio::add_hardware(&rig);
    let (amd, mdev) = (entry("amd.com/gpu", "amd", VIA), entry("a.io/vgpu", "vfio", VIA));
    rig.config(&format!("{DRA}[backend.amd]\n[backend.vfio]\n{amd}{mdev}match.kind = \"mdev\""));
    let cluster = Cluster::start(rig);
    eventually_eq(4, || cluster.devices().len());
    let find = |start: &str| {
        cluster.devices().into_iter().find(|(one, _)| id(one).starts_with(start)).unwrap().0
    };
    let (partition, mdev) = (find("amdgpu_xcp_0"), find("4b20d080"));
    assert_eq!(partition["capacity"]["memory"]["value"], "196592Mi");
    assert_eq!(partition["attributes"]["partition_mode"]["string"], "dpx_nps1");
    assert_eq!(
        partition["attributes"]["resource.kubernetes.io/pciBusID"]["string"],
        "0000:10:00.0"
    );
    assert_eq!(mdev["attributes"]["mdevUUID"]["string"], id(&mdev));
    cluster.prepare("claim", &["0000:10:00.0"]).unwrap();
    cluster.prepare("sibling", &["amdgpu_xcp_0"]).unwrap();
}
