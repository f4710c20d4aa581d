//! These tests check which devices are found, and which are withheld.

use std::process::Command;

use super::*;

#[test]
fn a_real_kernels_capture_is_read_and_matched() {
    let rig = rig();
    let capture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/captures/sysfs-mixed.tar.gz");
    let tar =
        Command::new("tar").args(["-xzf", capture, "-C"]).arg(rig.path("")).arg("sys").status();
    assert!(tar.unwrap().success());
    let entries = [
        entry(
            "a.com/dpdk",
            "sriov",
            r#"match = { pf_name = "pf0", vf_index = "0-3,6", driver = "vfio-pci" }
               exclude = { pci_address = "41:10.2" }"#,
        ),
        entry(
            "a.com/net",
            "sriov",
            r#"match = [{ vendor = "0x8086", device = "10CA", vf_index = 6 }, { pf_address = "81:00.0", vf_index = 0 }]"#,
        ),
    ];
    let survey = rig.config(&format!("[backend.sriov]\n{}", entries.concat())).devices();
    assert_eq!(ids(&survey, "a.com/net"), ["0000:41:11.4", "0000:81:10.0", "0000:81:11.4"]);
    let attributes = json!({
        "kind": "vf", "class": "network", "class_id": "0200", "pci_address": "0000:41:10.0", "vendor": "8086",
        "device": "10ca", "driver": "vfio-pci", "pf_name": "pf0", "pf_address": "0000:41:00.0", "vf_index": 0,
        "link_type": "ether", "link_speed": 1000, "rdma": false, "numa_node": 0, "iommu_group": 13,
    });
    let device = json!({
        "id": "0000:41:10.0", "parent": "0000:41:00.0", "numa_node": 0, "attributes": attributes,
        "replicas": 1, "healthy": true, "reason": null,
    });
    assert_eq!(survey["resources"][0]["devices"], json!([device]));
    assert_eq!(reason(&survey, "0000:81:10.0"), "its PF pf1 has no carrier");
    assert_eq!(reason(&survey, "0000:41:00.0"), "it has VFs or subfunctions");
    assert_eq!(reason(&survey, "0000:41:10.4"), "no driver is bound to it");
    assert_eq!(survey["unoffered"].as_array().unwrap().len(), 12);
}

#[test]
fn each_attribute_selects_its_devices() {
    let rig = zoo();
    for (rule, expected) in [
        (r#"kind = "pf""#, "af:00.0"),
        (r#"kind = "plain", class = "network""#, "00:06.0"),
        (r#"kind = "sf""#, "mlx5_core.sf.4 mlx5_core.sf.5"),
        (r#"class = "accelerator""#, "b1:00.0"),
        (r#"class_id = "0b40""#, "b2:00.0"),
        (
            r#"vendor = "15b3", device = "a2d6", driver = "mlx5_core", sf_index = "1-5""#,
            "mlx5_core.sf.4",
        ),
        (r#"pf_name = "ENP1P0", kind = "vf""#, "5e:02.0 5e:02.1 5e:02.2"),
        (r#"pf_name = "aa*""#, ""),
        (r#"pf_address = "5e:00.0", aux_type = "sf", rdma = false"#, "mlx5_core.sf.5"),
        (r#"link_type = "infiniband""#, "86:02.0"),
        (r#"pkey = "0x8001""#, "86:02.0"),
        (r#"pkey = "ffff""#, ""),
        ("rdma = true", "5e:02.0 mlx5_core.sf.4 86:02.0"),
        (r#"vdpa_type = "vhost""#, "5e:02.1"),
        (r#"vdpa_type = "virtio""#, "5e:02.2"),
        ("acpi_index = 101", "00:06.0"),
        (
            r#"link_speed = ">=25000", link_type = "ether", numa_node = 1, iommu_group = "102-103""#,
            "3b:02.2 3b:02.3",
        ),
    ] {
        let classes = r#"classes = ["network", "accelerator", "processor"]"#;
        let survey = rig
            .config(&sriov(&format!(
                "{classes}\n{}",
                entry(VFS, "sriov", &format!("match = {{ {rule} }}"))
            )))
            .devices();
        assert_eq!(ids(&survey, VFS).join(" ").replace("0000:", ""), expected, "{rule}");
        assert!(
            !reason(&survey, "mlx5_core.sf.4").contains("carrier"),
            "a representor's link is not the PF's"
        );
    }
}

#[test]
fn other_classes_and_auxiliary_types_appear_only_when_asked_for() {
    let rig = zoo();
    let survey = rig.devices();
    assert!([FEC, "mlx5_core.eth.0"].iter().all(|id| find(&survey, id).is_null()));
    let survey = rig.config(&sriov("aux_types = [\"eth\"]")).devices();
    assert_eq!(find(&survey, "mlx5_core.eth.0")["attributes"]["kind"], "aux");
    assert!(find(&survey, "mlx5_core.sf.4").is_null());
}

#[test]
fn a_typo_in_a_closed_set_is_an_error_with_the_nearest_value() {
    let rig = rig();
    for (text, nearest) in [
        ("classes = [\"acelerator\"]".to_owned(), "accelerator"),
        (entry(VFS, "sriov", "exclude.kind = \"PF\""), "pf"),
        (entry(VFS, "sriov", "ignore = \"links\""), "link"),
        (entry(VFS, "sriov", "placement = \"packed\""), "pack"),
    ] {
        let outcome = rig.config(&sriov(&text)).run(&["check"]);
        assert!(
            outcome.status == 2 && outcome.stderr.contains(&format!("mean `{nearest}`")),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_bad_vf_is_withheld_with_its_reason_and_the_rest_are_offered() {
    let rig = rig_with_vfs("");
    let (garbled, groupless) =
        (rig.tree.vf(PF, 2, Some("iavf")), rig.tree.vf(PF, 3, Some("vfio-pci")));
    put(&rig.tree.pci_dir(&garbled).join("vendor"), "garbage");
    fs::remove_file(rig.tree.pci_dir(&groupless).join("iommu_group")).unwrap();
    let survey = rig.devices();
    assert_eq!(ids(&survey, VFS).join(" "), BOTH);
    assert!(reason(&survey, &garbled).ends_with("0000:3b:02.2/vendor: unexpected \"garbage\""));
    assert_eq!(reason(&survey, &groupless), "it is bound to VFIO but has no IOMMU group");
}

#[test]
fn a_vfio_device_that_shares_its_group_is_withheld() {
    let rig = rig_with_vfs("");
    let vfs = [2, 3, 4, 5, 6].map(|index| rig.tree.vf(PF, index, Some("vfio-pci")));
    rig.tree.group("0000:3b:02.1", 102);
    rig.tree.group(&vfs[2], 103);
    rig.tree.group(&vfs[4], 105);
    rig.tree.pci("0000:3a:00.0", (0x8086, 0x2030), 0x06_0400, 1);
    rig.tree.bind("0000:3a:00.0", Some("pcieport"));
    rig.tree.group("0000:3a:00.0", 105);
    let survey = rig.config(&sriov(&entry(VFS, "sriov", "exclude.vf_index = 6"))).devices();
    assert_eq!(ids(&survey, VFS), ["0000:3b:02.0", "0000:3b:02.1", &vfs[3]]);
    assert_eq!(
        reason(&survey, &vfs[0]),
        "it shares IOMMU group 102 with 0000:3b:02.1, which iavf drives (`ignore = [\"iommu_group\"]` offers it)"
    );
    assert!(
        reason(&survey, &vfs[1])
            .starts_with("it shares IOMMU group 103 with 0000:3b:02.4, which is on offer too")
    );
    let survey = rig.config(&sriov(&entry(VFS, "sriov", "ignore = [\"iommu_group\"]"))).devices();
    assert_eq!(ids(&survey, VFS).len(), 7);
}

#[test]
fn no_nic_is_offered_when_sysfs_hides_every_interface() {
    let rig = rig();
    rig.tree.pf(PF, "mgmt0", 0);
    fs::remove_dir_all(rig.tree.pci_dir(PF).join("net/mgmt0")).unwrap();
    let survey = rig.config(&sriov(&entry(VFS, "sriov", ""))).devices();
    assert!(ids(&survey, VFS).is_empty());
    assert!(reason(&survey, PF).contains("not the host's network namespace"));
}

#[test]
fn a_vf_that_is_being_removed_does_not_pass_for_a_plain_nic() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    fs::remove_file(rig.tree.pci_dir(PF).join("virtfn1")).unwrap();
    fs::remove_file(rig.tree.pci_dir("0000:3b:02.1").join("physfn")).unwrap();
    kubelet.expect(VFS, "0000:3b:02.0");
}
