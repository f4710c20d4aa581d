//! Finds the piece of hardware that a node belongs to, by walking up sysfs.

use devplug_sdk::{Locality, PciAddress};
use devplug_sysfs::{DeviceNode, Dir, Result, Sysfs, UsbDevice};

/// A node, and what is above it.
#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) node: DeviceNode,
    /// The nearest driver.
    pub(crate) driver: Option<String>,
    /// The number of its USB interface.
    pub(crate) interface: Option<u32>,
    /// `None` for what the kernel makes up, such as `/dev/fuse`.
    pub(crate) hardware: Option<Hardware>,
    pub(crate) disk: Option<Disk>,
}

#[derive(Debug)]
pub(crate) enum Hardware {
    Usb(UsbDevice),
    Pci {
        address: PciAddress,
        vendor: u32,
        product: u32,
        locality: Locality,
    },
    /// Built into the board, and named by the firmware.
    Fixed {
        bus: String,
        name: String,
    },
}

/// The disk that a block device is, or is a partition of.
#[derive(Debug)]
pub(crate) struct Disk {
    /// The kernel's name, such as `sda`.
    pub(crate) name: String,
    pub(crate) wwid: Option<String>,
    pub(crate) partition: Option<u32>,
}

impl Found {
    pub(crate) fn read(sysfs: &Sysfs, node: DeviceNode) -> Result<Self> {
        let (mut driver, mut interface, mut hardware) = (None, None, None);
        for dir in std::iter::once(&node.dir).chain(&node.ancestors) {
            let Some(bus) = dir.link_name("subsystem")? else { continue };
            // Linux 6.5 put drivers named "port" and "ctrl" between a tty and its real one.
            if driver.is_none() && bus != "serial-base" {
                driver = dir.link_name("driver")?;
            }
            hardware = Hardware::read(sysfs, dir, &bus)?;
            if hardware.is_some() {
                break;
            } else if bus == "usb" {
                interface = Some(dir.hex("bInterfaceNumber")?);
            }
        }
        let disk = node.number.block.then(|| Disk::read(&node)).transpose()?;
        Ok(Self { node, driver, interface, hardware, disk })
    }
}

impl Hardware {
    fn read(sysfs: &Sysfs, dir: &Dir, bus: &str) -> Result<Option<Self>> {
        Ok(match (bus, dir.name().parse::<PciAddress>()) {
            ("usb", _) => UsbDevice::read(dir)?.map(Self::Usb),
            ("pci", Ok(address)) => {
                let pci = sysfs.pci_device(address);
                Some(Self::Pci {
                    address,
                    vendor: pci.vendor()?,
                    product: pci.device()?,
                    locality: pci.locality()?,
                })
            }
            ("platform" | "amba" | "pnp", _) => {
                Some(Self::Fixed { bus: bus.to_owned(), name: dir.name().to_owned() })
            }
            _ => None,
        })
    }
}

impl Disk {
    fn read(node: &DeviceNode) -> Result<Self> {
        let partition = node.dir.number("partition")?;
        let dir = partition.and(node.ancestors.first()).unwrap_or(&node.dir);
        // The kernel answers these from memory. A virtio disk's `serial` would ask the device.
        let wwid =
            dir.optional("wwid")?.or(dir.optional("device/wwid")?).or(dir.optional("dm/uuid")?);
        Ok(Self { name: dir.name().to_owned(), wwid, partition })
    }
}
