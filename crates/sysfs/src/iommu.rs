//! This module reads IOMMU groups, and finds the device files through which a program drives a PCI
//! function.

use devplug_sdk::PciAddress;

use crate::dir::Result;
use crate::pci::PciDevice;

/// The smallest set of devices that the IOMMU can isolate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IommuGroup {
    /// The number of the group, which can change with a reboot.
    pub number: u32,
    /// Whether VFIO created the group on a machine with no IOMMU.
    pub no_iommu: bool,
}

impl PciDevice {
    /// Returns the function's group, if the machine has an IOMMU or VFIO stands in for one.
    pub fn iommu_group(&self) -> Result<Option<IommuGroup>> {
        let Some(name) = self.dir.link_name("iommu_group")? else { return Ok(None) };
        let number = name.parse().map_err(|_| self.dir.malformed("iommu_group", &name))?;
        let no_iommu = self.dir.optional("iommu_group/name")?.as_deref() == Some("vfio-noiommu");
        Ok(Some(IommuGroup { number, no_iommu }))
    }

    /// Returns the functions in this function's group, including itself.
    pub fn iommu_group_members(&self) -> Result<Vec<PciAddress>> {
        let names = self.dir.entries("iommu_group/devices")?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Returns the name of the function's device file in `/dev/vfio/devices`, which only a kernel
    /// with iommufd creates.
    pub fn vfio_device_file(&self) -> Result<Option<String>> {
        let vfio = self.dir.join("vfio-dev");
        Ok(vfio.entries("")?.into_iter().find(|name| vfio.join(name).has("dev")))
    }

    /// Returns the name of the function's UIO device file in `/dev`.
    pub fn uio_device_file(&self) -> Result<Option<String>> {
        Ok(self.dir.entries("uio")?.into_iter().next())
    }
}
