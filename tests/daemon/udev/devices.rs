use std::fs;

use devplug_testkit::{Signal, put};
use serde_json::json;

use super::*;

const SERIAL: &str = "example.com/serial";
const A: &str = "usb-0403-6001-A-if0-ttyUSB";
const B: &str = "usb-0403-6001-B-if0-ttyUSB";

fn at_port(port: u32) -> String {
    format!("usb-0403-6001-0000:00:14.0-usb2-{port}-if0-ttyUSB")
}

fn rig_for_ttys(rest: &str) -> Rig {
    let rig = rig();
    let ttys = entry(
        SERIAL,
        "udev",
        &format!("match = {{ subsystem = \"tty\", devnode = \"/dev/ttyUSB*\" }}\n{rest}"),
    );
    rig.config(&format!("[backend.udev]\n{QUICK}\n{ttys}"));
    rig
}

#[test]
fn a_node_is_matched_by_its_hardware_and_by_udevs_database() {
    let rig = rig();
    rig.tree.plug(adapter(2, Some("A"), 0));
    rig.tree.plug(adapter(3, Some("B"), 1));
    put(
        &rig.path("db/c188:0"),
        "S:serial/by-id/usb-FTDI_A\nS:modem\nI:12\nE:ID_MODEL=FT232 = good\nG:systemd\nQ:systemd\nV:1\n",
    );
    let survey = |rule: &str| {
        rig.config(&format!(
            "[backend.udev]\ndatabase = \"$RIG/db\"\n{}",
            entry(SERIAL, "udev", &format!("match = {{ {rule} }}"))
        ));
        rig.devices()
    };
    for rule in [
        r#"symlink = "/dev/serial/by-id/*""#,
        r#"tag = "systemd""#,
        r#"property.ID_MODEL = "FT232*""#,
        r#"driver = "ftdi_sio", port = "1-2""#,
        r#"vendor = "0403", product = 6001, serial = "A", subsystem = "tty""#,
    ] {
        assert_eq!(ids(&survey(rule), SERIAL), [A], "{rule}");
    }
    let attributes = json!({
        "subsystem": "tty", "devnode": "/dev/ttyUSB0", "driver": "ftdi_sio", "bus": "usb", "vendor": "0403",
        "product": "6001", "serial": "A", "port": "1-2", "interface": 0, "tag": ["systemd"],
        "symlink": ["/dev/serial/by-id/usb-FTDI_A", "/dev/modem"], "property.ID_MODEL": "FT232 = good",
    });
    assert_eq!(survey("tag = \"*\"")["resources"][0]["devices"][0]["attributes"], attributes);
    assert_eq!(ids(&survey(r#"subsystem = "usb", serial = "B""#), SERIAL), ["usb-0403-6001-B-usb"]);
}

#[test]
fn ids_survive_a_replug_and_a_reboot() {
    let rig = rig_for_ttys("");
    let plugged = [
        rig.tree.plug(adapter(1, Some("A"), 0)),
        rig.tree.plug(adapter(2, None, 1)),
        rig.tree.plug(adapter(3, None, 2)),
    ];
    let before = ids(&rig.devices(), SERIAL);
    assert_eq!(before, [at_port(2), at_port(3), A.to_owned()]);
    plugged.iter().for_each(|dir| rig.tree.unplug(dir));
    for usb in [adapter(4, Some("A"), 7), adapter(3, None, 0), adapter(2, None, 5)] {
        rig.tree.plug(Usb { bus: 3, ..usb });
    }
    assert_eq!(ids(&rig.devices(), SERIAL), before);
}

#[test]
fn twins_with_one_serial_number_stay_distinct_and_neither_changes_the_others_id() {
    let rig = rig_for_ttys("");
    let first = rig.tree.plug(adapter(2, Some("A"), 0));
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, A);
    rig.tree.plug(adapter(1, Some("A"), 1));
    kubelet.expect(SERIAL, &format!("{} {A}", at_port(1)));
    let node = kubelet.allocate("pod", SERIAL, &[A]).unwrap().grant.nodes.remove(0);
    assert_eq!(node.container_path, "/dev/ttyUSB0");

    daemon.stop(Signal::SIGKILL);
    rig.tree.unplug(&first);
    let _daemon = rig.daemon();
    kubelet.expect(SERIAL, &format!("{} {A}!", at_port(1)));
    rig.tree.plug(adapter(2, Some("A"), 4));
    kubelet.expect(SERIAL, &format!("{} {A}", at_port(1)));
}

#[test]
fn a_replayed_reply_leads_to_the_same_device_after_renumbering_and_never_to_another() {
    let rig = rig_for_ttys("");
    let (a, b) = (rig.tree.plug(adapter(1, Some("A"), 0)), rig.tree.plug(adapter(2, Some("B"), 1)));
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, &format!("{A} {B}"));
    let node = kubelet.allocate("pod", SERIAL, &[A]).unwrap().grant.nodes.remove(0);
    let target = || fs::read_link(&node.host_path).ok().map(|path| path.display().to_string());
    assert_eq!(
        (node.container_path.as_str(), target().as_deref()),
        ("/dev/ttyUSB0", Some("/dev/ttyUSB0"))
    );

    daemon.stop(Signal::SIGTERM);
    assert!(target().is_some(), "a container may restart while the daemon is down");
    [a, b].iter().for_each(|dir| rig.tree.unplug(dir));
    rig.tree.plug(adapter(2, Some("B"), 0));
    let _daemon = rig.daemon();
    kubelet.expect(SERIAL, &format!("{A}! {B}"));
    assert_eq!(target(), None);
    rig.tree.plug(adapter(1, Some("A"), 1));
    kubelet.expect(SERIAL, &format!("{A} {B}"));
    assert_eq!(target().as_deref(), Some("/dev/ttyUSB1"));
}

#[test]
fn a_held_device_keeps_its_link_when_renumbering_takes_it_out_of_the_match() {
    let rig = rig_for_ttys("exclude.devnode = \"/dev/ttyUSB1\"");
    let a = rig.tree.plug(adapter(1, Some("A"), 0));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, A);
    let link = kubelet.admit("pod", SERIAL, 1).unwrap().grant.nodes.remove(0).host_path;
    rig.tree.unplug(&a);
    kubelet.expect(SERIAL, &format!("{A}!"));
    rig.tree.plug(adapter(1, Some("A"), 1));
    kubelet.expect(SERIAL, A);
    assert_eq!(fs::read_link(link).unwrap().to_str(), Some("/dev/ttyUSB1"));
}

#[test]
fn a_node_keeps_its_id_when_a_sibling_leaves_and_a_disk_follows_its_wwid() {
    let rig = rig();
    rig.config(&format!(
        "[backend.udev]\n{QUICK}\n{}",
        entry("a.com/disk", "udev", "match.subsystem = \"block\"")
    ));
    let controller = rig.tree.pci("0000:00:17.0", (0x8086, 0xa352), 0x01_0601, 0);
    let disks = [("sda", "8:0"), ("sdb", "8:16"), ("sdc", "8:32")];
    let disks = disks.map(|(name, number)| rig.tree.node(Some(&controller), "block", name, number));
    put(&disks[2].join("device/wwid"), "naa.5000c500a1b2c3d4\n");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(
        "a.com/disk",
        "naa.5000c500a1b2c3d4-disk pci-0000:00:17.0-disk pci-0000:00:17.0-disk.1",
    );
    daemon.stop(Signal::SIGTERM);
    rig.tree.unplug(&disks[0]);
    assert_eq!(
        ids(&rig.devices(), "a.com/disk"),
        ["naa.5000c500a1b2c3d4-disk", "pci-0000:00:17.0-disk.1"]
    );
}

#[test]
fn the_nodes_of_one_card_form_one_device_with_the_chosen_path_and_permissions() {
    let rig = rig();
    let rest = "match = { vendor = 8086, devnode = \"/dev/dri/card*\" }\noptions = { permissions = \"mrw\", container_path = \"/dev/gpu/\" }";
    rig.config(&format!("[backend.udev]\ngroup = [\"drm\"]\n{}", entry("a.com/gpu", "udev", rest)));
    for (n, address) in ["0000:00:02.0", "0000:03:00.0"].iter().enumerate() {
        let card = rig.tree.pci(address, (0x8086, 0x56a0), 0x03_0000, 1);
        rig.tree.node(Some(&card), "drm", &format!("dri/card{n}"), &format!("226:{n}"));
        rig.tree.node(
            Some(&card),
            "drm",
            &format!("dri/renderD{}", 128 + n),
            &format!("226:{}", 128 + n),
        );
        rig.tree.node(Some(&card), "graphics", &format!("fb{n}"), &format!("29:{n}"));
    }
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("a.com/gpu", "pci-0000:00:02.0 pci-0000:03:00.0");
    assert_eq!(
        kubelet.seen("a.com/gpu").devices["pci-0000:03:00.0"].topology.as_ref().unwrap().nodes[0]
            .id,
        1
    );
    let mut grant = kubelet.allocate("pod", "a.com/gpu", &["pci-0000:03:00.0"]).unwrap().grant;
    grant.nodes.iter_mut().for_each(|node| {
        node.host_path = fs::read_link(&node.host_path).unwrap().display().to_string()
    });
    assert_eq!(
        nodes(&grant),
        ["/dev/dri/card1:/dev/gpu/card1:rwm", "/dev/dri/renderD129:/dev/gpu/renderD129:rwm"]
    );
}

#[test]
fn a_node_with_a_fixed_name_is_handed_over_directly_and_must_exist() {
    let rig = rig();
    let rest = "match.devnode = \"/dev/net/tun\"\noptions.container_path = \"/dev/tun\"";
    rig.config(&format!("[backend.udev]\n{QUICK}\n{}", entry("a.com/tun", "udev", rest)));
    rig.tree.node(None, "misc", "net/tun", "10:200");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("a.com/tun", "net-tun");
    assert_eq!(
        nodes(&kubelet.admit("pod", "a.com/tun", 1).unwrap().grant),
        ["/dev/net/tun:/dev/tun:rw"]
    );
    fs::remove_file(rig.path("dev/net/tun")).unwrap();
    daemon.expect_log("device is unhealthy", "reason", "is the host's /dev mounted?");
    std::os::unix::fs::symlink("/dev/null", rig.path("dev/net/tun")).unwrap();
    daemon.expect_log("device is unhealthy", "reason", "is another device's node");
}

#[test]
fn a_hostile_serial_number_stays_text() {
    let serial = "../../x\u{1b}[2J\n\"{a},b::c";
    let rig = rig_for_ttys("");
    rig.tree.plug(adapter(1, Some(serial), 0));
    let survey = rig.devices();
    assert_eq!(survey["resources"][0]["devices"][0]["attributes"]["serial"], serial);
    assert!(!rig.run(&["devices"]).stdout.contains('\u{1b}'));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, &ids(&survey, SERIAL)[0]);
    let link = kubelet.admit("pod", SERIAL, 1).unwrap().grant.nodes.remove(0).host_path;
    let dir = rig.path("kubelet/device-plugins/devplugd/default/udev");
    assert_eq!(std::path::Path::new(&link).parent(), Some(dir.as_path()));
}

#[test]
fn it_serves_without_a_state_directory() {
    let rig = rig_for_ttys("");
    put(&rig.path("state"), "a file, so nothing can be made below it");
    rig.tree.plug(adapter(1, Some("A"), 0));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, A);
    daemon.await_scans("udev");
    assert_eq!(daemon.records("cannot write the state").len(), 2, "once for each file");
}

#[test]
fn a_usb_device_whose_serial_number_blocks_costs_only_itself_and_comes_later() {
    let rig = rig();
    let ttys = entry(SERIAL, "udev", "match.subsystem = \"tty\"");
    rig.config(&format!("[backend.udev]\nscan_interval = \"1h\"\n{ttys}"));
    let serial = rig.tree.plug(adapter(1, None, 0)).join("serial");
    nix::unistd::mkfifo(&serial, nix::sys::stat::Mode::S_IRWXU).unwrap();
    rig.tree.plug(adapter(2, Some("B"), 1));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, B);
    daemon.expect_log("device is not offered", "reason", "the kernel is busy with USB device 1-1");
    fs::write(serial, "A\n").unwrap();
    kubelet.expect(SERIAL, &format!("{A} {B}"));
}

#[test]
fn a_disk_with_two_paths_is_one_device_and_so_is_its_generic_node() {
    let rig = rig();
    rig.config(&format!(
        "[backend.udev]\n{}",
        entry("a.com/disk", "udev", "match.wwid = \"naa.1\"")
    ));
    let hba = rig.tree.pci("0000:00:17.0", (0x1077, 0x2261), 0x0c_0400, 0);
    let nodes =
        [("block", "sdb", "8:16"), ("block", "sdc", "8:32"), ("scsi_generic", "sg4", "21:4")];
    let dirs =
        nodes.map(|(subsystem, name, number)| rig.tree.node(Some(&hba), subsystem, name, number));
    dirs.iter().for_each(|dir| put(&dir.join("device/wwid"), "naa.1\n"));
    let survey = rig.devices();
    assert_eq!(ids(&survey, "a.com/disk"), ["naa.1-disk", "naa.1-sg"]);
    assert_eq!(survey["unoffered"][0]["reason"], "it is another path to /dev/sdb");
    rig.tree.unplug(&dirs[0]);
    assert_eq!(ids(&rig.devices(), "a.com/disk"), ["naa.1-disk", "naa.1-sg"]);
}

#[test]
fn an_exclude_that_needs_udevs_database_offers_nothing_without_it() {
    let rig = rig();
    let rest = "match.subsystem = \"block\"\nexclude = { devnode = \"/dev/loop*\", property.ID_FS_TYPE = \"*\" }";
    rig.config(&format!(
        "[backend.udev]\ndatabase = \"$RIG/db\"\n{}",
        entry("a.com/blank", "udev", rest)
    ));
    for (name, number) in [("loop0", "7:0"), ("loop1", "7:1"), ("loop2", "7:2"), ("zram0", "253:0")]
    {
        rig.tree.node(None, "block", name, number);
    }
    put(&rig.path("db/b7:0"), "V:1\n");
    put(&rig.path("db/b7:1"), "E:ID_FS_TYPE=ext4\n");
    let survey = rig.devices();
    assert_eq!(ids(&survey, "a.com/blank"), ["loop0", "zram0"]);
    assert_eq!(
        survey["unoffered"][1]["reason"],
        "a.com/blank excludes by `property.ID_FS_TYPE`, which cannot be read"
    );
}

#[test]
fn links_go_when_the_backend_has_been_down_too_long_to_vouch_for_them() {
    let rig = rig();
    let ttys = entry(SERIAL, "udev", "match.subsystem = \"tty\"");
    rig.config(&format!(
        "[backend.udev]\n{QUICK}\nwait_for = \"$RIG/ready\"\ngrace = \"0s\"\n{ttys}"
    ));
    put(&rig.path("ready"), "");
    rig.tree.plug(adapter(1, Some("A"), 0));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, A);
    let link = kubelet.admit("pod", SERIAL, 1).unwrap().grant.nodes.remove(0).host_path;
    fs::remove_file(rig.path("ready")).unwrap();
    kubelet.expect(SERIAL, &format!("{A}!"));
    assert!(fs::read_link(&link).is_err());
    put(&rig.path("ready"), "");
    kubelet.expect(SERIAL, A);
    assert!(fs::read_link(&link).is_ok());
}

#[test]
fn many_serial_numbers_that_block_share_one_deadline() {
    let rig = rig();
    let ttys = entry(SERIAL, "udev", "match.subsystem = \"tty\"");
    rig.config(&format!("[backend.udev]\n{ttys}"));
    for number in 1..=48 {
        let serial = rig.tree.plug(adapter(number, None, number)).join("serial");
        nix::unistd::mkfifo(&serial, nix::sys::stat::Mode::S_IRWXU).unwrap();
    }
    rig.tree.plug(adapter(60, Some("B"), 60));
    assert_eq!(ids(&rig.devices(), SERIAL), [B]);
}
