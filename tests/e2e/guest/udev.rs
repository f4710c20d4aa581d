//! These tests cover the udev backend with real device files.

use std::fs;

use devplug_testkit::{Signal, entry, eventually_eq};

use crate::EVENTS_ONLY;
use crate::machine::{Adapter, Udevd, rig, sh};

const SERIAL: &str = "example.com/serial";
const A: &str = "usb-0403-6001-A-if0-ttyUSB";
const B: &str = "usb-0403-6001-B-if0-ttyUSB";

fn udev_config(options: &str, rule: &str) -> String {
    let entry = entry(SERIAL, "udev", &format!("match = {{ {rule} }}"));
    format!("[backend.udev]\n{EVENTS_ONLY}\n{options}\n{entry}")
}

#[test]
fn a_usb_device_appears_and_goes() {
    let rig = rig();
    rig.config(&udev_config(
        "",
        r#"subsystem = "tty", vendor = "0403", product = "6001", driver = "ftdi_sio""#,
    ));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, "");
    let adapter = Adapter::plug(1, "A");
    kubelet.expect(SERIAL, A);
    drop(adapter);
    kubelet.expect(SERIAL, "");
    daemon.expect_log("device is unhealthy", "device", A);
}

#[test]
fn a_held_usb_device_is_found_again_on_another_port_under_another_number() {
    let rig = rig();
    rig.config(&udev_config("", r#"devnode = "/dev/ttyUSB*""#));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    let a = Adapter::plug(1, "A");
    kubelet.expect(SERIAL, A);
    let link = kubelet.admit("pod", SERIAL, 1).unwrap().grant.nodes.remove(0).host_path;
    let target = || fs::canonicalize(&link).ok().map(|path| path.display().to_string());
    assert_eq!(target().as_deref(), Some("/dev/ttyUSB0"));

    drop(a);
    let _b = Adapter::plug(1, "B");
    kubelet.expect(SERIAL, &format!("{A}! {B}"));
    assert_eq!(target(), None);
    let _a = Adapter::plug(2, "A");
    kubelet.expect(SERIAL, &format!("{A} {B}"));
    assert_eq!(target().as_deref(), Some("/dev/ttyUSB1"));

    let _twin = Adapter::plug(3, "A");
    kubelet.expect(SERIAL, &format!("usb-0403-6001-0000:00:01.0-usb2-3-if0-ttyUSB {A} {B}"));
}

#[test]
fn udevds_links_tags_and_properties_match_once_it_has_made_them() {
    let rig = rig();
    let _udevd = Udevd::start(&[("99-lab.rules", r#"KERNEL=="ttyUSB*", TAG+="lab""#)]);
    rig.config(&udev_config(
        "",
        r#"symlink = "/dev/serial/by-id/*", tag = "lab", property.ID_SERIAL_SHORT = "B""#,
    ));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, "");
    let _adapters = [Adapter::plug(1, "A"), Adapter::plug(2, "B")];
    kubelet.expect(SERIAL, B);
}

#[test]
fn a_cards_nodes_form_one_device() {
    let rig = rig();
    rig.config(&udev_config("group = [\"drm\"]", r#"subsystem = "drm""#));
    sh("modprobe vgem");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, "platform-vgem");
    let nodes = kubelet.admit("pod", SERIAL, 1).unwrap().grant.nodes;
    assert_eq!(
        nodes.iter().map(|node| &node.container_path).collect::<Vec<_>>(),
        ["/dev/dri/card0", "/dev/dri/renderD128"]
    );
    assert!(
        nodes.iter().all(|node| fs::canonicalize(&node.host_path).unwrap().to_str()
            == Some(&node.container_path))
    );
}

/// The watcher recognises an overflow by an errno that must survive the udev crate's wrapper.
#[test]
fn a_device_whose_event_was_lost_in_an_overflow_is_found() {
    let rig = rig();
    rig.config(&udev_config("", r#"devnode = "/dev/net/tun""#));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(SERIAL, "");
    daemon.process().freeze();
    // These events name no device file, so none of them prompts a scan.
    (0..10_000).for_each(|_| fs::write("/sys/class/net/lo/uevent", "change").unwrap());
    sh("modprobe tun");
    daemon.process().signal(Signal::SIGCONT);
    kubelet.expect(SERIAL, "net-tun");
    eventually_eq(vec![true; 2], || {
        daemon.records("scanned").iter().map(|scan| scan["full"] == true).collect::<Vec<_>>()
    });
}
