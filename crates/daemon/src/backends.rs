//! This module has the state that the pipelines share with each other and with the rest of the
//! daemon.

use std::collections::{BTreeMap, BTreeSet};

use devplug_node::{OfferedDevices, ScanProgress};
use devplug_sdk::{DeviceId, Fault};
use devplug_status::BackendView;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

/// The shared state of the running backends. Each map's key is the backend's name.
#[derive(Default)]
pub(crate) struct Backends {
    /// How far each backend has got with its first scan. The election and systemd wait on this.
    pub(crate) progress: watch::Sender<BTreeMap<String, ScanProgress>>,
    /// Commands and metrics are computed from these views.
    pub(crate) views: watch::Sender<BTreeMap<String, BackendView>>,
    pub(crate) fault_requests: watch::Sender<BTreeMap<String, mpsc::Sender<ClearFaultsRequest>>>,
    /// The backends that have offered what they have since this daemon first led.
    pub(crate) published: watch::Sender<BTreeSet<String>>,
    /// How many slots each backend lists. The node has one limit for all backends together.
    slots: watch::Sender<BTreeMap<String, usize>>,
}

/// A request that a pipeline clear the faults of some devices, and then scan.
#[derive(Debug)]
pub(crate) struct ClearFaultsRequest {
    pub(crate) devices: Vec<DeviceId>,
    /// The pipeline replies with the cleared faults, and with the time after which scans lack them.
    pub(crate) done: oneshot::Sender<(Vec<Fault>, Instant)>,
}

impl Backends {
    /// Returns a backend that has scanned, but whose resources the front ends do not know yet.
    pub(crate) fn find_unpublished(&self) -> Option<String> {
        let (progress, views) = (self.progress.borrow(), self.views.borrow());
        let scanned = progress.iter().filter(|(_, progress)| **progress == ScanProgress::Scanned);
        let mut names = scanned.map(|(name, _)| name);
        names.find(|name| views.get(*name).is_none_or(|view| view.lists.is_none())).cloned()
    }

    pub(crate) fn report_first_pass(&self, backend: &str) {
        self.published.send_if_modified(|all| !all.contains(backend) && all.insert(backend.into()));
    }

    /// Returns the devices that the latest scans gave to resources.
    pub(crate) fn offered_devices(&self) -> OfferedDevices {
        let views = self.views.borrow();
        let scans = views.values().flat_map(|view| &view.report.offers);
        OfferedDevices::new(scans.flat_map(|scan| scan.offered()).map(AsRef::as_ref))
    }

    /// Returns how many slots the backends other than `backend` list.
    pub(crate) fn slots_elsewhere(&self, backend: &str) -> usize {
        self.slots
            .borrow()
            .iter()
            .filter(|(name, _)| *name != backend)
            .map(|(_, count)| count)
            .sum()
    }

    pub(crate) fn reserve_slots(&self, backend: &str, count: usize) {
        self.slots.send_modify(|all| _ = all.insert(backend.to_owned(), count));
    }
}
