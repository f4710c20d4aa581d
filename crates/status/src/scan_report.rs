//! What the scanner tells the publisher.

use std::sync::Arc;

use devplug_inventory::Offers;
use devplug_node::ScanProgress;
use tokio::time::Instant;

#[derive(Debug, Clone)]
pub struct ScanReport {
    /// From the last good scan.
    pub offers: Option<Arc<Offers>>,
    /// When that began.
    pub scanned: Option<Instant>,
    /// It is this daemon's turn, and the offers reflect what the last daemon saved.
    pub is_leader: bool,
    /// The backend that made the offers has `prepare`.
    pub prepares: bool,
    pub down: Option<Down>,
    /// When the backend last came up or went down.
    pub since: Instant,
}

/// Why a backend does not scan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Down {
    pub reason: String,
    /// It is routine, and no fault.
    pub is_waiting: bool,
}

impl Default for ScanReport {
    fn default() -> Self {
        let since = Instant::now();
        Self { offers: None, scanned: None, is_leader: false, prepares: false, down: None, since }
    }
}

impl ScanReport {
    /// Returns whether the reason is new.
    pub fn fail(&mut self, down: Down) -> bool {
        if self.down.is_none() {
            self.since = Instant::now();
        }
        self.down.replace(down) != self.down
    }

    /// Returns whether the backend has just come up.
    pub fn succeed(&mut self, offers: &Arc<Offers>, began: Instant) -> bool {
        self.scanned = Some(began);
        let is_news =
            self.offers.replace(Arc::clone(offers)).is_none() | self.down.take().is_some();
        if is_news {
            self.since = Instant::now();
        }
        is_news
    }

    pub fn progress(&self) -> ScanProgress {
        match (&self.offers, &self.down) {
            (Some(_), _) => ScanProgress::Scanned,
            (None, Some(_)) => ScanProgress::Failed,
            (None, None) => ScanProgress::Pending,
        }
    }
}
