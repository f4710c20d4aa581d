//! This module reads IOMMU groups, and finds the device files through which a program drives a PCI
//! function.

use devplug_sdk::PciAddress;

use crate::dir::{Dir, Result};
use crate::pci::PciDevice;
use crate::root::Sysfs;

/// The smallest set of devices that the IOMMU can isolate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IommuGroup {
    /// The number of the group, which can change with a reboot.
    pub number: u32,
    /// Whether VFIO created the group on a machine with no IOMMU.
    pub no_iommu: bool,
}

/// Returns whether the PCI driver is VFIO's, or a variant of it such as `mlx5_vfio_pci`.
pub fn is_vfio_driver(driver: &str) -> bool {
    driver.ends_with("vfio-pci") || driver.ends_with("vfio_pci")
}

impl Sysfs {
    /// Returns another member of the function's group that a host driver uses, with that driver.
    /// The kernel refuses to open a group with such a member.
    pub fn iommu_group_host_member(&self, own: &PciDevice) -> Result<Option<(PciAddress, String)>> {
        let is_harmless =
            |name: &str| is_vfio_driver(name) || ["pci-stub", "pcieport"].contains(&name);
        for address in own.iommu_group_members()?.into_iter().filter(|at| *at != own.address()) {
            if let Some(driver) = self.pci_device(address).driver()?.filter(|d| !is_harmless(d)) {
                return Ok(Some((address, driver)));
            }
        }
        Ok(None)
    }

    /// Returns the directory of each mediated device, with no symbolic links in its path.
    pub fn mediated_devices(&self) -> Result<Vec<Dir>> {
        self.resolved_entries("bus/mdev/devices")
    }
}

impl Dir {
    /// Returns the device's group, if the machine has an IOMMU or VFIO stands in for one.
    pub fn iommu_group(&self) -> Result<Option<IommuGroup>> {
        let Some(name) = self.link_name("iommu_group")? else { return Ok(None) };
        let number = name.parse().map_err(|_| self.malformed("iommu_group", &name))?;
        let no_iommu = self.optional("iommu_group/name")?.as_deref() == Some("vfio-noiommu");
        Ok(Some(IommuGroup { number, no_iommu }))
    }

    /// Returns the name of the device's file in `/dev/vfio/devices`, which only a kernel with
    /// iommufd creates.
    pub fn vfio_device_file(&self) -> Result<Option<String>> {
        let names = self.entries("vfio-dev")?;
        Ok(names.into_iter().find(|name| self.has(&format!("vfio-dev/{name}/dev"))))
    }
}

impl PciDevice {
    /// Returns whether VFIO has the function. NVIDIA's driver gives it the VFs of vGPUs under the
    /// driver's own name.
    pub fn is_on_vfio(&self) -> Result<bool> {
        Ok(self.driver()?.as_deref().is_some_and(is_vfio_driver) || self.dir.has("vfio-dev"))
    }

    /// Returns the functions in this function's group, including itself.
    pub fn iommu_group_members(&self) -> Result<Vec<PciAddress>> {
        let names = self.dir.entries("iommu_group/devices")?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Returns the name of the function's UIO device file in `/dev`.
    pub fn uio_device_file(&self) -> Result<Option<String>> {
        Ok(self.dir.entries("uio")?.into_iter().next())
    }
}
