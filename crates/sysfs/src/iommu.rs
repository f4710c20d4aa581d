//! IOMMU groups.

use crate::{PciDevice, Result};

/// The smallest set of devices that the IOMMU can isolate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IommuGroup {
    /// Its number, which can change with a reboot.
    pub number: u32,
    /// VFIO made it up, on a machine with no IOMMU.
    pub no_iommu: bool,
}

impl PciDevice {
    /// Its group, if the machine has an IOMMU or VFIO stands in for one.
    pub fn iommu_group(&self) -> Result<Option<IommuGroup>> {
        let Some(name) = self.dir.link_name("iommu_group")? else { return Ok(None) };
        let number = name.parse().map_err(|_| self.dir.malformed("iommu_group", &name))?;
        let no_iommu = self.dir.optional("iommu_group/name")?.as_deref() == Some("vfio-noiommu");
        Ok(Some(IommuGroup { number, no_iommu }))
    }
}
