//! These tests cover USB devices that come back as another product.

use devplug_testkit::Signal;

use super::*;

const NAME: &str = "a.com/coral";
const BOTH_IDS: &str = r#"match = [
    { subsystem = "usb", vendor = "1a6e", product = "089a" },
    { subsystem = "usb", vendor = "18d1", product = "9302" },
]"#;
const COLD: &str = "usb-1a6e-089a-0000:00:14.0-usb2-1-usb";
const WARM: &str = "usb-18d1-9302-0000:00:14.0-usb2-1-usb";

fn rig_with_stick(rest: &str) -> (Rig, PathBuf) {
    let rig = rig();
    rig.config(&format!("[backend.udev]\n{QUICK}\n{}", entry(NAME, "udev", rest)));
    let stick = rig.tree.plug_product(adapter(1, None, 0), BOOTLOADER);
    (rig, stick)
}

#[test]
fn the_pod_keeps_a_stick_that_comes_back_as_another_product() {
    for cdi in [false, true] {
        let (rig, stick) = rig_with_stick(&format!("{BOTH_IDS}\ncdi = {cdi}"));
        let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
        kubelet.expect(NAME, COLD);
        let grant = kubelet.admit("pod", NAME, 1).unwrap().grant;
        rig.tree.unplug(&stick);
        kubelet.expect(NAME, &format!("{COLD}!"));
        let stick = rig.tree.plug_product(adapter(1, None, 1), CORAL);
        kubelet.expect(NAME, COLD);
        let inside = if cdi { "003" } else { "002" };
        assert_eq!(
            files(&rig, &grant),
            [format!("/dev/bus/usb/001/003:/dev/bus/usb/001/{inside}:rw")]
        );

        daemon.stop(Signal::SIGKILL);
        let daemon = rig.daemon();
        daemon.await_scans("udev");
        kubelet.expect(NAME, COLD);
        assert_eq!(host_files(&rig, &grant), ["/dev/bus/usb/001/003"]);

        // After a power cycle, the stick has lost its firmware.
        rig.tree.unplug(&stick);
        kubelet.expect(NAME, &format!("{COLD}!"));
        let stick = rig.tree.plug_product(adapter(1, None, 2), BOOTLOADER);
        kubelet.expect(NAME, COLD);
        assert_eq!(host_files(&rig, &grant), ["/dev/bus/usb/001/004"]);

        rig.tree.unplug(&stick);
        rig.tree.plug_product(adapter(1, None, 3), CORAL);
        kubelet.end("pod");
        kubelet.expect(NAME, WARM);
    }
}

#[test]
fn it_is_followed_if_it_changes_while_the_daemon_is_down_and_its_twin_stays_free() {
    for cdi in [false, true] {
        let (rig, stick) = rig_with_stick(&format!("{BOTH_IDS}\ncdi = {cdi}"));
        rig.tree.plug_product(adapter(2, None, 5), CORAL);
        let twin = WARM.replace("usb2-1", "usb2-2");
        let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
        kubelet.expect(NAME, &format!("{twin} {COLD}"));
        let grant = kubelet.allocate("pod", NAME, &[COLD]).unwrap().grant;
        daemon.stop(Signal::SIGKILL);
        rig.tree.unplug(&stick);
        rig.tree.plug_product(adapter(1, None, 1), CORAL);
        let daemon = rig.daemon();
        daemon.expect_log("device is not offered", "device", WARM);
        kubelet.expect(NAME, &format!("{twin} {COLD}"));
        assert_eq!(host_files(&rig, &grant), ["/dev/bus/usb/001/003"]);
    }
}

#[test]
fn it_is_followed_to_the_usb_3_port_of_the_same_socket() {
    let (rig, stick) = rig_with_stick(BOTH_IDS);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NAME, COLD);
    let grant = kubelet.admit("pod", NAME, 1).unwrap().grant;
    rig.tree.unplug(&stick);
    kubelet.expect(NAME, &format!("{COLD}!"));
    rig.tree.usb3_port(2, 4, "usb1-port1");
    rig.tree.plug_product(Usb { bus: 2, ..adapter(4, None, 1) }, CORAL);
    kubelet.expect(NAME, COLD);
    assert_eq!(host_files(&rig, &grant), ["/dev/bus/usb/002/003"]);
}

#[test]
fn a_product_of_another_resource_on_that_port_is_not_the_pods_device() {
    let other = entry("a.com/other", "udev", "match.subsystem = \"usb\"");
    let (rig, stick) = rig_with_stick(&format!("{BOTH_IDS}\n{other}"));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NAME, COLD);
    let grant = kubelet.admit("pod", NAME, 1).unwrap().grant;
    rig.tree.unplug(&stick);
    rig.tree.plug(adapter(1, Some("A"), 0));
    kubelet.expect("a.com/other", "usb-0403-6001-A-usb");
    kubelet.expect(NAME, &format!("{COLD}!"));
    assert_eq!(host_files(&rig, &grant), [""; 0]);
}

#[test]
fn another_serial_number_is_another_device_and_the_original_is_found_on_any_port() {
    let rig = rig();
    rig.config(&format!(
        "[backend.udev]\n{QUICK}\n{}",
        entry(NAME, "udev", "match.subsystem = \"usb\"")
    ));
    let (id, first) = ("usb-0403-6001-A-usb", rig.tree.plug(adapter(1, Some("A"), 0)));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NAME, id);
    let grant = kubelet.admit("pod", NAME, 1).unwrap().grant;
    rig.tree.unplug(&first);
    rig.tree.plug_product(adapter(1, None, 1), CORAL);
    devplug_testkit::eventually_eq(["/dev/bus/usb/001/003"], || host_files(&rig, &grant));
    let moved = rig.tree.plug(adapter(2, Some("A"), 2));
    kubelet.expect(NAME, &format!("{id} {WARM}"));
    assert_eq!(host_files(&rig, &grant), ["/dev/bus/usb/001/004"]);

    rig.tree.unplug(&moved);
    rig.tree.plug_product(adapter(2, Some("B"), 3), (0x10c4, 0xea60));
    kubelet.expect(NAME, &format!("{id}! usb-10c4-ea60-B-usb {WARM}"));
}

#[test]
fn a_bundle_of_both_products_follows_the_stick_whatever_its_ids() {
    for rest in ["", "id = \"sha1\"", "id = \"sha1\"\ncopies = 3"] {
        let usb = r#"usb = [{ vendor = "1a6e", product = "089a" }, { vendor = "18d1", product = "9302" }]"#;
        let bundle = format!("[[backend.udev.bundle]]\nname = \"coral\"\n{usb}\n{rest}");
        let (rig, stick) = rig_with_stick(&format!("match.bundle = \"coral\"\n{bundle}"));
        let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
        let count = if rest.contains("copies") { 3 } else { 1 };
        devplug_testkit::eventually_eq(count, || kubelet.seen(NAME).healthy().len());
        let pod = kubelet.admit("pod", NAME, 1).unwrap();
        rig.tree.unplug(&stick);
        rig.tree.plug_product(adapter(1, None, 1), CORAL);
        devplug_testkit::eventually_eq(["/dev/bus/usb/001/003"], || host_files(&rig, &pod.grant));
        daemon.await_scans("udev");
        assert!(kubelet.seen(NAME).healthy().contains(&pod.ids[0]), "{rest}");
        assert_eq!(kubelet.admit("second", NAME, 1).is_ok(), count > 1, "{rest}");
    }
}
