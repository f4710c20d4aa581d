//! This module reads the PCI functions in `/sys/bus/pci/devices`.

use std::os::unix::fs::FileExt;

use devplug_sdk::text::natural_key;
use devplug_sdk::{Locality, PciAddress};

use crate::dir::{BlockingFile, Dir, Result};
use crate::root::Sysfs;

/// One PCI function.
#[derive(Debug, Clone)]
pub struct PciDevice {
    address: PciAddress,
    pub(crate) dir: Dir,
}

/// The devices that a PCI function has been divided into.
#[derive(Debug, Clone, Default)]
pub struct Children {
    /// The index and address of each VF.
    pub virtual_functions: Vec<(u32, PciAddress)>,
    /// The subfunctions, and the other auxiliary devices that some drivers create.
    pub auxiliary: Vec<AuxiliaryDevice>,
}

/// A child of a function on the auxiliary bus, such as `mlx5_core.sf.4`.
#[derive(Debug, Clone)]
pub struct AuxiliaryDevice {
    /// The device's sysfs directory.
    pub dir: Dir,
    /// The middle part of the device's name, such as `sf`.
    pub kind: String,
}

/// This value changes when a function is replaced or rebound, or gains or loses a subdirectory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChangeStamp([u64; 2], [i64; 2], Option<u64>);

impl Sysfs {
    /// Returns every PCI function, sorted by address. A machine with no PCI bus has none.
    pub fn pci_devices(&self) -> Result<Vec<PciDevice>> {
        self.pci_devices_in("bus/pci/devices")
    }

    /// Returns the functions that are bound to `driver`, sorted by address.
    pub fn pci_devices_of(&self, driver: &str) -> Result<Vec<PciDevice>> {
        self.pci_devices_in(&format!("bus/pci/drivers/{driver}"))
    }

    /// Returns a parameter of a loaded kernel module, such as a PCI driver.
    pub fn module_parameter(&self, module: &str, name: &str) -> Result<Option<String>> {
        self.root.join("module").join(module).join("parameters").optional(name)
    }

    fn pci_devices_in(&self, dir: &str) -> Result<Vec<PciDevice>> {
        let names = self.root.unsorted_entries(dir)?;
        let mut addresses: Vec<PciAddress> = names.iter().filter_map(|n| n.parse().ok()).collect();
        addresses.sort();
        Ok(addresses.into_iter().map(|address| self.pci_device(address)).collect())
    }

    /// Returns the function at `address`. Its reads fail if it does not exist.
    pub fn pci_device(&self, address: PciAddress) -> PciDevice {
        PciDevice { address, dir: self.root.join(&format!("bus/pci/devices/{address}")) }
    }
}

impl PciDevice {
    /// Returns the function's sysfs directory.
    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    /// Returns the same function with its directory [opened](Dir::opened).
    pub fn opened(&self) -> Result<Self> {
        Ok(Self { address: self.address, dir: self.dir.opened()? })
    }

    /// Returns the function's address.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// Returns the vendor ID.
    pub fn vendor(&self) -> Result<u32> {
        self.dir.hex("vendor")
    }

    /// Returns the device ID.
    pub fn device(&self) -> Result<u32> {
        self.dir.hex("device")
    }

    /// Returns the base class and the subclass, as lspci shows them.
    pub fn class(&self) -> Result<u32> {
        Ok(self.dir.hex("class")? >> 8)
    }

    /// Returns the name of the bound driver.
    pub fn driver(&self) -> Result<Option<String>> {
        self.dir.link_name("driver")
    }

    /// Returns a number that identifies the driver's binding within this boot, or `None` if no
    /// driver is bound. The number changes with a rebind or a reload of the module.
    pub fn binding(&self) -> Option<u64> {
        Some(self.dir.status("driver")?.st_ino)
    }

    /// Returns whether runtime power management has turned the function off, or is about to. Asking
    /// does not wake it.
    pub fn is_suspended(&self) -> bool {
        let status = self.dir.read("power/runtime_status");
        status.is_ok_and(|status| matches!(status.as_str(), "suspended" | "suspending"))
    }

    /// Returns the function's change stamp, or `None` if the function is gone.
    pub fn change_stamp(&self) -> Option<ChangeStamp> {
        let dir = self.dir.status("")?;
        #[allow(
            clippy::useless_conversion,
            reason = "the type of `st_nlink` differs by architecture"
        )]
        let identity = [dir.st_ino, dir.st_nlink.into()];
        Some(ChangeStamp(identity, [dir.st_mtime, dir.st_mtime_nsec], self.binding()))
    }

    /// Returns whether the function has network interfaces, in this namespace or another.
    pub fn has_interfaces(&self) -> bool {
        self.dir.has("net")
    }

    /// Returns whether the function has RDMA devices, in this network namespace or another.
    pub fn has_rdma(&self) -> bool {
        self.dir.has("infiniband")
    }

    /// Returns the names of the function's device files in `/dev/dri`.
    pub fn drm_device_files(&self) -> Result<Vec<String>> {
        self.dir.entries("drm")
    }

    /// Returns whether the function is a VF. The symbolic link to the PF appears a moment late and
    /// disappears early, so a newer kernel's own attribute for VFs counts too.
    pub fn is_virtual(&self) -> bool {
        self.dir.has("physfn") || self.dir.has("sriov_vf_msix_count")
    }

    /// Returns the address of a VF's PF.
    pub fn physical_function(&self) -> Option<PciAddress> {
        self.dir.link_name("physfn").ok()??.parse().ok()
    }

    /// Returns whether the function can have VFs.
    pub fn is_physical(&self) -> bool {
        self.dir.has("sriov_totalvfs")
    }

    /// Returns whether the function has VFs now.
    pub fn has_vfs(&self) -> bool {
        self.dir.has("virtfn0")
    }

    /// Returns whether the function has fallen off the bus, so that its class reads as all ones. A
    /// VF's vendor ID always does. This blocks during a reset, and wakes a suspended function.
    pub fn is_off_the_bus(&self) -> bool {
        let mut class = [0; 4];
        let config = std::fs::File::open(self.dir.path().join("config"));
        config.and_then(|file| file.read_exact_at(&mut class, 8)).is_ok() && class == [0xff; 4]
    }

    /// Returns the attribute with the firmware's number for the function, in decimal.
    pub fn acpi_index(&self) -> Option<BlockingFile> {
        self.dir.blocking_file("acpi_index")
    }

    /// Returns the function's VFs and auxiliary devices. This follows the `virtfnN` links, because
    /// reading `sriov_numvfs` blocks for as long as a removal waits for a VF's user.
    pub fn children(&self) -> Result<Children> {
        let mut children = Children::default();
        let dir = self.dir.opened()?;
        for name in dir.unsorted_entries("")? {
            if let Some(Ok(index)) = name.strip_prefix("virtfn").map(str::parse)
                && let Some(Ok(address)) = dir.link_name(&name)?.map(|text| text.parse())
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
        children.virtual_functions.sort();
        children.auxiliary.sort_by_cached_key(|child| natural_key(child.dir.name()));
        Ok(children)
    }

    /// Returns the function's NUMA node and its place in the PCI tree.
    pub fn locality(&self) -> Result<Locality> {
        // The firmware says -1 when it does not know.
        let numa_node = self.dir.number::<i64>("numa_node")?.and_then(|n| n.try_into().ok());
        let parent = Dir::new(self.dir.path().with_file_name(""));
        let target = parent.link(self.dir.name())?.unwrap_or_default();
        let parts = || target.to_str().unwrap_or_default().split('/');
        Ok(Locality {
            numa_node,
            pci_root: parts().find(|p| p.starts_with("pci") && p.contains(':')).map(str::to_owned),
            pci_path: parts()
                .filter(|part| part.contains('.') && *part != "..")
                .flat_map(str::parse)
                .collect(),
            ..Locality::default()
        })
    }
}
