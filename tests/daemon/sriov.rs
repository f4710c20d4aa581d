use std::process::Command;

use devplug_testkit::put;
use serde_json::json;

use crate::*;

#[test]
fn a_real_kernels_capture_is_read_and_matched() {
    let rig = rig();
    let capture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/captures/sysfs-mixed.tar.gz");
    assert!(
        Command::new("tar")
            .args(["-xzf", capture, "-C"])
            .arg(rig.path(""))
            .arg("sys")
            .status()
            .unwrap()
            .success()
    );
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
        "kind": "vf", "pci_address": "0000:41:10.0", "vendor": "8086", "device": "10ca", "driver": "vfio-pci",
        "pf_name": "pf0", "pf_address": "0000:41:00.0", "vf_index": 0, "numa_node": 0, "iommu_group": 13,
    });
    let device = json!({
        "id": "0000:41:10.0", "parent": "0000:41:00.0", "numa_node": 0, "attributes": attributes,
        "replicas": 1, "healthy": true, "reason": null,
    });
    assert_eq!(survey["resources"][0]["devices"], json!([device]));
    assert_eq!(survey["resources"][1]["devices"][1]["reason"], "its PF pf1 has no carrier");
    let unoffered = survey["unoffered"].as_array().unwrap();
    assert_eq!(
        (unoffered.len(), &unoffered[1]["reason"]),
        (10, &json!("no driver is bound to it"))
    );
}

#[test]
fn the_reply_is_that_of_the_sriov_network_device_plugin() {
    let rig = rig_with_vfs("");
    rig.config(&format!("[backend.sriov]\n{}", entry("my-co.io/a-b", "sriov", "")));
    let (vfio, no_iommu) =
        (rig.tree.vf(PF, 2, Some("vfio-pci")), rig.tree.vf(PF, 3, Some("mlx5_vfio_pci")));
    put(&rig.path("sys/kernel/iommu_groups/103/name"), "vfio-noiommu\n");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("my-co.io/a-b", "0000:3b:02.0 0000:3b:02.1 0000:3b:02.2 0000:3b:02.3");

    let grant = kubelet.allocate("a", "my-co.io/a-b", &[&vfio, "0000:3b:02.0"]).unwrap().grant;
    assert_eq!(
        nodes(&grant),
        ["/dev/vfio/102:/dev/vfio/102:rw", "/dev/vfio/vfio:/dev/vfio/vfio:rw"]
    );
    let info = concat!(
        r#"{"0000:3b:02.0":{"generic":{"deviceID":"0000:3b:02.0"}},"#,
        r#""0000:3b:02.2":{"generic":{"deviceID":"0000:3b:02.2"},"vfio":{"dev-mount":"/dev/vfio/102","mount":"/dev/vfio/vfio"}}}"#,
    );
    let env: Vec<(&str, &str)> =
        grant.env.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    assert_eq!(
        env,
        [
            ("PCIDEVICE_MY-CO_IO_A-B", "0000:3b:02.2,0000:3b:02.0"),
            ("PCIDEVICE_MY-CO_IO_A-B_INFO", info)
        ]
    );

    let grant = kubelet.allocate("b", "my-co.io/a-b", &[&no_iommu]).unwrap().grant;
    assert_eq!(nodes(&grant)[0], "/dev/vfio/noiommu-103:/dev/vfio/103:rw");
}

#[test]
fn a_bad_vf_is_withheld_with_its_reason_and_the_rest_are_offered() {
    let rig = rig_with_vfs("");
    put(&rig.tree.pci_dir(&rig.tree.vf(PF, 2, Some("iavf"))).join("vendor"), "garbage");
    std::fs::remove_file(
        rig.tree.pci_dir(&rig.tree.vf(PF, 3, Some("vfio-pci"))).join("iommu_group"),
    )
    .unwrap();
    let survey = rig.devices();
    assert_eq!(ids(&survey, VFS), ["0000:3b:02.0", "0000:3b:02.1"]);
    let reason = |n: usize| survey["unoffered"][n]["reason"].as_str().unwrap();
    assert!(reason(0).ends_with("0000:3b:02.2/vendor: unexpected \"garbage\""), "{}", reason(0));
    assert_eq!(reason(1), "it is bound to VFIO but has no IOMMU group");
}

#[test]
fn a_scan_does_not_read_the_file_that_can_block() {
    let rig = rig_with_vfs("");
    nix::unistd::mkfifo(&rig.tree.pci_dir(PF).join("sriov_numvfs"), nix::sys::stat::Mode::S_IRWXU)
        .unwrap();
    assert_eq!(ids(&rig.devices(), VFS).len(), 2);
}
