//! These tests check that `link` judges the port that a device is on.

use std::os::unix::fs::symlink;

use devplug_testkit::Signal;

use super::*;

const IDS: [&str; 2] = ["0002c90300a1b2c1", "0002c90300a1b2c2"];
const ACTIVE: &str = "4: ACTIVE";

/// Returns a rig with a PF on `driver` that has no interface yet, and the addresses of its VFs.
fn card<const VFS_COUNT: usize>(driver: &str) -> (Rig, [String; VFS_COUNT]) {
    let rig = rig();
    put(&rig.tree.pci(PF, (0x15b3, 0x1007), 0x02_8000, 0).join("sriov_totalvfs"), "16");
    rig.tree.bind(PF, Some(driver));
    let vfs = std::array::from_fn(|n| rig.tree.vf(PF, n.try_into().unwrap(), Some(driver)));
    rig.config(&sriov(&entry(VFS, "sriov", "")));
    (rig, vfs)
}

/// Returns a ConnectX-3 whose first port has no cable, and whose second runs at 40 Gb/s.
fn connectx3<const VFS_COUNT: usize>() -> (Rig, [String; VFS_COUNT]) {
    let (rig, vfs) = card("mlx4_core");
    rig.tree.port(PF, "ens1", 0, Some(IDS[0]));
    put(&rig.tree.port(PF, "ens1d1", 1, Some(IDS[1])).join("speed"), "40000");
    rig.tree.carrier(PF, "ens1", false);
    (rig, vfs)
}

fn set_num_vfs(rig: &Rig, value: &str) {
    put(&rig.path("sys/module/mlx4_core/parameters/num_vfs"), format!("{value}\n"));
}

fn switch_off(interface: &Path) {
    put(&interface.join("flags"), "0x1002");
    put(&interface.join("operstate"), "down");
}

/// Returns each VF's `pf_port`, or `-`, followed by `!` if it is unhealthy.
fn ports(rig: &Rig) -> String {
    let survey = rig.devices();
    let port = |id: &String| {
        let device = find(&survey, id);
        let port = device["attributes"]["pf_port"].as_u64().map_or("-".into(), |n| n.to_string());
        port + if device["healthy"] == true { "" } else { "!" }
    };
    Vec::from_iter(ids(&survey, VFS).iter().map(port)).join(" ")
}

#[test]
fn the_drivers_parameter_tells_the_port_even_of_a_vf_on_vfio() {
    let (rig, vfs) = connectx3::<3>();
    rig.tree.bind(&vfs[1], Some("vfio-pci"));
    for (num_vfs, expected) in [
        ("0,3,0", "2 2 2"),
        ("3,0", "1! 1! 1!"),
        ("3", "- - -"),
        ("0000:3b:00.0-3;0;0", "- - -"),
        ("", "- - -"),
        ("1,1,1", "1! 2 -"),
    ] {
        set_num_vfs(&rig, num_vfs);
        assert_eq!(ports(&rig), expected, "{num_vfs}");
    }
    let survey = rig.devices();
    assert_eq!(reason(&survey, &vfs[0]), "its PF ens1 has no carrier");
    let second = &find(&survey, &vfs[1])["attributes"];
    assert_eq!(
        json!([second["pf_name"], second["pf_port_name"], second["link_speed"]]),
        json!(["ens1", "ens1d1", 40000])
    );

    rig.tree.carrier(PF, "ens1d1", false);
    assert_eq!(
        reason(&rig.devices(), &vfs[2]),
        "its PF ens1 has no carrier, and ens1d1 has no carrier"
    );
    rig.tree.carrier(PF, "ens1", true);
    assert_eq!(ports(&rig), "1 2! -");
}

#[test]
fn a_vfs_own_interfaces_tell_its_port_but_a_dev_port_of_0_does_not() {
    let (rig, vfs) = connectx3::<6>();
    switch_off(&rig.tree.port(&vfs[0], "vf0", 0, Some(IDS[0])));
    switch_off(&rig.tree.port(&vfs[1], "vf1", 0, Some(IDS[1])));
    switch_off(&rig.tree.port(&vfs[2], "vf2", 0, None));
    rig.tree.port(&vfs[3], "vf3", 0, Some(IDS[0]));
    rig.tree.port(&vfs[3], "vf3d1", 1, Some(IDS[1]));
    rig.tree.port(&vfs[4], "vf4d1", 1, None);
    put(&rig.tree.port(&vfs[5], "vf5", 0, None).join("operstate"), "down");
    assert_eq!(ports(&rig), "1! 2 - - 2 -!");
}

#[test]
fn a_vf_keeps_its_port_in_a_pod_and_across_a_restart() {
    let (rig, vfs) = connectx3::<3>();
    rig.tree.port(&vfs[0], "vf0", 0, Some(IDS[0]));
    rig.tree.port(&vfs[1], "vf1", 0, Some(IDS[1]));
    rig.tree.port(&vfs[2], "vf2", 0, Some(IDS[0]));
    rig.tree.port(&vfs[2], "vf2d1", 1, Some(IDS[1]));
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1 0000:3b:02.2");
    daemon.stop(Signal::SIGTERM);
    for (index, vf) in vfs.iter().enumerate() {
        take_interface(&rig, &rig.tree.pci_dir(vf), &format!("vf{index}"));
    }
    assert_eq!(ports(&rig), "1! 2 -");
}

#[test]
fn a_card_with_one_port_of_each_fabric_tells_them_apart() {
    let (rig, vfs) = card::<3>("mlx4_core");
    rig.tree.infiniband_port(PF, "mlx4_0", 1, "1: DOWN");
    put(&rig.tree.infiniband_port(PF, "mlx4_0", 2, "1: DOWN").join("link_layer"), "Ethernet");
    rig.tree.port(PF, "ens1d1", 1, None);
    rig.tree.infiniband_port(&vfs[0], "mlx4_1", 1, "1: DOWN");
    rig.tree.port(&vfs[1], "vf1", 0, None);
    assert_eq!(ports(&rig), "1! 2 -");
    let survey = rig.devices();
    let types = vfs.each_ref().map(|vf| &find(&survey, vf)["attributes"]["link_type"]);
    assert_eq!(types, ["infiniband", "ether", "ether"]);
    assert_eq!(reason(&survey, &vfs[0]), "its PF mlx4_0 port 1 is down");
}

#[test]
fn a_whole_nic_needs_only_one_of_its_ports() {
    let (rig, []) = connectx3();
    assert_eq!(ports(&rig), "-");
    rig.tree.carrier(PF, "ens1d1", false);
    assert_eq!(reason(&rig.devices(), PF), "ens1 has no carrier, and ens1d1 has no carrier");
    switch_off(&rig.tree.pci_dir(PF).join("net/ens1d1"));
    assert_eq!(ports(&rig), "-");
}

#[test]
fn infiniband_goes_by_the_pfs_port_with_and_without_ipoib() {
    let (rig, [vf]) = card("mlx5_core");
    rig.tree.infiniband_port(PF, "mlx5_0", 1, ACTIVE);
    rig.tree.infiniband_port(&vf, "mlx5_1", 1, "1: DOWN");
    rig.config(&sriov(&entry(VFS, "sriov", "match.link_type = \"infiniband\"")));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, &vf);
    for (state, text) in [
        ("2: INIT", "its PF mlx5_0 port 1 waits for a subnet manager, in the state INIT"),
        ("1: DOWN", "its PF mlx5_0 port 1 is down"),
    ] {
        rig.tree.infiniband_port(PF, "mlx5_0", 1, state);
        kubelet.expect(VFS, &format!("{vf}!"));
        daemon.expect_log("device is unhealthy", "reason", text);
        rig.tree.infiniband_port(PF, "mlx5_0", 1, ACTIVE);
        kubelet.expect(VFS, &vf);
    }
    drop(daemon);

    let ipoib = ["ib0", "ib0.8001"].map(|name| rig.tree.port(PF, name, 0, None));
    ipoib.iter().for_each(|dir| put(&dir.join("type"), "32"));
    rig.tree.carrier(PF, "ib0", false);
    switch_off(&ipoib[1]);
    assert_eq!(ports(&rig), "-");
    rig.tree.carrier(PF, "ib0", true);
    rig.tree.infiniband_port(PF, "mlx5_0", 1, "1: DOWN");
    assert_eq!(reason(&rig.devices(), &vf), "its PF mlx5_0 port 1 is down");
}

#[test]
fn a_state_that_blocks_condemns_no_vf_and_counts_once_it_comes() {
    let (rig, [vf]) = card("mlx5_core");
    let state = rig.tree.infiniband_port(PF, "mlx5_0", 1, ACTIVE).join("state");
    block(&state);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, &vf);
    fs::write(state, "1: DOWN\n").unwrap();
    kubelet.expect(VFS, &format!("{vf}!"));
}

#[test]
fn an_interface_that_is_not_the_link_condemns_no_vf_by_being_off() {
    for hardware_type in ["32", "65534"] {
        let (rig, [_]) = card("any");
        let interface = rig.tree.port(PF, "pf0", 0, None);
        put(&interface.join("type"), hardware_type);
        switch_off(&interface);
        assert_eq!(ports(&rig), "-", "{hardware_type}");
    }
}

#[test]
fn switchdev_goes_by_the_uplink_or_its_bond_and_never_by_a_representor() {
    let (rig, [vf]) = card("mlx5_core");
    let uplink = rig.tree.port(PF, "up0", 0, None);
    put(&uplink.join("phys_port_name"), "p0");
    rig.tree.carrier(PF, "up0", false);
    let bond = rig.path("sys/class/net/bond0");
    put(&bond.join("bonding/mode"), "802.3ad 4");
    put(&bond.join("flags"), "0x1403");
    put(&bond.join("operstate"), "up");
    symlink(&bond, uplink.join("master")).unwrap();
    assert_eq!(ports(&rig), "-!", "in legacy mode, the bond serves only the node");

    for (name, port) in [("rep0", "pf0vf0"), ("rep1", "pf0vf1")] {
        put(&rig.tree.port(PF, name, 0, None).join("phys_port_name"), port);
    }
    assert_eq!(ports(&rig), "-");
    put(&bond.join("operstate"), "down");
    assert_eq!(reason(&rig.devices(), &vf), "its PF up0 has no carrier");
    take_interface(&rig, &rig.tree.pci_dir(PF), "up0");
    rig.tree.carrier(PF, "rep0", false);
    assert_eq!(ports(&rig), "-");
}
