//! This module controls the lab's guest from inside that guest.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, Once, OnceLock};

use devplug_testkit::{Rig, eventually_eq, put};
use serde_json::{Value, json};

const BINARY: &str = "/var/lib/under-test/devplugd";

/// Returns a rig with the real `/sys` and `/dev`, and the stand-in kubelet.
pub fn rig() -> Rig {
    monitor();
    // Each start would read the program from the host again. The checkout may be under a directory,
    // such as /tmp, of which the guest has its own.
    static COPY: Once = Once::new();
    COPY.call_once(|| {
        drop(sh(&format!("install -D '/host{}' {BINARY}", env!("CARGO_BIN_EXE_devplugd"))))
    });
    Rig::new(BINARY).with_real(&["sysfs-root", "dev-root"])
}

/// Returns the connection to QEMU's monitor. Only the guest has this port, so finding it proves
/// that it is safe to change devices.
fn monitor() -> &'static Mutex<BufReader<File>> {
    static MONITOR: OnceLock<Mutex<BufReader<File>>> = OnceLock::new();
    MONITOR.get_or_init(|| {
        let mut ports = fs::read_dir("/sys/class/virtio-ports").into_iter().flatten().flatten();
        let port = ports.find(|port| {
            fs::read_to_string(port.path().join("name")).is_ok_and(|name| name == "devplugd.qmp\n")
        });
        let port = port.unwrap_or_else(|| {
            panic!("this changes PCI devices and drivers: run it with `make e2e`")
        });
        let file = File::options()
            .read(true)
            .write(true)
            .open(PathBuf::from("/dev").join(port.file_name()));
        let mut monitor = BufReader::new(file.unwrap());
        // An error only means that an earlier run has already negotiated the capabilities.
        exchange(&mut monitor, "qmp_capabilities", json!({}));
        Mutex::new(monitor)
    })
}

fn exchange(monitor: &mut BufReader<File>, command: &str, arguments: Value) -> Value {
    let request = format!("{}\n", json!({ "execute": command, "arguments": arguments }));
    monitor.get_mut().write_all(request.as_bytes()).unwrap();
    let mut messages =
        monitor.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    messages.find(|message| message.get("return").or(message.get("error")).is_some()).unwrap()
}

pub fn qmp(command: &str, arguments: Value) -> Value {
    let reply = exchange(&mut monitor().lock().unwrap(), command, arguments);
    assert!(reply.get("return").is_some(), "{command}: {reply}");
    reply
}

#[track_caller]
pub fn sh(script: &str) -> String {
    monitor();
    let output = Command::new("bash").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A running udevd, which is stopped when this value is dropped.
pub struct Udevd;

impl Udevd {
    /// Starts udevd with `rules`, each of which is a file's name and text.
    pub fn start(rules: &[(&str, &str)]) -> Self {
        monitor();
        for (name, text) in rules {
            put(&PathBuf::from("/run/udev/rules.d").join(name), text);
        }
        sh("/usr/lib/systemd/systemd-udevd --daemon >/dev/null 2>&1");
        Self
    }
}

impl Drop for Udevd {
    fn drop(&mut self) {
        sh("udevadm control --exit; rm -r /run/udev");
    }
}

/// An emulated FTDI adapter, which is unplugged when this value is dropped.
pub struct Adapter {
    port: u32,
}

impl Adapter {
    pub fn plug(port: u32, serial: &str) -> Self {
        Self::plug_into(port, serial, json!({ "type": "null", "data": {} }))
    }

    /// Plugs in an adapter whose cable leads to `backend`, which is a chardev backend of QEMU.
    pub fn plug_into(port: u32, serial: &str, backend: Value) -> Self {
        sh("modprobe -a xhci-pci ftdi_sio");
        let id = format!("serial{port}");
        qmp("chardev-add", json!({ "id": id, "backend": backend }));
        let device = json!({
            "driver": "usb-serial", "id": id, "chardev": id, "bus": "usb.0", "port": port.to_string(),
            "serial": serial, "always-plugged": true,
        });
        qmp("device_add", device);
        Self { port }
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        let id = json!({ "id": format!("serial{}", self.port) });
        qmp("device_del", id.clone());
        // QEMU lets go of the chardev a moment later.
        eventually_eq(true, || {
            exchange(&mut monitor().lock().unwrap(), "chardev-remove", id.clone())
                .get("return")
                .is_some()
        });
        eventually_eq(false, || {
            fs::exists(format!("/sys/bus/usb/devices/1-{}", self.port)).unwrap()
        });
    }
}
