//! Typed readers of sysfs under a given root. Nothing here writes, and a read that can block says so.

mod dir;
mod iommu;
mod net;
mod node;
mod pci;
mod usb;

use std::path::PathBuf;

pub use dir::{Dir, Error, Result};
pub use iommu::IommuGroup;
pub use net::{Interface, Link};
pub use node::{DeviceNode, DeviceNumber};
pub use pci::PciDevice;
pub use usb::UsbDevice;

/// A mounted sysfs, or a copy of one.
#[derive(Debug, Clone)]
pub struct Sysfs {
    root: Dir,
}

impl Sysfs {
    /// Fails if `root` is no sysfs, which would otherwise look like a machine with no hardware.
    pub fn open(root: impl Into<PathBuf>) -> Result<Self> {
        let root = Dir::new(root.into()).resolved()?;
        if !["bus", "class", "devices"].iter().any(|name| root.join(name).path().is_dir()) {
            return Err(root.invalid("", "it is no sysfs: it has no `bus`, `class` or `devices`"));
        }
        Ok(Self { root })
    }
}
