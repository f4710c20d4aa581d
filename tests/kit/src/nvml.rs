//! This module installs and scripts the fake NVML. `fake_nvml/script.h` describes the script's
//! files.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::sysfs::link;
use crate::{put, put_program};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvml.so"));
const OLD_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/old-nvml.so"));
const NO_INSTANCE: u32 = u32::MAX;

/// A driver root that contains the fake library.
#[derive(Debug)]
pub struct FakeNvml {
    root: PathBuf,
}

/// A MIG device of a fake card.
#[derive(Debug, Clone, Copy)]
pub struct MigDevice {
    /// The IDs of the GPU instance and the compute instance.
    pub instances: (u32, u32),
    /// The profile, as one of NVML's `NVML_GPU_INSTANCE_PROFILE_*` constants.
    pub profile: u32,
    /// The sevenths of the card that the GPU instance and the compute instance have.
    pub sevenths: (u32, u32),
    /// The size of the MIG device's memory.
    pub mebibytes: u64,
}

impl MigDevice {
    /// Returns a `1g.5gb` of a 40 GiB card.
    pub const fn small(gpu_instance: u32) -> Self {
        Self { instances: (gpu_instance, 0), profile: 0, sevenths: (1, 1), mebibytes: 4864 }
    }

    /// Returns a `3g.20gb` of a 40 GiB card.
    pub const fn large(gpu_instance: u32) -> Self {
        Self { instances: (gpu_instance, 0), profile: 2, sevenths: (3, 3), mebibytes: 19968 }
    }
}

impl FakeNvml {
    /// The version that [`install`](Self::install) installs.
    pub const VERSION: &str = "570.86.15";
    /// A program that loads the libraries that its arguments name, and prints a line for each.
    pub const LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/load"));
    /// The library that `fake_cuda.c` describes.
    pub const CUDA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fake_cuda.so"));
    /// The program that `fake_mps.c` describes.
    pub const MPS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fake_mps"));
    /// The code for a call that this process may not make.
    pub const NO_PERMISSION: u32 = 4;
    /// The code for a kernel module that is not loaded.
    pub const DRIVER_NOT_LOADED: u32 = 9;
    /// The code for a card that fell off the bus.
    pub const GPU_LOST: u32 = 15;
    /// The code for a card that needs a reset.
    pub const RESET_REQUIRED: u32 = 16;
    /// The code for a kernel module of another version.
    pub const VERSION_MISMATCH: u32 = 18;
    /// The code for any other failure.
    pub const UNKNOWN: u32 = 999;
    /// The event of an uncorrectable ECC error.
    pub const ECC_EVENT: u64 = 0x2;
    /// The event of a change to MIG.
    pub const MIG_EVENT: u64 = 0x100;
    /// The event of a new recovery action.
    pub const RECOVERY_EVENT: u64 = 0x8000;

    /// Prepares a machine of 40 GiB A100s. No driver is there until [`install`](Self::install).
    pub fn new(driver_root: &Path, cards: u32) -> Self {
        let fake = Self { root: driver_root.to_owned() };
        put(&fake.script("events"), "");
        (0..cards).for_each(|card| fake.add_card(card));
        fake
    }

    /// Adds a healthy A100 that has run for a while.
    pub fn add_card(&self, card: u32) {
        let set = |name: &str, value: &str| self.set(&format!("gpu{card}/{name}"), value);
        set("name", "NVIDIA A100-SXM4-40GB");
        set("memory", &(40u64 << 30).to_string());
        set("compute_capability", "8.0");
        set("bus_id", &format!("0000{}", Self::pci_address(card).to_uppercase()));
        set("minor", &card.to_string());
        set("energy", "1000000");
        for name in ["mig_mode", "ecc_errors", "remap_failed", "recovery_action"] {
            set(name, "0");
        }
        set("uuid", &Self::uuid(card));
    }

    /// Installs a driver where RHEL has one.
    pub fn install(&self) -> &Self {
        self.install_in("usr/lib64", Self::VERSION, LIBRARY)
    }

    /// Installs a driver that lacks the functions which came with MIG and after it.
    pub fn install_old(&self) -> &Self {
        self.install_in("usr/lib64", "418.87.01", OLD_LIBRARY)
    }

    /// Installs a driver of this version, with its libraries in `dir`.
    pub fn install_version(&self, dir: &str, version: &str) -> &Self {
        self.install_in(dir, version, LIBRARY)
    }

    /// Adds a libcuda that can run the kernel of `make gpu-check`, where RHEL has one.
    pub fn install_cuda(&self, version: &str) {
        for (name, library) in [("libnvidia-ptxjitcompiler", LIBRARY), ("libcuda", Self::CUDA)] {
            let (dir, file) = (self.root.join("usr/lib64"), format!("{name}.so.{version}"));
            put(&dir.join(&file), library);
            link(&dir.join(format!("{name}.so.1")), file);
        }
    }

    /// Installs the programs that MPS needs.
    pub fn install_mps(&self) {
        for name in ["nvidia-cuda-mps-control", "nvidia-cuda-mps-server", "nvidia-smi"] {
            put_program(&self.root.join("usr/bin").join(name), Self::MPS);
        }
    }

    /// Installs a copy of NVML under each library's name. NVML itself is written last.
    fn install_in(&self, dir: &str, version: &str, library: &[u8]) -> &Self {
        self.set("driver_version", version);
        self.set("cuda_version", 12080);
        put(&self.root.join(format!("lib/firmware/nvidia/{version}/gsp_ga10x.bin")), version);
        for (name, major) in [("libnvidia-gpucomp", ""), ("libcuda", "1"), ("libnvidia-ml", "1")] {
            let (dir, file) = (self.root.join(dir), format!("{name}.so.{version}"));
            put(&dir.join(&file), library);
            if !major.is_empty() {
                link(&dir.join(format!("{name}.so.{major}")), file);
            }
        }
        self
    }

    /// Returns a card's UUID. The UUIDs sort in the order of the cards.
    pub fn uuid(card: u32) -> String {
        format!("GPU-{card:08x}-5e1f-4c3a-9b7d-0123456789ab")
    }

    /// Returns the UUID of the card's MIG device of this index.
    pub fn mig_uuid(card: u32, index: u32) -> String {
        format!("MIG-{card:08x}-{index:04x}-5c3a-9b7d-0123456789ab")
    }

    /// Returns a card's PCI address, as sysfs spells it.
    pub fn pci_address(card: u32) -> String {
        format!("0000:{:02x}:00.0", 0xa0 + card)
    }

    /// Writes a file of the script, such as `gpu1/hang` or `latency_us.nvmlInit_v2`.
    pub fn set(&self, file: &str, value: impl ToString) {
        put(&self.script(file), value.to_string());
        self.append("");
    }

    /// Removes a file of the script.
    pub fn unset(&self, file: &str) {
        fs::remove_file(self.script(file)).unwrap();
    }

    /// Puts a card in MIG mode with these MIG devices, and sends no event.
    pub fn partition(&self, card: u32, devices: &[MigDevice]) {
        for index in 0..7 {
            let file = format!("gpu{card}/mig{index}");
            let Some(&MigDevice {
                instances: (gi, ci),
                profile,
                sevenths: (whole, part),
                mebibytes,
            }) = devices.get(index as usize)
            else {
                let _ = fs::remove_file(self.script(&file));
                continue;
            };
            let uuid = Self::mig_uuid(card, index);
            self.set(&file, format!("{uuid} {gi} {ci} {profile} {whole} {part} {mebibytes}"));
        }
        self.set(&format!("gpu{card}/mig_mode"), 1);
    }

    /// Changes a card's counters as a reset does.
    pub fn reset(&self, card: u32) {
        for name in ["ecc_errors", "recovery_action", "energy"] {
            self.set(&format!("gpu{card}/{name}"), 0);
        }
    }

    /// Sends an XID of the whole card.
    pub fn xid(&self, card: u32, xid: u32) {
        self.xid_in(card, xid, (NO_INSTANCE, NO_INSTANCE));
    }

    /// Sends an XID of a GPU instance and a compute instance.
    pub fn xid_in(&self, card: u32, xid: u32, (gi, ci): (u32, u32)) {
        self.append(&format!("{card} 8 {xid} {gi} {ci}\n"));
    }

    /// Sends the events of a memory error that the driver contains in one MIG device. Only the last
    /// of them names that device.
    pub fn contained_error(&self, card: u32, (gi, ci): (u32, u32)) {
        let none = format!("{NO_INSTANCE} {NO_INSTANCE}");
        let ecc = Self::ECC_EVENT;
        self.append(&format!(
            "{card} {ecc} 0 {none}\n{card} 8 48 {none}\n{card} 8 63 {none}\n{card} 8 94 {gi} {ci}\n"
        ));
    }

    /// Sends an event other than an XID.
    pub fn event(&self, card: u32, kind: u64) {
        self.append(&format!("{card} {kind} 0 {NO_INSTANCE} {NO_INSTANCE}\n"));
    }

    /// Returns the calls so far, each as its function's name and its card's number or -1.
    pub fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.script("calls")).unwrap_or_default();
        calls.lines().map(str::to_owned).collect()
    }

    /// Waits until a card has been read from start to end after this call.
    pub fn await_probe(&self, card: u32) {
        let call = format!("nvmlDeviceGetTotalEccErrors {card}");
        let probes = || self.calls().iter().filter(|made| **made == call).count();
        let before = probes();
        crate::eventually_eq(true, || probes() >= before + 3);
    }

    fn script(&self, file: &str) -> PathBuf {
        self.root.join("fake-nvml").join(file)
    }

    /// Appends to the file of events. Closing the file wakes the library's waiters, even if nothing
    /// was added.
    fn append(&self, text: &str) {
        let mut events = OpenOptions::new().append(true).open(self.script("events")).unwrap();
        events.write_all(text.as_bytes()).unwrap();
    }
}
