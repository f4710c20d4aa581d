//! `/sys/bus/pci/devices`.

use devplug_sdk::{Locality, PciAddress};

use crate::{Dir, Result, Sysfs};

/// One PCI function.
#[derive(Debug, Clone)]
pub struct PciDevice {
    address: PciAddress,
    pub(crate) dir: Dir,
}

impl Sysfs {
    /// Every PCI function, by address. A machine with no PCI bus has none.
    pub fn pci_devices(&self) -> Result<Vec<PciDevice>> {
        let names = self.root.entries("bus/pci/devices")?;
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
    /// The base class of network controllers.
    pub const NETWORK: u32 = 0x02;

    /// Its address.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// Whether it is still there.
    pub fn exists(&self) -> bool {
        self.dir.path().exists()
    }

    /// The vendor ID.
    pub fn vendor(&self) -> Result<u32> {
        self.dir.hex("vendor")
    }

    /// The device ID.
    pub fn device(&self) -> Result<u32> {
        self.dir.hex("device")
    }

    /// The top byte of the class code.
    pub fn base_class(&self) -> Result<u32> {
        Ok(self.dir.hex("class")? >> 16)
    }

    /// The bound driver.
    pub fn driver(&self) -> Result<Option<String>> {
        self.dir.link_name("driver")
    }

    /// The index and address of each VF. It follows the `virtfnN` links, because reading
    /// `sriov_numvfs` blocks for as long as a removal waits for a VF's user.
    pub fn virtual_functions(&self) -> Result<Vec<(u32, PciAddress)>> {
        let mut found = Vec::new();
        if self.dir.link("physfn")?.is_some() {
            return Ok(found);
        }
        for name in self.dir.entries("")? {
            if let Some(Ok(index)) = name.strip_prefix("virtfn").map(str::parse)
                && let Some(Ok(address)) = self.dir.link_name(&name)?.map(|text| text.parse())
            {
                found.push((index, address));
            }
        }
        Ok(found)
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
        })
    }
}
