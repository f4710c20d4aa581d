//! This module finds the piece of hardware that a device file belongs to, by walking up sysfs.

use devplug_sdk::{Locality, PciAddress};
use devplug_sysfs::{DeviceFile, Dir, Result, Sysfs, UsbDevice};

/// A device file, with the facts about its ancestors in sysfs.
#[derive(Debug)]
pub(crate) struct DeviceFileInfo {
    pub(crate) file: DeviceFile,
    /// The nearest driver above the device file.
    pub(crate) driver: Option<String>,
    /// The number of the USB interface that the device file belongs to.
    pub(crate) interface: Option<u32>,
    /// The hardware, which is `None` for a virtual device such as `/dev/fuse`.
    pub(crate) hardware: Option<Hardware>,
    /// The world-wide ID of a disk, or of another SCSI device.
    pub(crate) wwid: Option<String>,
    pub(crate) partition: Option<u32>,
}

#[derive(Debug)]
pub(crate) enum Hardware {
    Usb {
        usb: UsbDevice,
        dir: Dir,
        /// The inode of `dir` when the device was read.
        inode: u64,
        serial: Option<String>,
    },
    Pci {
        address: PciAddress,
        vendor: u32,
        product: u32,
        locality: Locality,
        has_vfs: bool,
    },
    /// The device is built into the board, and the firmware names it.
    Onboard {
        bus: String,
        name: String,
    },
}

impl DeviceFileInfo {
    /// Reads everything except a USB device's serial number, whose read may block.
    pub(crate) fn read(sysfs: &Sysfs, file: DeviceFile) -> Result<Self> {
        let (mut driver, mut interface, mut hardware) = (None, None, None);
        for dir in std::iter::once(&file.dir).chain(&file.ancestors) {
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
        let is_storage =
            file.number.block || file.subsystem.starts_with("scsi") || file.subsystem == "bsg";
        let partition = if file.number.block { file.dir.number("partition")? } else { None };
        let whole = partition.and(file.ancestors.first()).unwrap_or(&file.dir);
        let wwid = if is_storage { wwid(whole)? } else { None };
        Ok(Self { file, driver, interface, hardware, wwid, partition })
    }
}

impl Hardware {
    fn read(sysfs: &Sysfs, dir: &Dir, bus: &str) -> Result<Option<Self>> {
        Ok(match (bus, dir.name().parse::<PciAddress>()) {
            ("usb", _) => UsbDevice::read(dir)?.map(|usb| Self::Usb {
                usb,
                dir: dir.clone(),
                inode: dir.inode(),
                serial: None,
            }),
            ("pci", Ok(address)) => {
                let pci = sysfs.pci_device(address);
                Some(Self::Pci {
                    address,
                    vendor: pci.vendor()?,
                    product: pci.device()?,
                    locality: pci.locality()?,
                    has_vfs: pci.has_vfs(),
                })
            }
            ("platform" | "amba" | "pnp", _) => {
                Some(Self::Onboard { bus: bus.to_owned(), name: dir.name().to_owned() })
            }
            _ => None,
        })
    }
}

/// Returns the world-wide ID. The kernel answers these attributes from memory, whereas a virtio
/// disk's `serial` would ask the device.
fn wwid(dir: &Dir) -> Result<Option<String>> {
    Ok(dir.optional("wwid")?.or(dir.optional("device/wwid")?).or(dir.optional("dm/uuid")?))
}
