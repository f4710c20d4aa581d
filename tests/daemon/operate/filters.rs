use devplug_testkit::Usb;

use super::*;

const ADAPTER: &str = "usb-0403-6001-A1-if0-ttyUSB";

fn rig_with_two_backends() -> Rig {
    let rig = rig_with_vfs("");
    rig.tree.plug(Usb { bus: 1, port: 2, serial: Some("A1"), tty: 0 });
    let serial = entry("example.com/serial", "udev", "match.subsystem = \"tty\"");
    rig.config(&format!("[backend.udev]\n{}{serial}", sriov(&entry(VFS, "sriov", ""))));
    rig
}

#[test]
fn devices_are_filtered_by_backend_resource_and_typed_attributes() {
    let rig = rig_with_two_backends();
    for (args, expected) in [
        (&["--backend=sriov"][..], &[FIRST, SECOND, PF][..]),
        (&["--resource=example.com/serial"], &[ADAPTER]),
        (&["--resource=*/vf", "--resource=*/ser*"], &[ADAPTER, FIRST, SECOND]),
        (&["--match=vendor=0403", "--match=devnode=/dev/tty*"], &[ADAPTER]),
        (&["--match=vendor=0x403,subsystem=tty"], &[ADAPTER]),
        (&["--match=vf_index=7,>=1"], &[SECOND]),
        (&["--match=pci_address=3B:02.0"], &[FIRST]),
        (&["--match=kind=\"vf\", vf_index=[0, 5]"], &[FIRST]),
        (&["--match=[{ kind = 'pf' }, { vf_index = 1 }]"], &[SECOND, PF]),
        (&["--backend=udev", "--match=vendor=8086"], &[]),
    ] {
        let report = rig.json(&[&["devices"], args].concat());
        let lists = report["resources"].as_array().unwrap().iter().map(|one| &one["devices"]);
        let devices = lists.chain([&report["unoffered"]]).flat_map(|list| list.as_array().unwrap());
        assert_eq!(Vec::from_iter(devices.map(|device| &device["id"])), expected, "{args:?}");
    }
}

#[test]
fn a_misspelt_filter_is_an_error_with_a_suggestion() {
    let rig = rig_with_two_backends();
    for (flag, part) in [
        ("--backend=siov", "did you mean sriov?"),
        ("--resource=serial", "did you mean example.com/serial?"),
        ("--resource=example.com/vfs", "did you mean example.com/vf?"),
        ("--match=pfname=x", "did you mean `pf_name`?"),
        ("--match=vendor=intel", "a hex ID"),
        ("--match=kind=fv", "unknown value `fv`"),
        ("--match=vendor", "write it like vendor=8086"),
        ("--match=subsystem=tty,vf_index=1", "no backend has all of these attributes"),
    ] {
        let outcome = rig.run(&["devices", flag]);
        assert!(outcome.status == 2 && outcome.stderr.contains(part), "{outcome:?}");
    }
}

#[test]
fn an_attribute_that_picks_one_device_names_it() {
    let rig = rig_with_two_backends();
    let (kubelet, _daemon) = serve(&rig);
    assert_eq!(rig.json(&["cordon", "vf_index=1", "--reason=x"])["device"], SECOND);
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1!");
    assert_eq!(rig.json(&["uncordon", "pf_name=ENS1F0,vf_index=1"])["was_cordoned"], true);
    assert_eq!(rig.json(&["explain", "devnode=/dev/ttyUSB0"])["devices"][0]["id"], ADAPTER);
    for (name, part) in [
        ("kind=vf", "that may be 0000:3b:02.0 of sriov, 0000:3b:02.1 of sriov; give one ID\n"),
        ("vf_index=7", "no device has vf_index=7; the values of vf_index are 0, 1"),
        ("vfindex=1", "did you mean `vf_index`?"),
    ] {
        expect_all(&error(&rig, &["cordon", name, "--reason=x"]), &[part]);
        expect_all(&error(&rig, &["explain", name]), &[part]);
    }
    assert_eq!(rig.json(&["status"])["cordons"], json!([]));
}

#[test]
fn a_gpus_index_names_the_gpu_and_not_its_mig_devices() {
    let rig = rig();
    let _nvml = rig.gpus(Gpus::MixedMig);
    rig.config(NVIDIA);
    let _both = serve(&rig);
    let change = rig.json(&["cordon", "index=1", "--reason=x"]);
    assert_eq!(change["device"], FakeNvml::uuid(1));
    assert_eq!(change["devices"].as_array().unwrap().len(), 4);
}
