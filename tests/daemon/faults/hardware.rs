//! These tests check that a hold is on hardware, whatever becomes of the device's ID, its
//! resource's name and the saved state.

use super::*;

const SERIAL: &str = "example.com/serial";
const GROUP: &str = "group = [\"tty\"]";
const A: &str = "usb-0403-6001-A";
const B: &str = "usb-0403-6001-B";
const A_NODE: &str = "usb-0403-6001-A-if0-ttyUSB";
const B_NODE: &str = "usb-0403-6001-B-if0-ttyUSB";

fn configure(rig: &Rig, name: &str, options: &str, rest: &str) {
    let ttys = entry(name, "udev", &format!("match.subsystem = \"tty\"\n{rest}"));
    rig.config(&format!("[backend.udev]\n{QUICK}\n{options}\n{ttys}"));
}

fn rig_with_adapters(serials: [&str; 2]) -> Rig {
    let rig = rig();
    for (tty, serial) in (0..).zip(serials) {
        rig.tree.plug(Usb { bus: 1, port: tty + 1, serial: Some(serial), tty });
    }
    rig
}

/// Changes the adapters' IDs. The pod must keep adapter A under its old ID, and be able to restart,
/// until it ends.
fn change_ids(rest: &str, is_grouping: bool, is_live: bool) {
    let rig = rig_with_adapters(["A", "B"]);
    let mut stages = [("", [A_NODE, B_NODE]), (GROUP, [A, B])];
    stages.rotate_left(usize::from(!is_grouping));
    let [(before, old), (after, new)] = stages;
    configure(&rig, SERIAL, before, rest);
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, &old.join(" "));
    let grant = kubelet.allocate("pod", SERIAL, &[old[0]]).unwrap().grant;
    if !is_live {
        daemon.kill();
    }
    configure(&rig, SERIAL, after, rest);
    for round in 0..2 {
        if !is_live || round > 0 {
            restart(&rig, &mut kubelet, &mut daemon);
        }
        eventually_eq(true, || kubelet.seen(SERIAL).devices.contains_key(new[1]));
        daemon.await_scans("udev");
        assert_eq!(kubelet.seen(SERIAL).healthy(), [old[0], new[1]]);
        assert_eq!(host_files(&rig, &grant), ["/dev/ttyUSB0"]);
    }
    expect_all(&text(&rig, &["explain", new[0]]), &["a pod still holds", old[0]]);
    kubelet.end("pod");
    kubelet.expect(SERIAL, &new.join(" "));
}

#[test]
fn a_held_serial_port_that_joins_a_group_stays_with_its_pod() {
    change_ids("", true, true);
    change_ids("", true, false);
}

#[test]
fn a_held_group_that_is_split_stays_with_its_pod() {
    change_ids("", false, true);
    change_ids("", false, false);
}

#[test]
fn the_same_holds_through_cdi() {
    change_ids("cdi = true", true, true);
    change_ids("cdi = true", false, false);
}

#[test]
fn a_gpu_whose_resource_is_renamed_while_no_state_can_be_saved_stays_with_its_pod() {
    let rig = rig();
    rig.nvml(2).install();
    rig.config(&format!("{NVIDIA}{QUICK}"));
    rig.faults(&STATE.map(|dir| ("full", dir)));
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, &nvidia::list(&[true; 2]));
    kubelet.allocate("pod", GPUS, &[&FakeNvml::uuid(0)]).unwrap();
    rig.config(&format!("{NVIDIA}{QUICK}\n{}", entry("a.com/gpu", "nvidia", "")));
    kubelet.expect("a.com/gpu", &FakeNvml::uuid(1));
    restart(&rig, &mut kubelet, &mut daemon);
    daemon.await_scans("nvidia");
    assert_eq!(kubelet.seen("a.com/gpu").summary(), FakeNvml::uuid(1));
    kubelet.end("pod");
    kubelet.expect("a.com/gpu", &nvidia::list(&[true; 2]));
}

#[test]
fn a_renamed_resource_is_still_served_if_only_the_state_directory_is_full() {
    let rig = rig_with_vfs("");
    rig.faults(&[("full", "state")]);
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &[FIRST]).unwrap();
    rig.config(&sriov(&entry("a.com/new", "sriov", "")));
    kubelet.expect("a.com/new", SECOND);
    restart(&rig, &mut kubelet, &mut daemon);
    daemon.await_scans("sriov");
    assert_eq!(kubelet.seen("a.com/new").summary(), SECOND);
    kubelet.expect(VFS, FIRST);
}

#[test]
fn a_twin_whose_id_was_in_the_state_stays_with_its_pod_when_that_is_lost_or_damaged() {
    for (rest, is_removed) in [("", true), ("", false), ("cdi = true", true)] {
        let rig = rig();
        configure(&rig, SERIAL, "", rest);
        rig.tree.plug(Usb { bus: 1, port: 2, serial: Some("A"), tty: 0 });
        let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
        kubelet.expect(SERIAL, A_NODE);
        let grant = kubelet.admit("pod", SERIAL, 1).unwrap().grant;
        rig.tree.plug(Usb { bus: 1, port: 1, serial: Some("A"), tty: 1 });
        let both = format!("usb-0403-6001-0000:00:14.0-usb2-1-if0-ttyUSB {A_NODE}");
        kubelet.expect(SERIAL, &both);
        for _ in 0..2 {
            daemon.kill();
            ruin_state(&rig, is_removed);
            restart(&rig, &mut kubelet, &mut daemon);
            daemon.await_scans("udev");
            assert_eq!(kubelet.seen(SERIAL).summary(), both);
            assert_eq!(host_files(&rig, &grant), ["/dev/ttyUSB0"]);
        }
    }
}

#[test]
fn a_device_stays_with_its_pod_when_its_id_its_name_and_the_state_all_go_at_once() {
    for rest in ["", "cdi = true"] {
        let rig = rig_with_adapters(["A", "B"]);
        configure(&rig, SERIAL, GROUP, rest);
        let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
        kubelet.expect(SERIAL, &format!("{A} {B}"));
        kubelet.allocate("pod", SERIAL, &[A]).unwrap();
        configure(&rig, "a.com/new", "", rest);
        for _ in 0..2 {
            daemon.kill();
            ruin_state(&rig, true);
            restart(&rig, &mut kubelet, &mut daemon);
            daemon.await_scans("udev");
            assert_eq!(kubelet.seen("a.com/new").summary(), B_NODE);
        }
        kubelet.end("pod");
        kubelet.expect("a.com/new", &format!("{A_NODE} {B_NODE}"));
    }
}

#[test]
fn a_spec_that_could_not_be_read_at_the_start_is_followed_before_it_is_rewritten() {
    let rig = rig_with_adapters(["A", "B"]);
    configure(&rig, SERIAL, GROUP, "cdi = true");
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, &format!("{A} {B}"));
    let grant = kubelet.allocate("pod", SERIAL, &[A]).unwrap().grant;
    daemon.kill();
    configure(&rig, SERIAL, "", "cdi = true");
    rig.faults(&[("hung", "cdi")]);
    restart(&rig, &mut kubelet, &mut daemon);
    rig.faults(&[]);
    eventually_eq(true, || kubelet.seen(SERIAL).healthy() == [A, B_NODE]);
    assert_eq!(host_files(&rig, &grant), ["/dev/ttyUSB0"]);
}

#[test]
fn a_file_that_another_plugin_granted_is_offered_only_if_it_is_shared() {
    let rig = rig_with_adapters(["A", "B"]);
    rig.tree.node(None, "misc", "fuse", "10:229");
    fs::create_dir_all(rig.path("dev/serial")).unwrap();
    std::os::unix::fs::symlink("../ttyUSB0", rig.path("dev/serial/modem")).unwrap();
    let fuse = entry("a.com/fuse", "udev", "match.devnode = \"/dev/fuse\"\nreplicas = 2");
    configure(&rig, SERIAL, "", &fuse);
    let kubelet = rig.kubelet();
    kubelet.admit_elsewhere("modem", "b.com/modem", "0", &["/dev/serial/modem"]);
    kubelet.admit_elsewhere("mounter", "b.com/fuse", "1", &["/dev/fuse"]);
    let daemon = start(&rig);
    daemon.await_scans("udev");
    kubelet.expect("a.com/fuse", "fuse::0 fuse::1");
    assert_eq!(kubelet.seen(SERIAL).summary(), B_NODE);
    expect_all(&text(&rig, &["status"]), &["a pod still holds /dev/ttyUSB0 as 0 of b.com/modem"]);
    kubelet.end("modem");
    kubelet.expect(SERIAL, &format!("{A_NODE} {B_NODE}"));
}

#[test]
fn a_checkpoint_that_could_not_be_read_once_is_read_again() {
    let rig = rig_with_vfs("match.kind = \"vf\"");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &[FIRST]).unwrap();
    kubelet.as_init_container("pod");
    daemon.kill();
    // A backend that waits sends no list, which would make the kubelet write a new checkpoint.
    let moved = entry("a.com/new", "sriov", "");
    rig.config(&sriov(&format!("wait_for = \"$RIG/ready\"\n{moved}")));
    rig.faults(&[("unreadable", "kubelet/device-plugins/kubelet_internal_checkpoint")]);
    let daemon = rig.daemon();
    daemon.expect_count("the backend is waiting", 1);
    rig.faults(&[]);
    rig.json(&["status"]);
    put(&rig.path("ready"), "");
    daemon.await_scans("sriov");
    kubelet.expect("a.com/new", SECOND);
}

#[test]
fn a_link_or_a_spec_that_a_reply_names_returns_although_the_config_has_gone_the_other_way() {
    for (was_cdi, dir) in [(true, "cdi"), (false, "kubelet/device-plugins/devplugd/default/udev")] {
        let rig = rig_with_adapters(["A", "B"]);
        configure(&rig, SERIAL, "", &format!("cdi = {was_cdi}"));
        let (mut kubelet, mut daemon) = (rig.kubelet(), start(&rig));
        kubelet.expect(SERIAL, &format!("{A_NODE} {B_NODE}"));
        let grant = kubelet.allocate("pod", SERIAL, &[A_NODE]).unwrap().grant;
        daemon.kill();
        fs::remove_dir_all(rig.path(dir)).unwrap();
        configure(&rig, SERIAL, "", &format!("cdi = {}", !was_cdi));
        restart(&rig, &mut kubelet, &mut daemon);
        assert_eq!(host_files(&rig, &grant), ["/dev/ttyUSB0"]);
    }
}
