//! This module mounts a made-up node at the standard paths, which other plugins have built in.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use devplug_testkit::{AmdModel, FakeNvml, Gpus, Kubelet, Rig, Usb, put};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::uevents::ip;

/// The hardware of a made-up node, and what devplugd's config asks for besides.
#[derive(Clone, Copy)]
pub struct Hardware {
    pub gpus: Option<Gpus>,
    /// How long each call of NVML takes.
    pub nvml_latency: Duration,
    /// The number of MI300X cards, each with eight partitions.
    pub amd_cards: usize,
    /// The number of PFs, and the number of VFs on each.
    pub nics: (u32, u32),
    /// Whether all VFs are in one resource. Otherwise each PF has its own.
    pub is_one_resource: bool,
    /// Whether the VFs are those of the machine, and not made up.
    pub has_real_sysfs: bool,
    pub serial_ports: u32,
    pub has_metrics: bool,
    pub is_in_cluster: bool,
}

pub struct FakeNode {
    pub hardware: Hardware,
    pub kubelet: Kubelet,
    pub nvml: Option<FakeNvml>,
    pub rig: Rig,
}

/// The directories that plugins write to. Each node gets a new tmpfs on each.
const SCRATCH: [&str; 3] = ["/var/lib", "/run/cdi", "/run/k8s.cni.cncf.io"];

fn tmpfs(path: &str) {
    fs::create_dir_all(path).unwrap();
    mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
}

fn bind(source: &Path, target: &Path) {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .unwrap();
}

/// Sets up `/run` and the network interfaces. It must be called once, in the benchmark's own
/// namespaces.
pub fn prepare() {
    tmpfs("/run");
    // The SR-IOV plugin asks the kernel about each PF's interface.
    let ports = (0..4).map(|n| format!("link add port{n} type veth peer name port{}\n", n + 4));
    ip(&("link set lo up\n".to_owned() + &ports.collect::<String>()));
}

impl Hardware {
    const NONE: Self = Self {
        gpus: None,
        nvml_latency: Duration::ZERO,
        amd_cards: 0,
        nics: (0, 0),
        is_one_resource: false,
        has_real_sysfs: false,
        serial_ports: 0,
        has_metrics: false,
        is_in_cluster: false,
    };

    pub fn amd() -> Self {
        Self { amd_cards: 8, ..Self::NONE }
    }

    pub fn gpus(kind: Gpus) -> Self {
        Self { gpus: Some(kind), ..Self::NONE }
    }

    pub const fn nics(pfs: u32, each: u32) -> Self {
        Self { nics: (pfs, each), ..Self::NONE }
    }

    pub fn serial() -> Self {
        Self { serial_ports: 4, ..Self::NONE }
    }

    pub fn gpu_count(self) -> usize {
        self.gpus.map_or(0, |kind| kind.count() as usize)
    }

    pub fn vf_count(self) -> usize {
        (self.nics.0 * self.nics.1) as usize
    }
}

pub fn pf(number: u32) -> String {
    format!("0000:{:02x}:00.0", 0x10 + number)
}

pub fn serial_port(number: u32) -> Usb<'static> {
    Usb { bus: 1, port: number + 1, serial: None, tty: number }
}

impl FakeNode {
    pub fn new(hardware: Hardware) -> Self {
        let rig = Rig::within("/run", "");
        let nvml = hardware.gpus.map(|kind| rig.gpus(kind));
        if let Some(nvml) = &nvml {
            nvml.set("lean", hardware.nvml_latency.as_micros());
        }
        if hardware.amd_cards > 0 {
            rig.tree.amd_cards(AmdModel::Mi300x, &vec!["CPX"; hardware.amd_cards]);
        }
        for number in (0..hardware.nics.0).filter(|_| !hardware.has_real_sysfs) {
            rig.tree.pf(&pf(number), &format!("port{number}"), (number % 2).cast_signed());
            add_modalias(&rig, &pf(number), 0x1572);
            put(&rig.tree.pci_dir(&pf(number)).join("sriov_numvfs"), hardware.nics.1.to_string());
            (0..hardware.nics.1).for_each(|index| add_vf(&rig, number, index));
        }
        (0..hardware.serial_ports).for_each(|number| drop(rig.tree.plug(serial_port(number))));
        for name in ["null", "zero", "urandom"] {
            put(&rig.path("dev").join(name), "");
            bind(&Path::new("/dev").join(name), &rig.path("dev").join(name));
        }
        bind(
            &if hardware.has_real_sysfs { "/sys".into() } else { rig.path("sys") },
            "/sys".as_ref(),
        );
        bind(&rig.path("dev"), "/dev".as_ref());
        SCRATCH.into_iter().for_each(tmpfs);
        let mut kubelet = Kubelet::new("/var/lib/kubelet".as_ref());
        kubelet.faults(|faults| faults.any_authority = true);
        kubelet.start();
        Self { hardware, kubelet, nvml, rig }
    }

    /// Discards all that a plugin wrote, and starts a new kubelet.
    pub fn wipe(&mut self) {
        self.kubelet.stop();
        for path in SCRATCH {
            umount2(path, MntFlags::MNT_DETACH).unwrap();
            tmpfs(path);
        }
        self.kubelet.start();
    }

    /// Gives each of `count` pods one device, from each resource in turn.
    pub fn admit_pods(&self, count: usize) -> Option<()> {
        let resources = self.kubelet.resources();
        resources.iter().cycle().take(count).enumerate().try_for_each(|(number, resource)| {
            let id = self.kubelet.seen(resource).healthy().remove(number / resources.len());
            self.kubelet.allocate(&format!("pod{number}"), resource, &[&id]).ok().map(drop)
        })
    }

    /// Waits until `count` devices are healthy, and returns the time at which that list arrived.
    /// Returns `None` after `timeout`.
    pub fn until(&self, count: usize, timeout: Duration) -> Option<Instant> {
        let start = Instant::now();
        while start.elapsed() < timeout {
            // The stand-in kubelet records the time itself, so this poll need not be quick.
            sleep(
                Duration::from_millis(2).max(start.elapsed() / 4).min(Duration::from_millis(250)),
            );
            let totals = self.kubelet.totals();
            if totals.healthy == count && totals.listed.is_some() {
                return totals.listed;
            }
        }
        None
    }
}

/// Adds a VF. Every second VF is bound to vfio-pci.
pub fn add_vf(rig: &Rig, pf_number: u32, index: u32) {
    let vf = rig.tree.vf(&pf(pf_number), index, Some(["iavf", "vfio-pci"][index as usize % 2]));
    add_modalias(rig, &vf, 0x154c);
}

/// Writes the `modalias` file, from which the SR-IOV plugin reads a function's IDs.
fn add_modalias(rig: &Rig, address: &str, device: u32) {
    let text = format!("pci:v00008086d{device:08X}sv00008086sd00000000bc02sc00i00\n");
    put(&rig.tree.pci_dir(address).join("modalias"), text);
}

impl Drop for FakeNode {
    fn drop(&mut self) {
        self.kubelet.stop();
        let nodes = ["null", "zero", "urandom"].map(|name| self.rig.path("dev").join(name));
        let mounts = ["/sys", "/dev"].into_iter().chain(SCRATCH).map(PathBuf::from).chain(nodes);
        for path in mounts {
            let _ = umount2(&path, MntFlags::MNT_DETACH);
        }
    }
}
