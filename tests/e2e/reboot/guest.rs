//! This module controls the guest from outside, because nothing inside outlasts a reboot.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use devplug_testkit::put;
use serde_json::{Value, json};

use crate::release::CHECKOUT;

/// A unit makes the VFs of these PFs at boot. Those of the second can come late, as an operator's do.
pub const PFS: [&str; 2] = ["0000:41:00.0", "0000:81:00.0"];
pub const SERIALS: [&str; 2] = ["A", "B"];

const HARDWARE_UNIT: &str = "[Unit]\nBefore=network.target\n\
    [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=bash -e /etc/hardware\n\
    [Install]\nWantedBy=multi-user.target\n";
const HARDWARE: &str = "modprobe -a igb igbvf xhci-pci ftdi_sio
for pf in /sys/bus/pci/devices/0000:[48]1:00.0; do ip link set $(ls $pf/net) up; done
echo 2 >/sys/bus/pci/devices/0000:41:00.0/sriov_numvfs
[ -e /share/late ] || echo 2 >/sys/bus/pci/devices/0000:81:00.0/sriov_numvfs\n";

#[track_caller]
pub fn lab(args: &[&str]) -> String {
    let output =
        Command::new(format!("{CHECKOUT}/tests/lab/guest-node")).args(args).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    assert!(output.status.success(), "{args:?}: {}{}", text(&output.stdout), text(&output.stderr));
    text(&output.stdout)
}

#[track_caller]
pub fn sh(script: &str) -> String {
    lab(&["exec", script])
}

/// Returns the path outside of a file that the guest has in `/share`.
pub fn share(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("VM_DIR").unwrap()).join("share").join(name)
}

/// Returns what has arrived at the far end of an adapter's cable.
pub fn cable(serial: &str) -> String {
    fs::read_to_string(share(&format!("cable-{serial}"))).unwrap()
}

fn qmp(command: &str, arguments: Value) {
    lab(&["qmp", &json!({ "execute": command, "arguments": arguments }).to_string()]);
}

/// Gives the guest its VFs and serial adapters.
pub fn add_hardware() {
    put(&share("hardware.service"), HARDWARE_UNIT);
    put(&share("hardware"), HARDWARE);
    sh("cp /share/hardware /etc && cp /share/hardware.service /etc/systemd/system &&
        systemctl -q enable --now hardware");
    SERIALS.iter().for_each(|serial| plug(serial, 1));
}

/// Swaps the adapters' ports, so that each has the other's number after the reboot. With `is_late`,
/// one adapter and the VFs of one PF are missing then.
pub fn change_hardware(round: usize, is_late: bool) {
    let _ = fs::remove_file(share("late"));
    if is_late {
        put(&share("late"), "");
    }
    SERIALS.iter().for_each(|serial| qmp("device_del", json!({ "id": serial })));
    let on_time = SERIALS.iter().filter(|serial| !is_late || **serial != SERIALS[round % 2]);
    on_time.for_each(|serial| plug(serial, round));
}

pub fn add_late_hardware(round: usize) {
    plug(SERIALS[round % 2], round);
    sh(&format!("rm /share/late; echo 2 >/sys/bus/pci/devices/{}/sriov_numvfs", PFS[1]));
}

/// The adapter that may be late in this `round` had the first port in the round before.
fn plug(serial: &str, round: usize) {
    let port = if serial == SERIALS[round % 2] { "2" } else { "1" };
    // QEMU frees an unplugged adapter's character device only later, so each plug has a new one.
    let cable = format!("cable-{}", fastrand::u64(..));
    let file = json!({ "out": share(&format!("cable-{serial}")), "append": true });
    qmp("chardev-add", json!({ "id": cable, "backend": { "type": "file", "data": file } }));
    let adapter = json!({
        "driver": "usb-serial", "id": serial, "chardev": cable, "bus": "usb.0", "port": port,
        "serial": serial, "always-plugged": true,
    });
    qmp("device_add", adapter);
}

/// Imports the image of the binary under test under this name, which it also has in `/etc/name`.
pub fn import_image(name: &str) {
    let root = std::env::var("GUEST_NODE_DIR").unwrap() + "/image";
    fs::write(format!("{root}/etc/name"), name).unwrap();
    lab(&["image", name, &root]);
}
