//! This module adds AMD GPUs to a [`SysfsTree`], with KFD's topology as Linux 6.12 shows it.
//!
//! Card N has the address of [`SysfsTree::amd_address`]. Its partition P has the files
//! `card<8N+P+1>` and `renderD<128+8N+P>`, and the node `8N+P+1`. Node 0 is the CPU.

use std::fs;
use std::path::{Path, PathBuf};

use crate::sysfs::link;
use crate::{SysfsTree, put};

/// A model of card.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AmdModel {
    /// This card has no partitions. The even cards form one XGMI hive, and the odd ones another.
    Mi210,
    /// This card can be partitioned, and all cards form one hive.
    Mi300x,
}

impl AmdModel {
    fn hive(self, card: usize) -> u64 {
        u64::MAX - if self == Self::Mi210 { card as u64 % 2 } else { 0 }
    }
}

impl SysfsTree {
    /// Returns the PCI address of an AMD card.
    pub fn amd_address(card: usize) -> String {
        format!("0000:{:02x}:00.0", 0x10 + card)
    }

    /// Makes the machine have one card for each of these compute modes. An MI210 ignores its mode.
    /// A second call changes the modes.
    pub fn amd_cards(&self, model: AmdModel, modes: &[&str]) {
        let count = |mode: &str| match (model, mode) {
            (AmdModel::Mi300x, "DPX") => 2,
            (AmdModel::Mi300x, "QPX") => 4,
            (AmdModel::Mi300x, "CPX") => 8,
            _ => 1,
        };
        let gpus = modes
            .iter()
            .enumerate()
            .flat_map(|(card, mode)| (0..count(mode)).map(move |p| (card, p)));
        let gpus = Vec::from_iter(gpus);
        // The nodes are replaced in one step, because the kernel changes them under a lock.
        let topology = tempfile::tempdir_in(&self.sys).unwrap().keep();
        put(
            &topology.join("nodes/0/properties"),
            "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n",
        );
        for &(card, partition) in &gpus {
            let dir = topology.join(format!("nodes/{}", 8 * card + partition + 1));
            write_node(&dir, model, (card, partition), count(modes[card]));
            write_links(&dir, model, (card, partition), &gpus);
        }
        for (card, mode) in modes.iter().enumerate() {
            let dir = self.amd_card(model, card);
            if model == AmdModel::Mi300x {
                put(&dir.join("current_compute_partition"), format!("{mode}\n"));
            }
        }
        let kfd = self.node(None, "kfd", "kfd", "240:0");
        link(&kfd.join("topology"), topology);
        link(&self.sys.join("class/kfd/kfd"), kfd);
        put(&self.sys.join("module/amdgpu/srcversion"), "0123456789ABCDEF0123456\n");
        link(&self.sys.join("module/amdgpu/drivers/pci:amdgpu"), "../../../bus/pci/drivers/amdgpu");
    }

    /// Adds the card unless it is there. Returns its directory.
    fn amd_card(&self, model: AmdModel, card: usize) -> PathBuf {
        let address = Self::amd_address(card);
        if self.pci_dir(&address).exists() {
            return self.pci_dir(&address);
        }
        let (device, name, partitions) = match model {
            AmdModel::Mi210 => (0x740f, "AMD Instinct MI210", 1),
            AmdModel::Mi300x => (0x74a1, "AMD Instinct MI300X OAM", 8),
        };
        let dir = self.pci(&address, (0x1002, device), 0x12_0000, i32::from(card >= 4));
        put(&dir.join("product_name"), format!("{name}\n"));
        put(&dir.join("config"), [0x10; 64]);
        put(&dir.join("ras/umc_err_count"), "ue: 0\nce: 0\nde: 0\n");
        put(&dir.join("ras/gfx_err_count"), "ue: 0\nce: 0\n");
        if partitions > 1 {
            put(&dir.join("available_compute_partition"), "SPX, DPX, QPX, CPX\n");
            put(&dir.join("current_memory_partition"), "NPS1\n");
        }
        for partition in 0..partitions {
            let owner = match partition {
                0 => dir.clone(),
                _ => {
                    let place = format!("devices/platform/amdgpu_xcp_{}", 7 * card + partition - 1);
                    self.device(&self.sys.join(place), "bus/platform", None)
                }
            };
            self.drm_files(&owner, 8 * card + partition + 1, 128 + 8 * card + partition);
            fs::create_dir(owner.join(format!("drm/controlD{}", 65 + 8 * card + partition)))
                .unwrap();
        }
        self.bind(&address, Some("amdgpu"));
        dir
    }

    /// Gives the device at `dir` the files `card<card>` and `renderD<render>` in `/dev/dri`.
    pub fn drm_files(&self, dir: &Path, card: usize, render: usize) {
        self.node(Some(dir), "drm", &format!("dri/card{card}"), &format!("226:{card}"));
        self.node(Some(dir), "drm", &format!("dri/renderD{render}"), &format!("226:{render}"));
    }
}

fn write_node(dir: &Path, model: AmdModel, (card, partition): (usize, usize), partitions: usize) {
    let (simds, target, mebibytes) = match model {
        AmdModel::Mi210 => (416, 90010, 65_520_u64),
        AmdModel::Mi300x => (1216 / partitions, 90402, 196_592),
    };
    let (location, minor) = ((0x10 + card) << 8 | partition, 128 + 8 * card + partition);
    let (hive, unique) = (model.hive(card), u64::MAX - 100 - card as u64);
    let properties = format!(
        "cpu_cores_count 0\nsimd_count {simds}\nsimd_per_cu 4\ngfx_target_version {target}\n\
         location_id {location}\ndomain 0\ndrm_render_minor {minor}\nhive_id {hive}\nunique_id {unique}\n"
    );
    put(&dir.join("properties"), properties);
    put(
        &dir.join("mem_banks/0/properties"),
        format!("heap_type 1\nsize_in_bytes {}\n", mebibytes << 20),
    );
}

fn write_links(dir: &Path, model: AmdModel, own: (usize, usize), all: &[(usize, usize)]) {
    let peers =
        all.iter().filter(|other| **other != own && model.hive(other.0) == model.hive(own.0));
    let xgmi = peers.map(|(card, partition)| {
        let (weight, bandwidth) = match model {
            AmdModel::Mi210 => (15, 50_000),
            AmdModel::Mi300x if *card == own.0 => (13, 819_200),
            AmdModel::Mi300x => (41, 0),
        };
        (11, 8 * card + partition + 1, weight, bandwidth)
    });
    let from = 8 * own.0 + own.1 + 1;
    for (index, (kind, to, weight, bandwidth)) in
        [(2, 0, 20, 32_000)].into_iter().chain(xgmi).enumerate()
    {
        let dir = dir.join(format!("io_links/{index}"));
        fs::create_dir_all(&dir).unwrap();
        let text = format!(
            "type {kind}\nnode_from {from}\nnode_to {to}\nweight {weight}\nmax_bandwidth {bandwidth}\n"
        );
        fs::write(dir.join("properties"), text).unwrap();
    }
}
