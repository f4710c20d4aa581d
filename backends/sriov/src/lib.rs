//! The backend for the virtual functions (VFs) of SR-IOV network cards.

mod edits;
mod scan;

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_sdk::{
    Backend, Description, DeviceId, Edits, EditsRequest, Error, Field, Host, Kind, ResourceEdits,
    ScanRequest, Setup, Snapshot, Trigger,
};
use devplug_sysfs::{IommuGroup, Sysfs};

/// Finds VFs in sysfs.
#[derive(Debug)]
pub struct Sriov {
    sysfs: Sysfs,
    /// The groups of the latest scan's VFs that are bound to VFIO.
    vfio: BTreeMap<DeviceId, IommuGroup>,
}

impl Backend for Sriov {
    fn describe() -> Description {
        Description {
            attributes: vec![
                Field::new("kind", Kind::String, "`vf`."),
                Field::new(
                    "pci_address",
                    Kind::PciAddress,
                    "The VF's address, which is its ID too.",
                ),
                Field::new("vendor", Kind::HexId, "The VF's vendor ID."),
                Field::new("device", Kind::HexId, "The VF's own device ID, not its PF's."),
                Field::new("driver", Kind::String, "The driver bound to the VF."),
                Field::new("pf_name", Kind::String, "The PF's network interface."),
                Field::new("pf_address", Kind::PciAddress, "The PF's address."),
                Field::new("vf_index", Kind::Integer, "The VF's number on its PF, from 0."),
                Field::new("numa_node", Kind::Integer, "The VF's NUMA node."),
                Field::new("iommu_group", Kind::Integer, "The VF's IOMMU group."),
            ],
            triggers: vec![Trigger::Subsystem("pci".to_owned()), Trigger::Links],
            ..Description::default()
        }
    }

    fn open(setup: Setup, _: Arc<dyn Host>) -> Result<Self, Error> {
        Ok(Self { sysfs: Sysfs::open(setup.sysfs_root)?, vfio: BTreeMap::new() })
    }

    fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> {
        let found = scan::virtual_functions(&self.sysfs)?;
        self.vfio = found.iter().filter_map(|vf| Some((vf.device.id.clone(), vf.vfio?))).collect();
        Ok(Snapshot {
            devices: found.into_iter().map(|vf| vf.device).collect(),
            ..Snapshot::default()
        })
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let devices = request.devices.iter().map(|id| {
            let edits = edits::of_device(&request.resource, id, self.vfio.get(id).copied());
            (id.clone(), edits.map_err(|error| error.to_string()))
        });
        Ok(ResourceEdits { common: Edits::default(), devices: devices.collect() })
    }
}
