//! This crate gives backends typed readers of sysfs under a given root, and of the other files in
//! which a host describes itself. Backends call it during a scan, inside their worker process.
//!
//! Nothing here writes. A read that can block says so, and a backend runs such a read, or any other
//! call that can block, through a [`BackgroundReader`].

mod background;
mod device_file;
mod dir;
mod file_id;
mod host_paths;
mod iommu;
pub mod loader_cache;
mod net;
mod path_stamps;
mod pci;
pub mod pci_class;
mod rdma;
mod root;
mod usb;
mod vdpa;

pub use background::{BackgroundReader, BlockingRead};
pub use device_file::{DeviceFile, DeviceNumber};
pub use dir::{BlockingFile, Dir, Error, Result};
pub use file_id::{FileId, FileVersion};
pub use host_paths::HostPaths;
pub use iommu::{IommuGroup, is_vfio_driver};
pub use net::{Interface, Link};
pub use path_stamps::{PathStamps, VisitedPaths};
pub use pci::{AuxiliaryDevice, ChangeStamp, Children, PciDevice};
pub use rdma::RdmaPort;
pub use root::Sysfs;
pub use usb::UsbDevice;
pub use vdpa::VdpaDevice;
