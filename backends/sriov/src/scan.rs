//! Reads the VFs of every PF.

use devplug_sdk::{Device, Health, PciAddress, Value};
use devplug_sysfs::{IommuGroup, Link, PciDevice, Result, Sysfs};

pub(crate) struct Vf {
    pub(crate) device: Device,
    /// Its group, if it is bound to VFIO.
    pub(crate) vfio: Option<IommuGroup>,
}

/// What all the VFs of one PF share.
struct Pf {
    address: PciAddress,
    name: Option<String>,
    health: Health,
}

pub(crate) fn virtual_functions(sysfs: &Sysfs) -> Result<Vec<Vf>> {
    let mut found = Vec::new();
    for pci in sysfs.pci_devices()? {
        let (pf, vfs) = match read_pf(&pci) {
            Ok(Some(pair)) => pair,
            Ok(None) => continue,
            Err(error) => {
                found.extend(unreadable(&pci, &error));
                continue;
            }
        };
        for (index, address) in vfs {
            let pci = sysfs.pci_device(address);
            found.extend(
                read_vf(&pci, index, &pf).map_or_else(|error| unreadable(&pci, &error), Some),
            );
        }
    }
    Ok(found)
}

/// A function that was removed during the scan is simply not there.
fn unreadable(pci: &PciDevice, error: &devplug_sysfs::Error) -> Option<Vf> {
    pci.exists().then(|| Vf {
        device: Device::withheld(pci.address().into(), error.to_string()),
        vfio: None,
    })
}

type Vfs = Vec<(u32, PciAddress)>;

fn read_pf(pci: &PciDevice) -> Result<Option<(Pf, Vfs)>> {
    let vfs = pci.virtual_functions()?;
    if vfs.is_empty() || pci.base_class()? != PciDevice::NETWORK {
        return Ok(None);
    }
    // A PF on VFIO or in another namespace shows no interface, and its link cannot be known.
    let mut pf = Pf { address: pci.address(), name: None, health: Health::Healthy };
    if let Some(interface) = pci.interfaces()?.first() {
        let name = interface.name();
        pf.name = Some(name.to_owned());
        pf.health = match interface.link()? {
            Some(Link::NoCarrier) => Health::Unhealthy(format!("its PF {name} has no carrier")),
            Some(Link::Off) => Health::Unhealthy(format!("its PF {name} is administratively down")),
            Some(Link::Up) | None => Health::Healthy,
        };
    }
    Ok(Some((pf, vfs)))
}

fn read_vf(pci: &PciDevice, index: u32, pf: &Pf) -> Result<Vf> {
    let (driver, group) = (pci.driver()?, pci.iommu_group()?);
    let mut device = Device::new(pci.address().into());
    device.parent = Some(pf.address.into());
    device.health = pf.health.clone();
    device.locality = pci.locality()?;
    device.set("kind", "vf");
    device.set("pci_address", pci.address());
    device.set("vendor", Value::HexId(pci.vendor()?));
    device.set("device", Value::HexId(pci.device()?));
    device.set_known("driver", driver.as_deref());
    device.set_known("pf_name", pf.name.as_deref());
    device.set("pf_address", pf.address);
    device.set("vf_index", index);
    device.set_known("numa_node", device.locality.numa_node);
    device.set_known("iommu_group", group.map(|group| group.number));

    // Variant drivers, such as mlx5_vfio_pci, are VFIO too.
    let is_vfio =
        driver.as_deref().is_some_and(|name| name.replace('_', "-").ends_with("vfio-pci"));
    if driver.is_none() {
        device.withheld = Some("no driver is bound to it".to_owned());
    } else if is_vfio && group.is_none() {
        device.withheld = Some("it is bound to VFIO but has no IOMMU group".to_owned());
    }
    Ok(Vf { device, vfio: group.filter(|_| is_vfio) })
}
