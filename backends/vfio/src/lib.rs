//! This is the backend for devices that go to virtual machines: IOMMU groups of PCI functions on
//! VFIO, and mediated devices. It reads only sysfs, and binds no driver.

mod describe;
mod edits;
mod groups;

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_sdk::{
    Backend, Description, DeviceId, EditsRequest, Error, ExtendedEdits, ExtendedEditsRequest, Host,
    ResourceEdits, ScanRequest, Setup, Snapshot,
};
use devplug_sysfs::Sysfs;

use groups::Group;

/// Finds the IOMMU groups that VFIO has.
pub struct Vfio {
    sysfs: Sysfs,
    /// The groups of the latest scan.
    groups: BTreeMap<DeviceId, Group>,
}

impl Backend for Vfio {
    fn describe() -> Description {
        describe::description()
    }

    fn open(setup: Setup, _: Arc<dyn Host>) -> Result<Self, Error> {
        Ok(Self { sysfs: Sysfs::open(&setup.sysfs_root)?, groups: BTreeMap::new() })
    }

    fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> {
        let mut snapshot = Snapshot::default();
        self.groups.clear();
        for (device, group) in groups::read_all(&self.sysfs)? {
            self.groups.extend(group.map(|group| (device.id.clone(), group)));
            snapshot.devices.push(device);
        }
        Ok(snapshot)
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        edits::of(&request, &self.groups)
    }

    fn extended_edits(&mut self, request: ExtendedEditsRequest) -> Result<ExtendedEdits, Error> {
        match request.replicas {
            1 => self.edits(request.request).map(ExtendedEdits::new),
            _ => Err(Error::failed("only one program can open an IOMMU group; remove `replicas`")),
        }
    }
}
