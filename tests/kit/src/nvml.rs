//! Installs and scripts the fake NVML. `fake_nvml.c` describes the files.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::put;

/// A driver root that holds the fake library.
#[derive(Debug)]
pub struct FakeNvml {
    script: PathBuf,
}

impl FakeNvml {
    /// The code for a kernel module that is not loaded.
    pub const DRIVER_NOT_LOADED: u32 = 9;
    /// The code for a card that fell off the bus.
    pub const GPU_LOST: u32 = 15;

    /// Prepares a machine of 40 GiB A100s. No driver is there until [`install`](Self::install).
    pub fn new(driver_root: &Path, cards: u32) -> Self {
        let fake = Self { script: driver_root.join("usr/lib64/fake-nvml") };
        put(&fake.script.join("xids"), "");
        fake.set("driver_version", "570.86.15");
        for card in 0..cards {
            let set = |name: &str, value: &str| fake.set(&format!("gpu{card}/{name}"), value);
            set("name", "NVIDIA A100-SXM4-40GB");
            set("memory", &(40u64 << 30).to_string());
            set("compute_capability", "8.0");
            set("bus_id", &format!("0000{}", Self::pci_address(card).to_uppercase()));
            set("minor", &card.to_string());
            set("mig_mode", "0");
            set("uuid", &Self::uuid(card));
        }
        fake
    }

    /// Puts the library where a driver's would be.
    pub fn install(&self) -> &Self {
        let library: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libnvidia-ml.so.1"));
        put(&self.script.with_file_name("libnvidia-ml.so.1"), library);
        self
    }

    /// A card's UUID. They sort in the order of the cards.
    pub fn uuid(card: u32) -> String {
        format!("GPU-{card:08x}-5e1f-4c3a-9b7d-0123456789ab")
    }

    /// A card's address, as sysfs has it.
    pub fn pci_address(card: u32) -> String {
        format!("0000:{:02x}:00.0", 0xa0 + card)
    }

    /// Writes a file of the script, such as `gpu1/hang` or `latency_us.nvmlInit_v2`.
    pub fn set(&self, file: &str, value: impl ToString) {
        put(&self.script.join(file), value.to_string());
        self.append("");
    }

    /// Removes a file of the script.
    pub fn unset(&self, file: &str) {
        fs::remove_file(self.script.join(file)).unwrap();
    }

    /// Sends an XID event.
    pub fn xid(&self, card: u32, xid: u32) {
        self.append(&format!("{card} {xid}\n"));
    }

    /// The calls so far, each as its function and its card or -1.
    pub fn calls(&self) -> Vec<String> {
        fs::read_to_string(self.script.join("calls"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Closing the file wakes the library's waiters, even if nothing was added.
    fn append(&self, text: &str) {
        let mut xids = OpenOptions::new().append(true).open(self.script.join("xids")).unwrap();
        xids.write_all(text.as_bytes()).unwrap();
    }
}
