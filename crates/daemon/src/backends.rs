//! The pipelines meet each other, and the rest of the daemon, in this module.

use std::collections::BTreeMap;

use devplug_node::ScanProgress;
use devplug_sdk::{DeviceId, Fault};
use devplug_status::BackendView;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

/// What each running backend shows of itself, by the backend's name.
#[derive(Default)]
pub(crate) struct Backends {
    /// The election and systemd go by how far each backend has got.
    pub(crate) progress: watch::Sender<BTreeMap<String, ScanProgress>>,
    /// Commands and metrics are computed from these views.
    pub(crate) views: watch::Sender<BTreeMap<String, BackendView>>,
    pub(crate) fault_requests: watch::Sender<BTreeMap<String, mpsc::Sender<ClearFaultsRequest>>>,
    /// The node has one limit on the slots of all backends together.
    slots: watch::Sender<BTreeMap<String, usize>>,
}

/// This asks a pipeline to forget the faults of some devices. A scan follows.
#[derive(Debug)]
pub(crate) struct ClearFaultsRequest {
    pub(crate) devices: Vec<DeviceId>,
    /// The pipeline replies with the faults, and with the moment from which scans are without them.
    pub(crate) done: oneshot::Sender<(Vec<Fault>, Instant)>,
}

impl Backends {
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
