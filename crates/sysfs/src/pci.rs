//! `/sys/bus/pci/devices`.

use std::os::unix::fs::MetadataExt;

use devplug_sdk::{Locality, PciAddress};

use crate::dir::{BlockingFile, Dir, Result};
use crate::root::Sysfs;

/// One PCI function.
#[derive(Debug, Clone)]
pub struct PciDevice {
    address: PciAddress,
    pub(crate) dir: Dir,
}

/// What a function has been divided into.
#[derive(Debug, Clone, Default)]
pub struct Children {
    /// The index and address of each VF.
    pub virtual_functions: Vec<(u32, PciAddress)>,
    /// Subfunctions, and the facets that some drivers make.
    pub auxiliary: Vec<AuxiliaryDevice>,
}

/// A child of a function on the auxiliary bus, such as `mlx5_core.sf.4`.
#[derive(Debug, Clone)]
pub struct AuxiliaryDevice {
    /// Its directory.
    pub dir: Dir,
    /// The middle part of its name.
    pub kind: String,
}

/// It changes when a function is replaced or rebound, or gains or loses a subdirectory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChangeStamp([u64; 2], [i64; 2], Option<u64>);

impl Sysfs {
    /// Every PCI function, by address. A machine with no PCI bus has none.
    pub fn pci_devices(&self) -> Result<Vec<PciDevice>> {
        self.pci_devices_in("bus/pci/devices")
    }

    /// The functions that are bound to a driver, by address.
    pub fn pci_devices_of(&self, driver: &str) -> Result<Vec<PciDevice>> {
        self.pci_devices_in(&format!("bus/pci/drivers/{driver}"))
    }

    fn pci_devices_in(&self, dir: &str) -> Result<Vec<PciDevice>> {
        let names = self.root.entries(dir)?;
        let mut addresses: Vec<PciAddress> = names.iter().filter_map(|n| n.parse().ok()).collect();
        addresses.sort();
        Ok(addresses.into_iter().map(|address| self.pci_device(address)).collect())
    }

    /// The function at `address`. Reads fail if there is none.
    pub fn pci_device(&self, address: PciAddress) -> PciDevice {
        PciDevice { address, dir: self.root.join(&format!("bus/pci/devices/{address}")) }
    }
}

impl PciDevice {
    /// Its directory.
    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    /// Its address.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// The vendor ID.
    pub fn vendor(&self) -> Result<u32> {
        self.dir.hex("vendor")
    }

    /// The device ID.
    pub fn device(&self) -> Result<u32> {
        self.dir.hex("device")
    }

    /// The base class and the subclass, as lspci shows them.
    pub fn class(&self) -> Result<u32> {
        Ok(self.dir.hex("class")? >> 8)
    }

    /// The bound driver.
    pub fn driver(&self) -> Result<Option<String>> {
        self.dir.link_name("driver")
    }

    /// Tells the driver's binding from any other in this boot, as after a rebind or a reload of
    /// the module. `None` if it has no driver.
    pub fn binding(&self) -> Option<u64> {
        self.dir.join("driver").path().symlink_metadata().ok().map(|link| link.ino())
    }

    /// `None` if it is gone.
    pub fn change_stamp(&self) -> Option<ChangeStamp> {
        let dir = self.dir.path().metadata().ok()?;
        Some(ChangeStamp([dir.ino(), dir.nlink()], [dir.mtime(), dir.mtime_nsec()], self.binding()))
    }

    /// Whether it has network interfaces, in this namespace or another.
    pub fn has_interfaces(&self) -> bool {
        self.dir.has("net")
    }

    /// Whether it has RDMA devices, in this network namespace or another.
    pub fn has_rdma(&self) -> bool {
        self.dir.has("infiniband")
    }

    /// The names of its nodes in `/dev/dri`.
    pub fn drm_device_files(&self) -> Result<Vec<String>> {
        self.dir.entries("drm")
    }

    /// Whether it is a VF. The link to the PF comes a moment late and goes early, so a newer
    /// kernel's own attribute for VFs counts too.
    pub fn is_virtual(&self) -> bool {
        self.dir.has("physfn") || self.dir.has("sriov_vf_msix_count")
    }

    /// Whether it can have VFs.
    pub fn is_physical(&self) -> bool {
        self.dir.has("sriov_totalvfs")
    }

    /// The firmware's number for it, in decimal.
    pub fn acpi_index(&self) -> Option<BlockingFile> {
        self.dir.blocking_file("acpi_index")
    }

    /// Its parts. It follows the `virtfnN` links, because reading `sriov_numvfs` blocks for as long
    /// as a removal waits for a VF's user.
    pub fn children(&self) -> Result<Children> {
        let mut children = Children::default();
        for name in self.dir.entries("")? {
            if let Some(Ok(index)) = name.strip_prefix("virtfn").map(str::parse)
                && let Some(Ok(address)) = self.dir.link_name(&name)?.map(|text| text.parse())
            {
                children.virtual_functions.push((index, address));
            } else if let [_, kind, number] = name.split('.').collect::<Vec<_>>()[..]
                && number.parse::<u32>().is_ok()
            {
                children
                    .auxiliary
                    .push(AuxiliaryDevice { dir: self.dir.join(&name), kind: kind.into() });
            }
        }
        Ok(children)
    }

    /// Its NUMA node and its place in the PCI tree.
    pub fn locality(&self) -> Result<Locality> {
        // The firmware says -1 when it does not know.
        let numa_node = self.dir.number::<i64>("numa_node")?.and_then(|n| n.try_into().ok());
        let parent = Dir::new(self.dir.path().with_file_name(""));
        let target = parent.link(self.dir.name())?.unwrap_or_default();
        let parts = || target.iter().filter_map(|part| part.to_str());
        Ok(Locality {
            numa_node,
            pci_root: parts().find(|p| p.starts_with("pci") && p.contains(':')).map(str::to_owned),
            pci_path: parts().filter_map(|part| part.parse().ok()).collect(),
            ..Locality::default()
        })
    }
}
