use devplug_testkit::Usb;

use super::*;

fn summary(rig: &Rig, args: &[&str]) -> String {
    let explanation = rig.json(&[&["explain"], args].concat());
    explanation["devices"][0]["summary"].as_str().unwrap().to_owned()
}

fn obstacle(rig: &Rig, resource: &str) -> String {
    let explanation = rig.json(&["explain", resource]);
    explanation["resources"][0]["obstacle"].as_str().unwrap_or("none").to_owned()
}

#[test]
fn each_way_of_missing_a_resource_is_named_alike_with_and_without_a_daemon() {
    let rig = rig_with_vfs("");
    rig.tree.vf(PF, 2, None);
    let entries = [
        entry(
            "a.com/dpdk",
            "sriov",
            "match = [{ driver = \"vfio*\", vf_index = \"4-7\" }, { vendor = \"15B3\" }]",
        ),
        entry("a.com/first", "sriov", "match.vf_index = 0"),
        entry("a.com/rest", "sriov", "match.kind = \"vf\"\nexclude.vf_index = \">=1\""),
        entry("a.com/key-{pkey}", "sriov", ""),
        entry("a.com/last", "sriov", "match.vf_index = 2"),
    ];
    rig.config(&sriov(&entries.concat()));
    let check = |is_live: bool| {
        for (args, expected) in [
            (&[FIRST][..], "it is in a.com/first, healthy"),
            (&[SECOND], "no resource takes it"),
            (&[PF], "it is not offered: it has VFs or subfunctions"),
            (&[FIRST, "a.com/dpdk"], "it is not in a.com/dpdk: vendor is 8086, not 15b3"),
            (
                &["a.com/rest", FIRST],
                "it is not in a.com/rest: a.com/first (line 10) takes it first",
            ),
            (&[SECOND, "a.com/rest"], "it is not in a.com/rest: `exclude` has vf_index = >=1"),
            (
                &[SECOND, "a.com/key-1"],
                "it is not in a.com/key-1: it has no pkey, which the name needs",
            ),
            (&[PF, "a.com/last"], "it is not in a.com/last: it has no vf_index, which must be 2"),
            (&["3B:02.2", "a.com/last"], "it is not in a.com/last: no driver is bound to it"),
        ] {
            assert_eq!(summary(&rig, args), expected);
        }
        let explanation = rig.json(&["explain", FIRST]);
        let outcomes = explanation["devices"][0]["entries"].as_array().unwrap().iter();
        let outcomes = Vec::from_iter(outcomes.map(|entry| entry["outcome"].as_str().unwrap()));
        assert_eq!(outcomes, ["mismatch", "takes", "too_late", "nameless", "mismatch"]);
        assert_eq!(explanation["live"], is_live);
        assert_eq!(
            obstacle(&rig, "a.com/last"),
            "it has no device; closest, 0000:3b:02.2: no driver is bound to it"
        );
    };
    check(false);
    let _both = serve(&rig);
    check(true);
    assert_eq!(rig.json(&["explain", FIRST, "--scan"])["live"], false);
}

#[test]
fn an_empty_resource_gives_the_first_thing_to_mend() {
    let rig = rig();
    rig.config(&(sriov(&entry(VFS, "sriov", "match.driver = \"vfio-pci\"")) + NVIDIA));
    assert_eq!(obstacle(&rig, VFS), "backend sriov finds no device");
    assert!(
        obstacle(&rig, "nvidia.com/mig-1g.5gb")
            .starts_with("backend nvidia is waiting: no NVIDIA driver")
    );
    rig.tree.pf(PF, "ens1f0", 0);
    (0..6).for_each(|index| drop(rig.tree.vf(PF, index, Some("iavf"))));
    let why = r#"driver is "iavf", not "vfio-pci""#;
    assert_eq!(obstacle(&rig, VFS), format!("it has no device; closest, 6 devices: {why}"));
    expect_all(&text(&rig, &["explain", VFS]), &[&format!("0000:3b:02.2 and 3 more {why}")]);

    rig.tree.bind(FIRST, Some("vfio-pci"));
    assert_eq!(obstacle(&rig, VFS), "none");
    let (kubelet, _daemon) = serve(&rig);
    kubelet.admit("dpdk", VFS, 1).unwrap();
    assert_eq!(obstacle(&rig, VFS), "pods hold all that is allocatable");
    assert_eq!(summary(&rig, &[FIRST]), "it is in example.com/vf, healthy; held by default/dpdk");
}

#[test]
fn a_safety_rule_is_named_with_the_way_to_overrule_it() {
    let rig = rig_with_vfs("");
    for address in [FIRST, SECOND] {
        rig.tree.bind(address, Some("vfio-pci"));
        rig.tree.group(address, 7);
    }
    expect_all(&summary(&rig, &[FIRST, VFS]), &["IOMMU group 7", "`ignore = [\"iommu_group\"]`"]);
}

#[test]
fn a_device_that_drains_or_is_gone_is_explained() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = serve(&rig);
    kubelet.allocate("old", VFS, &[FIRST]).unwrap();
    rig.config(&sriov(&entry("a.com/new", "sriov", "")));
    kubelet.expect("a.com/new", SECOND);
    assert_eq!(
        summary(&rig, &[FIRST, "a.com/new"]),
        "it is not in a.com/new: a pod still holds it in example.com/vf"
    );
    expect_all(
        &summary(&rig, &[FIRST]),
        &["it is in example.com/vf", "stays until its pod lets go"],
    );
    rig.tree.remove_vf(PF, 0);
    eventually_eq("it is in example.com/vf, unhealthy: it is gone; held by default/old", || {
        summary(&rig, &[FIRST])
    });
}

#[test]
fn a_device_goes_by_the_names_that_people_have_for_it() {
    let rig = rig();
    let _nvml = rig.gpus(Gpus::MixedMig);
    rig.tree.plug(Usb { bus: 1, port: 1, serial: Some("A1"), tty: 0 });
    rig.config(&format!("{NVIDIA}[backend.udev]"));
    let id = |name: &str| {
        let devices = rig.json(&["explain", name])["devices"].clone();
        assert_eq!(devices.as_array().unwrap().len(), 1);
        devices[0]["id"].as_str().unwrap().to_owned()
    };
    let card = FakeNvml::uuid(1);
    for name in [
        &card.to_lowercase(),
        &format!("{card}::3"),
        "A1:00.0",
        "00000000:A1:00.0",
        &format!(" {card}\n"),
    ] {
        assert_eq!(id(name), card);
    }
    assert_eq!(id("/dev/ttyUSB0"), "usb-0403-6001-A1-if0-ttyUSB");
    expect_all(&error(&rig, &["explain", "gpu"]), &["did you mean nvidia.com/gpu?"]);
    expect_all(
        &error(&rig, &["explain", "nvidia.com/gpus"]),
        &["has no resource", "did you mean nvidia.com/gpu?"],
    );
    assert_eq!(rig.run(&["explain", " "]).status, 2);
    assert_eq!(
        rig.json(&["explain", "nvidia.com/mig-{profile}"])["resources"][0]["allocatable"],
        4
    );
}
