//! These tests match a whole NIC by the name of its own interface.

use std::path::PathBuf;

use devplug_testkit::Signal;

use super::*;

const ENA: &str = "0000:00:07.0";
const NICS: &str = "example.com/nic";

/// Returns a cloud VM with the NICs `ens5`, [`VIRTIO`] as `ens6` and [`ENA`] as `ens7`, and the
/// directories that the last two have their `net` in.
fn cloud_vm(rule: &str) -> (Rig, [PathBuf; 2]) {
    let rig = rig();
    let nics = [("0000:00:05.0", "ena", ""), (VIRTIO, "virtio-pci", "virtio2"), (ENA, "ena", "")];
    let [_, virtio, ena] = nics.map(|(address, driver, child)| {
        let dir = rig.tree.pci(address, (0x1d0f, 0xec20), 0x02_0000, 0).join(child);
        rig.tree.interface(&dir, &format!("ens{}", &address[9..10]));
        rig.tree.bind(address, Some(driver));
        dir
    });
    rig.config(&sriov(&entry(NICS, "sriov", rule)));
    (rig, [virtio, ena])
}

fn rename(device: &Path, from: &str, to: &str) {
    fs::rename(device.join("net").join(from), device.join("net").join(to)).unwrap();
}

#[test]
fn a_nic_keeps_its_name_into_a_pod_across_a_restart_and_back() {
    let (rig, dirs) = cloud_vm("match.interface = [\"ens6\", \"ens7\"]");
    let both = format!("{VIRTIO} {ENA}");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NICS, &both);
    rename(&dirs[0], "ens6", "temp_3");
    daemon.await_scans("sriov");
    take_interface(&rig, &dirs[0], "temp_3");
    take_interface(&rig, &dirs[1], "ens7");
    daemon.await_scans("sriov");
    assert_eq!(kubelet.seen(NICS).lists, 1);

    daemon.stop(Signal::SIGTERM);
    let daemon = rig.daemon();
    daemon.await_scans("sriov");
    assert_eq!(ids(&rig.devices(), NICS).join(" "), both);
    rig.tree.interface(&dirs[0], "net1");
    rig.tree.interface(&dirs[1], "ens7");
    daemon.await_scans("sriov");
    assert_eq!(ids(&rig.devices(), NICS).join(" "), both);
    assert!(daemon.records("device is unhealthy").is_empty());

    rename(&dirs[1], "ens7", "storage0");
    kubelet.expect(NICS, VIRTIO);
    rename(&dirs[1], "storage0", "ens7");
    kubelet.expect(NICS, &both);
}

#[test]
fn a_name_that_was_never_seen_slips_through_no_exclude() {
    let (rig, dirs) = cloud_vm("exclude.interface = \"ens7\"");
    take_interface(&rig, &dirs[1], "ens7");
    let survey = rig.devices();
    assert_eq!(ids(&survey, NICS), ["0000:00:05.0", VIRTIO]);
    assert!(reason(&survey, ENA).ends_with("excludes by `interface`, which cannot be read"));
}

#[test]
fn only_a_whole_nic_has_the_attribute_and_it_has_no_pf_name() {
    let rig = zoo();
    rig.tree.interface(&rig.tree.pci_dir("0000:3b:02.0"), "ens1f0v0");
    for (rule, expected) in [
        ("interface = \"*\"", "00:06.0 af:00.0"),
        ("interface = \"idle0\"", "af:00.0"),
        ("pf_name = [\"cloud0\", \"idle0\"]", ""),
    ] {
        let survey = rig.config(&sriov(&entry(NICS, "sriov", &format!("match.{rule}")))).devices();
        assert_eq!(ids(&survey, NICS).join(" ").replace("0000:", ""), expected, "{rule}");
    }
}
