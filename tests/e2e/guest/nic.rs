//! This module controls the guest's two emulated SR-IOV NICs.

use std::fs;

use devplug_testkit::eventually_eq;
use serde_json::json;

use crate::machine::{qmp, sh};

/// A PF that is switched on. Dropping this value removes its VFs.
pub struct Pf {
    number: u32,
    pub address: &'static str,
    /// The PF's directory in sysfs.
    pub dir: String,
}

impl Pf {
    pub fn new(number: u32) -> Self {
        let address = ["0000:41:00.0", "0000:81:00.0"][number as usize];
        let pf = Self { number, address, dir: format!("/sys/bus/pci/devices/{address}") };
        pf.switch("up");
        pf
    }

    pub fn name(&self) -> String {
        sh(&format!("ls {}/net", self.dir))
    }

    pub fn switch(&self, state: &str) {
        sh(&format!("ip link set $(ls {}/net) {state}", self.dir));
    }

    pub fn cable(&self, up: bool) {
        qmp("set_link", json!({ "name": format!("pf{}", self.number), "up": up }));
    }

    pub fn set_vfs(&self, count: u32) {
        sh(&format!("echo {count} >{}/sriov_numvfs", self.dir));
    }

    /// Returns the PCI address of a VF.
    pub fn vf(&self, index: u32) -> String {
        format!("{}:{:02x}.{}", &self.address[..7], 0x10 + index / 4, index % 4 * 2)
    }

    /// Returns the first `count` VFs as the stand-in kubelet shows them, each followed by `mark`.
    pub fn list(&self, count: u32, mark: &str) -> String {
        (0..count).map(|index| self.vf(index) + mark).collect::<Vec<_>>().join(" ")
    }

    /// Binds a VF to `driver`, or to none.
    pub fn bind(&self, index: u32, driver: &str) {
        let vf = self.vf(index);
        sh(&format!(
            "cd /sys/bus/pci/devices/{vf}; echo {driver} >driver_override
             [ ! -e driver ] || echo {vf} >driver/unbind; echo {vf} >/sys/bus/pci/drivers_probe"
        ));
    }

    pub fn unplug(&self) {
        qmp("device_del", json!({ "id": format!("pf{}", self.number) }));
        // QEMU lets go when the guest has powered the slot off.
        let is_there =
            || qmp("query-pci", json!({})).to_string().contains(&format!("\"pf{}\"", self.number));
        eventually_eq(false, is_there);
    }

    pub fn plug(&self) {
        let n = self.number;
        let device = json!({ "driver": "igb", "id": format!("pf{n}"), "bus": format!("rp{n}"), "netdev": format!("net{n}") });
        qmp("device_add", device);
        eventually_eq(true, || {
            fs::exists(format!("{}/driver", self.dir)).unwrap()
                && fs::exists(format!("{}/net", self.dir)).unwrap()
        });
    }

    /// Injects a poisoned TLP, which is uncorrectable and not fatal.
    pub fn inject_error(&self) {
        sh("modprobe aer_inject");
        // The record is the kernel's `aer_error_inj`: the bus, slot and function, then the
        // uncorrectable status.
        let mut record = [0; 32];
        record[0] = u8::from_str_radix(&self.address[5..7], 16).unwrap();
        record[4..8].copy_from_slice(&0x1000_u32.to_ne_bytes());
        fs::write("/dev/aer_inject", record).unwrap();
    }
}

impl Drop for Pf {
    fn drop(&mut self) {
        let _ = fs::write(format!("{}/sriov_numvfs", self.dir), "0");
    }
}
