//! This is the backend for SR-IOV VFs, subfunctions, whole NICs and accelerators. It runs in a
//! worker process, reads sysfs and netlink, and returns snapshots and container edits to the
//! daemon.

mod attributes;
mod cache;
mod describe;
mod device_info;
mod edits;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hardware;
mod in_use;
mod interface_name;
mod link;
mod netlink;
mod notes;
mod ports;
mod queries;
mod recovery;
mod routes;
mod vf_ports;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{
    Backend, Description, DeviceId, Edits, EditsRequest, Error, Host, ResourceEdits, ScanRequest,
    Setup, Snapshot,
};
use devplug_sysfs::Sysfs;

use attributes::SnapshotBuilder;
use edits::EditBuilder;
use hardware::{Function, Walker};
use queries::QueryReader;

/// Finds PCI functions, their VFs and their auxiliary devices in sysfs.
pub struct Sriov {
    setup: Setup,
    sysfs: Sysfs,
    host: Arc<dyn Host>,
    walker: Walker,
    reader: QueryReader,
    /// The functions of the latest scan.
    functions: BTreeMap<DeviceId, Function>,
    /// The warnings that have been logged, so that each is logged once.
    warned: BTreeSet<&'static str>,
}

impl Backend for Sriov {
    fn describe() -> Description {
        describe::description()
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        let sysfs = Sysfs::open(&setup.sysfs_root)?;
        Ok(Self {
            walker: Walker::new(sysfs.clone(), &setup.options),
            reader: queries::reader(Arc::clone(&host)),
            functions: BTreeMap::new(),
            warned: BTreeSet::new(),
            setup,
            sysfs,
            host,
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        self.functions.clear();
        let hardware = self.walker.walk(&request.events)?;
        self.reader.begin_scan();
        if request.full || !request.events.is_empty() {
            self.reader.invalidate();
        }
        // One result can lead to another query: first which interface is the uplink, then its
        // speed.
        let mut snapshot = loop {
            let snapshot = SnapshotBuilder::new(&self.sysfs, &mut self.reader, &request.notes)
                .build(&hardware);
            if !self.reader.fetch() {
                break snapshot;
            }
        };
        recovery::follow(&request, &mut snapshot, |at| self.sysfs.pci_device(at).binding());
        let functions = hardware
            .cards
            .into_iter()
            .flat_map(|card| card.children.into_iter().chain([card.parent]));
        self.functions = functions.map(|function| (function.id.clone(), function)).collect();
        Ok(snapshot)
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let builder = EditBuilder::new(&request, &self.sysfs, &self.setup.dev_root);
        if let Some(warning) =
            builder.missing_vhost_warning().filter(|warning| self.warned.insert(warning))
        {
            self.host.warn(warning);
        }
        let devices = request.devices.iter().map(|id| {
            let function = self.functions.get(id).ok_or_else(|| Error::failed("it is gone"));
            let edits = function.and_then(|function| builder.edits(function));
            (id.clone(), edits.map_err(|error| error.to_string()))
        });
        Ok(ResourceEdits { common: Edits::default(), devices: devices.collect() })
    }
}
