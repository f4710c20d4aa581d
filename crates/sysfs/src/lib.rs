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
    /// Fails if `root` does not exist.
    pub fn open(root: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self { root: Dir::new(root.into()).resolved()? })
    }
}
