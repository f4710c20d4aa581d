//! Typed readers of sysfs under a given root. Nothing here writes, and a read that can block says so.

mod background;
mod device_file;
mod dir;
mod iommu;
mod net;
mod pci;
mod rdma;
mod root;
mod usb;
mod vdpa;

pub use background::{BackgroundReader, BlockingRead};
pub use device_file::{DeviceFile, DeviceNumber};
pub use dir::{BlockingFile, Dir, Error, Result};
pub use iommu::IommuGroup;
pub use net::{Interface, Link};
pub use pci::{AuxiliaryDevice, ChangeStamp, Children, PciDevice};
pub use root::Sysfs;
pub use usb::UsbDevice;
pub use vdpa::VdpaDevice;
