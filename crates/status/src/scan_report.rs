//! A pipeline's scan loop passes its results to the publisher in a [`ScanReport`].

use std::sync::Arc;

use devplug_inventory::Offers;
use devplug_node::ScanProgress;
use devplug_sdk::Labels;
use tokio::time::Instant;

/// The result of a backend's scans so far.
#[derive(Debug, Clone)]
pub struct ScanReport {
    /// The offers of the last successful scan.
    pub offers: Option<Arc<Offers>>,
    /// The labels that the backend last gave the node. This is `None` until it has been asked.
    pub labels: Option<Arc<Labels>>,
    /// When the last successful scan began.
    pub scanned: Option<Instant>,
    /// The number of successful scans that read all devices, and not only the changes.
    pub scans_of_all: u64,
    /// Whether this daemon is the leader, and the offers reflect what the previous leader saved.
    pub is_leader: bool,
    /// Whether the backend that made the offers implements `prepare`.
    pub prepares: bool,
    /// Why the backend does not scan at present.
    pub down: Option<DownReason>,
    /// When the backend last came up or went down.
    pub since: Instant,
}

/// Why a backend does not scan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DownReason {
    /// The reason in words.
    pub reason: String,
    /// Whether the backend is only waiting, for example for its driver, and has not failed.
    pub is_waiting: bool,
}

impl Default for ScanReport {
    fn default() -> Self {
        let since = Instant::now();
        Self {
            offers: None,
            labels: None,
            scanned: None,
            scans_of_all: 0,
            is_leader: false,
            prepares: false,
            down: None,
            since,
        }
    }
}

impl ScanReport {
    /// Records that the backend is down. Returns whether the reason is new.
    pub fn fail(&mut self, down: DownReason) -> bool {
        if self.down.is_none() {
            self.since = Instant::now();
        }
        self.down.replace(down) != self.down
    }

    /// Records a successful scan. Returns whether the backend has just come up.
    pub fn succeed(&mut self, offers: &Arc<Offers>, began: Instant) -> bool {
        self.scanned = Some(began);
        let has_come_up =
            self.offers.replace(Arc::clone(offers)).is_none() | self.down.take().is_some();
        if has_come_up {
            self.since = Instant::now();
        }
        has_come_up
    }

    /// Returns whether the backend has had a successful scan, only failed ones, or none yet.
    pub fn progress(&self) -> ScanProgress {
        match (&self.offers, &self.down) {
            (Some(_), _) => ScanProgress::Scanned,
            (None, Some(_)) => ScanProgress::Failed,
            (None, None) => ScanProgress::Pending,
        }
    }
}
