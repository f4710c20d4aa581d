//! This is the backend for SR-IOV VFs, subfunctions, whole NICs and accelerators. It runs in a
//! worker process, reads sysfs and netlink, and returns snapshots and container edits to the
//! daemon.

mod attributes;
mod cache;
mod changes;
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
mod parallel;
mod ports;
mod queries;
mod recovery;
mod routes;
mod vf_ports;
mod walker;

use std::collections::BTreeSet;
use std::sync::Arc;

use devplug_sdk::{
    Backend, Changes, ChangesRequest, Description, DeviceId, Edits, EditsRequest, Error, Host,
    ResourceEdits, ScanRequest, Setup, Snapshot,
};
use devplug_sysfs::Sysfs;

use attributes::{NodeUse, Selection, SnapshotBuilder};
use edits::EditBuilder;
use hardware::{Function, Hardware};
use queries::QueryReader;
use walker::Walker;

/// Finds PCI functions, their VFs and their auxiliary devices in sysfs.
pub struct Sriov {
    setup: Setup,
    sysfs: Sysfs,
    host: Arc<dyn Host>,
    walker: Walker,
    reader: QueryReader,
    hardware: Hardware,
    node_use: NodeUse,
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
            hardware: Hardware::default(),
            node_use: NodeUse::default(),
            warned: BTreeSet::new(),
            setup,
            sysfs,
            host,
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        self.hardware = Hardware::default();
        self.hardware = self.walker.walk(&request.events)?;
        self.reader.begin_scan();
        self.reader.invalidate_for(&request);
        // Most queries concern whole cards. Asking those first spares building each device twice.
        let cards = Vec::from_iter(self.hardware.cards.iter().map(|card| (card, Vec::new())));
        SnapshotBuilder::new(&self.sysfs, &mut self.reader, &request.notes)
            .build(&self.hardware, &cards);
        self.reader.fetch();
        let all = Vec::from_iter(
            self.hardware.cards.iter().map(|card| (card, card.reported().collect())),
        );
        let snapshot;
        (snapshot, self.node_use) =
            build(&request, &self.sysfs, &mut self.reader, (&self.hardware, &all));
        Ok(snapshot)
    }

    fn scan_changes(&mut self, request: &ChangesRequest) -> Result<Option<Changes>, Error> {
        let Self { sysfs, walker, reader, hardware, node_use, .. } = self;
        let reread = reader
            .begin_scan_of_changes()
            .then(|| changes::reread(request, sysfs, walker, hardware));
        let Some(Some(reread)) = reread else { return Ok(None) };
        reader.invalidate_for(&request.request);
        let selection = Vec::from_iter(reread.cards.iter().map(|(index, changed)| {
            let card = &hardware.cards[*index];
            // One part's interface can decide whether the leases of all parts count.
            let changed = changed.as_ref().filter(|_| !node_use.addresses.have_all_leases(card));
            let is_selected =
                |one: &&Function| changed.is_none_or(|changed| changed.contains(&one.id));
            (card, card.reported().filter(is_selected).collect())
        }));
        let (mut snapshot, current_use) =
            build(&request.request, sysfs, reader, (hardware, &selection));
        let parents = selection.iter().map(|(card, _)| &card.parent.id);
        let ids =
            snapshot.devices.iter().map(|device| &device.id).chain(&reread.removed).chain(parents);
        let ids = BTreeSet::from_iter(ids.map(DeviceId::as_str));
        let is_kept = |key: &str| notes::subject(key).is_some_and(|id| !ids.contains(id));
        let kept = request.request.notes.iter().filter(|(key, _)| is_kept(key));
        snapshot.notes.extend(kept.map(|(key, note)| (key.clone(), note.clone())));
        Ok((current_use == *node_use).then(|| Changes::new(snapshot, reread.removed)))
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let builder = EditBuilder::new(&request, &self.sysfs, &self.setup.dev_root);
        if let Some(warning) =
            builder.missing_vhost_warning().filter(|warning| self.warned.insert(warning))
        {
            self.host.warn(warning);
        }
        let devices = request.devices.iter().map(|id| {
            let function =
                self.hardware.function(id.as_str()).ok_or_else(|| Error::failed("it is gone"));
            let edits = function.and_then(|(_, function)| builder.edits(function));
            (id.clone(), edits.map_err(|error| error.to_string()))
        });
        Ok(ResourceEdits { common: Edits::default(), devices: devices.collect() })
    }
}

/// Returns the selected functions as devices, once the queries that they need have been answered.
fn build(
    request: &ScanRequest,
    sysfs: &Sysfs,
    reader: &mut QueryReader,
    (hardware, selection): (&Hardware, &Selection),
) -> (Snapshot, NodeUse) {
    // One result can lead to another query: first which interface is the uplink, then its speed.
    let (mut snapshot, node_use) = loop {
        let built = SnapshotBuilder::new(sysfs, reader, &request.notes).build(hardware, selection);
        if !reader.fetch() {
            break built;
        }
    };
    recovery::follow(request, &mut snapshot, |at| sysfs.pci_device(at).binding());
    (snapshot, node_use)
}
