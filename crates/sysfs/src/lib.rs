//! Typed readers of sysfs under a given root. Nothing here writes, and a read that can block says so.

mod background;
mod dir;
mod iommu;
mod net;
mod node;
mod pci;
mod rdma;
mod root;
mod usb;
mod vdpa;

pub use background::{BackgroundReader, BlockingRead};
pub use dir::{Dir, Error, Result, SlowFile};
pub use iommu::IommuGroup;
pub use net::{Interface, Link};
pub use node::{DeviceNode, DeviceNumber};
pub use pci::{AuxiliaryDevice, Parts, PciDevice, Stamp};
pub use root::Sysfs;
pub use usb::UsbDevice;
pub use vdpa::VdpaDevice;
