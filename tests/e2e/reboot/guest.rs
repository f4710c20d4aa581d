//! This module controls the guest from outside, because nothing inside outlasts a reboot.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use devplug_testkit::{eventually_eq, put};
use serde_json::{Value, json};

use crate::release::CHECKOUT;

/// The PF whose VFs a unit makes at boot, and the PF whose VFs come late, as an operator's do.
pub const PFS: [&str; 2] = ["0000:41:00.0", "0000:81:00.0"];
pub const SERIALS: [&str; 2] = ["A", "B"];

const HARDWARE_UNIT: &str = "[Unit]\nBefore=network.target\n\
    [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=bash -e /etc/hardware\n\
    [Install]\nWantedBy=multi-user.target\n";
const HARDWARE: &str = "modprobe -a igb igbvf xhci-pci ftdi_sio
for pf in /sys/bus/pci/devices/0000:[48]1:00.0; do ip link set $(ls $pf/net) up; done
echo 2 >/sys/bus/pci/devices/0000:41:00.0/sriov_numvfs\n";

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
    add_late_vfs();
    for serial in SERIALS {
        let file = json!({ "out": share(&format!("cable-{serial}")), "append": true });
        qmp("chardev-add", json!({ "id": serial, "backend": { "type": "file", "data": file } }));
        plug(serial);
    }
}

pub fn add_late_vfs() {
    sh(&format!("echo 2 >/sys/bus/pci/devices/{}/sriov_numvfs", PFS[1]));
}

pub fn plug(serial: &str) {
    let port = if serial == SERIALS[0] { "1" } else { "2" };
    let adapter = json!({
        "driver": "usb-serial", "id": serial, "chardev": serial, "bus": "usb.0", "port": port,
        "serial": serial, "always-plugged": true,
    });
    qmp("device_add", adapter);
    eventually_eq("yes", || {
        sh(&format!("ls /sys/bus/usb/devices/1-{port}/*/ttyUSB* &>/dev/null && echo yes || true"))
    });
}

pub fn unplug(serial: &str) {
    qmp("device_del", json!({ "id": serial }));
}

/// Imports the image of the binary under test under this name, which it also has in `/etc/name`.
pub fn import_image(name: &str) {
    let root = std::env::var("GUEST_NODE_DIR").unwrap() + "/image";
    fs::write(format!("{root}/etc/name"), name).unwrap();
    lab(&["image", name, &root]);
}
