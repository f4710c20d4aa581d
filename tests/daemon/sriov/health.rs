//! These tests cover health, and the attributes that outlast a pulled cable or a pod.

use devplug_testkit::Signal;

use super::*;

#[test]
fn a_resource_can_ignore_the_link_and_speed_outlasts_it() {
    let rig = rig_with_vfs("");
    let entries = [
        entry("a.com/lax", "sriov", "match.vf_index = 0\nignore = [\"link\"]"),
        entry(VFS, "sriov", "match.link_speed = \">=25000\""),
        entry("a.com/rest", "sriov", ""),
    ];
    rig.config(&sriov(&entries.concat()));
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.1");
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.1!");
    daemon.stop(Signal::SIGTERM);
    let daemon = rig.daemon();
    daemon.expect_log("device is unhealthy", "reason", "its PF ens1f0 has no carrier");
    daemon.await_scans("sriov");
    kubelet.expect("a.com/lax", "0000:3b:02.0");
    kubelet.expect("a.com/rest", "");
    rig.tree.carrier(PF, "ens1f0", true);
    kubelet.expect(VFS, "0000:3b:02.1");
}

#[test]
fn a_flap_within_the_damping_sends_no_list() {
    let rig = rig_with_vfs("");
    rig.config(&format!(
        "[backend.sriov]\nscan_interval = \"20ms\"\ndamping = \"1h\"\n{}",
        entry(VFS, "sriov", "")
    ));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    for up in [false, true] {
        rig.tree.carrier(PF, "ens1f0", up);
        daemon.await_scans("sriov");
    }
    assert_eq!(kubelet.seen(VFS).lists, 1);
}

#[test]
fn the_end_of_the_damping_needs_no_event() {
    let rig = rig_with_vfs("");
    rig.tree.carrier(PF, "ens1f0", false);
    let config = |n: u32| {
        let backend = format!("[backend.sriov]\nscan_interval = \"{n}h\"\ndamping = \"200ms\"");
        rig.config(&format!("{backend}\n{}", entry(VFS, "sriov", "")));
    };
    config(23);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    rig.tree.carrier(PF, "ens1f0", true);
    // A reload prompts one scan.
    config(24);
    kubelet.expect(VFS, BOTH);
}

#[test]
fn devices_in_pods_keep_their_attributes() {
    let rig = zoo();
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || kubelet.seen(VFS).lists > 0);
    daemon.stop(Signal::SIGTERM);
    let before = rig.devices();
    for (address, hidden) in [
        ("0000:86:02.0", "infiniband/mlx5_4"),
        ("0000:af:00.0", "net/idle0"),
        (VIRTIO, "virtio2/net/cloud0"),
    ] {
        fs::remove_dir_all(rig.tree.pci_dir(address).join(hidden)).unwrap();
    }
    assert_eq!(rig.devices(), before);
}

#[test]
fn files_that_block_hold_up_no_scan_and_no_other_card() {
    let rig = zoo();
    let speed = rig.tree.pci_dir(PF).join("net/ens1f0/speed");
    for file in
        ["sriov_numvfs", "net/ens1f0/carrier", "net/ens1f0/phys_port_name", "net/ens1f0/speed"]
    {
        block(&rig.tree.pci_dir(PF).join(file));
    }
    block(&rig.tree.pci_dir("0000:86:02.0").join("infiniband/mlx5_4/ports/1/pkeys/0"));
    block(&rig.tree.pci_dir(VIRTIO).join("acpi_index"));
    let entries = [
        entry("a.com/fast", "sriov", "match = { link_speed = 100000, vf_index = 0 }"),
        entry(
            "a.com/mlx",
            "sriov",
            "match = { link_speed = 25000, pf_name = \"enP1p0\", vf_index = 0 }",
        ),
        entry(VFS, "sriov", "match = { pf_name = \"ens1f0\", vf_index = 1 }"),
    ];
    rig.config(&format!("[backend.sriov]\nscan_interval = \"24h\"\n{}", entries.concat()));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.1");
    kubelet.expect("a.com/mlx", "0000:5e:02.0");
    kubelet.expect("a.com/fast", "");
    fs::write(speed, "100000\n").unwrap();
    kubelet.expect("a.com/fast", "0000:3b:02.0");
}
