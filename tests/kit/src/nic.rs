//! This module adds network devices to a [`SysfsTree`]. The layout of RDMA, vDPA, subfunctions and
//! switchdev follows the kernel's documentation, since the lab has no such hardware.

use std::fs;
use std::path::{Path, PathBuf};

use crate::sysfs::link;
use crate::{SysfsTree, put};

impl SysfsTree {
    /// Adds an Intel X710 PF whose link is up.
    pub fn pf(&self, address: &str, name: &str, numa_node: i32) {
        let dir = self.pci(address, (0x8086, 0x1572), 0x02_0000, numa_node);
        put(&dir.join("sriov_totalvfs"), "64\n");
        self.interface(&dir, name);
        self.bind(address, Some("i40e"));
    }

    /// Adds a VF in an IOMMU group of its own, and returns its address. On bus `3b`, the group's
    /// number is 100 plus the VF's index.
    pub fn vf(&self, pf: &str, index: u32, driver: Option<&str>) -> String {
        let address = format!("{}:{:02x}.{}", &pf[..7], 2 + index / 8, index % 8);
        let numa_node = fs::read_to_string(self.pci_dir(pf).join("numa_node")).unwrap();
        let dir =
            self.pci(&address, (0x8086, 0x154c), 0x02_0000, numa_node.trim().parse().unwrap());
        link(&dir.join("physfn"), format!("../{pf}"));
        let bus = u32::from_str_radix(&pf[5..7], 16).unwrap();
        self.group(&address, 100 + index + 1000 * (bus ^ 0x3b));
        self.bind(&address, driver);
        link(&self.pci_dir(pf).join(format!("virtfn{index}")), format!("../{address}"));
        address
    }

    /// Removes a VF.
    pub fn remove_vf(&self, pf: &str, index: u32) {
        let virtfn = self.pci_dir(pf).join(format!("virtfn{index}"));
        let dir = fs::canonicalize(&virtfn).unwrap();
        fs::remove_file(virtfn).unwrap();
        fs::remove_file(self.pci_dir(dir.file_name().unwrap().to_str().unwrap())).unwrap();
        fs::remove_dir_all(dir).unwrap();
    }

    /// Moves a PCI function into an IOMMU group.
    pub fn group(&self, address: &str, number: u32) {
        let (dir, group) =
            (self.pci_dir(address), self.sys.join(format!("kernel/iommu_groups/{number}")));
        let _ = fs::remove_file(dir.join("iommu_group/devices").join(address));
        link(&group.join("devices").join(address), &dir);
        link(&dir.join("iommu_group"), group);
    }

    /// Gives the device at `parent` an Ethernet interface that is up at 25 Gb/s. Returns its
    /// directory.
    pub fn interface(&self, parent: &Path, name: &str) -> PathBuf {
        let dir = parent.join("net").join(name);
        for (file, value) in
            [("flags", "0x1003"), ("type", "1"), ("speed", "25000"), ("operstate", "up")]
        {
            put(&dir.join(file), format!("{value}\n"));
        }
        dir
    }

    /// Plugs or pulls a PF's cable.
    pub fn carrier(&self, pf: &str, name: &str, up: bool) {
        let dir = self.pci_dir(pf).join("net").join(name);
        put(&dir.join("speed"), if up { "25000\n" } else { "-1\n" });
        put(&dir.join("operstate"), if up { "up\n" } else { "down\n" });
    }

    /// Adds the subfunction `mlx5_core.sf.<number>`. Returns its directory.
    pub fn sf(&self, pf: &str, number: u32, index: u32) -> PathBuf {
        let dir = self.pci_dir(pf).join(format!("mlx5_core.sf.{number}"));
        put(&dir.join("sfnum"), format!("{index}\n"));
        self.device(&dir, "bus/auxiliary", Some("mlx5_core.sf"))
    }

    /// Gives the device at `parent` the RDMA device `mlx5_<number>` and its device files.
    pub fn rdma(&self, parent: &Path, number: u32, pkey: &str) {
        put(&parent.join(format!("infiniband/mlx5_{number}/ports/1/pkeys/0")), format!("{pkey}\n"));
        for (class, node) in [("verbs", "uverbs"), ("mad", "umad"), ("mad", "issm")] {
            let place = format!("infiniband_{class}/{node}{number}");
            put(&parent.join(&place).join("ibdev"), format!("mlx5_{number}\n"));
            link(&self.sys.join("class").join(&place), parent.join(place));
        }
        let place = format!("infiniband/mlx5_{number}");
        link(&self.sys.join("class").join(&place), parent.join(place));
    }

    /// Gives the RDMA device `name` of a PCI function an InfiniBand port, or sets its state, such
    /// as `4: ACTIVE`. Returns the port's directory.
    pub fn infiniband_port(&self, address: &str, name: &str, port: u32, state: &str) -> PathBuf {
        let dir = self.pci_dir(address).join(format!("infiniband/{name}/ports/{port}"));
        put(&dir.join("state"), format!("{state}\n"));
        put(&dir.join("link_layer"), "InfiniBand\n");
        dir
    }

    /// Gives a PCI function an Ethernet interface on one of its ports, with the `dev_port` and
    /// the `phys_port_id` that mlx4 would show. Returns the interface's directory.
    pub fn port(&self, address: &str, name: &str, dev_port: u32, id: Option<&str>) -> PathBuf {
        let dir = self.interface(&self.pci_dir(address), name);
        put(&dir.join("dev_port"), format!("{dev_port}\n"));
        id.inspect(|id| put(&dir.join("phys_port_id"), format!("{id}\n")));
        dir
    }

    /// Gives a PCI function the device `vdpa<number>`, on the driver `vhost` or `virtio`.
    pub fn vdpa(&self, address: &str, number: u32, driver: &str) {
        let dir = fs::canonicalize(self.pci_dir(address)).unwrap().join(format!("vdpa{number}"));
        self.device(&dir, "bus/vdpa", Some(&format!("{driver}_vdpa")));
        let child = if driver == "vhost" { "vhost-vdpa-" } else { "virtio" };
        fs::create_dir(dir.join(format!("{child}{number}"))).unwrap();
        link(&self.sys.join(format!("bus/vdpa/devices/vdpa{number}")), dir);
    }
}
